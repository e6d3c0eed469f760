"""
Filters the noise of single updates out of the policy.

An update sees a few hundred consecutive states, and can degrade the policy on others, enough to cause a performance collapse.
The optimizer therefore steps online weights, and the policy is their exponential moving average (EMA).
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th

from sb3_ppo_plus.learning.optimizers import get_trainable_parameters


@contextmanager
def use_online_weights(optimizer: th.optim.Optimizer, ema_coefficient: float) -> Iterator[None]:
    """
    Put the online weights in the parameters for the duration of the block, then move the average toward them.

    Their offset from the average is in the optimizer's state, so it is saved, and weights that a user sets take effect at
    once. After an exception the caller must restore the parameters and that state.
    """
    averages = {parameter: parameter.detach().clone() for parameter in get_trainable_parameters(optimizer)}
    for parameter in averages:
        parameter.detach().add_(optimizer.state[parameter].pop("online_offset", 0))
    yield
    for parameter, average in averages.items():
        # An optimizer does not initialize a state that is not empty.
        if ema_coefficient < 1 and (parameter.grad is not None or optimizer.state[parameter]):
            difference = parameter.detach() - average
            optimizer.state[parameter]["online_offset"] = difference * (1 - ema_coefficient)
            parameter.detach().copy_(average.add_(difference, alpha=ema_coefficient))


def compute_ema_coefficient(window_fraction: float, step_count: int, rollout_size: int) -> float:
    """Return ``rollout_size / max(window_fraction * step_count, rollout_size)``. 1 disables averaging."""
    return rollout_size / max(window_fraction * step_count, rollout_size)
