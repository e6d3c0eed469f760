import torch as th
from torch.testing import assert_close

from sb3_ppo_plus.networks.tanh import FastTanh, compute_rational_tanh


def test_eager_tanh_has_the_values_and_gradients_of_tanh():
    inputs = th.linspace(-60, 60, 10_001, requires_grad=True)
    actual, expected = ((outputs, *th.autograd.grad(outputs.sum(), inputs)) for outputs in (FastTanh()(inputs), inputs.tanh()))
    assert_close(actual, expected, atol=5e-7, rtol=0)


def test_rational_tanh_has_the_values_and_gradients_of_tanh():
    inputs = th.cat([th.linspace(-12, 12, 100_001), th.tensor([-1e30, 1e30])]).requires_grad_()
    outputs, expected = compute_rational_tanh(inputs), inputs.detach().double().tanh()
    assert_close(outputs.double(), expected, atol=5e-7, rtol=0)
    # The derivative 1 - y**2 at most doubles the error of y.
    assert_close(th.autograd.grad(outputs.sum(), inputs)[0].double(), 1 - expected**2, atol=1e-6, rtol=0)
    assert_close(compute_rational_tanh(inputs.detach()), outputs, atol=0, rtol=0)


def test_rational_tanh_propagates_nan():
    assert compute_rational_tanh(th.tensor(th.nan)).isnan()
