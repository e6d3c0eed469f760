"""Two-level fractional factorial designs, which estimate the effects of many candidate defaults from the same runs."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.harness.result_files import Result
from benchmarks.harness.runs import Run

# Its cyclic shifts, and a row of zeros, are the 12-run Plackett-Burman design.
PLACKETT_BURMAN_ROW = (1, 1, 0, 1, 1, 1, 0, 0, 0, 1, 0)
EVALUATION_COUNT = 9


def create_design(factor_count: int, seed: int) -> np.ndarray:
    """
    Return 12 rows of Booleans, with balanced and orthogonal columns. ``seed`` permutes and negates the columns, so that each
    task confounds a main effect with different interactions.
    """
    design = np.array([np.roll(PLACKETT_BURMAN_ROW, shift) for shift in range(11)] + [[0] * 11], bool)
    generator = np.random.default_rng(seed)
    return design[:, generator.permutation(11)[:factor_count]] ^ (generator.random(factor_count) < 0.5)


@dataclass(frozen=True)
class ScreeningRun(Run):
    """
    A key of ``settings`` that has a dot is a constant of the package, so that a candidate needs no argument.

    :param factors: Pairs of a factor's name and whether it is on.
    """

    factors: tuple[tuple[str, bool], ...] = ()

    def get_evaluation_steps(self) -> range:
        """Only the last third of a run is scored."""
        return range(2 * self.steps // 3 + self.evaluate_every, self.steps, self.evaluate_every)

    def execute(self) -> Result:
        with ExitStack() as stack:
            for name, value in self.settings.items():
                if "." in name:
                    stack.enter_context(patch(f"sb3_ppo_plus.{name}", value))
            arguments = {name: value for name, value in self.settings.items() if "." not in name}
            return Run.execute(replace(self, settings=arguments)) | {"settings": self.settings}


class Round(NamedTuple):
    """:param factors: By name, the settings that turn each factor on."""

    label: str
    first_seed: int
    steps_by_task: dict[str, int]
    factors: dict[str, dict[str, Any]]

    def create_runs(self) -> list[Run]:
        runs: list[Run] = []
        for task_index, (task, steps) in enumerate(self.steps_by_task.items()):
            for seed, row in enumerate(create_design(len(self.factors), self.first_seed + task_index), self.first_seed):
                factors = tuple(zip(self.factors, row.tolist(), strict=True))
                settings = {key: value for name, is_on in factors if is_on for key, value in self.factors[name].items()}
                interval = steps // EVALUATION_COUNT
                runs.append(ScreeningRun(self.label, "ppo_plus", task, seed, steps, settings, interval, factors=factors))
        return runs


BOX_ROUND_1 = Round(
    "screening_box_1",
    400,
    {"Hopper-v5": 360_000, "Walker2d-v5": 360_000, "HalfCheetah-v5": 180_000, "Inventory": 45_000},
    {
        "No quadratic terms": {"quadratic_critics": False},
        "Executed action only": {"executed_action_only": True},
        "No averaging": {"actor_averaging": 0},
        "Minimum of the critics": {"min_critic_target": True},
        "KL coefficient 1": {"kl_coef": 1},
        "Critics of width 256": {"policy_kwargs": {"net_arch": {"pi": [128, 128], "vf": [256, 256]}}},
        "Critics' rate 3e-3": {"config.defaults.INITIAL_CRITIC_LEARNING_RATE": 3e-3},
        "Rollouts of 1,024": {"n_steps": 1024},
    },
)
# A round's factors are relative to the defaults at the commit in its result files, so only the latest round is defined here.
ROUNDS = {BOX_ROUND_1.label: BOX_ROUND_1}
