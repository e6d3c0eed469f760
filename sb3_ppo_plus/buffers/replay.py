"""Past transitions, which only the critics learn from."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim

from sb3_ppo_plus.buffers.batches import SequenceBatch, TransitionBatch
from sb3_ppo_plus.buffers.frames import FramePool, is_split, join_frames
from sb3_ppo_plus.buffers.memory import get_available_bytes
from sb3_ppo_plus.observations import Observations, count_rows, get_components, map_components, select_rows
from sb3_ppo_plus.serialization.files import FORMAT_VERSION
from sb3_ppo_plus.serialization.migrations import migrate_replay_state

# The successor index of a terminal state, which needs no observation.
TERMINAL = -1
ROW_FIELDS = (*TransitionBatch._fields, "has_transition", "packed_masks", "recurrent_states")

SequenceSampler = Callable[[int, int], SequenceBatch]


class LinkedReplayBuffer:
    """
    A ring buffer of rows. Each holds one observation and, if ``has_transition``, the fields of a ``TransitionBatch``.

    An observation is therefore stored once, the layout is the same for any number of environments, and a trajectory ends
    where its links do. A row is older than its successor, so it is overwritten first and no link dangles.
    Memory is allocated on first use.

    :ivar frame_counts: By key, the frames in each component that is a stack of images. ``observations`` holds those as frames.
    :ivar packed_masks: Each observation's action mask, as bits. It is zero until it is set, and empty without masking.
    :ivar recurrent_states: The recurrent policy's state before it read each observation. It is empty for other policies.
    :ivar uses_reflection: Whether ``raw_actions`` are those of the action transform of format versions 1 and 2.
    """

    def __init__(self, capacity: int, observation_space: spaces.Space, action_space: spaces.Space, state_dim: int = 0):
        self.capacity = capacity
        self.observation_space = observation_space
        self.action_space = action_space
        self.observations: Any = None
        self.frame_counts: dict[str, int] = {}
        self._frame_pool = FramePool(capacity)
        self.raw_actions = np.zeros((0, get_action_dim(action_space)), np.float32)
        self.rewards = np.zeros(0, np.float32)
        self.log_probs = np.zeros(0, np.float32)
        self.successors = np.zeros(0, np.int64)
        self.has_transition = np.zeros(0, bool)
        self.packed_masks = np.zeros((0, 0), np.uint8)
        self.recurrent_states = np.zeros((0, state_dim), np.float32)
        self.mask_width = 0
        self.rows_written = 0
        self.uses_reflection = False

    @property
    def has_masks(self) -> bool:
        return self.mask_width > 0

    @property
    def state_dim(self) -> int:
        return self.recurrent_states.shape[1]

    def set_mask_width(self, mask_width: int) -> None:
        """:param mask_width: The action space's class count, or 0 to store no masks."""
        if mask_width == self.mask_width:
            return
        if mask_width and self.size():
            warnings.warn("Replay was collected without action masks, so its transitions are discarded.", stacklevel=2)
            self.forget_transitions()
        self.packed_masks = np.zeros((len(self.has_transition), math.ceil(mask_width / 8)), np.uint8)
        self.mask_width = mask_width

    def set_masks(self, rows: np.ndarray, masks: np.ndarray) -> None:
        self.packed_masks[rows] = np.packbits(masks, axis=1)

    def get_masks(self, rows: np.ndarray) -> np.ndarray:
        return np.unpackbits(self.packed_masks[rows], axis=1, count=self.mask_width).view(bool)

    def size(self) -> int:
        """Return the number of transitions."""
        return int(np.count_nonzero(self.has_transition))

    def forget_transitions(self) -> None:
        self.has_transition[:] = False

    def add_observations(self, observations: Observations, states: np.ndarray | None = None) -> int:
        """Write a batch, with its recurrent ``states``, to consecutive rows modulo ``capacity``, and return the first row."""
        if len(self.has_transition) != self.capacity:
            self.allocate(observations)
        first_row, row_count = self.rows_written % self.capacity, count_rows(observations)
        end = first_row + row_count
        rows = slice(first_row, end) if end <= self.capacity else np.arange(first_row, end) % self.capacity
        self.has_transition[rows] = False
        self.rows_written += row_count
        if self.mask_width:
            self.packed_masks[rows] = 0
        if states is not None:
            self.recurrent_states[rows] = states
        components = get_components(observations)
        for key, storage in get_components(self.observations).items():
            values = components[key]
            storage[rows] = self._frame_pool.split_stacks(values, storage.shape[1]) if is_split(storage) else values
        return first_row

    def get_observations(self, rows: np.ndarray) -> Observations:
        return map_components(self._join_stacks, select_rows(self.observations, rows))

    def _join_stacks(self, key: str, stored: np.ndarray) -> np.ndarray:
        return join_frames(stored, get_components(self.observation_space)[key].shape) if is_split(stored) else stored

    def _convert_stacks(self, key: str, stored: np.ndarray) -> np.ndarray:
        """Split or join a component's rows if ``frame_counts`` has changed since they were written."""
        if key not in self.frame_counts:
            return self._join_stacks(key, stored[: self.rows_written]) if is_split(stored) else stored
        if stored.dtype != np.uint8:
            return stored
        return self._frame_pool.split_stacks(stored[: self.rows_written], self.frame_counts[key])

    def add_transitions(self, rows: np.ndarray, transitions: TransitionBatch) -> None:
        """Record the step taken from each of ``rows``. A successor is a newer row, or ``TERMINAL``."""
        for name, values in transitions._asdict().items():
            getattr(self, name)[rows] = values
        self.has_transition[rows] = True

    def get_transition_rows(self) -> np.ndarray:
        return np.flatnonzero(self.has_transition)

    def get_sequences(self, rows: np.ndarray) -> SequenceBatch:
        successors = self.successors[rows]
        terminated = successors == TERMINAL
        continues = ~terminated & self.has_transition[successors]
        return SequenceBatch(rows, np.where(terminated, rows, successors), terminated, continues)

    def create_sequence_sampler(self, prefer_recent: bool) -> SequenceSampler:
        """
        A sequence that reaches the end of a trajectory resumes at the start of one. If it stopped, early steps would be
        undersampled. There are as many starts as ends, so after a uniform first step every step is uniform.

        :param prefer_recent: Begin half of the sequences in the newest quarter of the buffer, a tenth in the newest 1%, etc.
        :return: A function of S and N that samples sequences. It is valid until the buffer next changes.
        """
        rows = self.get_transition_rows()
        newest_index = np.searchsorted(rows, self.rows_written % len(self.has_transition)) - 1
        # Append one element so that successor index -1 (TERMINAL) does not modify the last row.
        is_start = np.append(self.has_transition, False)
        is_start[self.successors[rows]] = False
        start_rows = np.flatnonzero(is_start)

        def sample_sequences(sequence_count: int, length: int) -> SequenceBatch:
            ages = np.random.random(sequence_count) ** (2 if prefer_recent else 1) * len(rows)
            steps = [rows[newest_index - ages.astype(int)]]
            for restart_rows in np.random.choice(start_rows, (length - 1, sequence_count)):
                previous = self.get_sequences(steps[-1])
                steps.append(np.where(previous.continues, previous.next_rows, restart_rows))
            return self.get_sequences(np.stack(steps))

        return sample_sequences

    def allocate(self, example: Observations) -> None:
        """Give the arrays ``capacity`` rows, and a dtype that holds ``example``. The newest rows are kept, and renumbered."""
        self._frame_pool = FramePool(self.capacity)
        stored = select_rows(example, slice(0)) if self.observations is None else self.observations
        previous = map_components(self._convert_stacks, stored)
        components = get_components(previous)
        dtypes = {key: np.promote_types(part.dtype, get_components(example)[key].dtype) for key, part in components.items()}
        if all(len(part) == self.capacity and part.dtype == dtypes[key] for key, part in components.items()):
            self.observations = previous
            return
        self._check_memory(components)
        row_count = min(self.rows_written, len(self.has_transition))
        kept_count = min(row_count, self.capacity)
        first_row = (self.rows_written - kept_count) % max(row_count, 1)
        head_count = min(row_count - first_row, kept_count)

        def resize_array(array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
            resized = np.zeros((self.capacity, *array.shape[1:]), dtype or array.dtype)
            resized[:head_count] = array[first_row : first_row + head_count]
            resized[head_count:kept_count] = array[: kept_count - head_count]
            return resized

        fields = {name: resize_array(getattr(self, name)) for name in ROW_FIELDS}
        successors = fields["successors"][:kept_count]
        is_link = fields["has_transition"][:kept_count] & (successors != TERMINAL)
        successors[:] = np.where(is_link, (successors - first_row) % max(row_count, 1), TERMINAL)
        observations = map_components(lambda key, part: resize_array(part, dtypes[key]), previous)
        vars(self).update(fields, observations=observations, rows_written=kept_count)

    def _check_memory(self, observations: dict[str, np.ndarray]) -> None:
        arrays = [*observations.values(), *(getattr(self, name) for name in ROW_FIELDS)]
        row_bytes = sum(array.itemsize * math.prod(array.shape[1:]) for array in arrays)
        for key, count in self.frame_counts.items():
            row_bytes += math.prod(get_components(self.observation_space)[key].shape) // count
        required_bytes = self.capacity * row_bytes
        if required_bytes > (available_bytes := get_available_bytes()):
            raise ValueError(
                f"A replay buffer of {self.capacity:,} steps needs {required_bytes / 1e9:,.1f} GB, and "
                f"{available_bytes / 1e9:,.1f} GB of memory is available. Lower buffer_size, or n_steps: the buffer holds at "
                "least three rollouts."
            )

    def state_dict(self) -> dict[str, Any]:
        """Return the rows in use, as plain arrays."""
        used_rows = slice(self.rows_written)
        return {
            "format_version": FORMAT_VERSION,
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "rows_written": self.rows_written,
            "uses_reflection": self.uses_reflection,
            "mask_width": self.mask_width,
            "observations": None if self.observations is None else select_rows(self.observations, used_rows),
            **{name: getattr(self, name)[used_rows] for name in ROW_FIELDS},
        }

    def load_state_dict(self, state: Any, allows_padding: bool = False) -> None:
        """
        Replace the contents with a ``state_dict`` of any format version. ``capacity`` grows to hold all of it.

        :param allows_padding: Whether the observations may hold ``FRAME_PADDING``.
        """
        state = migrate_replay_state(state)
        for name in ("observation_space", "action_space"):
            if state[name] != getattr(self, name):
                raise ValueError(
                    f"The saved replay buffer's {name} is {state[name]}, but the model's is {getattr(self, name)}."
                )
        if (state_dim := state["recurrent_states"].shape[1]) != self.state_dim:
            raise ValueError(
                f"The saved replay buffer has recurrent states of size {state_dim}, and the policy of {self.state_dim}. "
                "Load it into a model with the same policy and LSTM arguments."
            )
        _check_finite(state, allows_padding)
        vars(self).update(
            {name: state[name] for name in ("rows_written", "uses_reflection", "mask_width", "observations", *ROW_FIELDS)}
        )
        self.capacity = max(self.capacity, len(self.has_transition))


def _check_finite(state: dict[str, Any], allows_padding: bool) -> None:
    rows = np.flatnonzero(state["has_transition"])
    successors = state["successors"][rows]
    arrays = [(name, state[name], rows) for name in TransitionBatch._fields]
    if state["observations"] is not None:
        observed_rows = np.union1d(rows, successors[successors != TERMINAL])
        arrays += [("observations", part, observed_rows) for part in get_components(state["observations"]).values()]
        arrays.append(("recurrent_states", state["recurrent_states"], observed_rows))
    for name, array, checked_rows in arrays:
        if array.dtype.kind != "f" or not len(checked_rows) or not array.size:
            continue
        is_valid = ~np.isinf(array) if name == "observations" and allows_padding else np.isfinite(array)
        if len(invalid_rows := checked_rows[~is_valid.reshape(len(array), -1).all(1)[checked_rows]]):
            raise ValueError(
                f"The saved replay buffer's {name} hold NaN or infinity, in row {invalid_rows[0]}. It was not loaded."
            )
