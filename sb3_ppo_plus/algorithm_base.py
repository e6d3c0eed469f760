"""PPO+ within SB3's lifecycle: setup, collection, saving and loading."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.algorithm_settings import ConfigurableAlgorithm
from sb3_ppo_plus.buffers.replay import LinkedReplayBuffer
from sb3_ppo_plus.collection import exploration
from sb3_ppo_plus.collection.callback_locals import LazyLocalsCallback
from sb3_ppo_plus.collection.collector import Collector
from sb3_ppo_plus.collection.masked_evaluation import mask_evaluation_callbacks
from sb3_ppo_plus.collection.vec_env_utils import count_stacked_frames, get_wrapper_chain
from sb3_ppo_plus.collection.vec_normalize import create_frame_stacks
from sb3_ppo_plus.config import defaults, resolved
from sb3_ppo_plus.config.requested import (
    VALIDATORS,
    RequestedSettings,
    warn_about_inert_settings,
)
from sb3_ppo_plus.config.validation import reject_ignored_overrides
from sb3_ppo_plus.learning.anchor import copy_anchor_weights
from sb3_ppo_plus.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, PPOPlusPolicy, TrainingStage
from sb3_ppo_plus.policy_base import PredictState
from sb3_ppo_plus.recurrent_policies import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy
from sb3_ppo_plus.rollout_buffer import DiscountedDictRolloutBuffer, DiscountedRolloutBuffer
from sb3_ppo_plus.serialization.archive import prepare_archive
from sb3_ppo_plus.serialization.files import FORMAT_VERSION, PathOrFile, write_atomically

# PPO trains through these methods, and PPO+ does not.
UNUSED_POLICY_METHODS = (
    "forward",
    "evaluate_actions",
    "predict_values",
    "_build_mlp_extractor",
    "_get_action_dist_from_latent",
)
UNUSED_BUFFER_METHODS = ("add", "compute_returns_and_advantage", "get")
STOCK_POLICY_NAMES = {
    policy_class: name
    for algorithm in (PPO, MaskablePPO, RecurrentPPO)
    for name, policy_class in algorithm.policy_aliases.items()
}


class AlgorithmBase(ConfigurableAlgorithm):
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
        "MlpLstmPolicy": MlpLstmPolicy,
        "CnnLstmPolicy": CnnLstmPolicy,
        "MultiInputLstmPolicy": MultiInputLstmPolicy,
    }
    policy: PPOPlusPolicy  # type: ignore[assignment]
    replay_buffer: LinkedReplayBuffer

    def __init__(self, policy: str | type[BasePolicy], env: GymEnv | str, **kwargs: Any):
        super().__init__(
            STOCK_POLICY_NAMES.get(policy, policy),  # type: ignore[arg-type]
            env,
            **kwargs,
            _init_setup_model=False,
            supported_action_spaces=(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
        )
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, PPOPlusPolicy)):
            raise ValueError(
                f"policy {self.policy_class} has no twin Q critics, which PPOPlus needs. Pass 'MlpPolicy', 'CnnPolicy' or "
                "'MultiInputPolicy', with your own layers as a features_extractor_class, or subclass PPOPlusPolicy. "
                "To continue from a trained PPO model, call PPOPlus.from_ppo."
            )
        self.format_version = FORMAT_VERSION
        self._chooses_device = kwargs["device"] == "auto"
        self._learned_step_count = 0
        self._initial_actor_rate = None
        self._correlated_rollout_count = 0
        self._critic_warmup_steps = 0
        self._anchor_steps = 0
        self._anchor_weights: dict[str, th.Tensor] = {}
        self._episode_steps = np.zeros(0, np.int64)
        self._recurrent_states = np.zeros((0, 0), np.float32)
        self._use_masking = True
        self._last_prediction: tuple[Any, PredictState | None] = (None, None)
        self._collector: Collector | None = None
        self._accelerator = Accelerator()

    def _reject_ignored_overrides(self) -> None:
        replacement = "Override get_distribution() or extract_features() instead."
        reject_ignored_overrides("policy", self.policy_class, PPOPlusPolicy, UNUSED_POLICY_METHODS, replacement)
        if self.policy.state_dim:
            replacement = "A recurrent policy acts through act(). Override that too."
            methods = ("get_distribution",) if type(self.policy).act is MlpLstmPolicy.act else ()
            reject_ignored_overrides("policy", self.policy_class, PPOPlusPolicy, methods, replacement)
        replacement = "Edit rollout_buffer.rewards or rollout_buffer.advantages in a callback's _on_rollout_end() instead."
        buffer_class, base_class = type(self.rollout_buffer), self._get_buffer_base_class()
        reject_ignored_overrides("rollout_buffer_class", buffer_class, base_class, UNUSED_BUFFER_METHODS, replacement)

    def _setup_model(self) -> None:
        # load() writes to __dict__ directly.
        for name in VALIDATORS:
            setattr(self, name, vars(self)[name])
        settings = RequestedSettings.from_attributes(vars(self))
        self._setup_lr_schedule()
        self._initial_actor_rate = self._create_default_schedule().initial_value
        self.set_random_seed(self.seed)
        self.policy = self.policy_class(  # type: ignore[assignment]
            self.observation_space,
            self.action_space,
            self.lr_schedule,
            use_sde=self.use_sde,
            gamma=settings.gamma,
            temperature=settings.temperature,
            normalize_observations=settings.normalize_observations,
            normalize_rewards=settings.normalize_rewards,
            quadratic_critics=resolved.resolve_quadratic_critics(settings, self.action_space),
            **self.policy_kwargs,
        )
        if self._chooses_device and self.device.type != "cpu" and not defaults.is_gpu_profitable(self.policy, self.n_envs):
            self.device = th.device("cpu")
            if self.verbose:
                print("Using cpu device instead, which is faster for a network of this size")
        self.policy.to(self.device)
        self._setup_buffers(settings)

    def _get_buffer_base_class(self) -> type[DiscountedRolloutBuffer]:
        return DiscountedDictRolloutBuffer if isinstance(self.observation_space, spaces.Dict) else DiscountedRolloutBuffer

    def _setup_buffers(self, settings: RequestedSettings) -> None:
        base_class = self._get_buffer_base_class()
        buffer_class = self.rollout_buffer_class or base_class
        if not (isinstance(buffer_class, type) and issubclass(buffer_class, base_class)):
            raise ValueError(
                f"rollout_buffer_class {buffer_class} does not store each step's t. "
                f"Leave it as None, or subclass {base_class.__module__}.{base_class.__name__}."
            )
        self.rollout_buffer = buffer_class(
            self.n_steps,
            self.observation_space,  # type: ignore[arg-type]
            self.action_space,
            device=self.device,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
            n_envs=self.n_envs,
            **self.rollout_buffer_kwargs,
        )
        # It exists already in a model that was saved with include=["replay_buffer"].
        included = vars(self).get("replay_buffer")
        self._replay_capacity = resolved.resolve_replay_capacity(
            settings, self.policy, self.n_envs, count_stacked_frames(self.env)
        )
        self.replay_buffer = LinkedReplayBuffer(
            self._replay_capacity, self.observation_space, self.action_space, self.policy.state_dim
        )
        if included is not None:
            self._load_replay_state(included if isinstance(included, dict) else included.state_dict())

    def _apply_settings(self) -> RequestedSettings:
        """Bring the buffers and the accelerator up to date with the attributes, and return those."""
        # PPO reads these from its rollout buffer, so scripts assign them there.
        self.gamma, self.gae_lambda = self.rollout_buffer.gamma, self.rollout_buffer.gae_lambda
        settings = RequestedSettings.from_attributes(vars(self))
        critic_steps_per_step = resolved.resolve_critic_update_ratio(settings, self.policy, self.n_envs)
        self._accelerator.mode = settings.torch_compile
        self._accelerator.is_long_run |= defaults.is_compilation_profitable(
            critic_steps_per_step * (self._collector.step_count if self._collector else 0),
            critic_steps_per_step * (self._total_timesteps - self.num_timesteps),
        )
        self._convert_replay_actions()
        if self.policy.stage == TrainingStage.CLONED:
            self._begin_warm_start()
        return settings

    def _begin_warm_start(self) -> None:
        self._critic_warmup_steps, self._anchor_steps = defaults.CRITIC_WARMUP_STEPS, defaults.ANCHOR_STEPS
        self._initial_actor_rate = defaults.INITIAL_ACTOR_LEARNING_RATE
        self._anchor_weights = copy_anchor_weights(self.policy)
        self._set_learned_step_count(max(self._learned_step_count, defaults.CLONED_STEP_COUNT))
        self.policy.observation_normalizer.set_min_count(defaults.CLONED_STEP_COUNT)
        self.policy.value_scaler.log_multiple.clamp_(max=math.log(defaults.CLONED_TEMPERATURE_MULTIPLE))
        self.policy.set_stage(TrainingStage.LEARNING)

    def _convert_replay_actions(self) -> None:
        """Express the replay buffer's raw actions in the policy's transform, if they were saved under the other one."""
        replay, policy = self.replay_buffer, self.policy
        uses_reflection = policy.uses_reflection.item() > 0.5
        if replay.uses_reflection != uses_reflection:
            source, target = map(policy.create_action_transform, (replay.uses_reflection, uses_reflection))
            if type(source) is not type(target):
                replay.raw_actions = target.to_raw_actions(source.to_actions(th.from_numpy(replay.raw_actions))).numpy()
            replay.uses_reflection = uses_reflection

    def _count_schedule_steps(self, rollout_size: int) -> int:
        return math.ceil(rollout_size / defaults.compute_env_scale(self.n_envs))

    def _finish_update(self, rollout_size: int, metrics: dict[str, float]) -> None:
        if self._collector is not None:
            self._correlated_rollout_count = exploration.count_correlated_rollouts(
                self._correlated_rollout_count, not self._learned_step_count, self._collector.new_transitions, self.policy
            )
            self._collector.new_transitions.clear()
        step_count = self._count_schedule_steps(rollout_size)
        self._set_learned_step_count(self._learned_step_count + step_count)
        self._critic_warmup_steps = max(self._critic_warmup_steps - step_count, 0)
        self._anchor_steps = max(self._anchor_steps - step_count, 0)
        if not self._anchor_steps:
            self._anchor_weights = {}
        for name, value in metrics.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout overshoots, and would make a linear schedule negative.
        super()._update_current_progress_remaining(min(num_timesteps, total_timesteps), total_timesteps)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """
        Fill the rollout buffer and add the same steps to replay. The steps of an interrupted rollout go to replay too.

        :return: False if a callback stopped it
        """
        assert isinstance(rollout_buffer, DiscountedRolloutBuffer)
        settings, collector = self._apply_settings(), self._get_collector(env)
        capacity = resolved.resolve_replay_capacity(settings, self.policy, self.n_envs, count_stacked_frames(env))
        if capacity != self._replay_capacity:
            # A loaded buffer may be larger than either.
            is_growing, self._replay_capacity = capacity > self._replay_capacity, capacity
            self.replay_buffer.capacity = max(capacity, self.replay_buffer.capacity) if is_growing else capacity
            collector.writer.invalidate_rows()
        if not settings.off_policy_critics:
            self.replay_buffer.forget_transitions()
        self.policy.requires_masks = uses_masks = self._use_masking and collector.supports_masks
        collector.mask_width = self.policy.action_transform.encoding_dim if uses_masks else 0
        collector.noise.is_correlated = self._correlated_rollout_count > 0 and not settings.executed_action_only
        rollout_buffer.buffer_size = n_rollout_steps
        return collector.collect_rollout(callback, rollout_buffer, n_rollout_steps)

    def _get_collector(self, env: VecEnv) -> Collector:
        collector = self._collector
        if collector is None or collector.env is not env or collector.writer.replay is not self.replay_buffer:
            if len(self._episode_steps) != env.num_envs:
                self._last_obs, self._episode_steps = None, np.zeros(env.num_envs, np.int64)
            if self._recurrent_states.shape != (state_shape := (env.num_envs, self.policy.state_dim)):
                self._recurrent_states = np.zeros(state_shape, np.float32)
            collector = self._collector = Collector(
                self, env, self.replay_buffer, self._accelerator, self._episode_steps, self._recurrent_states
            )
            if self._last_obs is not None:
                collector.start_episodes(was_reset=False)
        return collector

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise ValueError("learn() needs an env: pass one to load(), or call set_env().")
        if reset_num_timesteps:
            self._last_obs = None
        collector = self._get_collector(self.env)
        resets_env = self._last_obs is None
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        if resets_env:
            collector.start_episodes(was_reset=True)
        return result

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        is_empty = callback is None and not progress_bar
        wrapper = LazyLocalsCallback([] if is_empty else [super()._init_callback(callback, progress_bar)])
        wrapper.model = self
        if self._use_masking and self._collector is not None and self._collector.supports_masks:
            mask_evaluation_callbacks(wrapper, self)
        return wrapper

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: PredictState | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, PredictState | None]:
        """
        :param state: For a recurrent policy, the state that the previous call returned. None starts new episodes.
        :param episode_start: Whether each env's episode has just begun, which resets its state.
        :param action_masks: The legal actions. A policy that was trained with masks requires them.
        """
        if action_masks is None:
            return self.policy.predict(observation, state, episode_start, deterministic)
        # sb3-contrib's masked evaluate_policy never passes the state back, but it does reuse one episode_start array.
        if state is None and episode_start is not None and episode_start is self._last_prediction[0]:
            state = self._last_prediction[1]
        actions, state = self.policy.predict(observation, state, episode_start, deterministic, action_masks)
        self._last_prediction = (episode_start, state)
        return actions, state

    def save(self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the model without its replay buffer. A save that fails leaves the previous file intact."""
        with write_atomically(path, ".zip") as file:
            super().save(file, exclude, include)

    @classmethod
    def load(
        cls,
        path: PathOrFile,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As in SB3. It opens the models of every earlier release."""
        warn_about_inert_settings(kwargs)
        custom_objects = custom_objects or {}
        archive, overrides = prepare_archive(path, kwargs | custom_objects)
        return super().load(archive, env, device, overrides | custom_objects, print_system_info, force_reset, **kwargs)

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """Save replay, up to the last rollout that ended. A save that fails leaves the previous file intact."""
        with write_atomically(path, ".pkl") as file:
            save_to_pkl(file, self.replay_buffer.state_dict())

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """
        Replace replay with a saved one, which may come from another number of environments.

        :param truncate_last_traj: No effect: saved trajectories always end where they were saved.
        """
        self._load_replay_state(load_from_pkl(path, self.verbose))
        if self._collector is not None:
            self._collector.writer.invalidate_rows()
        self._convert_replay_actions()

    def _load_replay_state(self, state: Any) -> None:
        if self.env is None:
            # SB3 sets this attribute only under VecNormalize.
            allows_padding = self._last_original_obs is not None
        else:
            allows_padding = any(stack.stackings for stack in create_frame_stacks(get_wrapper_chain(self.env)).values())
        self.replay_buffer.load_state_dict(state, allows_padding)

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "lr_schedule",
            "_chooses_device",
            "_collector",
            "_accelerator",
            "_replay_capacity",
            "_last_prediction",
        ]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "policy.critic_optimizer"], []
