"""The tables and plots of the paper's Figures 1 to 3."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness.queries import filter_runs, truncate_curves
from benchmarks.harness.result_files import Result, read_runs
from benchmarks.reporting.markdown import format_returns, render_table
from benchmarks.reporting.plots import plot_curves
from benchmarks.suites.paper import EXPERIMENTS
from benchmarks.suites.tasks import MILLION


def group_runs_by_variant(experiment_name: str, results_directory: Path) -> dict[str, list[Result]]:
    experiment = EXPERIMENTS[experiment_name]
    runs = [run for run in read_runs(results_directory) if run["task"] in experiment.tasks]
    groups = {variant.name: filter_runs(runs, label=variant.label, steps=experiment.steps) for variant in experiment.variants}
    if experiment.reference is None or not any(groups.values()):
        return groups
    reference_runs = filter_runs(runs, label=experiment.reference.label, steps=MILLION)
    return {experiment.reference.name: truncate_curves(reference_runs, experiment.steps), **groups}


def render_experiment_table(experiment_name: str, results_directory: Path) -> str:
    tasks = EXPERIMENTS[experiment_name].tasks
    groups = group_runs_by_variant(experiment_name, results_directory)
    rows = ([name, *(format_returns(filter_runs(runs, task=task)) for task in tasks)] for name, runs in groups.items())
    return render_table(["Variant", *tasks], rows)


def plot_experiment(experiment_name: str, results_directory: Path) -> Figure | None:
    """Return None unless two variants have results. Grids share variants, so a single one may come from another grid."""
    groups = group_runs_by_variant(experiment_name, results_directory)
    return plot_curves(groups, "steps") if sum(map(bool, groups.values())) > 1 else None
