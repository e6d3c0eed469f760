"""Memory limits, read from a cgroup tree in a temporary directory."""

from types import SimpleNamespace

import pytest

from sb3_ppo_plus.buffers import memory
from sb3_ppo_plus.buffers.memory import get_available_bytes
from tests.envs import RandomEnv
from tests.helpers import create_test_model

HOST_BYTES = 10**12


@pytest.fixture
def write_cgroup_files(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST_BYTES))

    def write_files(contents_by_path):
        for name, contents in contents_by_path.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{contents}\n")

    return write_files


CASES = {
    "no_cgroups": ({}, HOST_BYTES),
    "no_limit": ({"membership": "0::/", "memory.max": "max", "memory.current": 100}, HOST_BYTES),
    "limit_above_host": ({"membership": "0::/", "memory.max": 2 * HOST_BYTES, "memory.current": 100}, HOST_BYTES),
    "container": ({"membership": "0::/", "memory.max": 1000, "memory.current": 300}, 700),
    "reclaimable_cache": (
        {"membership": "0::/", "memory.max": 1000, "memory.current": 900, "memory.stat": "anon 400\ninactive_file 500"},
        600,
    ),
    "limit_on_ancestor": (
        {
            "membership": "0::/job/step",
            "job/memory.max": 1000,
            "job/memory.current": 600,
            "job/step/memory.max": 5000,
            "job/step/memory.current": 100,
        },
        400,
    ),
    "version_1_container": (
        {
            "membership": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc",
            "memory/memory.limit_in_bytes": 1000,
            "memory/memory.usage_in_bytes": 300,
            "memory/memory.stat": "total_inactive_file 50",
        },
        750,
    ),
}


@pytest.mark.parametrize(("contents_by_path", "expected"), CASES.values(), ids=CASES)
def test_available_bytes_respect_the_tightest_limit(write_cgroup_files, contents_by_path, expected):
    write_cgroup_files(contents_by_path)
    assert get_available_bytes() == expected


def test_replay_buffer_above_the_container_limit_is_rejected(write_cgroup_files):
    write_cgroup_files({"membership": "0::/", "memory.max": 3 * 10**8, "memory.current": 10**8})
    with pytest.raises(ValueError, match=r"needs 0\.4 GB, and 0\.2 GB"):
        create_test_model(RandomEnv(), buffer_size=10**7).learn(16)
    assert create_test_model(RandomEnv(), buffer_size=10**6).learn(16).replay_buffer.size() == 16
