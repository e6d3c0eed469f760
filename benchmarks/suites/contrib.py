"""The ``masks`` and ``recurrence`` grids: PPOPlus for half the steps of sb3-contrib's MaskablePPO and RecurrentPPO."""

from typing import Any, NamedTuple

from benchmarks.harness.agents import read_zoo_settings
from benchmarks.harness.runs import Run
from benchmarks.suites.tasks import SEEDS

EVALUATION_COUNT = 10
RECURRENCE_STEPS = {
    "CartPoleNoVel-v1": 100_000,
    "PendulumNoVel-v1": 100_000,
    "POPGym-RepeatFirstEasy": 60_000,
    "POPGym-RepeatPreviousEasy": 60_000,
    "MaskedRecall": 30_000,
}


class Comparison(NamedTuple):
    """
    :param steps: The peers' budget. PPOPlus has half of it.
    :param peers: The settings of each peer, by algorithm.
    """

    task: str
    steps: int
    settings: dict[str, Any]
    peers: dict[str, dict[str, Any]]

    def create_runs(self, seed: int) -> list[Run]:
        agents = [
            ("ppo_plus", self.steps // 2, self.settings),
            *((name, self.steps, peer) for name, peer in self.peers.items()),
        ]
        return [
            Run(name, name, self.task, seed, steps, settings, steps // EVALUATION_COUNT) for name, steps, settings in agents
        ]


def get_mask_comparisons() -> list[Comparison]:
    """The Zoo has no MaskablePPO. The discount of the first task is that of sb3-contrib's example."""
    return [
        Comparison("InvalidAction", 20_000, {"gamma": 0.4}, {"maskable_ppo": {"gamma": 0.4}}),
        Comparison("Scheduling", 100_000, {}, {"maskable_ppo": {"normalize": True}}),
        Comparison("ConnectFour", 100_000, {}, {"maskable_ppo": {}}),
    ]


def get_recurrence_comparisons() -> list[Comparison]:
    """Where the Zoo has no entry, RecurrentPPO takes its tuned one for discrete actions. PPOPlus takes only its ``n_envs``."""
    comparisons = []
    for task, steps in RECURRENCE_STEPS.items():
        peer = read_zoo_settings("ppo_lstm", task if "NoVel" in task else "CartPoleNoVel-v1")
        peers = {"recurrent_ppo": peer}
        if task == "MaskedRecall":
            peers["maskable_ppo"] = {}
        comparisons.append(Comparison(task, steps, {"policy": "MlpLstmPolicy", "n_envs": peer["n_envs"]}, peers))
    return comparisons


def create_comparison_runs(comparisons: list[Comparison]) -> list[Run]:
    return [run for seed in SEEDS for comparison in comparisons for run in comparison.create_runs(seed)]
