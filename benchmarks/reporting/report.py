"""Regenerates the docs' figures, and each table between ``<!-- table: name -->`` and ``<!-- end -->``."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.reporting import lqr, mujoco, paper, speed
from benchmarks.reporting.breadth import render_breadth_table
from benchmarks.reporting.contrib import render_contrib_table
from benchmarks.reporting.plots import save_figure
from benchmarks.reporting.provenance import render_provenance_table
from benchmarks.reporting.resume import render_resume_table
from benchmarks.reporting.scaling import render_scaling_table
from benchmarks.reporting.screening import render_screening_table
from benchmarks.reporting.short_runs import render_comparison_table
from benchmarks.reporting.warm_start import render_warm_start_table
from benchmarks.suites.contrib import get_mask_comparisons, get_recurrence_comparisons
from benchmarks.suites.paper import EXPERIMENTS
from benchmarks.suites.tasks import VEC_NORMALIZE_STEPS, ZOO_ENTRY_STEPS

TABLE_PATTERN = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

# Each function takes the results directory.
TABLES: dict[str, Callable[[Path], str]] = {
    "headline": mujoco.render_headline_table,
    "baseline": mujoco.render_baseline_table,
    "equal_time": mujoco.render_equal_time_table,
    "costs": mujoco.render_cost_table,
    "breadth": render_breadth_table,
    "breadth_summary": partial(render_breadth_table, is_summary=True),
    "masks": partial(render_contrib_table, get_mask_comparisons, False),
    "recurrence": partial(render_contrib_table, get_recurrence_comparisons, True),
    **{label: partial(render_screening_table, label) for label in (f"screening_discrete_{index}" for index in (1, 2, 3))},
    "scaling": render_scaling_table,
    "vec_normalize": partial(render_comparison_table, VEC_NORMALIZE_STEPS, ["ppo_plus", "ppo_plus_vec_normalize"]),
    "zoo_entries": partial(render_comparison_table, ZOO_ENTRY_STEPS, ["ppo_plus_with_ppo_yml"]),
    "speed_cpu": partial(speed.render_training_speed_table, "cpu"),
    "speed_cuda": partial(speed.render_training_speed_table, "cuda"),
    "matmul": speed.render_matmul_table,
    "calls": speed.render_call_latency_table,
    "warm_start": render_warm_start_table,
    "resume": render_resume_table,
    "provenance": render_provenance_table,
    **{f"lqr_{protocol}": partial(lqr.render_lqr_table, protocol) for protocol in ("reduced", "full")},
    **{name: partial(paper.render_experiment_table, name) for name in EXPERIMENTS},
}
# By file stem. Each function takes the results directory, and returns None if it has no results to plot.
FIGURES: dict[str, Callable[[Path], Figure | None]] = {
    "return_by_steps": mujoco.plot_return_by_steps,
    "return_by_seconds": mujoco.plot_return_by_seconds,
    "figure4": partial(lqr.plot_lqr, "reduced"),
    "figure4_full": partial(lqr.plot_lqr, "full"),
    **{name: partial(paper.plot_experiment, name) for name in EXPERIMENTS},
}


def write_report(results_directory: Path, project_directory: Path) -> None:
    def replace_table(match: re.Match[str]) -> str:
        return f"{match[1]}{TABLES[match[2]](results_directory)}\n{match[3]}"

    for pattern in ("README.md", "benchmarks/README.md", "docs/*.md"):
        for page in project_directory.glob(pattern):
            page.write_text(TABLE_PATTERN.sub(replace_table, page.read_text()))
    for name, plot_function in FIGURES.items():
        if (figure := plot_function(results_directory)) is not None:
            save_figure(figure, project_directory / "docs" / "figures" / f"{name}.png")
