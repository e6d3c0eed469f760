"""Action masks in sb3-contrib's layout: one Boolean for each class of each choice, true where it is legal."""

from typing import Any

import numpy as np
import torch as th

from sb3_ppo_plus.actions.transforms import ActionTransform, DiscreteTransform

# In a space with more classes than this, expectations run over the legal ones only.
MAX_DENSE_CLASS_COUNT = 256


def _flatten_masks(masks: Any) -> np.ndarray:
    # The masks of a MultiDiscrete space's choices may be separate arrays of different lengths.
    if isinstance(masks, (list, tuple)) and masks and isinstance(masks[0], (list, tuple, np.ndarray, th.Tensor)):
        return np.concatenate([_flatten_masks(part) for part in masks])
    return np.ravel(masks.cpu() if isinstance(masks, th.Tensor) else masks)


def validate_masks(masks: Any, transform: ActionTransform, row_count: int, source: str = "action_masks") -> np.ndarray:
    """
    Return ``masks`` as Booleans [row_count, class count].

    :param source: Where they came from, for error messages.
    """
    if not isinstance(transform, DiscreteTransform):
        raise ValueError(f"{source} needs a Discrete, MultiDiscrete or MultiBinary action space.")
    values, width = _flatten_masks(masks), transform.encoding_dim
    if values.dtype.kind != "b" and (values.dtype.kind not in "iuf" or not (values >= 0).all()):
        raise ValueError(f"{source} must hold True or 1 for a legal action, and False or 0 for an illegal one, not {masks!r}.")
    if values.size != row_count * width:
        raise ValueError(
            f"{source} must have {width} values for each of {row_count} observations, one for each class of each choice. "
            f"It has {values.size} in all."
        )
    is_legal = values.reshape(row_count, width).astype(bool, copy=False)
    has_legal = np.logical_or.reduceat(is_legal, transform.first_columns, axis=1)
    if not has_legal.all():
        row, choice = np.argwhere(~has_legal)[0]
        location = f" in choice {choice}" if transform.action_dim > 1 else ""
        raise ValueError(
            f"{source} allows no legal action{location} for env {row}. End the episode in such a state, or add a no-op action."
        )
    return is_legal


def compute_legal_count_bound(masks: np.ndarray) -> int | None:
    """Return a bound on each row's legal classes, or None if it saves little. A power of two seldom changes shapes."""
    if masks.shape[1] <= MAX_DENSE_CLASS_COUNT:
        return None
    bound = 1 << (int(np.count_nonzero(masks, axis=1).max(initial=1)) - 1).bit_length()
    return bound if 4 * bound <= masks.shape[1] else None
