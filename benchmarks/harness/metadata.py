"""The commit, library versions, hardware and memory usage that a result records."""

import platform
import resource
import subprocess
from importlib.metadata import version
from typing import Any

import cpuinfo
import torch as th

from benchmarks.harness.result_files import REPOSITORY_ROOT


def get_commit() -> str:
    """Return the short hash of HEAD, with the suffix ``-dirty`` if the package or the benchmark code is modified."""

    def run_git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=REPOSITORY_ROOT, text=True).strip()

    changes = run_git("status", "--porcelain", "--", "sb3_ppo_plus", "benchmarks/*.py")
    return run_git("rev-parse", "--short", "HEAD") + ("-dirty" if changes else "")


def describe_machine(device: str = "cpu") -> dict[str, Any]:
    packages = ("torch", "numpy", "stable-baselines3", "gymnasium", "mujoco")
    cpu, gpu = cpuinfo.get_cpu_info(), f", {th.cuda.get_device_name()}" if device == "cuda" else ""
    return {
        "versions": {"python": platform.python_version(), **{name: version(name) for name in packages}},
        # Virtual machines report one brand string for several CPU generations; the family distinguishes them.
        "hardware": f"{cpu['brand_raw']}, family {cpu.get('family', 'unknown')}{gpu}",
    }


def get_peak_megabytes() -> int:
    """Return the peak resident set size of this process. ``ru_maxrss`` is in KiB on Linux."""
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
