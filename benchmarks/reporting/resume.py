"""The table of the resume suite."""

from pathlib import Path

from benchmarks.harness.result_files import read_result
from benchmarks.reporting.markdown import render_table


def render_resume_table(results_directory: Path) -> str:
    rows = []
    for result in map(read_result, sorted(results_directory.glob("resume_*.json"))):
        minima = (min(point["return"] for point in curve) for curve in result["curves"].values())
        cells = (f"{minimum:,.0f} ({minimum / result['return'] - 1:+.1%})" for minimum in minima)
        rows.append([result["seed"], f"{result['return']:,.0f}", *cells])
    return render_table(["Seed", "Return when saved", "Lowest after resuming with replay", "Lowest without"], rows)
