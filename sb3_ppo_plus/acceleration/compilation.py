"""Compiles a function, and its gradient in the same graph, ahead of its first call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch as th
from torch import nn

from sb3_ppo_plus.buffers.batches import map_tensors

COMPILER_OPTIONS = {
    # ModuleState replaces the compiler's guards, which ignore hooks and take as long as acting does.
    "guard_filter_fn": th.compiler.skip_all_guards_unsafe,
    # The random numbers are those of the eager function.
    "fallback_random": True,
    "cpp_wrapper": True,
    # A product with one row is faster as part of a fused loop than as a BLAS call.
    "post_grad_fusion_options": {"decompose_mm_pass": {}},
    # These four change only the rounding. The last stores a long expression, such as FastTanh's, instead of recomputing it.
    "cpp.enable_floating_point_contract_flag": "fast",
    "cpp.simd_horizontal_reduction": True,
    "cpp.sqrt_without_errno": True,
    "realize_cpu_opcount_threshold": 30,
}


class BoundFunction(nn.Module):
    """``function(policy, batch)`` as a module's ``forward``, which ``functional_call`` requires."""

    def __init__(self, function: Callable, policy: nn.Module):
        super().__init__()
        self.function = function
        self.policy = policy

    def forward(self, batch: Any) -> Any:
        return self.function(self.policy, batch)


def _compute_gradients(module: BoundFunction, parameters: dict[str, th.Tensor], batch: Any) -> tuple[dict, Any]:
    def compute_loss(parameters: dict[str, th.Tensor]) -> tuple[th.Tensor, Any]:
        result = th.func.functional_call(module, parameters, (batch,))
        return result.loss, result

    return th.func.grad(compute_loss, has_aux=True)(parameters)


def _compile_for_arguments(function: Callable, *arguments: Any) -> Callable:
    # The compiled function then records no autograd graph, whatever the mode that it is called in.
    with th.no_grad():
        compiled = th.compile(function, fullgraph=True, dynamic=False, options=COMPILER_OPTIONS).aot_compile((arguments, {}))  # type: ignore
    compiled.disable_guard_check()
    return compiled


def compile_function(function: Callable, policy: nn.Module, parameters: Sequence[th.Tensor], example: Any) -> Callable:
    """Return a function of batches like ``example``, which also sets the ``grad`` of ``parameters``."""
    # Views of one tensor would be compiled as aliases.
    example = map_tensors(th.clone, example)
    if not parameters:
        return partial(_compile_for_arguments(function, policy, example), policy)

    module, trained = BoundFunction(function, policy), set(parameters)
    named_parameters = {name: parameter for name, parameter in module.named_parameters() if parameter in trained}
    differentiate = _compile_for_arguments(_compute_gradients, module, named_parameters, example)

    def compute_result_and_gradients(batch: Any) -> Any:
        gradients, result = differentiate(module, named_parameters, batch)
        for name, parameter in named_parameters.items():
            # Fused optimizers read a gradient in the layout of its parameter.
            parameter.grad = gradients[name].contiguous()
        return result

    return compute_result_and_gradients
