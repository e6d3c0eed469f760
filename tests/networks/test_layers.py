from contextlib import nullcontext

import pytest
import torch as th
from torch import nn
from torch.testing import assert_close

from sb3_ppo_plus.networks.layers import TwinCritics
from tests.envs import RandomEnv
from tests.helpers import create_test_model


@pytest.mark.parametrize(
    ("net_arch", "actor", "critics"),
    [
        (None, [128, 128], [128, 128]),
        ([], [], [128, 128]),
        ([8, 4], [8, 4], [8, 4]),
        ({"pi": [8]}, [8], [128, 128]),
        ({"vf": [4]}, [], [4]),
        ([{"pi": [8], "vf": [4]}], [8], [4]),
    ],
)
def test_net_arch(net_arch, actor, critics):
    is_legacy = net_arch == [{"pi": [8], "vf": [4]}]
    with pytest.warns(UserWarning, match=r"net_arch=dict\(pi=") if is_legacy else nullcontext():
        policy = create_test_model(RandomEnv(), policy_kwargs={"net_arch": net_arch}).learn(16).policy
    assert [layer.out_features for layer in policy.actor if isinstance(layer, nn.Linear)] == actor
    assert [weight.shape[-1] for name, weight in policy.critics.named_parameters() if "weight" in name][:-1] == critics


def test_outputs_depend_on_the_norm_of_the_input():
    policy = create_test_model(RandomEnv()).policy
    inputs = th.tensor([[0.2], [0.4]])
    for outputs in (policy.actor(inputs.expand(2, 3)), policy.critics(inputs.expand(2, 5))[0]):
        assert (outputs[0] - outputs[1]).abs().max() > 0.01


def test_twin_critics_are_independent():
    critics = create_test_model(RandomEnv(), policy_kwargs={"layer_norm_affine": True}).policy.critics
    values = critics(th.rand(4, 5))
    assert not th.allclose(values[0], values[1])
    values[0].sum().backward()
    assert all(parameter.grad[0].any() and not parameter.grad[1].any() for parameter in critics.parameters())


@pytest.mark.parametrize("state_count", [3, 200])
@th.no_grad()
def test_critics_prefix_equals_concatenated_inputs(state_count):
    th.manual_seed(0)
    critics, prefix, inputs = (
        TwinCritics(7, 3, [8, 8], nn.ReLU, True, True),
        th.randn(state_count, 5),
        th.randn(state_count, 4, 2),
    )
    assert_close(critics(inputs, prefix), critics(th.cat([prefix[:, None].expand(-1, 4, -1), inputs], -1)))
