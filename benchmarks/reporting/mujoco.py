"""The tables and figures of the MuJoCo grids."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness.queries import compute_final_mean, filter_runs, select_best_agent, truncate_curves
from benchmarks.harness.result_files import Result, read_result, read_runs
from benchmarks.reporting.markdown import DISPLAY_NAMES, MISSING, format_returns, render_table
from benchmarks.reporting.plots import plot_curves
from benchmarks.suites.tasks import EQUAL_TIME_TASKS, MILLION, MUJOCO_TASKS, SEEDS

BASELINE_LABELS = ("ppo_tuned", "ppo_normalized")
# By display name, the result fields that select an agent's runs.
PPO_PLUS_FILTERS: dict[str, Result] = {"PPO+": {"label": "ppo_plus", "steps": MILLION}}
BASELINE_FILTERS: dict[str, Result] = {DISPLAY_NAMES[label]: {"label": label, "steps": MILLION} for label in BASELINE_LABELS}
EQUAL_TIME_FILTERS: dict[str, Result] = {"SAC": {"label": "sac"}, "TRPO": {"label": "trpo"}}
AGENT_FILTERS = PPO_PLUS_FILTERS | BASELINE_FILTERS | EQUAL_TIME_FILTERS


def filter_by_hardware(runs: list[Result]) -> list[Result]:
    """Return the runs from the hardware of the first PPO+ run. Seconds from other hardware are not comparable."""
    references = filter_runs(runs, **PPO_PLUS_FILTERS["PPO+"])
    return filter_runs(runs, hardware=references[0]["hardware"]) if references else runs


def format_time_ratio(timings: Result, baseline_label: str) -> str:
    """
    Return the time of 500k PPO+ steps divided by the time of 1M baseline steps.

    :param timings: The ``agents`` field of a speed case, whose first entry is PPO+.
    """
    if baseline_label not in timings:
        return MISSING
    ppo_plus_rate = next(iter(timings.values()))["steps_per_second"]
    return f"{timings[baseline_label]['steps_per_second'] / ppo_plus_rate / 2:.2f}"


def render_headline_table(results_directory: Path) -> str:
    all_runs, rows = read_runs(results_directory), []
    speed_cases = read_result(results_directory / "speed_cpu.json").get("training", {})
    for task in MUJOCO_TASKS:
        runs = filter_runs(all_runs, task=task)
        baseline_cells = [MISSING] * 3
        if baseline := select_best_agent(filter_runs(runs, steps=MILLION), BASELINE_LABELS, len(SEEDS)):
            label, timings = baseline[0]["label"], speed_cases.get(task, {}).get("agents", {})
            baseline_cells = [format_returns(baseline), DISPLAY_NAMES[label], format_time_ratio(timings, label)]
        ppo_plus_runs = filter_runs(runs, **PPO_PLUS_FILTERS["PPO+"])
        returns = map(format_returns, (truncate_curves(ppo_plus_runs, MILLION // 2), ppo_plus_runs))
        rows.append([task, *returns, *baseline_cells])
    header = ["Task", "PPO+, 500k steps", "PPO+, 1M steps", "Better PPO, 1M steps", "Which PPO", "Time, PPO+ 500k / PPO 1M"]
    return render_table(header, rows)


def render_returns_table(tasks: tuple[str, ...], agent_names: list[str], results_directory: Path) -> str:
    runs = read_runs(results_directory)
    rows = (
        [task, *(format_returns(filter_runs(runs, task=task, **AGENT_FILTERS[name])) for name in agent_names)]
        for task in tasks
    )
    return render_table(["Task", *agent_names], rows)


def render_baseline_table(results_directory: Path) -> str:
    return render_returns_table(MUJOCO_TASKS, list(BASELINE_FILTERS), results_directory)


def render_equal_time_table(results_directory: Path) -> str:
    return render_returns_table(EQUAL_TIME_TASKS, ["PPO+", *EQUAL_TIME_FILTERS], results_directory)


def compute_final_to_best_ratio(run: Result) -> float:
    """Return the final return divided by the run's maximum. The ratio is meaningful only for positive returns."""
    return run["curve"][-1]["return"] / max(point["return"] for point in run["curve"])


def render_cost_table(results_directory: Path) -> str:
    all_runs, rows = read_runs(results_directory), []
    comparable_runs = filter_by_hardware(all_runs)
    for task in MUJOCO_TASKS:
        for name, fields in AGENT_FILTERS.items():
            if runs := filter_runs(all_runs, task=task, **fields):
                timed_runs = filter_runs(comparable_runs, task=task, **fields)
                seconds = f"{compute_final_mean(timed_runs, 'seconds'):,.0f}" if timed_runs else MISSING
                peaks = [run["peak_mb"] for run in runs if "peak_mb" in run]
                memory = f"{sum(peaks) / len(peaks):,.0f}" if peaks else MISSING
                ratios = "; ".join(f"{compute_final_to_best_ratio(run):.0%}" for run in runs)
                rows.append([task, name, f"{compute_final_mean(runs, 'steps'):,.0f}", seconds, memory, ratios])
    return render_table(["Task", "Agent", "Steps", "Seconds", "Peak MB", "Final / best return, each seed"], rows)


def plot_return_by_steps(results_directory: Path) -> Figure | None:
    runs, filters = read_runs(results_directory), PPO_PLUS_FILTERS | BASELINE_FILTERS
    return plot_curves({name: filter_runs(runs, **fields) for name, fields in filters.items()}, "steps")


def plot_return_by_seconds(results_directory: Path) -> Figure | None:
    runs = filter_by_hardware(read_runs(results_directory))
    return plot_curves({name: filter_runs(runs, **fields) for name, fields in AGENT_FILTERS.items()}, "seconds")
