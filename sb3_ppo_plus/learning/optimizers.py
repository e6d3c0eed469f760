"""What an optimizer trains."""

from collections.abc import Iterable

import torch as th
from torch import nn


def get_trainable_parameters(optimizer: th.optim.Optimizer, frozen_modules: Iterable[nn.Module] = ()) -> list[th.Tensor]:
    excluded = {parameter for module in frozen_modules for parameter in module.parameters()}
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return [parameter for parameter in parameters if parameter.requires_grad and parameter not in excluded]
