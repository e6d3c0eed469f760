"""Creates the benchmarked agents through their public constructors."""

from importlib import import_module
from importlib.metadata import distribution
from typing import Any

import yaml
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from benchmarks.harness.environments import create_vec_env
from benchmarks.harness.extractors import MinAtarCNN
from sb3_ppo_plus import PPOPlus, presets

ALGORITHMS: dict[str, Any] = {
    "ppo_plus": PPOPlus,
    "ppo": PPO,
    "sac": SAC,
    "trpo": TRPO,
    "maskable_ppo": MaskablePPO,
    "recurrent_ppo": RecurrentPPO,
    "sbx_sac": lambda **arguments: import_module("sbx").SAC(**arguments),
}


def read_zoo_entries(algorithm: str) -> dict[str, dict[str, Any]]:
    # Locate the file without importing rl_zoo3, which patches Gymnasium.
    return yaml.safe_load(distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{algorithm}.yml").read_text())


def read_zoo_settings(algorithm: str, task: str) -> dict[str, Any]:
    """Return the RL Zoo's entry without ``n_timesteps``. The Zoo has no v5 MuJoCo entries, so those tasks use v4's."""
    settings = dict(read_zoo_entries(algorithm)[task.replace("-v5", "-v4")])
    del settings["n_timesteps"]
    return settings


def create_model(algorithm: str, task: str, seed: int, settings: dict[str, Any]) -> BaseAlgorithm:
    """
    :param settings: Constructor arguments, ``n_envs`` and ``normalize``, in the Zoo's format.
        ``preset`` is the name of a dict in ``sb3_ppo_plus.presets``.
    """
    arguments = {"policy": "MlpPolicy", "device": "cpu", **settings}
    if "preset" in arguments:
        arguments = {**getattr(presets, arguments.pop("preset")), **arguments}
    env = create_vec_env(task, arguments.pop("n_envs", 1), seed)
    if normalize := arguments.pop("normalize", False):
        # VecNormalize cannot normalise discrete observations, so for those it normalises only the rewards.
        options: dict[str, Any] = {
            "gamma": arguments.get("gamma", 0.99),
            "norm_obs": isinstance(env.observation_space, spaces.Box | spaces.Dict),
        }
        env = VecNormalize(env, **(options if normalize is True else options | normalize))
    if isinstance(arguments.get("policy_kwargs"), str):
        arguments["policy_kwargs"] = eval(arguments["policy_kwargs"], {"nn": nn, "MinAtarCNN": MinAtarCNN})
    for name in ("learning_rate", "clip_range"):
        if isinstance(arguments.get(name), str):
            arguments[name] = LinearSchedule(float(arguments[name].removeprefix("lin_")), 0, 1)
    return ALGORITHMS[algorithm](env=env, seed=seed, **arguments)
