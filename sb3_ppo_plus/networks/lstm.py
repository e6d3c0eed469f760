"""An LSTM over a flat batch of rows, in which any number of sequences lie end to end."""

import math
from typing import Any

import torch as th
from torch import nn

# With torch's initialization an input fades within a few steps, and cells that all remember for long lose the inputs' order.
# So the forget gates' biases are uniform from this value, at which a cell holds one step, to that of the longest memory.
MIN_FORGET_BIAS = -3.0
# An output gate starts half open, so about this gain passes a signal from cell to cell undiminished, as in a delay line.
RECURRENT_GAIN = 2.5
INPUT_GAIN = 0.5


class SequenceLSTM(nn.Module):
    """
    A row's state is flat: h and then c, each with all layers.

    :param max_time_constant: The steps for which the slowest cells initially remember.
    """

    def __init__(self, input_dim: int, hidden_size: int, layer_count: int, max_time_constant: int, **lstm_kwargs: Any):
        super().__init__()
        self.lstm = nn.LSTM(input_dim, hidden_size, layer_count, **lstm_kwargs)
        self.state_shape = (2, layer_count, hidden_size)
        self.state_dim = math.prod(self.state_shape)
        with th.no_grad():
            for input_weights, recurrent_weights, *biases in self.lstm.all_weights:
                nn.init.normal_(input_weights, std=INPUT_GAIN / math.sqrt(input_weights.shape[1]))
                # The gates are in the order input, forget, cell, output.
                nn.init.orthogonal_(recurrent_weights.chunk(4)[2], RECURRENT_GAIN)
                for input_gate, forget_gate, *_ in (bias.chunk(4) for bias in biases[:1]):
                    input_gate.copy_(-forget_gate.uniform_(MIN_FORGET_BIAS, math.log(max_time_constant)))

    def step(self, inputs: th.Tensor, states: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Advance each row by one step, without dropout. Return the outputs and the next states."""
        parts = list(states.split(self.lstm.hidden_size, 1))
        # The sequence kernel takes six times as long over a single step.
        for layer, weights in enumerate(self.lstm.all_weights):
            cell_index = self.lstm.num_layers + layer
            inputs, parts[cell_index] = th.lstm_cell(inputs, (parts[layer], parts[cell_index]), *weights)
            parts[layer] = inputs
        return inputs, th.cat(parts, 1)

    def forward(self, inputs: th.Tensor, states: th.Tensor, positions: th.Tensor | None) -> th.Tensor:
        """Return each row's output. ``states`` and ``positions`` are as in ``PolicyInput``."""
        if positions is None:
            return self.step(inputs, states)[0]
        is_start = positions.diff(prepend=positions[:1]) != 1
        start_rows, sequence_indices = is_start.nonzero()[:, 0], is_start.cumsum(0) - 1
        steps = positions - positions[start_rows][sequence_indices]
        # The fused kernel cannot reset a state midway, so each sequence gets a column of its own.
        padded = inputs.new_zeros(int(steps.max()) + 1, len(start_rows), inputs.shape[1])
        initial_states = states[start_rows].unflatten(1, self.state_shape).permute(1, 2, 0, 3).contiguous().unbind()
        outputs, _ = self.lstm(padded.index_put((steps, sequence_indices), inputs), initial_states)
        return outputs.flatten(0, 1).index_select(0, steps * len(start_rows) + sequence_indices)
