"""Gives action masks to the evaluation loops that call ``predict`` without them."""

from typing import Any

import numpy as np
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_ppo_plus.collection.vec_env_utils import get_action_masks, has_action_masks


class MaskedModel:
    """Stands for ``model`` in an ``EvalCallback``, and predicts with the masks of that callback's env."""

    def __init__(self, model: Any, callback: EvalCallback):
        vars(self).update(_model=model, _callback=callback)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._model, name, value)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        env, policy = self._callback.eval_env, self._model.policy
        if policy.requires_masks and kwargs.get("action_masks") is None:
            if isinstance(self._callback, MaskableEvalCallback) and not self._callback.use_masking:
                kwargs["action_masks"] = np.ones((env.num_envs, policy.action_transform.encoding_dim), bool)
            elif has_action_masks(env):
                kwargs["action_masks"] = get_action_masks(env)
        return self._model.predict(*args, **kwargs)


def mask_evaluation_callbacks(callback: BaseCallback | None, model: Any) -> None:
    """Replace the model of each ``EvalCallback`` in an initialized tree of callbacks."""
    if isinstance(callback, EvalCallback):
        callback.model = MaskedModel(model, callback)  # type: ignore[assignment]
    if isinstance(callback, (CallbackList, EventCallback)):
        for child in callback.callbacks if isinstance(callback, CallbackList) else [callback.callback]:
            mask_evaluation_callbacks(child, model)


class MaskedArray(np.ndarray):
    action_masks: Any


class MaskedDict(dict):
    action_masks: Any


class VecAttachMasks(VecEnvWrapper):
    """Returns observations with an ``action_masks`` attribute, which ``predict`` reads. It must be the outermost wrapper."""

    def _attach_masks(self, observations: Any) -> Any:
        masked = MaskedDict(observations) if isinstance(observations, dict) else observations.view(MaskedArray)
        masked.action_masks = get_action_masks(self.venv)
        return masked

    def reset(self) -> Any:
        return self._attach_masks(self.venv.reset())

    def step_wait(self) -> Any:
        observations, *others = self.venv.step_wait()
        return self._attach_masks(observations), *others


def attach_masks(env: VecEnv) -> VecEnv:
    return VecAttachMasks(env) if has_action_masks(env) else env
