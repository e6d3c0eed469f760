import optuna
import pytest

from sb3_ppo_plus.config.requested import validate_setting
from sb3_ppo_plus.zoo.search_space import convert_params, sample_params


@pytest.mark.parametrize("n_envs", [1, 8, 64])
def test_sampled_arguments_are_valid_and_recoverable_from_the_trial(n_envs):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    for _ in range(10):
        trial = study.ask()
        arguments = sample_params(trial, 1, n_envs, {})
        assert arguments == convert_params(trial.params)
        assert {name: validate_setting(name, value) for name, value in arguments.items()} == arguments
        assert 256 <= arguments["n_steps"] * n_envs <= 4096
