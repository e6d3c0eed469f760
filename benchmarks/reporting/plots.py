"""Plots learning curves and saves figures."""

import hashlib
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.harness.queries import filter_runs
from benchmarks.harness.result_files import Result
from benchmarks.suites.tasks import MUJOCO_TASKS

MAX_LEGEND_COLUMNS = 6


def plot_curves(runs_by_agent: dict[str, list[Result]], x_field: str) -> Figure | None:
    """
    Plot the mean and the range over seeds, in one panel per MuJoCo task. Return None if there are no runs.

    :param x_field: ``"steps"`` or ``"seconds"``.
    """
    tasks = [task for task in MUJOCO_TASKS if any(filter_runs(runs, task=task) for runs in runs_by_agent.values())]
    if not tasks:
        return None
    column_count = min(len(tasks), 3)
    row_count = math.ceil(len(tasks) / column_count)
    figure = Figure((11, 1 + 2.7 * row_count), layout="constrained")
    lines, opacity = {}, min(0.2, 1 / len(runs_by_agent))
    for panel_number, task in enumerate(tasks, 1):
        panel = figure.add_subplot(row_count, column_count, panel_number)
        for index, (name, runs) in enumerate(runs_by_agent.items()):
            curves = [run["curve"] for run in filter_runs(runs, task=task)]
            if not curves:
                continue
            # Time-limited runs differ in length, so truncate to the shortest.
            length = min(map(len, curves))
            x, returns = (
                np.array([[point[field] for point in curve[:length]] for curve in curves]) for field in (x_field, "return")
            )
            (lines[name],) = panel.plot(x.mean(0), returns.mean(0), color=f"C{index}", label=name)
            panel.fill_between(x.mean(0), returns.min(0), returns.max(0), color=f"C{index}", alpha=opacity, linewidth=0)
        panel.set(title=task, xlim=(0, None))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel(f"Training {x_field}")
    figure.supylabel("Return (mean, range of seeds)")
    legend_row_count = math.ceil(len(lines) / MAX_LEGEND_COLUMNS)
    legend_column_count = math.ceil(len(lines) / legend_row_count)
    handles = [lines[name] for name in runs_by_agent if name in lines]
    figure.legend(handles=handles, loc="outside upper center", ncols=legend_column_count, frameon=False)
    return figure


def compute_data_digest(figure: Figure) -> str:
    """Return a hash of the titles, legend entries and line data. Unlike the pixels, it is independent of the renderer."""
    fields = [text.get_text() for legend in figure.legends for text in legend.get_texts()]
    for panel in figure.axes:
        fields.append(panel.get_title())
        fields += [f"{value:.8g}" for line in panel.lines for value in np.ravel(line.get_xydata())]
    return hashlib.sha256("\n".join(fields).encode()).hexdigest()


def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG whose ``DataDigest`` metadata identifies the plotted data, so that a stale file is detectable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90, metadata={"Software": None, "DataDigest": compute_data_digest(figure)})
