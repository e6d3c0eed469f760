"""Launches all of a function's kernels at once. They are so small that launching them singly is most of their cost."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch as th

from sb3_ppo_plus.buffers.batches import iterate_leaves, map_tensors

# The first calls initialize cuBLAS, cuDNN and autograd, which cannot be captured.
WARMUP_CALL_COUNT = 2


def can_capture() -> bool:
    """A capture breaks other threads' sampling, so models that train in threads, as under the Zoo's --n-jobs, are eager."""
    return threading.current_thread() is threading.main_thread()


class CudaGraphFunction:
    """
    :param function: Maps a batch of fixed shapes to tensors.
    :param parameters: The tensors whose ``grad`` it sets.
    """

    def __init__(self, function: Callable[[Any], Any], parameters: Sequence[th.Tensor], device: th.device):
        self.function = function
        self.parameters = parameters
        self.device = device
        self.call_count = 0
        self.is_captured = False
        self.graph = th.cuda.CUDAGraph()

    def __call__(self, batch: Any) -> Any:
        self.call_count += 1
        if self.call_count == WARMUP_CALL_COUNT + 1:
            try:
                self._capture_graph(batch)
            except RuntimeError as error:
                warnings.warn(f"A CUDA graph could not be captured, so this function runs eagerly: {error}", stacklevel=2)
        if not self.is_captured:
            return self.function(batch)
        for static_input, value in zip(self.inputs, iterate_leaves(batch), strict=True):
            if isinstance(value, th.Tensor):
                static_input.copy_(value)
        self.graph.replay()
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
        return map_tensors(th.clone, self.outputs)

    def _capture_graph(self, batch: Any) -> None:
        batch = map_tensors(th.clone, batch)
        self.inputs = list(iterate_leaves(batch))
        # On its own stream it shares no cuBLAS workspace. Relaxed mode tolerates the garbage collection of other graphs.
        with th.cuda.device(self.device), th.cuda.graph(self.graph, None, th.cuda.Stream(), "relaxed"):
            self.outputs = self.function(batch)
        self.gradients = [parameter.grad for parameter in self.parameters]
        self.is_captured = True
