"""The table and the plot of the LQR experiment."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy import stats

from benchmarks.harness.result_files import read_result
from benchmarks.reporting.markdown import render_table
from benchmarks.suites.lqr import DIMS

VARIANT_NAMES = {
    "on_policy": "One on-policy critic",
    "off_policy": "One off-policy critic",
    "two_critics": "Two independent",
    "minimum": "Minimum of two",
    "no_discount": "Two, no discount",
}


def read_scores(protocol: str, dim: int, results_directory: Path) -> tuple[list[int], dict[str, dict[str, np.ndarray]]]:
    """Return the steps, and a [seeds, steps] array for each variant and score. Both are empty if there are no results."""
    curves = [read_result(path)["curve"] for path in sorted(results_directory.glob(f"lqr_{protocol}_*_{dim}d.json"))]
    if not curves:
        return [], {}
    return [point["steps"] for point in curves[0]], {
        variant: {
            score: np.array([[point[variant][score] for point in curve] for curve in curves])
            for score in curves[0][0][variant]
        }
        for variant in VARIANT_NAMES
    }


def format_confidence_interval(scores: np.ndarray) -> str:
    """Return the mean of the per-seed means, and the half-width of its 95% t interval."""
    seed_means = scores.mean(1)
    if len(seed_means) == 1:
        return f"{seed_means[0]:.3f}"
    return f"{seed_means.mean():.3f} ± {stats.t.ppf(0.975, len(seed_means) - 1) * stats.sem(seed_means):.3f}"


def render_lqr_table(protocol: str, results_directory: Path) -> str:
    rows = []
    for dim in DIMS:
        _, variants = read_scores(protocol, dim, results_directory)
        for variant, scores in variants.items():
            columns = (
                scores["bias"],
                scores["error"] / variants["on_policy"]["error"],
                scores["cosine"],
                scores["cosine"] - variants["two_critics"]["cosine"],
            )
            rows.append([dim, len(scores["bias"]), VARIANT_NAMES[variant], *map(format_confidence_interval, columns)])
    header = ["Dimensions", "Seeds", "Critics", "Bias", "Error / on-policy's", "Cosine", "Cosine minus two independent's"]
    return render_table(header, rows)


def plot_lqr(protocol: str, results_directory: Path) -> Figure | None:
    figure = Figure((12, 6.5), layout="constrained")
    for dim, (bias, error, cosine) in zip(DIMS, figure.subplots(len(DIMS), 3), strict=True):
        steps, variants = read_scores(protocol, dim, results_directory)
        if not variants:
            return None
        for index, (variant, scores) in enumerate(variants.items()):
            color, reference = f"C{index}", variants["on_policy"]
            box_style = {
                "widths": 0.6,
                "patch_artist": True,
                "boxprops": {"facecolor": color},
                "medianprops": {"color": "black"},
            }
            cosine.boxplot(
                scores["cosine"].ravel(),
                positions=[index],
                label=VARIANT_NAMES[variant],
                flierprops={"marker": "."},
                **box_style,
            )
            # no_discount uses the critics of two_critics, so its bias and error are duplicates.
            if variant == "no_discount":
                continue
            for panel, values in ((bias, scores["bias"] - reference["bias"]), (error, scores["error"] / reference["error"])):
                low, median, high = np.percentile(values, [25, 50, 75], axis=0)
                panel.plot(steps, median, color=color)
                panel.fill_between(steps, low, high, color=color, alpha=0.2, linewidth=0)
                panel.set(xlabel="Steps")
                panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        bias.set(title=f"{dim} dimensions: bias minus on-policy's")
        error.set(title="Test error / on-policy's")
        cosine.set(title="Cosine with the true gradient", xticks=[])
    figure.legend(*cosine.get_legend_handles_labels(), loc="outside upper center", ncols=len(VARIANT_NAMES), frameon=False)
    return figure
