"""Steps the environments, and writes to the replay buffer only transitions that really happened."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ppo_plus.buffers.batches import TransitionBatch
from sb3_ppo_plus.buffers.replay import TERMINAL, LinkedReplayBuffer
from sb3_ppo_plus.collection.step_checks import MAX_REWARD, StepChecker
from sb3_ppo_plus.collection.vec_env_utils import count_stacked_frames, get_final_observations
from sb3_ppo_plus.collection.vec_normalize import VecNormalizeAdapter
from sb3_ppo_plus.observations import Observations, get_components, map_components
from sb3_ppo_plus.rollout_buffer import DiscountedRolloutBuffer

# Sentinel index of a possibly stale observation. commit() drops transitions that reference it.
INVALID_INDEX = -2


class PendingStep(NamedTuple):
    """
    :param first_row: The row of env 0's observation, which the other envs' rows follow. Likewise ``first_next_row``.
    :param final_rows: The successor in each env whose episode ended, by env index.
    """

    first_row: int
    first_next_row: int
    final_rows: dict[int, int]
    reward_conversion: tuple[float, np.ndarray] | None


class ReplayWriter:
    """Observations are written at each step. The transitions that link them follow at ``commit``, when rewards are final."""

    def __init__(self, env: VecEnv, replay: LinkedReplayBuffer):
        self.env = env
        self.replay = replay
        self.checker = StepChecker()
        self.adapter = None if unwrap_vec_normalize(env) is None else VecNormalizeAdapter(env, self.checker)
        self.first_row = INVALID_INDEX
        self.pending_steps: list[PendingStep] = []
        self.example: Observations | None = None

    def start_episodes(self, observations: Observations, timestep: int, was_reset: bool) -> None:
        """:param was_reset: If false, the envs may have advanced since ``observations``, so their next step is dropped."""
        self.checker.timestep = timestep
        stored = observations if self.adapter is None else self.adapter.start_episodes(observations, was_reset)
        self.checker.check_observations(observations)
        self.example = map_components(self._create_empty_storage, stored)
        self.replay.frame_counts = count_stacked_frames(self.env)
        self.replay.allocate(self.example)
        first_row = self.replay.add_observations(stored, np.zeros((self.env.num_envs, self.replay.state_dim)))
        self.first_row = first_row if was_reset else INVALID_INDEX

    def _create_empty_storage(self, key: str, values: np.ndarray) -> np.ndarray:
        # An env's dtype can differ between reset() and step(), so the space's is used.
        space = get_components(self.env.observation_space)[key]
        if self.adapter is not None and key in self.adapter.stacks:
            return values[:0]
        if isinstance(space, spaces.Box) and (space.dtype == np.float64 or (values.dtype.kind == "f" and self.adapter)):
            return values[:0].astype(np.float32)
        return values[:0].astype(space.dtype)

    def invalidate_rows(self) -> None:
        """Drop the transitions in progress, after the replay buffer's contents or capacity have been replaced."""
        self.first_row = INVALID_INDEX
        self.pending_steps = [step._replace(first_row=INVALID_INDEX) for step in self.pending_steps]
        if self.example is not None:
            self.replay.allocate(self.example)

    def normalize_observations(self, stored: Observations) -> Observations:
        """Map observations from the replay buffer to the policy's inputs."""
        return stored if self.adapter is None else self.adapter.normalize_observations(stored)

    def record_masks(self, masks: np.ndarray) -> None:
        """Store the action masks of the newest observations."""
        # A callback may have loaded a replay buffer that has none.
        self.replay.set_mask_width(masks.shape[1])
        if self.first_row != INVALID_INDEX:
            self.replay.set_masks((self.first_row + np.arange(len(masks))) % self.replay.capacity, masks)

    def step(
        self, actions: np.ndarray, timestep: int, states: np.ndarray | None = None
    ) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """
        :param timestep: ``num_timesteps`` after this step, for error messages.
        :param states: A recurrent policy's states after ``actions``. Those of the envs that reset are zeroed in place.
        """
        adapter, self.checker.timestep = self.adapter, timestep
        observations: Any
        observations, rewards, dones, infos = (adapter or self.env).step(actions)
        done_indices = dones.nonzero()[0]
        stored, finals = observations, get_final_observations(done_indices, infos)
        self.checker.check_step(observations, rewards, finals)
        if adapter is not None:
            stored, finals = adapter.get_raw_observations(observations, dones, finals)

        final_states = None
        if states is not None:
            final_states, states[done_indices] = states.copy(), 0
        first_next_row, final_rows = self.replay.add_observations(stored, states), {}
        for index in done_indices.tolist():
            is_truncated = len(infos) and infos[index].get("TimeLimit.truncated", False)
            final_rows[index] = (
                self._add_final_observation(index, finals.get(index), final_states) if is_truncated else TERMINAL
            )
        conversion = None if adapter is None else adapter.get_reward_conversion()
        self.pending_steps.append(PendingStep(self.first_row, first_next_row, final_rows, conversion))
        self.first_row = first_next_row
        return observations, rewards, dones, infos

    def _add_final_observation(self, env_index: int, observation: Observations | None, states: np.ndarray | None) -> int:
        replay, state = self.replay, None if states is None else states[env_index : env_index + 1]
        if replay.has_masks and self.first_row != INVALID_INDEX:
            # The env has reset, so the final mask is unknown. Bootstrap from the previous observation and its mask.
            previous_rows = np.array([(self.first_row + env_index) % replay.capacity])
            row = replay.add_observations(replay.get_observations(previous_rows), state)
            replay.packed_masks[row] = replay.packed_masks[previous_rows[0]]
            return row
        if observation is None:
            return INVALID_INDEX
        return replay.add_observations(map_components(lambda _, component: np.asarray(component)[None], observation), state)

    def commit(self, rollout: DiscountedRolloutBuffer) -> TransitionBatch:
        """Link the rollout's completed steps in the replay buffer, and return them env-major, in the env's units."""
        steps, self.pending_steps = self.pending_steps[: rollout.pos], []
        rewards = (rollout.rewards.astype(np.float64) + rollout.compute_bonus())[: rollout.pos]
        first_rows = np.array([step[:2] for step in steps]).T[..., None]
        rows, successors = (first_rows + np.arange(self.env.num_envs)) % self.replay.capacity
        for step_index, step in enumerate(steps):
            for env_index, row in step.final_rows.items():
                successors[step_index, env_index] = row
            if step.reward_conversion is not None:
                rewards[step_index] = rewards[step_index] * step.reward_conversion[0] + step.reward_conversion[1]
        for step_index in np.flatnonzero(~(np.abs(rewards) <= MAX_REWARD).all(1)).tolist():
            self.checker.timestep -= (len(steps) - 1 - step_index) * self.env.num_envs
            self.checker.check_rewards(rewards[step_index])

        is_valid = (first_rows[0] != INVALID_INDEX) & (successors != INVALID_INDEX)
        if self.replay.has_masks:
            # A mask is missing if the env was reset, or raised, before it could be read.
            is_valid &= (successors == TERMINAL) | self.replay.packed_masks[successors].any(-1)
        computed = {"rewards": rewards, "successors": successors}
        fields = (computed[name] if name in computed else getattr(rollout, name) for name in TransitionBatch._fields)
        transitions = TransitionBatch(*(field[: rollout.pos].swapaxes(0, 1)[is_valid.T] for field in fields))
        self.replay.add_transitions(rows.T[is_valid.T], transitions)
        return transitions
