"""Detects the changes to a module that compiled code or a CUDA graph would not follow."""

from collections.abc import Iterator
from inspect import isfunction

import torch as th
from torch import nn

# The modules of these packages are known to have no Python side effects.
TRUSTED_PACKAGES = ("torch.nn.", "stable_baselines3.", "sb3_ppo_plus.")


def _get_hook_registries(namespace: dict) -> Iterator[dict]:
    # torch has no public way to list hooks.
    for name, value in namespace.items():
        if name.endswith("_hooks") and ("forward" in name or "backward" in name) and isinstance(value, dict):
            yield value


def _is_trusted(module: nn.Module) -> bool:
    has_replaced_method = any(isfunction(getattr(type(module), name, None)) for name in vars(module))
    return type(module).__module__.startswith(TRUSTED_PACKAGES) and not has_replaced_method


class ModuleState:
    """
    A snapshot of a module tree's attributes, other than the values in its tensors.

    :ivar is_traceable: False if the tree has hooks or user-defined modules, whose Python code must run at every call.
    """

    def __init__(self, root: nn.Module):
        modules = list(root.modules())
        self._parameters = list(root.parameters())
        self._tensors = [*self._parameters, *root.buffers()]
        namespaces = [vars(module) for module in modules]
        self._hook_registries = [
            registry for namespace in (*namespaces, vars(nn.modules.module)) for registry in _get_hook_registries(namespace)
        ]
        # The nested dicts are those of the parameters, the buffers and the submodules.
        nested = [value for namespace in namespaces for value in namespace.values() if type(value) is dict]
        self._dicts = namespaces + nested
        self._dict_copies = [namespace.copy() for namespace in self._dicts]
        self._flags = self._get_flags()
        self.is_traceable = not self._flags[0] and all(map(_is_trusted, modules))

    def _get_flags(self) -> tuple[bool, list[bool], list[int]]:
        has_hooks = any(self._hook_registries) or any(
            parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in self._parameters
        )
        requires_grad = [parameter.requires_grad for parameter in self._parameters]
        return has_hooks, requires_grad, list(map(th.Tensor.data_ptr, self._tensors))

    def is_current(self) -> bool:
        try:
            # Containers compare by identity first, so == reaches a tensor or an array only if it has been replaced.
            return self._dicts == self._dict_copies and self._flags == self._get_flags()
        except (RuntimeError, ValueError):
            return False
