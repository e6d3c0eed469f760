"""The training configurations that the speed suite times."""

from typing import Any, NamedTuple

from benchmarks.harness.agents import read_zoo_settings
from benchmarks.harness.synthetic import LARGE_SPACES
from benchmarks.suites.contrib import Comparison, get_mask_comparisons
from benchmarks.suites.tasks import MUJOCO_TASKS, get_ppo_plus_settings

HALF_CHEETAH = "HalfCheetah-v5"
PAPER_CASE_NAME = "Paper preset"
# The cost per step does not depend on n_steps, and a shorter rollout shortens the measurement.
PAPER_SETTINGS = {"preset": "PAPER_GAMMA_099", "n_steps": 500}
LEGGED_ROBOT_SETTINGS: dict[str, Any] = {
    "n_envs": 4096,
    "n_steps": 24,
    "batch_size": 24_576,
    "n_epochs": 5,
    "policy_kwargs": {"net_arch": [512, 256, 128]},
}


class Agent(NamedTuple):
    algorithm: str
    settings: dict[str, Any]


class SpeedCase(NamedTuple):
    """
    :param agents: By label. The first is the PPOPlus configuration that summary tables use.
    :param warmup_steps: Steps of an initial ``learn`` call, which includes compilation and is timed separately.
    """

    name: str
    task: str
    steps: int
    agents: dict[str, Agent]
    thread_count: int = 1
    warmup_steps: int = 0


def create_default_agents(**settings: Any) -> dict[str, Agent]:
    return {"ppo_plus": Agent("ppo_plus", settings), "ppo_default": Agent("ppo", settings)}


def create_short_case(name: str, task: str, policy: str) -> SpeedCase:
    """For slow steps. PPO's cost per step does not depend on ``n_steps``, so it takes the short rollouts of PPOPlus."""
    return SpeedCase(name, task, 512, create_default_agents(policy=policy, n_steps=256), warmup_steps=256)


def create_mujoco_case(task: str, with_baselines: bool) -> SpeedCase:
    """:param with_baselines: Whether to time the two agents of the ``baseline`` grid too."""
    agents = {"ppo_plus_compiled": Agent("ppo_plus", {**get_ppo_plus_settings(task), "torch_compile": True})}
    if task == HALF_CHEETAH:
        agents["ppo_plus_eager"] = Agent("ppo_plus", {"torch_compile": False})
        agents["ppo_default"] = Agent("ppo", {})
    if with_baselines:
        agents["ppo_tuned"] = Agent("ppo", read_zoo_settings("ppo", task))
        agents["ppo_normalized"] = Agent("ppo", {"normalize": True})
    # The warm-up covers at least two updates of PPOPlus, whose longest default rollout is 2,048 steps.
    return SpeedCase(task, task, 4096, agents, warmup_steps=4096)


def create_mask_cases() -> list[SpeedCase]:
    comparisons = [*get_mask_comparisons(), Comparison("SparseMasks", 0, {}, {"maskable_ppo": {}})]
    return [
        SpeedCase(
            task,
            task,
            4096,
            {"ppo_plus": Agent("ppo_plus", settings), "maskable_ppo": Agent("maskable_ppo", peers["maskable_ppo"])},
            warmup_steps=256,
        )
        for task, _, settings, peers in comparisons
    ]


def create_speed_cases(device: str, with_sbx: bool) -> list[SpeedCase]:
    paper_agents = {"paper_preset": Agent("ppo_plus", {**PAPER_SETTINGS, "torch_compile": True})}
    for name in ("sac", "sbx_sac") if with_sbx else ("sac",):
        paper_agents[name] = Agent(name, {"learning_starts": 0})
    common_cases = [
        create_short_case("Images, 84x84", "FakeImage", "CnnPolicy"),
        SpeedCase("HalfCheetah, 64 envs", HALF_CHEETAH, 8192, create_default_agents(n_envs=64, n_steps=32), warmup_steps=2048),
        # One rollout is long enough to need no warm-up.
        SpeedCase(
            "4,096 envs, legged-robot settings", "LeggedRobotSpaces", 98_304, create_default_agents(**LEGGED_ROBOT_SETTINGS)
        ),
        SpeedCase(PAPER_CASE_NAME, HALF_CHEETAH, 500, paper_agents, warmup_steps=500),
    ]
    if device == "cuda":
        return [create_mujoco_case(HALF_CHEETAH, with_baselines=False), *common_cases]
    return [
        *(create_mujoco_case(task, with_baselines=True) for task in MUJOCO_TASKS),
        SpeedCase("HalfCheetah, two threads", HALF_CHEETAH, 4096, create_default_agents(), thread_count=2, warmup_steps=256),
        SpeedCase("CartPole-v1", "CartPole-v1", 4096, create_default_agents(), warmup_steps=256),
        create_short_case("Dict, with a 64x64 image", "SimpleMultiObs", "MultiInputPolicy"),
        *common_cases,
        *(create_short_case(task, task, "MultiInputPolicy" if "Dict" in task else "MlpPolicy") for task in LARGE_SPACES),
        *create_mask_cases(),
    ]
