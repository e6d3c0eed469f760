"""The table of the warm-start grid."""

from pathlib import Path

from benchmarks.harness.queries import filter_runs
from benchmarks.harness.result_files import read_runs
from benchmarks.reporting.markdown import render_table
from benchmarks.suites.warm_start import WARM_START_STEPS


def render_warm_start_table(results_directory: Path) -> str:
    runs, rows = read_runs(results_directory), []
    for task in WARM_START_STEPS:
        for run in filter_runs(runs, label="warm_start", task=task):
            curves = ([point["return"] for point in run[key]] for key in ("curve", "pretrain_curve"))
            cells = (f"{returns[0]:,.0f} / {min(returns):,.0f} / {returns[-1]:,.0f}" for returns in curves)
            rows.append([task, run["seed"], f"{run['teacher_return']:,.0f}", f"{run['steps']:,}", *cells])
    return render_table(["Task", "Seed", "Teacher", "Student's steps", "`from_ppo`", "`pretrain`"], rows)
