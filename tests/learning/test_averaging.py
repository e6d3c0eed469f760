import pytest
import torch as th
from torch.testing import assert_close

from sb3_ppo_plus.learning.averaging import compute_ema_coefficient, use_online_weights
from tests.envs import RandomEnv
from tests.helpers import create_test_model


def test_optimizer_steps_the_online_weights_and_parameters_hold_their_ema():
    weight = th.zeros(1, requires_grad=True)
    optimizer, history = th.optim.SGD([weight], lr=4), []
    for ema_coefficient in (0.25, 0.5, 1, 0.5):
        with use_online_weights(optimizer, ema_coefficient):
            weight.grad = -th.ones(1)
            optimizer.step()
            online_weight = weight.item()
        history.append((online_weight, weight.item()))
    assert history == [(4, 1), (8, 4.5), (12, 12), (16, 14)]


@pytest.mark.parametrize(
    ("window_fraction", "step_count", "expected"), [(0.02, 0, 1), (0.02, 5000, 1), (0.02, 50_000, 0.1), (0, 10**9, 1)]
)
def test_ema_window_is_a_fraction_of_the_step_count(window_fraction, step_count, expected):
    assert compute_ema_coefficient(window_fraction, step_count, 100) == pytest.approx(expected)


def test_ema_coefficient_scales_the_weight_change():
    def compute_weight_change(window_fraction):
        model = create_test_model(RandomEnv(), actor_averaging=0).learn(64)
        model.actor_averaging, before = window_fraction, model.policy.actor[0].weight.clone()
        return model.learn(16, reset_num_timesteps=False).policy.actor[0].weight - before

    assert_close(4 * compute_weight_change(1), compute_weight_change(0), atol=1e-6, rtol=0)
