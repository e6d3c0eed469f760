"""Lines 3 to 13 of Algorithm 1: run the policy in the environments."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.actions.masks import validate_masks
from sb3_ppo_plus.buffers.batches import TransitionBatch
from sb3_ppo_plus.buffers.replay import LinkedReplayBuffer
from sb3_ppo_plus.collection.callback_locals import Deferred, LazyLocalsCallback
from sb3_ppo_plus.collection.exploration import ExplorationNoise
from sb3_ppo_plus.collection.replay_writer import ReplayWriter
from sb3_ppo_plus.collection.vec_env_utils import get_action_masks, get_wrapper_chain, has_action_masks
from sb3_ppo_plus.learning.advantages import compute_rollout_log_probs, estimate_rollout_values
from sb3_ppo_plus.observations import Inputs, PolicyInput
from sb3_ppo_plus.policies import PPOPlusPolicy
from sb3_ppo_plus.rollout_buffer import DiscountedRolloutBuffer


class SampledActions(NamedTuple):
    raw_actions: th.Tensor
    actions: th.Tensor
    next_states: th.Tensor | None


class ActingBatch(NamedTuple):
    """:param noise: [n_envs, D], standard normal."""

    observations: Inputs
    noise: th.Tensor


def sample_actions(policy: PPOPlusPolicy, batch: ActingBatch) -> SampledActions:
    raw_actions, next_states = policy.act(batch.observations, lambda distribution: distribution.explore(batch.noise))
    return SampledActions(raw_actions, policy.action_transform.to_actions(raw_actions), next_states)


@th.no_grad()
def _compute_values(policy: PPOPlusPolicy, inputs: Inputs) -> th.Tensor:
    return policy.predict_values(inputs)


@th.no_grad()
def _compute_log_probs(policy: PPOPlusPolicy, inputs: Inputs, raw_actions: th.Tensor) -> th.Tensor:
    return policy.compute_distribution(inputs).compute_log_probs(raw_actions[:, None])[:, 0]


class Collector:
    """
    Holds the state of collection on one env. The model keeps what SB3 defines: ``num_timesteps``, ``_last_obs`` and
    ``_last_episode_starts``.

    :param episode_steps: Each env's t. It is updated in place.
    :param states: Each env's recurrent state, [n_envs, state_dim]. It is updated in place.
    :ivar mask_width: The class count while actions are masked, and otherwise 0.
    :ivar step_count: The steps collected, over all envs.
    :ivar new_transitions: The transitions committed since the model last took them.
    """

    def __init__(
        self,
        model: OnPolicyAlgorithm,
        env: VecEnv,
        replay: LinkedReplayBuffer,
        accelerator: Accelerator,
        episode_steps: np.ndarray,
        states: np.ndarray,
    ):
        self.model = model
        self.env = env
        self.accelerator = accelerator
        self.writer = ReplayWriter(env, replay)
        self.noise = ExplorationNoise(env.num_envs, get_action_dim(model.action_space))
        self.episode_steps = episode_steps
        self.states = states
        self.supports_masks = has_action_masks(env)
        self.mask_width = 0
        self.step_count = 0
        self.new_transitions: list[TransitionBatch] = []
        self._base_env = get_wrapper_chain(env)[0]
        self._reset_info = self._get_reset_info()

    def start_episodes(self, was_reset: bool) -> None:
        """:param was_reset: Whether the model's ``_last_obs`` are known to come from a reset of this env."""
        model = self.model
        # If the observations are invalid, the next learn() must reset the env.
        observations, model._last_obs = model._last_obs, None
        assert observations is not None
        self.writer.start_episodes(observations, model.num_timesteps, was_reset)
        model._last_obs, self._reset_info = observations, self._get_reset_info()
        if was_reset:
            model._last_episode_starts = np.ones(self.env.num_envs, bool)
            self.episode_steps[:], self.states[:] = 0, 0

    def _get_reset_info(self) -> object:
        # A reset replaces this object, which reveals one made elsewhere, such as by an evaluation on the training env.
        reset_infos = vars(self._base_env).get("reset_infos")
        return reset_infos[0] if reset_infos else None

    def collect_rollout(self, callback: BaseCallback, rollout: DiscountedRolloutBuffer, step_count: int) -> bool:
        """
        Fill ``rollout``, and add the same steps to the replay buffer, even if the rollout is interrupted.

        :return: False if a callback stopped it.
        """
        policy: Any = self.model.policy
        policy.set_training_mode(False)
        rollout.reset()
        self.writer.replay.set_mask_width(self.mask_width)
        rollout.allocate_context(self.mask_width, policy.state_dim, policy.sequence_length)
        rollout.value_estimator = partial(estimate_rollout_values, policy)
        rollout.begin_episodes(slice(None), self.episode_steps)
        self.writer.pending_steps.clear()
        is_complete = False
        try:
            callback.on_rollout_start()
            is_complete = self._collect_steps(policy, callback, rollout, step_count)
        except BaseException:
            # The envs may be a step ahead of _last_obs, so the next learn() must reset them.
            self.model._last_obs = None
            raise
        finally:
            self.episode_steps[:] = rollout.next_episode_steps
            if rollout.pos:
                self.step_count += rollout.pos * self.env.num_envs
                rollout.log_probs = rollout.unflatten_steps(compute_rollout_log_probs(policy, rollout.get_batch()))
                if is_complete:
                    callback.on_rollout_end()
                self.new_transitions.append(self.writer.commit(rollout))
        return is_complete

    def _read_context(self, policy: PPOPlusPolicy, observations: PyTorchObs) -> tuple[PolicyInput, np.ndarray | None]:
        """Return the policy's inputs at the envs' current states, and the action masks, which go to replay too."""
        masks = None
        if self.mask_width:
            source = f"The result of action_masks() at step {self.model.num_timesteps}"
            masks = validate_masks(get_action_masks(self.env), policy.action_transform, self.env.num_envs, source)
            self.writer.record_masks(masks)
        device = self.model.device
        return PolicyInput(
            observations,
            action_masks=None if masks is None else th.as_tensor(masks, device=device),
            states=th.as_tensor(self.states.copy(), device=device) if policy.state_dim else None,
        ), masks

    def _set_states(self, states: th.Tensor) -> np.ndarray:
        self.states[:] = states.cpu().numpy()
        return self.states

    def _collect_steps(
        self, policy: PPOPlusPolicy, callback: BaseCallback, rollout: DiscountedRolloutBuffer, step_count: int
    ) -> bool:
        model, env, device = self.model, self.env, policy.device
        noise_interval = model.sde_sample_freq if model.sde_sample_freq > 0 else step_count
        has_callbacks = not isinstance(callback, LazyLocalsCallback) or bool(callback.callbacks)
        space = policy.action_space
        needs_cast = isinstance(space, spaces.Box) and space.dtype != np.float32 and not policy.squash_output
        # Each of these copies, since an env may modify its action.
        convert_actions: Callable[[np.ndarray], np.ndarray] = (
            policy.unscale_action if policy.squash_output else policy.clip_action if needs_cast else np.ndarray.copy
        )
        to_tensor, is_cpu = partial(obs_as_tensor, device=device), device.type == "cpu"
        is_dict = isinstance(policy.observation_space, spaces.Dict)
        convert_observations: Callable = th.from_numpy if is_cpu and not is_dict else to_tensor
        has_context, masks = self.mask_width > 0 or policy.state_dim > 0, None

        callback.update_locals({"env": env, "rollout_buffer": rollout, "n_rollout_steps": step_count})
        # The model's own __setattr__ takes longer than a step's other assignments.
        attributes = vars(model)
        noise = self.noise.sample_steps(step_count, device)
        for step_index in range(step_count):
            if model._last_obs is None or self._get_reset_info() is not self._reset_info:
                model._last_obs = env.reset()  # type: ignore[assignment]
                self.start_episodes(was_reset=True)
                rollout.begin_episodes(slice(None))
            if model.use_sde and step_index % noise_interval == 0:
                policy.reset_noise(env.num_envs)

            last_obs: Any = model._last_obs
            inputs = convert_observations(rollout.begin_step(last_obs))
            if has_context:
                inputs, masks = self._read_context(policy, inputs)
                rollout.begin_context(masks, self.states)
            batch = ActingBatch(inputs, noise[step_index])
            # Only a callback can change the policy within a rollout.
            if has_callbacks or not step_index:
                act = self.accelerator.bind(sample_actions, policy, batch, is_inference=True)
            sample = act(batch)
            raw_actions, actions = map(th.Tensor.numpy, sample[:2] if is_cpu else map(th.Tensor.cpu, sample[:2]))
            env_actions = convert_actions(actions)
            states = None if sample.next_states is None else self._set_states(sample.next_states)
            new_obs, rewards, dones, infos = self.writer.step(env_actions, model.num_timesteps + env.num_envs, states)
            self._reset_info = self._get_reset_info()
            attributes["num_timesteps"] += env.num_envs

            # PPO's callbacks read these names.
            continues = not has_callbacks or _run_callback(
                callback,
                {
                    "n_steps": step_index,
                    "obs_tensor": Deferred(to_tensor, last_obs),
                    "actions": actions,
                    "clipped_actions": env_actions,
                    "values": Deferred(_compute_values, policy, inputs),
                    "log_probs": Deferred(_compute_log_probs, policy, inputs, sample.raw_actions),
                    "action_masks": masks,
                    "new_obs": new_obs,
                    "rewards": rewards,
                    "dones": dones,
                    "infos": infos,
                },
            )

            model._update_info_buffer(infos, dones)
            rollout.end_step(raw_actions, policy.clip_action(actions) if needs_cast else actions, rewards)
            attributes["_last_obs"], attributes["_last_episode_starts"] = new_obs, dones
            if ended_indices := self.writer.pending_steps[-1].final_rows:
                rollout.begin_episodes(list(ended_indices))
            if not continues:
                break
        # The last transitions' targets need the newest observations' masks, which are lost if a callback has reset the envs.
        if has_context and self._get_reset_info() is self._reset_info:
            final_inputs: Inputs = self._read_context(policy, to_tensor(new_obs))[0]
        else:
            final_inputs = inputs if has_context else to_tensor(new_obs)
        # At the end of a rollout, PPO's values are those of the newest observations.
        callback.update_locals({"n_steps": rollout.pos, "values": Deferred(_compute_values, policy, final_inputs)})
        return continues


def _run_callback(callback: BaseCallback, step_locals: dict[str, Any]) -> bool:
    callback.update_locals(step_locals)
    return callback.on_step()
