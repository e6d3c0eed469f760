"""Inspection of VecEnvs and of their steps."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.utils import EXPECTED_METHOD_NAME, is_masking_supported
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_ppo_plus.observations import Observations, get_components


def get_wrapper_chain(env: VecEnv) -> list[VecEnv]:
    """Return ``env`` and all that it wraps, innermost first."""
    return [*get_wrapper_chain(env.venv), env] if isinstance(env, VecEnvWrapper) else [env]


def count_stacked_frames(env: VecEnv | None) -> dict[str, int]:
    """Return the frame count of each image component whose consecutive observations overlap in all frames but one."""
    if env is None:
        return {}
    frame_count, normalized_keys = 1, set()
    for wrapper in get_wrapper_chain(env):
        if isinstance(wrapper, VecFrameStack):
            frame_count = wrapper.stacked_obs.n_stack
        elif isinstance(wrapper, VecNormalize):
            normalized_keys.update(get_normalized_keys(wrapper))
        elif not type(wrapper).__module__.startswith("stable_baselines3."):
            # It may alter each stack, as an augmentation does, and the default capacity must not assume sharing.
            frame_count = 1
    components = get_components(env.observation_space).items() if frame_count > 1 else ()
    images = {key: space for key, space in components if key not in normalized_keys and is_image_space(space)}
    # A channel-first stack is its frames end to end.
    return {
        key: frame_count
        for key, space in images.items()
        if min(space.shape) == space.shape[0] and space.shape[0] % frame_count == 0
    }


def get_normalized_keys(normalizer: VecNormalize) -> list[str]:
    return list(get_components(normalizer.obs_rms)) if normalizer.norm_obs else []


def get_final_observations(done_indices: np.ndarray, infos: list[dict[str, Any]]) -> dict[int, Observations]:
    """Return the last observation of each episode that has just ended, by env index. Some VecEnvs return no infos."""
    if not (len(done_indices) and len(infos)):
        return {}
    observations = ((index, infos[index].get("terminal_observation")) for index in done_indices.tolist())
    return {index: observation for index, observation in observations if observation is not None}


def has_action_masks(env: VecEnv) -> bool:
    try:
        if isinstance(env.action_space, spaces.Box) or not is_masking_supported(env):
            return False
    except NotImplementedError:
        return False
    # A custom VecEnv's get_attr may answer any name with None. SubprocVecEnv's would pickle the envs.
    if not isinstance(env.unwrapped, SubprocVecEnv):
        with suppress(AttributeError):
            return all(map(callable, env.get_attr(EXPECTED_METHOD_NAME) or [None]))
    return True


def get_action_masks(env: VecEnv) -> Any:
    """Return the envs' masks as they give them. sb3-contrib's function fails on nested ones before they can be validated."""
    return env.env_method(EXPECTED_METHOD_NAME)
