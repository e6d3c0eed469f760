import os
from types import SimpleNamespace

from benchmarks.harness.metadata import get_commit
from benchmarks.harness.result_files import read_result, write_result
from benchmarks.reporting.speed import render_training_speed_table
from benchmarks.suites import speed
from benchmarks.suites.speed_cases import Agent, SpeedCase
from tests.benchmarks.helpers import parse_rows


def test_selected_case_is_merged_with_its_own_metadata(tmp_path, monkeypatch):
    case = SpeedCase("selected", "CartPole-v1", 32, {"ppo_default": Agent("ppo", {"n_steps": 32, "batch_size": 32})})
    monkeypatch.setattr(speed, "create_speed_cases", lambda *_: [case, case._replace(name="unselected")])
    previous = {"commit": "previous", "versions": {}, "hardware": "previous"}
    write_result(tmp_path / "speed_cpu.json", {"training": {"selected": previous, "unselected": previous}, "calls": previous})
    speed.measure_speed(tmp_path, "cpu", with_sbx=False, case_names=["selected"])
    result = read_result(tmp_path / "speed_cpu.json")
    measured = result["training"].pop("selected")
    assert result == {"training": {"unselected": previous}, "calls": previous}
    assert measured["commit"] == get_commit() and "torch" in measured["versions"] and measured["hardware"] != "previous"
    assert measured["agents"]["ppo_default"]["steps_per_second"] > 0


def test_compilation_is_counted_in_the_warmup_and_not_in_the_rate(tmp_path, monkeypatch):
    clock, populated_caches = SimpleNamespace(seconds=0), set()

    class FakeModel:
        """Runs 1,024 steps/s, or 2,048 if compiled. Compilation takes 60 s with an empty cache and 5 s otherwise."""

        def __init__(self, algorithm, task, seed, settings):
            self.is_compiled, self.num_timesteps = settings.get("torch_compile", False), 0

        def learn(self, steps, reset_num_timesteps=True):
            if self.is_compiled and self.num_timesteps == 0:
                cache_directory = os.environ["TORCHINDUCTOR_CACHE_DIR"]
                clock.seconds += 5 if cache_directory in populated_caches else 60
                populated_caches.add(cache_directory)
            self.num_timesteps += steps
            clock.seconds += steps / (2048 if self.is_compiled else 1024)

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    populated_caches.add(str(tmp_path))
    monkeypatch.setattr(speed, "create_model", FakeModel)
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    monkeypatch.setattr(speed, "call_in_subprocess", lambda function, *arguments: function(*arguments))
    speed.measure_speed(tmp_path, "cpu", with_sbx=False, case_names=["HalfCheetah-v5"])
    rows = [row for row in parse_rows(render_training_speed_table("cpu", tmp_path)) if row[3] == "Default PPO"]
    assert [(row[2], row[4], row[5], row[7]) for row in rows] == [
        ("PPO+, compiled", "2,048 / 1,024", "2.00", "62 / 7"),
        ("PPO+, eager", "1,024 / 1,024", "1.00", "4 / 4"),
    ]
