"""Lets one piece of code serve plain and Dict observations, with or without action masks and recurrent states."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

Observations = np.ndarray | dict[str, np.ndarray]
# The key of the only component of an observation that is not a Dict.
PLAIN_KEY = ""
# Marks the empty frames of a frame stack in the replay buffer, where VecNormalize is inside VecFrameStack.
FRAME_PADDING = np.nan


class PolicyInput(NamedTuple):
    """
    B observations with what else the policy needs at each. Any selection of its rows is a valid one.

    :param action_masks: [B, class count], true where an action is legal.
    :param legal_count_bound: If given, no row has more legal actions.
    :param states: [B, state_dim], a recurrent policy's state before it reads each observation.
    :param positions: [B]. A row whose position is one above the previous row's continues its sequence, and the LSTM carries
        its own state into it. Any other row starts from its entry of ``states``, as all rows do if this is None.
    :param is_encoded: Whether ``observations`` are already the features extractor's outputs.
    """

    observations: PyTorchObs
    action_masks: th.Tensor | None = None
    legal_count_bound: int | None = None
    states: th.Tensor | None = None
    positions: th.Tensor | None = None
    is_encoded: bool = False


Inputs = PyTorchObs | PolicyInput


def convert_to_policy_input(inputs: Inputs) -> PolicyInput:
    return inputs if isinstance(inputs, PolicyInput) else PolicyInput(inputs)


def get_observations(inputs: Inputs) -> PyTorchObs:
    return inputs.observations if isinstance(inputs, PolicyInput) else inputs


def is_encoded(inputs: Inputs) -> bool:
    return isinstance(inputs, PolicyInput) and inputs.is_encoded


def get_components(observations: Any) -> dict[str, Any]:
    """Return the components of an observation, or of an observation space, by key."""
    if isinstance(observations, np.ndarray):
        return {PLAIN_KEY: observations}
    if isinstance(observations, spaces.Dict):
        return observations.spaces
    return observations if isinstance(observations, dict) else {PLAIN_KEY: observations}


def map_components(function: Callable[[str, Any], Any], observations: Any) -> Any:
    """Apply ``function(key, component)`` to each component, and keep the structure."""
    if isinstance(observations, dict):
        return {key: function(key, component) for key, component in observations.items()}
    return function(PLAIN_KEY, observations)


def select_rows(observations: Any, index: Any) -> Any:
    if isinstance(observations, dict):
        return {key: component[index] for key, component in observations.items()}
    return observations[index]


def count_rows(observations: Any) -> int:
    return len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
