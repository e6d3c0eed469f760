"""The ``scaling`` grid: return against seconds, where PPOPlus's defaults trade gradient steps for speed."""

from typing import Any, NamedTuple

from benchmarks.harness.runs import Run
from benchmarks.suites.speed_cases import HALF_CHEETAH, LEGGED_ROBOT_SETTINGS
from benchmarks.suites.tasks import SEEDS

EVALUATION_COUNT = 4
CNN_SETTINGS = {"policy_kwargs": "dict(features_extractor_class=MinAtarCNN)"}


class ScalingCase(NamedTuple):
    name: str
    task: str
    steps: int
    settings: dict[str, Any]
    ppo_settings: dict[str, Any]


SCALING_CASES = [
    *(
        ScalingCase(f"MinAtar {game}, CNN", f"MinAtar-{game}-CNN", 60_000, CNN_SETTINGS, CNN_SETTINGS)
        for game in ("Breakout", "SpaceInvaders")
    ),
    # PPO's rollout keeps its default size.
    ScalingCase(
        "HalfCheetah, 64 envs", HALF_CHEETAH, 256_000, {"n_envs": 64}, {"n_envs": 64, "n_steps": 32, "normalize": True}
    ),
    # The learning rate is the usual initial one for legged robots.
    ScalingCase(
        "HalfCheetah, 4,096 envs",
        HALF_CHEETAH,
        12 * LEGGED_ROBOT_SETTINGS["n_envs"] * LEGGED_ROBOT_SETTINGS["n_steps"],
        LEGGED_ROBOT_SETTINGS,
        {**LEGGED_ROBOT_SETTINGS, "normalize": True, "learning_rate": 1e-3},
    ),
]


def create_scaling_runs() -> list[Run]:
    return [
        Run(f"{algorithm}_scaling", algorithm, task, seed, steps, settings, steps // EVALUATION_COUNT)
        for seed in SEEDS
        for _, task, steps, *agents in SCALING_CASES
        for algorithm, settings in zip(("ppo_plus", "ppo"), agents, strict=True)
    ]
