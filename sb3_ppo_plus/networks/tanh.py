"""Forms of tanh that are faster than torch's on a CPU, with an absolute error below 5e-7."""

import torch as th
from torch import nn

# A minimax fit of tanh(x) / x on [0, MAX_INPUT]. Both polynomials are in x**2, with the highest power first.
MAX_INPUT = 8.0
NUMERATOR = (1.1420418e-05, 0.0029502516, 0.12924948, 1.0)
DENOMINATOR = (2.4567416e-07, 0.00023856164, 0.023812385, 0.46258178, 1.0)


def _evaluate_polynomial(coefficients: tuple[float, ...], inputs: th.Tensor) -> th.Tensor:
    result = coefficients[0] * inputs + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * inputs + coefficient
    return result


def compute_rational_tanh(inputs: th.Tensor) -> th.Tensor:
    """For the compiler, which fuses it into one loop without a call to ``exp``. Only the first derivative is that of tanh."""
    clamped = inputs.detach().clamp(-MAX_INPUT, MAX_INPUT)
    squares = clamped * clamped
    outputs = clamped * _evaluate_polynomial(NUMERATOR, squares) / _evaluate_polynomial(DENOMINATOR, squares)
    # The second term is zero. Its gradient is cheaper than that of the polynomials.
    return outputs + (1 - outputs * outputs) * (inputs - inputs.detach()) if inputs.requires_grad else outputs


class FastTanh(nn.Tanh):
    def forward(self, inputs: th.Tensor) -> th.Tensor:
        if not inputs.is_cpu:
            return inputs.tanh()
        return compute_rational_tanh(inputs) if th.compiler.is_compiling() else (2 * inputs).sigmoid_().mul(2).sub_(1)
