import torch as th
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sb3_ppo_plus.networks.lstm import SequenceLSTM


@given(st.lists(st.sampled_from([1, 1, 1, 2, -3, 0]), min_size=1, max_size=30), st.integers(1, 2))
def test_unroll_and_its_gradient_equal_single_steps(increments, layer_count):
    th.manual_seed(0)
    module, row_count = SequenceLSTM(3, 4, layer_count, 16), len(increments)
    inputs, states = th.randn(row_count, 3, requires_grad=True), th.randn(row_count, module.state_dim)
    outputs = []
    for row, increment in enumerate(increments):
        if row == 0 or increment != 1:
            state = tuple(states[row].view(2, layer_count, 1, 4))
        output, state = module.lstm(inputs[None, None, row], state)
        outputs.append(output[0])
    actual, expected = module(inputs, states, th.tensor(increments).cumsum(0)), th.cat(outputs)
    assert_close(actual, expected)
    assert_close(*(th.autograd.grad(each.square().sum(), inputs) for each in (actual, expected)))


def test_initial_gradient_reaches_back_32_steps():
    th.manual_seed(0)
    module, inputs = SequenceLSTM(3, 64, 1, 64), th.randn(33, 3, requires_grad=True)
    module(inputs, th.zeros(33, module.state_dim), th.arange(33))[-1].norm().backward()
    assert inputs.grad[0].norm() > 0.01 * inputs.grad[-1].norm()
