"""The table of the ``breadth`` grid."""

import math
from pathlib import Path
from statistics import mean, median

from benchmarks.harness.queries import compute_final_mean, filter_runs, select_best_agent
from benchmarks.harness.result_files import Result, read_runs
from benchmarks.reporting.markdown import DISPLAY_NAMES, MISSING, format_returns, render_table
from benchmarks.suites.tasks import BREADTH_STEPS, SEEDS

PEER_LABELS = ("ppo_default", "ppo_normalized", "ppo_tuned")
TRAINED_LABELS = ("ppo_plus", *PEER_LABELS)


def compute_step_fraction(runs: list[Result], peer_runs: list[Result]) -> float:
    """
    Return the first step at which the mean curve of ``runs`` reaches the peer's mean final return, divided by the peer's
    final step. Return infinity if no evaluation reaches it.
    """
    peer_return = compute_final_mean(peer_runs)
    for points in zip(*(run["curve"] for run in runs), strict=True):
        if mean(point["return"] for point in points) >= peer_return:
            return mean(point["steps"] for point in points) / compute_final_mean(peer_runs, "steps")
    return math.inf


def compare_with_peer(runs: list[Result], peer_runs: list[Result], random_runs: list[Result]) -> tuple[float, float] | None:
    """
    Return the score, on a scale where the random policy is 0 and the peer is 1, and the step fraction.

    Return None if an agent has no runs, or if the peer does not exceed the random policy, which leaves the scale undefined.
    """
    if not (runs and peer_runs and random_runs):
        return None
    final_return, peer_return, random_return = map(compute_final_mean, (runs, peer_runs, random_runs))
    if peer_return <= random_return:
        return None
    return (final_return - random_return) / (peer_return - random_return), compute_step_fraction(runs, peer_runs)


def format_comparison(score: float, step_fraction: float) -> list[str]:
    return [f"{score:.2f}", f"{step_fraction:.2f}" if math.isfinite(step_fraction) else "not reached"]


def render_breadth_table(results_directory: Path, is_summary: bool = False) -> str:
    """:param is_summary: Show only PPOPlus and the best peer, on the tasks where they can be compared."""
    all_runs, rows, comparisons = read_runs(results_directory), [], []
    for task, steps in BREADTH_STEPS.items():
        runs, random_runs = filter_runs(all_runs, task=task, steps=steps), filter_runs(all_runs, task=task, label="random")
        columns = [random_runs, *(filter_runs(runs, label=label) for label in TRAINED_LABELS)]
        peer_runs = select_best_agent(runs, PEER_LABELS, len(SEEDS))
        if comparison := compare_with_peer(columns[1], peer_runs, random_runs):
            comparisons.append(comparison)
        elif is_summary:
            continue
        largest_magnitude = max((abs(compute_final_mean(column)) for column in columns if column), default=0)
        decimal_count = 2 if largest_magnitude < 10 else 1 if largest_magnitude < 100 else 0
        rows.append(
            [
                task,
                f"{steps:,}",
                *(format_returns(column, decimal_count) for column in ([columns[1], peer_runs] if is_summary else columns)),
                DISPLAY_NAMES[peer_runs[0]["label"]] if peer_runs else MISSING,
                *(format_comparison(*comparison) if comparison else [MISSING] * 2),
            ]
        )
    agent_names = ["PPO+", "Peer"] if is_summary else ["Random", *(DISPLAY_NAMES[label] for label in TRAINED_LABELS)]
    header = ["Task", "Steps", *agent_names, "Best peer"]
    if comparisons:
        medians = map(median, zip(*comparisons, strict=True))
        rows.append([f"Median of {len(comparisons)} tasks", *[""] * (len(header) - 1), *format_comparison(*medians)])
    return render_table([*header, "Score (random 0, peer 1)", "Steps to the peer's final return / its steps"], rows)
