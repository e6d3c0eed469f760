"""The named grids of training runs."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.harness.agents import read_zoo_settings
from benchmarks.harness.queries import compute_final_mean, filter_runs
from benchmarks.harness.result_files import read_runs
from benchmarks.harness.runs import Run
from benchmarks.suites.breadth import create_breadth_runs
from benchmarks.suites.contrib import create_comparison_runs, get_mask_comparisons, get_recurrence_comparisons
from benchmarks.suites.paper import EXPERIMENTS
from benchmarks.suites.scaling import create_scaling_runs
from benchmarks.suites.screening import ROUNDS
from benchmarks.suites.tasks import (
    EQUAL_TIME_TASKS,
    MILLION,
    MUJOCO_TASKS,
    SEEDS,
    VEC_NORMALIZE_STEPS,
    ZOO_ENTRY_STEPS,
    get_ppo_plus_settings,
)
from benchmarks.suites.warm_start import create_warm_start_runs


def create_baseline_runs() -> list[Run]:
    """PPO on MuJoCo, with the Zoo's settings and with its defaults under ``VecNormalize``."""
    return [
        Run(label, "ppo", task, seed, MILLION, settings)
        for seed in SEEDS
        for task in MUJOCO_TASKS
        for label, settings in (("ppo_tuned", read_zoo_settings("ppo", task)), ("ppo_normalized", {"normalize": True}))
    ]


def create_defaults_runs() -> list[Run]:
    """PPOPlus on MuJoCo."""
    return [
        Run("ppo_plus", "ppo_plus", task, seed, MILLION, get_ppo_plus_settings(task))
        for seed in SEEDS
        for task in MUJOCO_TASKS
    ]


def create_equal_time_runs(results_directory: Path) -> list[Run]:
    """SAC and TRPO, limited to the mean training time of the ``defaults_1m`` runs. Use the machine that executed those."""
    all_references, runs = filter_runs(read_runs(results_directory), label="ppo_plus", steps=MILLION), []
    for task in EQUAL_TIME_TASKS:
        references = filter_runs(all_references, task=task)
        if len(references) < len(SEEDS):
            print(f"Skipping {task}: its time limit needs {len(SEEDS)} results of defaults_1m, found {len(references)}.")
            continue
        time_limit = compute_final_mean(references, "seconds")
        for name, evaluate_every in (("sac", 10_000), ("trpo", 100_000)):
            settings = read_zoo_settings(name, task)
            runs += [Run(name, name, task, seed, 100 * MILLION, settings, evaluate_every, time_limit) for seed in SEEDS]
    return runs


def create_vec_normalize_runs() -> list[Run]:
    """PPOPlus with and without ``VecNormalize``."""
    return [
        Run(label, "ppo_plus", task, seed, steps, settings, 50_000 if task in MUJOCO_TASKS else 10_000)
        for task, steps in VEC_NORMALIZE_STEPS.items()
        for label, settings in (("ppo_plus", {}), ("ppo_plus_vec_normalize", {"normalize": True}))
        for seed in SEEDS
    ]


def create_zoo_entry_runs() -> list[Run]:
    """PPOPlus with the Zoo's settings for PPO."""
    return [
        Run("ppo_plus_with_ppo_yml", "ppo_plus", task, seed, steps, read_zoo_settings("ppo", task), steps // 4)
        for seed in SEEDS
        for task, steps in ZOO_ENTRY_STEPS.items()
    ]


def get_grid_factories(results_directory: Path) -> dict[str, Callable[[], list[Run]]]:
    """Return the function that creates each grid, by name. ``peers`` reads its time limits from ``results_directory``."""
    return {
        "baseline": create_baseline_runs,
        "defaults_1m": create_defaults_runs,
        "peers": lambda: create_equal_time_runs(results_directory),
        "breadth": create_breadth_runs,
        "masks": lambda: create_comparison_runs(get_mask_comparisons()),
        "recurrence": lambda: create_comparison_runs(get_recurrence_comparisons()),
        "scaling": create_scaling_runs,
        "warm_start": create_warm_start_runs,
        "vec_normalize": create_vec_normalize_runs,
        "zoo_entries": create_zoo_entry_runs,
        **{name: experiment.create_runs for name, experiment in (EXPERIMENTS | ROUNDS).items()},
    }
