import pytest
import torch as th
from torch import nn
from torch.testing import assert_close

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.networks.tanh import FastTanh
from sb3_ppo_plus.presets import PAPER_GAMMA_099, PAPER_GAMMA_0995
from tests.envs import RandomEnv
from tests.helpers import IMAGE_SPACE, get_step_counts


@pytest.mark.parametrize(
    ("preset", "table"), [(PAPER_GAMMA_099, (0.99, 20_000, 0.02, 2000)), (PAPER_GAMMA_0995, (0.995, 50_000, 0.05, 5000))]
)
def test_presets_match_the_tables_of_the_paper(preset, table):
    model = PPOPlus("MlpPolicy", RandomEnv(), **preset)
    assert (model.gamma, model.replay_buffer.capacity - 1, model.temperature, model.n_steps) == table
    model = PPOPlus("MlpPolicy", RandomEnv(), device="cpu", **{**preset, "n_steps": 12}).learn(24)
    policy = model.policy
    assert [type(layer) for layer in policy.actor] == [nn.Linear, nn.LayerNorm, nn.Tanh] * 2
    assert policy.actor[3].weight.shape == (256, 256) and policy.critics.layers[3].weight.shape == (2, 256, 256)
    assert [type(layer) for layer in policy.critics.layers][2::3] == [FastTanh] * 2
    for optimizer, steps in ((policy.optimizer, 2 * 40), (policy.critic_optimizer, 24)):
        assert (type(optimizer), optimizer.param_groups[0]["lr"], get_step_counts(optimizer)) == (th.optim.Adam, 3e-4, {steps})
    observations = 100 * th.rand(2, 3)
    assert_close(policy.extract_features(observations), (observations, observations), atol=0, rtol=0)
    assert (policy.value_scaler.compute_value_unit(), policy.value_scaler.compute_temperature()) == (1, table[2])
    assert (model.td_steps, model.critic_batch_size, model.executed_action_only, model.normalize_advantage) == (
        1,
        256,
        True,
        False,
    )
    assert policy.critics.layers[-1].weight.shape == (2, 256, 1)
    assert (model.target_update_interval, model.min_critic_target, model.prefer_recent, model.actor_averaging) == (1, 0, 0, 0)


@pytest.mark.parametrize("preset", [PAPER_GAMMA_099, PAPER_GAMMA_0995])
def test_presets_keep_separate_extractors(preset):
    policy = PPOPlus("CnnPolicy", RandomEnv(IMAGE_SPACE), **preset).policy
    actor_parameters, critic_parameters = (
        set(optimizer.param_groups[0]["params"]) for optimizer in (policy.optimizer, policy.critic_optimizer)
    )
    assert set(policy.vf_features_extractor.parameters()) <= critic_parameters
    assert actor_parameters.isdisjoint(critic_parameters)
