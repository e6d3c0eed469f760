"""The tables of the ``masks`` and ``recurrence`` grids."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.harness.queries import compute_final_mean, filter_runs, truncate_curves
from benchmarks.harness.result_files import read_runs
from benchmarks.reporting.markdown import DISPLAY_NAMES, MISSING, format_returns, render_table
from benchmarks.suites.contrib import Comparison


def render_contrib_table(get_comparisons: Callable[[], list[Comparison]], with_time: bool, results_directory: Path) -> str:
    """:param with_time: Whether to add each agent's mean CPU time for its whole budget."""
    all_runs, rows = read_runs(results_directory), []
    for task, steps, _, peers in get_comparisons():
        runs = filter_runs(all_runs, task=task, label="ppo_plus", steps=steps // 2)
        for peer in peers:
            peer_runs = filter_runs(all_runs, task=task, label=peer, steps=steps)
            # An evaluation can fall a few steps after its multiple, with several envs.
            columns = (runs, truncate_curves(peer_runs, steps // 2 + 64), peer_runs)
            decimal_count = 2 if peer_runs and abs(compute_final_mean(peer_runs)) < 10 else 1
            row = [task, DISPLAY_NAMES[peer], f"{steps:,}", *(format_returns(column, decimal_count) for column in columns)]
            if with_time:
                seconds = [compute_final_mean(column, "cpu_seconds") for column in (runs, peer_runs) if column]
                row.append(
                    f"{seconds[0]:.0f} / {seconds[1]:.0f} = {seconds[0] / seconds[1]:.2f}" if len(seconds) == 2 else MISSING
                )
            rows.append(row)
    header = ["Task", "Peer", "Steps", "PPO+, half the steps", "Peer, half the steps", "Peer, all steps"]
    return render_table([*header, *(["Seconds, PPO+ for half / peer for all"] if with_time else [])], rows)
