"""The critics' minibatch sampler. In a ``CounterEnv``, a row's observation identifies its transition."""

import numpy as np
import pytest
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.config.resolved import resolve_critic_settings
from sb3_ppo_plus.learning.critic_targets import CriticBatchSampler, StateActionBatch
from sb3_ppo_plus.learning.replay_reader import ReplayReader
from tests.envs import CounterEnv, OutlierWrapper, RandomEnv, SingleStateEnv, create_box
from tests.helpers import collect_rollout, create_test_model


class LinearExtractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.linear = nn.Linear(2, 4)

    def forward(self, observations):
        return self.linear(observations)


def create_sampler(env, step_count=1024, normalize_observations=lambda observations: observations, **arguments):
    """Return a sampler over one rollout. Its critics output zero, so that the targets are sums of rewards."""
    settings = {"temperature": 0, "normalize_rewards": False, "prefer_recent": False, "critic_batch_size": 64, **arguments}
    model = collect_rollout(create_test_model(env, n_steps=step_count, **settings))
    requested = model._apply_settings()
    model._update_statistics(requested, model.rollout_buffer.get_batch(), actor_learns=False)
    for parameter in model.policy.critics.layers[-1].parameters():
        parameter.data.zero_()
    resolved = resolve_critic_settings(requested, 1, 0, model.policy, model.n_envs)
    reader = ReplayReader(model.replay_buffer, normalize_observations, model.device)
    return CriticBatchSampler(model.policy, Accelerator(), reader, resolved)


def get_steps(batch):
    observations = batch.inputs.observations if isinstance(batch.inputs, StateActionBatch) else batch.inputs.rows
    return observations[:, 1].long().numpy()


def compute_all_targets(sampler, rows):
    """Return the first critic's targets, in the environment's units, for the one sequence ``rows``."""
    return sampler.compute_targets(sampler.replay.get_sequences(np.array(rows)[:, None]))[0, :, 0] * sampler.value_unit


@pytest.mark.parametrize("policy_kwargs", [{}, {"features_extractor_class": LinearExtractor}], ids=["flatten", "learned"])
@pytest.mark.parametrize(("batch_count", "interval"), [(1, 32), (7, 1), (7, 3), (40, 32)])
def test_batches_have_the_requested_count_and_aligned_targets(batch_count, interval, policy_kwargs):
    sampler = create_sampler(CounterEnv(), 128, gamma=0, target_update_interval=interval, policy_kwargs=policy_kwargs)
    batches = list(sampler.iterate_batches(batch_count))
    assert len(batches) == batch_count
    for batch in batches:
        assert batch.targets.shape == (64, 2)
        np.testing.assert_array_equal(batch.targets.T, [get_steps(batch) + 1] * 2)


@pytest.mark.parametrize("interval", [1, 2, 4, 32])
def test_minibatch_is_not_a_few_runs_of_consecutive_steps(interval):
    sampler = create_sampler(CounterEnv(), 2048, target_update_interval=interval)
    for batch in sampler.iterate_batches(32):
        # Four sequences of 16 steps would occupy at most 8 of these 128 bins, and 64 independent steps about 50.
        assert len(np.unique(get_steps(batch) // 16)) > 30


@pytest.mark.parametrize("interval", [1, 32])
def test_transitions_are_sampled_uniformly(interval):
    sampler = create_sampler(CounterEnv(8), 64, target_update_interval=interval)
    steps = np.concatenate([get_steps(batch) for batch in sampler.iterate_batches(128)])
    np.testing.assert_allclose(np.bincount(steps) / len(steps), [1 / 8] * 8, atol=0.02)


def test_prefer_recent_samples_the_newest_quarter_half_of_the_time():
    sampler = create_sampler(CounterEnv(), prefer_recent=True, td_steps=1)
    steps = np.concatenate([get_steps(batch) for batch in sampler.iterate_batches(128)])
    assert (steps >= 768).mean() == pytest.approx(0.5, abs=0.03)


def test_each_target_is_used_twice_within_an_interval():
    batches = [tuple(get_steps(batch)) for batch in create_sampler(CounterEnv(), target_update_interval=8).iterate_batches(16)]
    assert batches[:4] == batches[4:8] and batches[8:12] == batches[12:]
    assert len(set(batches)) == 8


@pytest.mark.parametrize("interval", [1, 4])
def test_targets_follow_the_critics_after_each_interval(interval):
    sampler = create_sampler(CounterEnv(), 64, gamma=0.5, td_steps=1, target_update_interval=interval)
    next_values = []
    for index, batch in enumerate(sampler.iterate_batches(8)):
        next_values.append(2 * (batch.targets[0, 0].item() - get_steps(batch)[0] - 1))
        sampler.policy.critics.layers[-1].bias.data[..., 0] = index + 1
    assert next_values == pytest.approx([index - index % interval for index in range(8)], abs=1e-4)


@pytest.mark.parametrize(("gae_lambda", "expected"), [(0, [1, 2, 3, 1]), (0.5, [1.6875, 2.75, 3, 1]), (1, [2.75, 3.5, 3, 1])])
def test_targets_are_lambda_returns_that_stop_at_a_terminal_state(gae_lambda, expected):
    sampler = create_sampler(CounterEnv(3), 6, gamma=0.5, gae_lambda=gae_lambda)
    np.testing.assert_allclose(compute_all_targets(sampler, range(4)), expected, rtol=1e-5)


def test_observations_pass_through_the_normalization_function():
    sampler = create_sampler(CounterEnv(), 64, lambda observations: observations + 1000, gamma=0)
    (batch,) = sampler.iterate_batches(1)
    np.testing.assert_array_equal(get_steps(batch), batch.targets[:, 0] + 999)


@pytest.mark.parametrize(
    ("outlier_steps", "normalize_rewards", "expected"),
    [([10], True, -1), ([10], False, -1e6), ([10, 100, 200], True, -1e6)],
    ids=["isolated", "without_normalize_rewards", "recurring"],
)
def test_targets_replace_only_an_isolated_reward_outlier(outlier_steps, normalize_rewards, expected):
    env = OutlierWrapper(SingleStateEnv(), outlier_steps, reward=-1e6)
    sampler = create_sampler(env, 256, gamma=0, normalize_rewards=normalize_rewards)
    np.testing.assert_allclose(compute_all_targets(sampler, [8, 9, 10]), [1, expected, 1], rtol=1e-5)
    assert sampler.replay.rewards[9] == -1e6


@pytest.mark.parametrize("has_hook", [False, True])
def test_images_are_channels_last_only_where_no_user_code_reads_them(has_hook):
    model = collect_rollout(create_test_model(RandomEnv(create_box(0, 255, (36, 36, 3), np.uint8)), "CnnPolicy"))
    if has_hook:
        model.policy.features_extractor.cnn[0].register_forward_hook(lambda *_: None)
    settings = resolve_critic_settings(model._apply_settings(), 1, 0, model.policy, 1)
    sampler = CriticBatchSampler(model.policy, model._accelerator, model._create_replay_reader(), settings)
    assert next(sampler.iterate_batches(1)).inputs.observations.is_contiguous() == has_hook
