"""The ``breadth`` grid: PPOPlus's defaults against three PPO configurations, on tasks other than MuJoCo locomotion."""

from typing import Any

from benchmarks.harness.agents import read_zoo_entries, read_zoo_settings
from benchmarks.harness.runs import RandomPolicyRun, Run
from benchmarks.suites.tasks import BREADTH_STEPS, SEEDS

# For PPOPlus. The table needs only the final return of a peer.
EVALUATION_COUNT = 4


def get_agents(task: str) -> list[tuple[str, str, dict[str, Any]]]:
    """Return the label, algorithm and settings of each agent that trains on ``task``."""
    agents: list[tuple[str, str, dict[str, Any]]] = [
        ("ppo_plus", "ppo_plus", {}),
        ("ppo_default", "ppo", {}),
        ("ppo_normalized", "ppo", {"normalize": True}),
    ]
    if task in read_zoo_entries("ppo"):
        settings = read_zoo_settings("ppo", task)
        # create_minigrid_env already flattens the observation, identically for every agent.
        if settings.get("env_wrapper") == "minigrid.wrappers.FlatObsWrapper":
            del settings["env_wrapper"]
        agents.append(("ppo_tuned", "ppo", settings))
    return agents


def create_breadth_runs() -> list[Run]:
    agents_by_task = {task: get_agents(task) for task in BREADTH_STEPS}
    runs: list[Run] = []
    for seed in SEEDS:
        for task, steps in BREADTH_STEPS.items():
            runs.append(RandomPolicyRun("random", "random", task, seed, steps=0))
            runs += [
                Run(
                    label,
                    algorithm,
                    task,
                    seed,
                    steps,
                    settings,
                    steps // EVALUATION_COUNT if algorithm == "ppo_plus" else steps,
                )
                for label, algorithm, settings in agents_by_task[task]
            ]
    return runs
