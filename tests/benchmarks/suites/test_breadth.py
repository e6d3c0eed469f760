import inspect
from pathlib import Path

from stable_baselines3 import PPO

from benchmarks.suites.breadth import create_breadth_runs
from benchmarks.suites.grids import get_grid_factories

RUNS = create_breadth_runs()


def test_tuned_ppo_runs_on_the_tasks_with_a_zoo_entry_and_keeps_its_n_envs():
    tuned_runs = [run for run in RUNS if run.label == "ppo_tuned"]
    assert {run.task: run.settings["n_envs"] for run in tuned_runs} == {
        "MountainCar-v0": 16,
        "MountainCarContinuous-v0": 1,
        "MiniGrid-DoorKey-5x5-v0": 8,
        "MiniGrid-Unlock-v0": 8,
        "CartPole-v1": 8,
        "Acrobot-v1": 16,
        "LunarLander-v3": 16,
        "Pendulum-v1": 4,
    }
    assert {name for run in tuned_runs for name in run.settings} <= {*inspect.signature(PPO).parameters, "n_envs", "normalize"}


def test_result_paths_are_unique_and_not_shared_with_other_grids(tmp_path):
    paths = {run.get_result_path(Path()) for run in RUNS}
    assert len(paths) == len(RUNS) and all(len(path.parts) == 2 for path in paths)
    factories = get_grid_factories(tmp_path)
    for name in ("vec_normalize", "zoo_entries"):
        assert paths.isdisjoint(run.get_result_path(Path()) for run in factories[name]())
