"""Formats Markdown tables and their cells."""

from collections.abc import Iterable
from typing import Any

from benchmarks.harness.queries import compute_final_mean, get_final_values
from benchmarks.harness.result_files import Result

MISSING = "-"
DISPLAY_NAMES = {
    "ppo_plus": "PPO+",
    "ppo_plus_compiled": "PPO+, compiled",
    "ppo_plus_eager": "PPO+, eager",
    "ppo_plus_vec_normalize": "PPO+ under `VecNormalize`",
    "ppo_plus_with_ppo_yml": "PPO+ with the Zoo's PPO entry",
    "paper_preset": "`PAPER_GAMMA_099`",
    "ppo_default": "Default PPO",
    "ppo_normalized": "Normalised PPO",
    "ppo_tuned": "Tuned PPO",
    "maskable_ppo": "MaskablePPO",
    "recurrent_ppo": "RecurrentPPO",
    "sac": "SAC",
    "sbx_sac": "SBX SAC",
}


def render_table(header: list[str], rows: Iterable[list[Any]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def format_returns(runs: list[Result], decimal_count: int = 0) -> str:
    """Return the mean final return in bold, followed by that of each seed."""
    if not runs:
        return MISSING
    mean_cell, *seed_cells = (f"{value:,.{decimal_count}f}" for value in (compute_final_mean(runs), *get_final_values(runs)))
    return f"**{mean_cell}** ({'; '.join(seed_cells)})"
