"""The equations, against values that are derived in the comments."""

import math

import pytest
import torch as th
from torch.testing import assert_close

from sb3_ppo_plus import losses


@pytest.mark.parametrize("first_step", [0, 10**12])
def test_discount_weights_are_invariant_to_the_first_step(first_step):
    # 1, 1/2, 1/4 and 1 have a mean of 11/16.
    assert_close(losses.compute_discount_weights(th.tensor([0, 1, 2, 0]) + first_step, 0.5), th.tensor([16, 8, 4, 16]) / 11)


def test_discount_weights_at_gamma_0_and_1():
    assert losses.compute_discount_weights(th.tensor([3, 4]), 0.0).tolist() == [2, 0]
    assert losses.compute_discount_weights(th.tensor([3, 4]), 1.0).tolist() == [1, 1]


def test_effective_sample_size():
    assert losses.compute_effective_sample_size(th.tensor([1.0, 1.0, 2.0])) == pytest.approx(16 / 6)


def test_soft_value():
    soft_q = losses.compute_soft_q(th.tensor([[1.0, 3.0]]), th.tensor([[-2.0, -4.0]]), th.tensor(0.5))
    assert losses.compute_expectation(soft_q, th.tensor([[0.25, 0.75]])).tolist() == [0.25 * 2 + 0.75 * 5]


@pytest.mark.parametrize(
    ("min_q_weight", "expected"), [(0, [[6, 2], [3, 2]]), (0.5, [[4.5, 2], [3, 2]]), (1, [[3, 2], [3, 2]])]
)
def test_one_step_targets(min_q_weight, expected):
    next_values = th.tensor([[[10.0, 7.0]], [[4.0, 9.0]]])
    targets = losses.compute_td_targets(
        th.tensor([[1.0, 2.0]]), th.tensor([[0.5, 0.0]]), next_values, -next_values, th.ones(1, 2), min_q_weight
    )
    assert targets[:, 0].tolist() == expected


def test_targets_add_later_td_errors_weighted_by_the_coefficients():
    rewards, discounts = th.tensor([[1.0], [2.0], [4.0]]).expand(3, 2), th.full((3, 2), 0.5)
    next_values, next_q = th.full((2, 3, 2), 8.0), th.full((2, 3, 2), 4.0)
    targets = losses.compute_td_targets(
        rewards, discounts, next_values, next_q, th.tensor([[0.5, 1.0], [1.0, 0.0], [1.0, 1.0]]), 0
    )
    # The 1-step targets are 5, 6 and 8.
    assert targets[0].T.tolist() == [[5 + 0.25 * (8 - 4), 6 + 0.5 * (8 - 4), 8], [5 + 0.5 * (6 - 4), 6, 8]]


def test_retrace_coefficients_are_per_dimension_and_at_most_one():
    assert_close(losses.compute_retrace_coefficients(th.tensor([1 / 8, 8]).log(), 3), th.tensor([0.5, 1]))


def test_standardize_advantages_uses_the_weights():
    # The mean is 1 and the variance 3.
    assert_close(
        losses.standardize_advantages(th.tensor([[0.0, 4.0]]), th.tensor([[3.0, 1.0]])),
        th.tensor([[-1.0, 3.0]]) / math.sqrt(3),
    )


def test_surrogate_and_its_gradient():
    log_ratios = th.tensor([[1.5], [0.5], [1.5], [0.5]]).log().requires_grad_()
    loss = losses.compute_clipped_surrogate(
        log_ratios, th.tensor([[1.0], [1.0], [-1.0], [-1.0]]), th.tensor([[2.0], [1.0], [0.5], [0.5]]), 0.2
    )
    assert loss.item() == pytest.approx(-(2 * 1.2 + 0.5 - 0.5 * 1.5 - 0.5 * 0.8) / 4)
    loss.backward()
    assert_close(log_ratios.grad, th.tensor([[0], [-0.5], [0.75], [0]]) / 4)


def test_surrogate_ignores_an_action_of_zero_weight():
    assert (
        losses.compute_clipped_surrogate(th.tensor([[0.0, 200.0]]), th.tensor([[1.0, -1.0]]), th.tensor([[1.0, 0.0]]), 0.2)
        == -1
    )


def test_approx_kl_is_exact_over_all_actions():
    old, new = th.tensor([[0.5, 0.5]]), th.tensor([[0.9, 0.1]])
    assert losses.compute_approx_kl((new / old).log(), old) == pytest.approx(0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(5))
