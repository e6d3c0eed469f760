import sys

import pytest

from benchmarks.__main__ import main


def run_command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["benchmarks", *map(str, arguments)])
    main()


def test_device_is_passed_to_the_selected_runs(tmp_path, monkeypatch):
    submitted_runs = []
    monkeypatch.setattr("benchmarks.__main__.run_grid", lambda runs, *_: submitted_runs.extend(runs))
    run_command(monkeypatch, "--results", tmp_path, "run", "figure2", "--tasks", "Ant-v5", "--device", "cuda")
    expected = [{"normalize": True, "device": "cuda"}, {"preset": "PAPER_GAMMA_0995", "device": "cuda"}]
    assert [run.settings for run in submitted_runs] == expected * 2


def test_cuda_is_rejected_with_ray(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.__main__.run_grid", lambda *_: 0)
    with pytest.raises(SystemExit, match="cannot be combined with --ray"):
        run_command(monkeypatch, "--results", tmp_path, "run", "figure2", "--device", "cuda", "--ray", "auto")


def test_unknown_speed_case_is_rejected_before_any_measurement(tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match=r"Unknown --cases \['Missing'\].*'CartPole-v1'"):
        run_command(monkeypatch, "--results", tmp_path, "speed", "--cases", "CartPole-v1", "Missing")
    assert not list(tmp_path.iterdir())
