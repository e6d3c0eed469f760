"""
Stores each frame of overlapping image stacks once.

A stack is a row of ``bytes`` objects, one for each frame, and equal frames are the same object. Reference counting frees a
frame with its last stack, and pickle preserves the sharing. Frames are compared by content, so a stack is always exact.
"""

import numpy as np


def is_split(storage: np.ndarray) -> bool:
    return storage.dtype == object


class FramePool:
    """:param capacity: The maximum number of cached frames. Eviction loses no data, only further sharing."""

    def __init__(self, capacity: int):
        self.capacity = capacity
        self.frames: dict[bytes, bytes] = {}

    def split_stacks(self, stacks: np.ndarray, frame_count: int) -> np.ndarray:
        """Map channel-first images [B, ...] to frames [B, frame_count]."""
        stacks = np.asarray(stacks, np.uint8)
        result = np.empty((len(stacks), frame_count), object)
        for row, stack in zip(result, stacks, strict=True):
            if len(self.frames) > self.capacity:
                self.frames.clear()
            frames = map(np.ndarray.tobytes, stack.reshape(frame_count, -1))
            row[:] = [self.frames.setdefault(frame, frame) for frame in frames]
        return result


def join_frames(frames: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Invert ``split_stacks``, for images of ``shape``."""
    return np.frombuffer(bytearray().join(frames.flat), np.uint8).reshape(len(frames), *shape)
