"""The actor's hidden layers and the twin Q networks. The twins share no weights, but run as one batched matmul."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import torch as th
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_ppo_plus.networks.tanh import FastTanh

MIN_FAST_COLUMN_COUNT = 16
# Eager evaluation is faster in blocks of rows whose activations fit the processor's cache.
CACHE_BLOCK_ROW_COUNT = 512
# Gathering a few columns of the weights for each row is faster than the full product if there are this many times as many.
MIN_GATHER_RATIO = 128


def create_hidden_layer(input_dim: int, width: int, ortho_init: bool) -> nn.Linear:
    layer = nn.Linear(input_dim, width)
    if ortho_init:
        nn.init.orthogonal_(layer.weight, math.sqrt(2))
        # With no bias, the LayerNorm that follows would remove the input's norm, and output zero for a zero input.
        nn.init.normal_(layer.bias, std=math.sqrt(2 / max(input_dim, width)))
    return layer


def create_output_layer(input_dim: int, output_dim: int, ortho_init: bool) -> nn.Linear:
    layer = nn.Linear(input_dim, output_dim)
    if ortho_init:
        BasePolicy.init_weights(layer)
    return layer


class PlainLayerNorm(nn.Module):
    """Layer normalization without parameters. Its gain and bias are constants, since torch's kernel is slower without them."""

    weight: th.Tensor
    bias: th.Tensor

    def __init__(self, width: int):
        super().__init__()
        self.shape = (width,)
        self.register_buffer("weight", th.ones(width), persistent=False)
        self.register_buffer("bias", th.zeros(width), persistent=False)

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return th.layer_norm(inputs, self.shape, self._buffers["weight"], self._buffers["bias"])


def create_actor_layers(
    input_dim: int, widths: list[int], activation_fn: type[nn.Module], layer_norm_affine: bool, ortho_init: bool
) -> nn.Sequential:
    layers = nn.Sequential()
    for previous, width in pairwise([input_dim, *widths]):
        layers.append(create_hidden_layer(previous, width, ortho_init))
        layers.append(nn.LayerNorm(width) if layer_norm_affine else PlainLayerNorm(width))
        layers.append(activation_fn())
    return layers


class TwinLinear(nn.Module):
    """Two linear layers, with inputs and outputs [2, N, features]."""

    def __init__(self, layers: list[nn.Linear]):
        super().__init__()
        self.weight = nn.Parameter(th.stack([layer.weight.detach().T for layer in layers]))
        self.bias = nn.Parameter(th.stack([layer.bias.detach()[None] for layer in layers]))

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        weight, bias = self.weight, self.bias
        if weight.shape[-1] == 1:
            # BLAS takes three times as long over a single column.
            return (inputs * weight.transpose(1, 2)).sum(-1, keepdim=True) + bias
        if not th.compiler.is_compiling():
            return th.baddbmm(bias, inputs, weight)
        # The compiler fuses a separate addition with the next layer. BLAS is faster on few rows than on few columns.
        return (th.bmm(weight.mT, inputs.mT).mT if weight.shape[-1] < MIN_FAST_COLUMN_COUNT else th.bmm(inputs, weight)) + bias

    def compute_with_prefix(self, prefix: th.Tensor, inputs: th.Tensor) -> th.Tensor:
        """Return the outputs, [2, B * K, features], for each of ``inputs`` [B, K, A] after its row of ``prefix`` [B, F]."""
        prefix_weight, weight = self.weight.split([prefix.shape[-1], inputs.shape[-1]], 1)
        offsets = th.baddbmm(self.bias, prefix.expand(2, -1, -1), prefix_weight)
        products = th.bmm(inputs.flatten(0, 1).expand(2, -1, -1), weight)
        return (products.view(2, *inputs.shape[:2], -1) + offsets.unsqueeze(2)).flatten(1, 2)

    def compute_columns(self, inputs: th.Tensor, columns: th.Tensor) -> th.Tensor:
        """Return only the outputs ``columns`` [N, K] of each row, [2, N, K]."""
        weight, bias = (
            tensor.index_select(2, columns.flatten()).unflatten(2, columns.shape) for tensor in (self.weight, self.bias)
        )
        return (weight * inputs.mT.unsqueeze(-1)).sum(1) + bias[:, 0]


class TwinLayerNorm(nn.Module):
    """Layer normalization with a learned gain and bias for each twin."""

    def __init__(self, width: int):
        super().__init__()
        self.normalize = PlainLayerNorm(width)
        self.weight = nn.Parameter(th.ones(2, 1, width))
        self.bias = nn.Parameter(th.zeros(2, 1, width))

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return th.addcmul(self.bias, self.normalize(inputs), self.weight)


def _run_layers(layers: list[nn.Module], latent: th.Tensor) -> th.Tensor:
    for layer in layers:
        latent = layer(latent)
    return latent


class TwinCritics(nn.Module):
    """Maps inputs [..., input_dim] to both critics' outputs, [2, ..., output_dim]."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        widths: list[int],
        activation_fn: type[nn.Module],
        layer_norm_affine: bool,
        ortho_init: bool,
    ):
        super().__init__()
        self.layers = nn.Sequential()
        for previous, width in pairwise([input_dim, *widths]):
            self.layers.append(TwinLinear([create_hidden_layer(previous, width, ortho_init) for _ in range(2)]))
            self.layers.append(TwinLayerNorm(width) if layer_norm_affine else PlainLayerNorm(width))
            self.layers.append(FastTanh() if activation_fn is nn.Tanh else activation_fn())
        self.layers.append(TwinLinear([create_output_layer(widths[-1], output_dim, ortho_init) for _ in range(2)]))

    def forward(self, inputs: th.Tensor, prefix: th.Tensor | None = None) -> th.Tensor:
        """:param prefix: [B, F], the first inputs, if ``inputs`` [B, K, input_dim - F] has only those that differ over K."""
        layers: Any = self.layers
        if prefix is None:
            rows = inputs.flatten(0, -2).expand(2, -1, -1)
        else:
            rows, layers = layers[0].compute_with_prefix(prefix, inputs), partial(_run_layers, list(layers)[1:])
        if th.is_grad_enabled() or th.compiler.is_compiling() or not rows.is_cpu or rows.shape[1] <= CACHE_BLOCK_ROW_COUNT:
            outputs = layers(rows)
        else:
            outputs = th.cat([layers(block) for block in rows.split(CACHE_BLOCK_ROW_COUNT, 1)], 1)
        return outputs.view(2, *inputs.shape[:-1], outputs.shape[-1])

    def compute_columns(self, inputs: th.Tensor, columns: th.Tensor) -> th.Tensor:
        """Map inputs [B, input_dim] to the outputs ``columns`` [B, K] of each row, [2, B, K]."""
        *hidden_layers, output_layer = self.layers
        assert isinstance(output_layer, TwinLinear)
        if output_layer.bias.shape[-1] < MIN_GATHER_RATIO * columns.shape[1]:
            return self(inputs).gather(2, columns.expand(2, -1, -1))
        return output_layer.compute_columns(_run_layers(hidden_layers, inputs.expand(2, -1, -1)), columns)

    def resize_outputs(self, output_dim: int) -> None:
        """Replace the last layer with an untrained one."""
        weight = self.layers[-1].get_parameter("weight")
        self.layers[-1] = TwinLinear([nn.Linear(weight.shape[1], output_dim, device=weight.device) for _ in range(2)])

    def scale_outputs(self, factor: th.Tensor) -> None:
        for parameter in self.layers[-1].parameters():
            parameter.mul_(factor)
