"""What ``rl_zoo3 train -optimize`` searches: a region around the defaults."""

from typing import Any

import optuna


def sample_params(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict) -> dict[str, Any]:
    trial.suggest_float("one_minus_gamma", 0.001, 0.05, log=True)
    trial.suggest_float("learning_rate", 5e-5, 2e-3, log=True)
    trial.suggest_float("critic_learning_rate", 2e-4, 3e-3, log=True)
    # The range depends on n_envs so that the whole rollout stays between 256 and 4,096 steps.
    trial.suggest_int("n_steps", max(256 // n_envs, 4), max(4096 // n_envs, 8), log=True)
    trial.suggest_int("n_epochs", 2, 10)
    trial.suggest_float("clip_range", 0.1, 0.4)
    trial.suggest_float("gae_lambda", 0.5, 1.0)
    trial.suggest_int("buffer_size", 20_000, 200_000, log=True)
    return convert_params(trial.params)


def convert_params(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """From a trial's parameters to arguments for ``PPOPlus``."""
    arguments = dict(sampled_params)
    arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    return arguments
