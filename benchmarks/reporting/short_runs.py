"""The tables of the ``vec_normalize`` and ``zoo_entries`` grids."""

from pathlib import Path

from benchmarks.harness.queries import filter_runs
from benchmarks.harness.result_files import read_runs
from benchmarks.reporting.markdown import DISPLAY_NAMES, format_returns, render_table


def render_comparison_table(steps_by_task: dict[str, int], labels: list[str], results_directory: Path) -> str:
    runs, rows = read_runs(results_directory), []
    for task, steps in steps_by_task.items():
        columns = [filter_runs(runs, task=task, steps=steps, label=label) for label in labels]
        if any(columns):
            rows.append([task, f"{steps:,}", *map(format_returns, columns)])
    return render_table(["Task", "Steps", *(DISPLAY_NAMES[label] for label in labels)], rows)
