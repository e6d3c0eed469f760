"""Rejects observations and rewards that the networks cannot represent, before anything stores them."""

import numpy as np

from sb3_ppo_plus.observations import PLAIN_KEY, Observations, get_components, map_components

# Above these, float32 overflows: for a reward, in a return over the longest horizon.
MAX_OBSERVATION = float(np.finfo(np.float32).max)
MAX_REWARD = 1e30


class StepChecker:
    """:ivar timestep: ``num_timesteps`` after the step that is being checked, for error messages."""

    timestep = 0

    def check_step(self, observations: Observations, rewards: np.ndarray, final_observations: dict[int, Observations]) -> None:
        if not (isinstance(observations, np.ndarray) and _is_within(observations, MAX_OBSERVATION)):
            self.check_observations(observations)
        for env_index, final in final_observations.items():
            self.check_observations(map_components(lambda _, component: np.asarray(component)[None], final), env_index)
        self.check_rewards(np.asarray(rewards))

    def check_observations(self, observations: Observations, first_env_index: int = 0) -> None:
        for key, values in get_components(observations).items():
            if not _is_within(values, MAX_OBSERVATION):
                name = "observation" if key == PLAIN_KEY else f"observation '{key}'"
                self._raise_error(name, values, MAX_OBSERVATION, first_env_index)

    def check_rewards(self, rewards: np.ndarray) -> None:
        if not _is_within(rewards, MAX_REWARD):
            self._raise_error("reward", rewards, MAX_REWARD, 0)

    def _raise_error(self, name: str, values: np.ndarray, limit: float, first_env_index: int) -> None:
        index = tuple(np.argwhere(~(np.abs(values.astype(np.float64)) <= limit))[0])
        value = values[index]
        fault = f"exceeds {limit:.2g} in magnitude" if np.isfinite(value) else "is not finite"
        raise ValueError(
            f"The {name} of env {first_env_index + index[0]} at step {self.timestep} {fault}: "
            f"it holds {'NaN' if np.isnan(value) else value}. Nothing was learned from it."
        )


def _is_within(values: np.ndarray, limit: float) -> bool:
    # A comparison with NaN is false. The squared norm takes one fast call, and settles all but extreme values.
    return values.dtype.kind != "f" or float(np.vdot(values, values)) <= limit**2 or float(np.abs(values).max()) <= limit
