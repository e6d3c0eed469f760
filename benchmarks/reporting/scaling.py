"""The table of the ``scaling`` grid."""

from pathlib import Path
from statistics import mean

from benchmarks.harness.queries import filter_runs
from benchmarks.harness.result_files import read_runs
from benchmarks.reporting.markdown import format_returns, render_table
from benchmarks.suites.scaling import EVALUATION_COUNT, SCALING_CASES
from benchmarks.suites.speed_cases import HALF_CHEETAH


def render_scaling_table(results_directory: Path) -> str:
    all_runs, rows = read_runs(results_directory), []
    for case_name, task, steps, *_ in SCALING_CASES:
        for label, name in (("ppo_plus_scaling", "PPO+"), ("ppo_scaling", "PPO")):
            if not (runs := filter_runs(all_runs, task=task, steps=steps, label=label)):
                continue
            decimal_count = int(task != HALF_CHEETAH)
            cells = [
                f"{mean(point['return'] for point in points):,.{decimal_count}f} at "
                f"{mean(point['cpu_seconds'] for point in points):,.0f} s"
                for points in zip(*(run["curve"] for run in runs), strict=True)
            ]
            rows.append([case_name, f"{steps:,}", name, *cells, format_returns(runs, decimal_count)])
    fractions = [f"{index / EVALUATION_COUNT:.0%}" for index in range(1, EVALUATION_COUNT + 1)]
    return render_table(["Task", "Steps", "Agent", *fractions, "Final return"], rows)
