import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.harness.execution import run_grid
from benchmarks.harness.result_files import REPOSITORY_ROOT
from benchmarks.harness.runs import Run


def test_grid_continues_after_a_failure_and_skips_finished_runs(tmp_path, capsys):
    valid_run = Run("valid", "ppo_plus", "CartPole-v1", 0, 64, {"n_steps": 32}, evaluate_every=32)
    invalid_run = Run("invalid", "ppo_plus", "CartPole-v1", 0, 64, {"gamma": 7})
    assert run_grid([invalid_run, valid_run], tmp_path, worker_count=1) == 1
    assert "gamma must be" in capsys.readouterr().out and not invalid_run.get_result_path(tmp_path).exists()
    result = json.loads((tmp_path / "valid" / "CartPole-v1_64_seed0.json").read_text())
    assert [point["steps"] for point in result["curve"]] == [32, 64]
    assert result["settings"] == valid_run.settings and all(result[key] for key in ("commit", "versions", "hardware"))
    assert run_grid([valid_run], tmp_path, worker_count=1) == 0
    assert "0 of 1 runs" in capsys.readouterr().out


def test_grid_runs_on_a_ray_head_and_worker(tmp_path):
    pytest.importorskip("ray")
    # The network namespace has only a loopback interface, and the PID namespace terminates all of Ray's processes on exit.
    unshare_command = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*unshare_command, "true"]).returncode:
        pytest.skip("requires Linux namespaces")
    # Ray creates Unix sockets under HOME, and tmp_path would exceed their path length limit.
    with tempfile.TemporaryDirectory() as home_directory:
        # With a configured provider, Ray does not query cloud metadata services.
        Path(home_directory, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = {
            **os.environ,
            "HOME": home_directory,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            # At the default niceness, concurrent tests starve Ray's workers for minutes.
            "RAY_worker_niceness": "0",
        }
        command = [*unshare_command, sys.executable, "-m", "tests.benchmarks.harness.ray_on_loopback", tmp_path]
        process = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True, timeout=180)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "failures: 1" in process.stdout
    assert [path.name for path in tmp_path.rglob("*.json")] == ["CartPole-v1_32_seed0.json"]
