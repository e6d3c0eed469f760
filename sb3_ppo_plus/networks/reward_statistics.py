"""The magnitude of the rewards, and which of them are outliers."""

from typing import NamedTuple

import numpy as np
import torch as th
from torch import nn

# A magnitude that has occurred in this many events belongs to the task, however rare it is.
CONFIRMATION_COUNT = 3
# An event is a run of consecutive rewards whose magnitudes are within this factor of its peak.
EVENT_RATIO = 10.0
# Until it is confirmed, a reward is an outlier if it exceeds the largest confirmed magnitude by this factor.
OUTLIER_RATIO = 30.0
# A large reward at a terminal state is usually a goal or a failure, whose first occurrence must not be lost.
TERMINAL_OUTLIER_RATIO = 3000.0


class RewardEvent(NamedTuple):
    peak: float
    rms: float
    length: float
    terminated: float


class RewardStatistics(nn.Module):
    """
    The largest events are kept apart from the running sum, so that they can be reclassified when more rewards arrive.

    :ivar rms: The root mean square of all rewards, after ``replace_outliers``.
    :ivar remainder_rms: The same, with the rewards of ``events`` counted as zero.
    :ivar reference: The largest confirmed magnitude, or 0 while all rewards have been zero.
    :ivar events: One ``RewardEvent`` in each row.
    """

    count: th.Tensor
    rms: th.Tensor
    remainder_rms: th.Tensor
    reference: th.Tensor
    events: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("count", "rms", "remainder_rms", "reference"):
            self.register_buffer(name, th.zeros(()))
        self.register_buffer("events", th.zeros(CONFIRMATION_COUNT, len(RewardEvent._fields)))

    def update(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """:param rewards: Flat, with each env's steps consecutive."""
        magnitudes = np.abs(rewards.astype(np.float64))
        events = [RewardEvent(*row) for row in self.events.tolist()]
        events += [_pop_largest_event(magnitudes, terminated) for _ in range(CONFIRMATION_COUNT)]
        events.sort(reverse=True)
        largest, others = events[:CONFIRMATION_COUNT], events[CONFIRMATION_COUNT:]
        count = self.count.item() + len(rewards)
        square_sum = self.remainder_rms.item() ** 2 * self.count.item() + np.square(magnitudes).sum()
        remainder_square = (square_sum + sum(event.rms**2 * event.length for event in others)) / count

        peaks, event_rms, lengths, event_terminated = np.array(largest).T
        reference = max(min(peaks[peaks > 0], default=0), np.sqrt(remainder_square))
        event_rms = np.where(replace_outliers(peaks, event_terminated > 0.5, reference) < peaks, reference, event_rms)
        for buffer, value in (
            (self.count, count),
            (self.rms, np.sqrt(remainder_square + event_rms**2 @ lengths / count)),
            (self.remainder_rms, np.sqrt(remainder_square)),
            (self.reference, reference),
            (self.events, largest),
        ):
            buffer.copy_(th.from_numpy(np.asarray(value, np.float32)))


def _pop_largest_event(magnitudes: np.ndarray, terminated: np.ndarray) -> RewardEvent:
    """Return the event around the largest of ``magnitudes``, and set its elements to zero."""
    peak_index = magnitudes.argmax()
    peak = magnitudes[peak_index]
    boundaries = np.flatnonzero(magnitudes < peak / EVENT_RATIO)
    start = boundaries[boundaries < peak_index].max(initial=-1) + 1
    end = boundaries[boundaries > peak_index].min(initial=len(magnitudes))
    event = RewardEvent(peak, np.sqrt(np.square(magnitudes[start:end]).mean()), int(end - start), terminated[peak_index])
    magnitudes[start:end] = 0
    return event


def replace_outliers(rewards: np.ndarray, terminated: np.ndarray, reference: float) -> np.ndarray:
    """Give each outlier the magnitude ``reference``, and keep its sign. A ``reference`` of 0 changes nothing."""
    limits = np.where(terminated, TERMINAL_OUTLIER_RATIO, OUTLIER_RATIO) * (reference or np.inf)
    return np.where(np.abs(rewards) > limits, np.copysign(reference, rewards), rewards).astype(rewards.dtype)
