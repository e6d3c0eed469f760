import subprocess
import sys

import numpy as np
import pytest

from benchmarks.harness import environments
from benchmarks.harness.environments import create_vec_env
from benchmarks.harness.result_files import REPOSITORY_ROOT


@pytest.mark.parametrize(
    ("task", "module", "observation_size"),
    [
        ("MiniGrid-Unlock-v0", "minigrid", 7 * 7 * 3),
        ("MinAtar-Breakout", "minatar", 400),
        ("DMC-cheetah-run", "shimmy.dm_control_compatibility", 17),
    ],
)
def test_optional_tasks_have_flat_seeded_observations(task, module, observation_size):
    pytest.importorskip(module)
    first, repeated, reseeded = (create_vec_env(task, 4, seed).reset() for seed in (0, 0, 10))
    assert first.shape == (4, observation_size) and first.dtype == np.float32
    assert np.array_equal(first, repeated) and not np.array_equal(first, reseeded)


def test_minatar_episodes_are_truncated(monkeypatch):
    pytest.importorskip("minatar")
    monkeypatch.setattr(environments, "MINATAR_MAX_EPISODE_STEPS", 2)
    env = environments.create_minatar_env("breakout")
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


def test_creating_the_breadth_grid_imports_no_optional_package():
    script = """
import sys
from benchmarks.__main__ import get_grid_factories
get_grid_factories(None)["breadth"]()
print(sorted({"minigrid", "minatar", "dm_control", "shimmy", "Box2D", "ray"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, text=True).strip() == "[]"
