"""Filters and projections over the results of training runs."""

from statistics import mean
from typing import Any

from benchmarks.harness.result_files import Result


def filter_runs(runs: list[Result], **fields: Any) -> list[Result]:
    """Return the runs that match every value of ``fields``, sorted by seed."""
    return sorted((run for run in runs if fields.items() <= run.items()), key=lambda run: run["seed"])


def get_final_values(runs: list[Result], field: str = "return") -> list[float]:
    return [run["curve"][-1][field] for run in runs]


def compute_final_mean(runs: list[Result], field: str = "return") -> float:
    return mean(get_final_values(runs, field))


def truncate_curves(runs: list[Result], max_steps: int) -> list[Result]:
    return [{**run, "curve": [point for point in run["curve"] if point["steps"] <= max_steps]} for run in runs]


def select_best_agent(runs: list[Result], labels: tuple[str, ...], min_seed_count: int) -> list[Result]:
    """
    Return the runs of the label with the highest mean final return, or an empty list if no label is eligible.

    :param runs: Runs with one task and one step budget.
    :param min_seed_count: Labels with fewer runs are not eligible.
    """
    runs_by_label = (filter_runs(runs, label=label) for label in labels)
    return max((group for group in runs_by_label if len(group) >= min_seed_count), key=compute_final_mean, default=[])
