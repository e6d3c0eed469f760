import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.learning.advantages import estimate_advantages
from tests.envs import BanditEnv
from tests.helpers import create_test_model


@pytest.mark.parametrize("executed_only", [False, True])
def test_advantages_match_the_formula(executed_only):
    model = create_test_model(BanditEnv(spaces.Discrete(2)), temperature=0.5, normalize_rewards=False).learn(16)
    policy = model.policy
    for layer, bias in (
        # The state's value, and each action's offset over 0.3: the critics' Q values are (0, 2) and (2, 4).
        (policy.critics.layers[-1], [[[1.0, -1 / 0.3, 1 / 0.3]], [[2.0, 0.0, 2 / 0.3]]]),
        (policy.actor_head.linear, [0.0, np.log(3)]),
    ):
        layer.weight.data.zero_()
        layer.bias.data = th.tensor(bias).float()
    soft_q = np.array([1 - 0.5 * np.log(0.25), 3 - 0.5 * np.log(0.75)])
    rollout = model.rollout_buffer.get_batch()
    estimates = estimate_advantages(policy, Accelerator(), rollout, 10, executed_only)
    actions = rollout.raw_actions.long() if executed_only else np.array([[0, 1]] * 16)
    np.testing.assert_allclose(estimates.advantages, (soft_q - soft_q @ [0.25, 0.75])[actions], rtol=1e-5)
