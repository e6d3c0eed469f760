from unittest.mock import Mock

import pytest
import torch as th
from torch import nn
from torch.nn.utils import prune

from sb3_ppo_plus.acceleration.module_state import ModuleState


def create_module():
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Sequential(nn.Dropout(0.1)))


HOOK_REGISTRATIONS = {
    "forward": lambda module: module[0].register_forward_hook(Mock()),
    "forward_pre": lambda module: module[2][0].register_forward_pre_hook(Mock()),
    "backward": lambda module: module[0].register_full_backward_hook(Mock()),
    "tensor": lambda module: module[0].weight.register_hook(lambda gradient: gradient),
    "post_accumulate": lambda module: module[0].bias.register_post_accumulate_grad_hook(lambda _: None),
    "global": lambda _: nn.modules.module.register_module_forward_hook(Mock()),
}
CHANGES = {
    "attribute": lambda module: setattr(module[2][0], "p", 0.5),
    "training_mode": lambda module: module[1].eval(),
    "submodule": lambda module: module[2].append(nn.ReLU()),
    "parameter": lambda module: setattr(module[0], "weight", nn.Parameter(module[0].weight.clone())),
    "buffer": lambda module: setattr(module[1], "running_mean", th.zeros(3)),
    "storage": lambda module: setattr(module[0].weight, "data", th.zeros(3, 2)),
    "dtype": lambda module: module.double(),
    "requires_grad": lambda module: module[0].requires_grad_(False),
    "forward_method": lambda module: setattr(module[0], "forward", th.relu),
    "pruning": lambda module: prune.l1_unstructured(module[0], "weight", 0.5),
}


@pytest.mark.parametrize("apply_change", CHANGES.values(), ids=CHANGES)
def test_change_is_detected(apply_change):
    module = create_module()
    state = ModuleState(module)
    assert state.is_current()
    apply_change(module)
    assert not state.is_current()
    assert ModuleState(module).is_current()


def test_training_and_loading_weights_are_not_changes():
    module = create_module()
    state = ModuleState(module)
    module(th.randn(4, 2)).sum().backward()
    th.optim.Adam(module.parameters()).step()
    module.load_state_dict(create_module().state_dict())
    module.eval().train()
    assert state.is_current()


@pytest.mark.parametrize("register_hook", HOOK_REGISTRATIONS.values(), ids=HOOK_REGISTRATIONS)
def test_hook_prevents_tracing_until_it_is_removed(register_hook):
    module = create_module()
    state = ModuleState(module)
    assert state.is_traceable
    with register_hook(module):
        hooked_state = ModuleState(module)
        assert not state.is_current() and not hooked_state.is_traceable
    assert not hooked_state.is_current() and ModuleState(module).is_traceable


def test_user_defined_module_prevents_tracing():
    class UserActivation(nn.ReLU):
        pass

    assert not ModuleState(create_module().append(UserActivation())).is_traceable


def test_replaced_forward_method_prevents_tracing():
    module = create_module()
    module[0].forward = Mock(wraps=module[0].forward)
    assert not ModuleState(module).is_traceable
