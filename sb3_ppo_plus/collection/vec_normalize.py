"""
Recovers the raw observations and rewards underneath ``VecNormalize``.

Its statistics drift, so what it returned earlier is not what it would return now. The replay buffer therefore stores raw
values, and the critics read them through the current statistics. Clipping makes the normalization irreversible, so the raw
values are recorded before it.
"""

import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_ppo_plus.collection.step_checks import StepChecker
from sb3_ppo_plus.collection.vec_env_utils import get_final_observations, get_normalized_keys, get_wrapper_chain
from sb3_ppo_plus.observations import FRAME_PADDING, PLAIN_KEY, Observations, get_components, map_components


class RawStepRecorder(VecEnvWrapper):
    """Records a step's final observations, and checks the step before it can corrupt the statistics of ``VecNormalize``."""

    def __init__(self, venv: VecEnv, checker: StepChecker):
        super().__init__(venv)
        self.checker = checker
        self.final_observations: dict[int, Observations] = {}

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations: Any
        observations, rewards, dones, infos = self.venv.step_wait()
        self.final_observations = get_final_observations(dones.nonzero()[0], infos)
        self.checker.check_step(observations, rewards, self.final_observations)
        return observations, rewards, dones, infos


class RawFrameStack:
    """
    One normalized component of the observation, raw, and stacked as the wrappers outside ``VecNormalize`` stack it.

    The empty frames at the start of an episode hold ``FRAME_PADDING``, since they must map to zero under any statistics.
    """

    def __init__(self, key: str, wrappers: list[VecEnv]):
        self.key = key
        # Each normalizer of this component, with the (frame count, axis) of each VecFrameStack outside it.
        self.normalizers: list[tuple[VecNormalize, list[tuple[int, int]]]] = []
        for wrapper in wrappers:
            if isinstance(wrapper, VecNormalize) and key in get_normalized_keys(wrapper):
                self.normalizers.append((wrapper, []))
            elif isinstance(wrapper, VecFrameStack):
                stacker = wrapper.stacked_obs if key == PLAIN_KEY else wrapper.stacked_obs.sub_stacked_observations[key]
                for _, stackings in self.normalizers:
                    stackings.append((stacker.n_stack, stacker.repeat_axis))
        self.source, self.stackings = self.normalizers[0]
        self.stacks: list[np.ndarray] = []

    @cached_property
    def dtype(self) -> np.dtype:
        """That of the raw space, since an env's own can vary. Images stay in uint8 unless they need padding."""
        space = get_components(self.source.venv.observation_space)[self.key]
        return space.dtype if is_image_space(space) and not self.stackings else np.promote_types(space.dtype, np.float32)

    def _get_newest_frames(self) -> np.ndarray:
        return get_components(self.source.old_obs)[self.key].astype(self.dtype)

    def start_stacks(self) -> np.ndarray:
        frames, self.stacks = self._get_newest_frames(), []
        for frame_count, axis in self.stackings:
            frames = np.concatenate([np.full_like(frames, FRAME_PADDING)] * (frame_count - 1) + [frames], axis + (axis >= 0))
            self.stacks.append(frames)
        return frames

    def push_frames(self, dones: np.ndarray, final_frames: dict[int, Any]) -> tuple[np.ndarray, dict[int, Any]]:
        frames = self._get_newest_frames()
        for level, (_, axis) in enumerate(self.stackings):
            batch_axis = axis + (axis >= 0)
            older = np.split(self.stacks[level], [frames.shape[batch_axis]], batch_axis)[1].copy()
            final_frames = {index: np.concatenate([older[index], final], axis) for index, final in final_frames.items()}
            older[dones] = FRAME_PADDING
            self.stacks[level] = frames = np.concatenate([older, frames], batch_axis)
        return frames, final_frames

    def split_frames(self, stacks: np.ndarray) -> np.ndarray:
        """Map a batch of stacks to a batch of their frames."""
        for frame_count, axis in reversed(self.stackings):
            stacks = np.concatenate(np.split(stacks, frame_count, axis + (axis >= 0)))
        return stacks

    def get_stacked_statistics(self) -> list[tuple[VecNormalize, Any]]:
        """Return each normalizer, with its ``RunningMeanStd`` repeated to the shape of the stack."""
        results = []
        for normalizer, stackings in self.normalizers:
            statistics = get_components(normalizer.obs_rms)[self.key].copy()
            for frame_count, axis in stackings:
                statistics.mean = np.concatenate([statistics.mean] * frame_count, axis)
                statistics.var = np.concatenate([statistics.var] * frame_count, axis)
            results.append((normalizer, statistics))
        return results

    def normalize_frames(self, frames: np.ndarray) -> np.ndarray:
        for normalizer, statistics in self.get_stacked_statistics():
            frames = normalizer._normalize_obs(frames, statistics)
        return (np.nan_to_num(frames) if self.stackings else frames).astype(np.float32)


def resolve_vec_normalize(
    model: BaseAlgorithm, requested: VecNormalize | str | Path | bool, fallback_env: VecEnv | None = None
) -> VecNormalize | None:
    """
    Return the ``VecNormalize`` that ``model`` was trained under.

    :param requested: The ``vec_normalize`` argument of ``export_onnx`` or ``from_ppo``.
    :param fallback_env: An env that may be wrapped in it, for a model that was loaded without one.
    """
    if isinstance(requested, (str, Path)):
        return load_from_pkl(requested)
    if requested is not True:
        return requested or None
    normalizer = None if model.env is None else unwrap_vec_normalize(model.env)
    # SB3 sets _last_original_obs only under VecNormalize.
    if normalizer is not None or model._last_original_obs is None:
        return normalizer
    normalizer = None if fallback_env is None else unwrap_vec_normalize(fallback_env)
    # A new wrapper has seen no observations, so it is not the model's.
    if normalizer is None or any(
        moments.count < 1 for moments in get_components(vars(normalizer).get("obs_rms", {})).values()
    ):
        raise ValueError(
            "This model was trained under VecNormalize, whose statistics are not in its file. Pass that wrapper or its file "
            "as vec_normalize=..., or pass vec_normalize=False if the observations are already normalized."
        )
    return normalizer


def create_frame_stacks(wrappers: list[VecEnv]) -> dict[str, RawFrameStack]:
    """Return a stack for each component that a ``VecNormalize`` in ``wrappers``, innermost first, normalizes."""
    keys = {key for wrapper in wrappers if isinstance(wrapper, VecNormalize) for key in get_normalized_keys(wrapper)}
    return {key: RawFrameStack(key, wrappers) for key in keys}


def create_model_frame_stacks(model: BaseAlgorithm, normalizer: VecNormalize | None) -> dict[str, RawFrameStack]:
    """Return the stacks that map raw observations to the inputs of a ``model`` that was trained under ``normalizer``."""
    if normalizer is None:
        return {}
    env = model.env
    stacks = create_frame_stacks(get_wrapper_chain(env) if env and unwrap_vec_normalize(env) is normalizer else [normalizer])
    for key, stack in stacks.items():
        shape = stack.get_stacked_statistics()[-1][1].mean.shape
        if shape != getattr(get_components(model.observation_space).get(key), "shape", None):
            raise ValueError(
                f"vec_normalize's statistics have shape {shape}, which is not that of the model's observations. Give the "
                "model an env with the wrappers that it was trained under, or pass vec_normalize=False."
            )
    return stacks


def normalize_stacks(stacks: dict[str, RawFrameStack], observations: Observations) -> Observations:
    return map_components(lambda key, part: stacks[key].normalize_frames(part) if key in stacks else part, observations)


class VecNormalizeAdapter:
    """Converts between what a chain of wrappers with a ``VecNormalize`` returns and what the replay buffer stores."""

    def __init__(self, env: VecEnv, checker: StepChecker):
        self.env = env
        self.checker = checker
        normalizers = [wrapper for wrapper in get_wrapper_chain(env) if isinstance(wrapper, VecNormalize)]
        self.recorders = {normalizer: RawStepRecorder(normalizer.venv, checker) for normalizer in normalizers}
        self.stacks: dict[str, RawFrameStack] = {}

    def start_episodes(self, observations: Observations, was_reset: bool) -> Observations:
        """Return what to store for the env's current ``observations``."""
        for normalizer in self.recorders:
            self.checker.check_observations(normalizer.old_obs)
        self.stacks = create_frame_stacks(get_wrapper_chain(self.env))
        raw = {key: stack.start_stacks() for key, stack in self.stacks.items()}
        if not all(self._matches(key, raw[key], get_components(observations), was_reset) for key in raw):
            warnings.warn(
                "A wrapper outside VecNormalize changes the observations, so replay cannot follow the statistics as they "
                "drift. Put that wrapper inside VecNormalize, or remove VecNormalize: PPOPlus normalizes by itself.",
                stacklevel=2,
            )
            self.stacks, raw = {}, {}
        return map_components(raw.get, observations)

    def _matches(self, key: str, raw: np.ndarray, observations: dict[str, np.ndarray], was_reset: bool) -> bool:
        if key not in observations or observations[key].shape != raw.shape:
            return False
        # Within an episode, the older frames were normalized by statistics that no longer exist.
        is_frame = ~np.isnan(raw)
        return not was_reset or np.allclose(
            self.stacks[key].normalize_frames(raw)[is_frame], observations[key][is_frame], atol=1e-4
        )

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        # The recorders are inserted only for the step: EvalCallback needs the training and evaluation chains to match.
        try:
            for normalizer, recorder in self.recorders.items():
                normalizer.venv = recorder
            return self.env.step(actions)
        finally:
            for normalizer, recorder in self.recorders.items():
                normalizer.venv = recorder.venv

    def get_raw_observations(
        self, observations: Observations, dones: np.ndarray, final_observations: dict[int, Observations]
    ) -> tuple[Observations, dict[int, Observations]]:
        """Return what to store for the latest step's ``observations`` and ``final_observations``."""
        raw, raw_finals = {}, {}
        for key, stack in self.stacks.items():
            recorded = self.recorders[stack.source].final_observations
            final_frames = {index: get_components(final)[key] for index, final in recorded.items()}
            raw[key], raw_finals[key] = stack.push_frames(np.asarray(dones, bool), final_frames)
        return map_components(raw.get, observations), {
            index: map_components({key: raw_finals[key][index] for key in raw}.get, final)
            for index, final in final_observations.items()
            if all(index in raw_finals[key] for key in raw)
        }

    def normalize_observations(self, stored: Observations) -> Observations:
        """Return what the wrappers would now return for a batch from the replay buffer."""
        return normalize_stacks(self.stacks, stored)

    def get_reward_conversion(self) -> tuple[float, np.ndarray]:
        """
        Return the scale and the offset that map the latest step's rewards to the environment's units.

        The offset restores what was clipped. An edit by a wrapper or a callback is kept, and scaled.
        """
        scale, offset = 1.0, np.zeros(self.env.num_envs)
        for normalizer in self.recorders:
            if normalizer.norm_reward:
                std = float(normalizer.unnormalize_reward(np.ones(())))
                clipped_amount = normalizer.old_reward - std * normalizer.normalize_reward(normalizer.old_reward)
                scale, offset = scale * std, offset + scale * clipped_amount
        return scale, offset
