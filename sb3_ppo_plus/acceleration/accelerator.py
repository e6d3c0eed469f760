"""The one place that decides whether a function runs eagerly, compiled or as a CUDA graph."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch as th

from sb3_ppo_plus.acceleration.compilation import compile_function
from sb3_ppo_plus.acceleration.cuda_graph import CudaGraphFunction, can_capture
from sb3_ppo_plus.acceleration.module_state import ModuleState
from sb3_ppo_plus.buffers.batches import iterate_leaves, map_tensors
from sb3_ppo_plus.policies import PPOPlusPolicy
from sb3_ppo_plus.policy_base import get_uncompiled_policy

# A function whose policy or shapes keep changing runs eagerly after this many builds, which take seconds each.
MAX_BUILD_COUNT = 8


@dataclass
class CacheEntry:
    state: ModuleState
    call: Callable[[Any], Any]


class Accelerator:
    """
    Calls ``function(policy, batch)`` with the eager result, in the fastest way that ``mode`` allows.

    :ivar mode: ``True`` compiles on the CPU and captures graphs on a GPU, and ``False`` does neither. ``"auto"`` captures,
        and compiles once ``is_long_run`` is set.
    :ivar has_compiler: Whether the first compilation succeeded, or None before it. If it failed, no other is tried.
    """

    def __init__(self) -> None:
        self.mode: bool | Literal["auto"] = False
        self.is_long_run = False
        self.has_compiler: bool | None = None
        self.cache: dict[tuple, CacheEntry] = {}
        self.build_counts: dict[Callable, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of a model must not run on the original's weights.
        return Accelerator, ()

    def call[Batch, Result](
        self,
        function: Callable[[PPOPlusPolicy, Batch], Result],
        policy: PPOPlusPolicy,
        batch: Batch,
        parameters: Sequence[th.Tensor] = (),
    ) -> Result:
        """
        :param batch: A tensor, or nested named tuples and dicts. Its Python values must seldom change.
        :param parameters: If given, their ``grad`` is set to the gradient of the result's ``loss``.
        """
        # Compiled code assumes the strides that it was compiled for.
        batch = map_tensors(th.Tensor.contiguous, batch) if self.mode else batch
        return self.bind(function, policy, batch, parameters)(batch)

    def bind[Batch, Result](
        self,
        function: Callable[[PPOPlusPolicy, Batch], Result],
        policy: PPOPlusPolicy,
        example: Batch,
        parameters: Sequence[th.Tensor] = (),
        is_inference: bool = False,
    ) -> Callable[[Batch], Result]:
        """
        Return a function of contiguous batches like ``example``. It is valid until an attribute or hook of ``policy`` changes.

        :param is_inference: Whether the result will never enter a computation with gradients.
        """
        if not (self.mode or is_inference):
            return partial(_evaluate, function, policy, parameters)
        leaves = [(leaf.shape, leaf.dtype) if isinstance(leaf, th.Tensor) else leaf for leaf in iterate_leaves(example)]
        key = (function, id(policy), self.mode, self.mode == "auto" and self.is_long_run, *map(id, parameters), *leaves)
        entry = self.cache.get(key)
        if entry is None or not entry.state.is_current():
            policy = get_uncompiled_policy(policy)
            state = ModuleState(policy)
            # gSDE's noise is not in a module, so ModuleState cannot follow it.
            is_traceable = state.is_traceable and not policy.use_sde
            call = self._build(function, policy, parameters, example) if is_traceable else None
            if call is None and is_traceable and is_inference:
                call = partial(_infer, function, policy)
            entry = self.cache[key] = CacheEntry(state, call or partial(_evaluate, function, policy, parameters))
        return entry.call

    def _build(
        self, function: Callable, policy: PPOPlusPolicy, parameters: Sequence[th.Tensor], example: Any
    ) -> Callable | None:
        """Return the accelerated function, or None if it is to run eagerly."""
        build_count, device = self.build_counts.get(function, 0), policy.device
        # The shapes of a recurrent policy's unroll depend on where episodes end.
        if not self.mode or build_count >= MAX_BUILD_COUNT or policy.state_dim:
            return None
        if device.type == "cuda" and can_capture():
            self.build_counts[function] = build_count + 1
            return CudaGraphFunction(partial(_evaluate, function, policy, parameters), parameters, device)
        # A CNN's time is in its convolutions, which the compiler does not speed up.
        is_profitable = self.mode is True or (self.is_long_run and not policy.has_cnn)
        if device.type == "cpu" and is_profitable and self.has_compiler is not False:
            self.build_counts[function] = build_count + 1
            try:
                compiled = compile_function(function, policy, parameters, example)
                self.has_compiler = True
                return compiled
            except Exception as error:
                # Usually there is no C++ compiler. An error in the function itself is raised again by the eager call.
                self.has_compiler, self.build_counts[function] = bool(self.has_compiler), MAX_BUILD_COUNT
                if self.mode is True:
                    warnings.warn(f"torch_compile=True failed, so training continues uncompiled: {error}", stacklevel=2)
        return None


def _evaluate(function: Callable, policy: PPOPlusPolicy, parameters: Sequence[th.Tensor], batch: Any) -> Any:
    if not parameters:
        with th.no_grad():
            return function(policy, batch)
    for parameter in parameters:
        parameter.grad = None
    result = function(policy, batch)
    result.loss.backward(inputs=parameters)
    return map_tensors(th.Tensor.detach, result)


def _infer(function: Callable, policy: PPOPlusPolicy, batch: Any) -> Any:
    # Faster than no_grad, but unsafe for user-defined modules and hooks, which may keep a tensor for training.
    with th.inference_mode():
        return function(policy, batch)
