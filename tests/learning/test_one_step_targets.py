"""The presets' sampler must give the minibatches of the general one, whose targets have known answers."""

from unittest.mock import patch

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.testing import assert_close

from sb3_ppo_plus.config.resolved import resolve_critic_settings
from sb3_ppo_plus.learning.critic import create_critic_batch_sampler
from sb3_ppo_plus.learning.critic_targets import CriticBatchSampler
from sb3_ppo_plus.learning.one_step_targets import OneStepCriticBatchSampler
from tests.envs import CounterEnv, RandomEnv, create_box
from tests.helpers import IMAGE_SPACE, create_test_model

ONE_STEP_SETTINGS = {"td_steps": 1, "target_update_interval": 1}


def create_counter_env(length):
    env = CounterEnv(length)
    env.action_space = create_box()
    return env


def get_sampler_arguments(env, **arguments):
    model = create_test_model(env, **ONE_STEP_SETTINGS | arguments).learn(64)
    settings = resolve_critic_settings(model._apply_settings(), 1, 0, model.policy, model.n_envs)
    return model.policy, model._accelerator, model._create_replay_reader(), settings


@pytest.mark.parametrize("value_count", [1, 2**12, 2**21], ids=["one_step_blocks", "several_blocks", "one_block"])
@pytest.mark.parametrize(
    ("create_env", "settings"),
    [
        (lambda: create_counter_env(5), {"temperature": 0.3, "min_critic_target": False, "quadratic_critics": False}),
        (lambda: RandomEnv(action_space=create_box(-100, 100)), {"min_critic_target": True, "buffer_size": 48}),
    ],
    ids=["terminal_states", "overwritten_replay"],
)
def test_batches_equal_those_of_the_general_sampler(create_env, settings, value_count):
    arguments = get_sampler_arguments(create_env(), **settings)
    bias = arguments[0].critics.layers[-1].bias.data

    def list_batches(sampler_class):
        np.random.seed(0)
        batches = []
        bias.zero_()
        for batch in sampler_class(*arguments).iterate_batches(20):
            batches.append((batch.inputs.rows, batch.targets))
            # Each target must read the critics as the previous step left them.
            bias[0] += 1
        return batches

    with (
        patch("sb3_ppo_plus.learning.one_step_targets.MAX_PRECOMPUTED_VALUE_COUNT", value_count),
        patch("torch.randn", lambda *shape, device: th.full(shape, 0.7)),
    ):
        assert_close(list_batches(OneStepCriticBatchSampler), list_batches(CriticBatchSampler))


def test_each_visit_to_a_state_samples_a_new_action_from_one_pass_of_the_actor():
    sampler, row_counts = OneStepCriticBatchSampler(*get_sampler_arguments(create_counter_env(100), critic_batch_size=64)), []
    sampler.policy.actor.register_forward_hook(lambda module, inputs, output: row_counts.append(len(output)))
    targets = th.cat([batch.targets[:, 0] for batch in sampler.iterate_batches(20)])
    assert sum(row_counts) == 64
    assert len(targets.unique()) > 1000


@pytest.mark.parametrize(
    ("env", "settings", "is_expected"),
    [
        (RandomEnv(), {}, True),
        (RandomEnv(), {"td_steps": 2}, False),
        (RandomEnv(), {"target_update_interval": 2}, False),
        (RandomEnv(), {"policy": "MlpLstmPolicy"}, False),
        (RandomEnv(action_space=spaces.Discrete(3)), {}, False),
        (RandomEnv(IMAGE_SPACE), {"policy": "CnnPolicy"}, False),
    ],
)
def test_sampler_is_used_only_for_a_gaussian_that_the_critics_cannot_change(env, settings, is_expected):
    sampler = create_critic_batch_sampler(*get_sampler_arguments(env, **settings))
    assert isinstance(sampler, OneStepCriticBatchSampler) == is_expected
