"""The main effects of a screening round."""

from pathlib import Path
from statistics import mean

import numpy as np
from scipy import stats

from benchmarks.harness.queries import filter_runs
from benchmarks.harness.result_files import Result, read_runs
from benchmarks.reporting.markdown import render_table


def compute_score(run: Result) -> float:
    """Return the mean evaluation over the last third of the run."""
    return mean(point["return"] for point in run["curve"] if point["steps"] > 2 * run["steps"] / 3)


def estimate_effects(runs: list[Result]) -> tuple[np.ndarray, np.ndarray]:
    """
    Regress the scores, standardised within each task, on the factors.

    :return: Each factor's effect, on against off, and the half-width of its 95% interval.
    """
    groups = [filter_runs(runs, task=task) for task in dict.fromkeys(run["task"] for run in runs)]
    scores = np.concatenate([np.nan_to_num(stats.zscore(list(map(compute_score, group)))) for group in groups])
    design = np.array([[is_on - 0.5 for _, is_on in run["factors"]] for group in groups for run in group])
    effects = np.linalg.lstsq(design, scores)[0]
    degrees_of_freedom = len(scores) - len(effects) - len(groups)
    variance = np.square(scores - design @ effects).sum() / degrees_of_freedom
    return effects, stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance * np.linalg.inv(design.T @ design).diagonal())


def render_screening_table(label: str, results_directory: Path) -> str:
    runs, rows = filter_runs(read_runs(results_directory), label=label), []
    if runs:
        effects = zip(runs[0]["factors"], *estimate_effects(runs), strict=True)
        rows = [[name, f"{effect:+.2f} ± {half_width:.2f}"] for (name, _), effect, half_width in effects]
    return render_table(["Change", "Effect, with its 95% interval"], rows)
