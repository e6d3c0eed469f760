import pytest
import torch as th
from torch.testing import assert_close

from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.learning.critic import fit_critics
from sb3_ppo_plus.learning.critic_targets import CriticBatch, StateActionBatch
from tests.envs import RandomEnv
from tests.helpers import create_test_model, flatten_parameters


def test_min_critic_target_lowers_q_values():
    def compute_mean_q(use_minimum):
        model = create_test_model(
            RandomEnv(), min_critic_target=use_minimum, critic_update_ratio=4, learning_rate=0.0, td_steps=1
        ).learn(16)
        return model.logger.name_to_value["train/q_mean"]

    assert compute_mean_q(True) < compute_mean_q(False)


def test_critics_fit_fixed_targets_and_report_env_units():
    policy = create_test_model(RandomEnv(), gamma=0.75, learning_rate=3e-3).policy
    observations, raw_actions, targets = th.randn(4, 3), th.randn(4, 1, 2), th.tensor([[1.0, 2.0]]).expand(4, 2)
    actor_parameters = flatten_parameters(policy.actor)
    metrics = fit_critics(
        policy, Accelerator(), [CriticBatch(StateActionBatch(observations, raw_actions), targets)] * 300, True
    )
    # The value unit is sqrt(1 / (1 - 0.75)) = 2.
    actions = policy.action_transform.to_actions(raw_actions[:, 0])
    assert_close(policy.predict_q_values(observations, actions), 2 * targets, atol=0.02, rtol=0)
    assert (metrics["q_mean"], metrics["critic_disagreement"]) == pytest.approx((3, 2), abs=0.02)
    assert th.equal(flatten_parameters(policy.actor), actor_parameters)
