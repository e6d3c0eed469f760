"""Starts a model from a trained PPO model or from demonstrations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch as th
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_ppo_plus.actions.masks import validate_masks
from sb3_ppo_plus.algorithm_base import AlgorithmBase
from sb3_ppo_plus.collection.step_checks import StepChecker
from sb3_ppo_plus.collection.vec_env_utils import get_action_masks, get_wrapper_chain, has_action_masks
from sb3_ppo_plus.collection.vec_normalize import create_frame_stacks, create_model_frame_stacks, normalize_stacks
from sb3_ppo_plus.learning.cloning import clone_actions, convert_demonstrations, stack_observations
from sb3_ppo_plus.observations import Observations, get_components, map_components
from sb3_ppo_plus.policies import PPOPlusPolicy
from sb3_ppo_plus.serialization.files import PathOrFile

# The teacher acts in the first round. The student acts in the others, so that it learns to correct its own errors (DAgger).
DISTILLATION_ROUND_COUNT = 4
GRADIENT_STEPS_PER_ROUND = 1500


def clone_demonstrations(model: AlgorithmBase, observations: Any, actions: Any, gradient_steps: int) -> None:
    _reject_recurrent_student(model.policy)
    observations = stack_observations(observations)
    # The demonstrations are validated before VecNormalize sees them.
    inputs, raw_actions = convert_demonstrations(model.policy, observations, actions)
    if model.env is not None and (stacks := create_frame_stacks(get_wrapper_chain(model.env))):
        for key, stack in stacks.items():
            # Statistics that started from nothing would change the policy's inputs at the first step of learn().
            if stack.source.training:
                statistics = get_components(stack.source.obs_rms)[key]
                statistics.update(stack.split_frames(get_components(observations)[key]))
        inputs = model.policy.obs_to_tensor(normalize_stacks(stacks, observations))[0]
    clone_actions(model.policy, inputs, raw_actions, gradient_steps)


def load_teacher(path: PathOrFile, device: th.device | str) -> BaseAlgorithm:
    data = load_from_zip_file(path, device="cpu")[0] or {}
    policy_class = data.get("policy_class", object)
    _reject_recurrent_teacher(policy_class)
    return (MaskablePPO if issubclass(policy_class, MaskableActorCriticPolicy) else PPO).load(path, device=device)


def _reject_recurrent_teacher(policy_class: type) -> None:
    if issubclass(policy_class, RecurrentActorCriticPolicy):
        raise ValueError("from_ppo cannot distill a recurrent policy. Train an 'MlpLstmPolicy' with learn() instead.")


def _reject_recurrent_student(policy: PPOPlusPolicy) -> None:
    if policy.state_dim:
        raise ValueError("pretrain and from_ppo fit single steps, so they cannot train a recurrent policy. Use 'MlpPolicy'.")


def get_inherited_arguments(teacher: BaseAlgorithm, policy_kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """Return the teacher's arguments that describe the task or how its observations are read."""
    names = ("features_extractor_class", "features_extractor_kwargs", "normalize_images")
    inherited = {name: getattr(teacher.policy, name) for name in names}
    if "features_extractor_class" in (policy_kwargs or {}):
        del inherited["features_extractor_kwargs"]
    return {"gamma": teacher.gamma, "policy_kwargs": inherited | (policy_kwargs or {})}  # type: ignore[attr-defined]


def distill_teacher(student: AlgorithmBase, teacher: BaseAlgorithm, normalizer: VecNormalize | None, step_count: int) -> None:
    """:param normalizer: The ``VecNormalize`` that ``teacher`` was trained under."""
    env, policy = student.env, student.policy
    assert env is not None
    _reject_recurrent_teacher(type(teacher.policy))
    _reject_recurrent_student(policy)
    check_for_correct_spaces(env, teacher.observation_space, teacher.action_space)
    if policy.features_extractor_class is teacher.policy.features_extractor_class and (
        policy.features_extractor_kwargs == teacher.policy.features_extractor_kwargs
    ):
        for extractor in (policy.pi_features_extractor, policy.vf_features_extractor):
            extractor.load_state_dict(teacher.policy.pi_features_extractor.state_dict())  # type: ignore[union-attr]
    convert_observations, checker = _create_observation_converter(env, teacher, normalizer), StepChecker()
    observations: Any = env.reset()
    uses_masks = has_action_masks(env)
    is_teacher_masked = isinstance(teacher, MaskablePPO)
    history, labels, mask_history = [], [], []
    for round_index in range(DISTILLATION_ROUND_COUNT):
        # A teacher that takes no masks would execute illegal actions.
        student_acts = round_index > 0 or (uses_masks and not is_teacher_masked)
        for step_index in range(math.ceil(step_count / DISTILLATION_ROUND_COUNT / env.num_envs)):
            checker.check_observations(observations)
            checker.timestep += env.num_envs
            history.append(map_components(lambda _, component: component.copy(), observations))
            teacher_inputs, masks = convert_observations(observations), {}
            if uses_masks:
                masks["action_masks"] = validate_masks(get_action_masks(env), policy.action_transform, env.num_envs)
                mask_history.append(masks["action_masks"])
            labels.append(teacher.predict(teacher_inputs, deterministic=True, **(masks if is_teacher_masked else {}))[0])  # type: ignore[arg-type]
            actor, inputs = (student, observations) if student_acts else (teacher, teacher_inputs)
            if actor.use_sde and step_index % 4 == 0:
                actor.policy.reset_noise(env.num_envs)  # type: ignore[operator]
            observations = env.step(actor.predict(inputs, **masks)[0])[0]  # type: ignore[arg-type]
        dataset = map_components(lambda key, _: np.concatenate([get_components(row)[key] for row in history]), observations)
        all_inputs, raw_actions = convert_demonstrations(policy, dataset, np.concatenate(labels))
        all_masks = np.concatenate(mask_history) if uses_masks and is_teacher_masked else None
        clone_actions(policy, policy.attach_masks(all_inputs, all_masks), raw_actions, GRADIENT_STEPS_PER_ROUND)
    policy.requires_masks = uses_masks


def _create_observation_converter(
    env: VecEnv, teacher: BaseAlgorithm, normalizer: VecNormalize | None
) -> Callable[[Observations], Observations]:
    """Return a function from ``env``'s observations to the teacher's."""
    env_normalizer = unwrap_vec_normalize(env)
    if env_normalizer is normalizer:
        return lambda observations: observations
    stacks = create_model_frame_stacks(teacher, normalizer)
    if env_normalizer is None:
        return partial(normalize_stacks, stacks)
    return lambda observations: normalize_stacks(stacks, env_normalizer.unnormalize_obs(observations))
