"""The PPO+ algorithm: its arguments and the order of an update."""

import math
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ppo_plus import losses
from sb3_ppo_plus.actions.box_transforms import BoxTransform
from sb3_ppo_plus.actions.transforms import DiscreteTransform
from sb3_ppo_plus.algorithm_base import AlgorithmBase
from sb3_ppo_plus.buffers.batches import RolloutBatch
from sb3_ppo_plus.buffers.replay import TERMINAL
from sb3_ppo_plus.collection.vec_normalize import resolve_vec_normalize
from sb3_ppo_plus.config import defaults
from sb3_ppo_plus.config.requested import INERT_SETTINGS, RequestedSettings, warn_about_inert_settings
from sb3_ppo_plus.config.resolved import resolve_actor_settings, resolve_critic_settings
from sb3_ppo_plus.config.validation import COUNT, validate_boolean, validate_number
from sb3_ppo_plus.learning.actor import compute_state_weights, update_actor
from sb3_ppo_plus.learning.advantages import encode_rollout, estimate_advantages, estimate_rollout_values
from sb3_ppo_plus.learning.anchor import ANCHOR_STATE_COUNT, AnchorBatch, create_anchor_batch
from sb3_ppo_plus.learning.averaging import compute_ema_coefficient, use_online_weights
from sb3_ppo_plus.learning.critic import create_critic_batch_sampler, fit_critics
from sb3_ppo_plus.learning.optimizers import get_trainable_parameters
from sb3_ppo_plus.learning.replay_reader import ReplayReader
from sb3_ppo_plus.learning.rollback import PolicySnapshot, rollback_on_failure
from sb3_ppo_plus.observations import convert_to_policy_input, get_observations
from sb3_ppo_plus.policies import TrainingStage
from sb3_ppo_plus.serialization.files import PathOrFile
from sb3_ppo_plus.warm_start import clone_demonstrations, distill_teacher, get_inherited_arguments, load_teacher


class PPOPlus(AlgorithmBase):
    """
    PPO+: PPO's clipped on-policy actor, with twin soft critics learned from replay, a ``gamma^t``-weighted gradient and
    maximum entropy. From "Revisiting On-Policy Deep Reinforcement Learning".

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, their recurrent forms such as
        ``"MlpLstmPolicy"``, SB3's or sb3-contrib's class of one of those names, or a subclass of ``PPOPlusPolicy``
    :param env: The environment to learn from, or its Gymnasium id
    :param learning_rate: The actor's; it can be a function of the progress remaining (from 1 to 0). None starts at 1e-3, or
        3e-3 for discrete actions without images, and decays with the steps learned from, so it continues after a resume.
    :param n_steps: Steps per environment between updates. None chooses by the number of environments and ``gamma``.
    :param batch_size: States in each of the actor's minibatches. None is the whole rollout. ``"auto"`` is 256, or more
        with over 16 environments.
    :param n_epochs: The actor's passes over each rollout
    :param gamma: Discount factor
    :param gae_lambda: Lambda of the critics' targets: lower relies on the critics, and higher on observed rewards
    :param clip_range: Of the surrogate's probability ratio; it can be a function of the progress remaining
    :param clip_range_vf: No effect
    :param normalize_advantage: Whether to standardize each rollout's advantages
    :param ent_coef: An entropy bonus in the actor's loss, on top of what ``temperature`` gives
    :param vf_coef: No effect
    :param max_grad_norm: The limit on the norm of the actor's gradient
    :param use_sde: Whether to explore with generalized State-Dependent Exploration (gSDE)
    :param sde_sample_freq: Steps between new gSDE noise matrices; -1 is once a rollout
    :param rollout_buffer_class: A subclass of ``DiscountedRolloutBuffer``. None chooses by the observation space.
    :param rollout_buffer_kwargs: Further arguments for the rollout buffer
    :param target_kl: The actor's update stops early once the KL divergence exceeds 1.5 times this. None sets no limit.
    :param stats_window_size: Episodes that the logged means cover
    :param tensorboard_log: Where to log for TensorBoard, if anywhere
    :param policy_kwargs: Further arguments for the policy; see ``PPOPlusPolicy`` and ``RecurrentPPOPlusPolicy``
    :param verbose: 0 for no output, 1 for info, 2 for debugging
    :param seed: Seed for the random generators
    :param device: Where to compute: ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if there is one and the networks
        or the number of environments are large enough to gain from it
    :param _init_setup_model: Whether to build the networks now
    :param temperature: Alpha: ``"auto"``, or a number in the units of the environment's reward. 0 turns entropy off.
    :param target_entropy: The entropy in nats that an automatic temperature aims for
    :param kl_coef: The weight of a penalty on the KL divergence from the rollout's policy, in the actor's loss
    :param buffer_size: Steps in replay. It always holds at least three rollouts. None chooses by the observations' size.
    :param critic_learning_rate: The critics', likewise
    :param critic_batch_size: Transitions in each of the critics' minibatches. None is 128, or for a recurrent policy 4
        sequences, and more with over 16 environments.
    :param critic_update_ratio: Critic steps per environment step. None takes fewer with a CNN, an LSTM, thousands of inputs
        or actions, or over 16 environments.
    :param td_steps: The most steps of observed reward in a critic's target
    :param target_update_interval: Critic steps between recomputations of the targets
    :param prefer_recent: Whether the critics see recent transitions more often than old ones
    :param quadratic_critics: Whether Q has explicit terms in the action: in a Box action and its square, or one
        for each discrete class. ``"auto"`` has them for at most 8 action dimensions, since more can make training diverge.
    :param actor_averaging: The policy is an exponential moving average of the actor's weights, over this fraction of its steps
    :param n_action_samples: Actions sampled at each state to estimate its value. Discrete uses all of its actions instead.
    :param executed_action_only: Whether only the executed action enters the surrogate, instead of the sampled ones
    :param discount_weighting: Whether the surrogate weights each state by ``gamma^t``. ``"auto"`` does, but raises a
        ``gamma`` below 0.99 toward that, in the weights only, where they would leave few of a rollout's states to learn from.
    :param off_policy_critics: If false, the critics learn from the latest rollout only
    :param min_critic_target: The weight of the twins' minimum in each critic's target, from 0 (False) to 1 (True).
        None chooses by ``gamma`` for Box actions, and is 0 for others.
    :param normalize_observations: Whether to standardize Box observations other than images. None does so unless a custom
        features extractor reads them.
    :param normalize_rewards: Whether the critics' outputs are scaled by the rewards' root mean square, and isolated
        outliers among the rewards are ignored
    :param torch_compile: Whether to run acting and the updates through ``torch.compile`` on the CPU, or as CUDA graphs on a
        GPU. ``"auto"`` always uses CUDA graphs, and compiles in runs that are long enough to repay it.
    """

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule | None = None,
        n_steps: int | None = None,
        batch_size: int | Literal["auto"] | None = "auto",
        n_epochs: int = 6,
        gamma: float = 0.99,
        gae_lambda: float = 0.85,
        clip_range: float | Schedule = 0.3,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        temperature: float | str = "auto",
        target_entropy: float | str = "auto",
        kl_coef: float = 0.2,
        buffer_size: int | None = None,
        critic_learning_rate: float | Schedule | None = None,
        critic_batch_size: int | None = None,
        critic_update_ratio: float | None = None,
        td_steps: int = 16,
        target_update_interval: int = 32,
        prefer_recent: bool = True,
        quadratic_critics: bool | Literal["auto"] = "auto",
        actor_averaging: float = 0.02,
        n_action_samples: int = 8,
        executed_action_only: bool = False,
        discount_weighting: bool | Literal["auto"] = "auto",
        off_policy_critics: bool = True,
        min_critic_target: float | None = None,
        normalize_observations: bool | None = None,
        normalize_rewards: bool = True,
        torch_compile: bool | Literal["auto"] = "auto",
    ):
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            gamma=gamma,
            gae_lambda=gae_lambda,
            ent_coef=ent_coef,
            vf_coef=INERT_SETTINGS["vf_coef"],
            max_grad_norm=max_grad_norm,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            rollout_buffer_class=rollout_buffer_class,
            rollout_buffer_kwargs=rollout_buffer_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
        )
        inert_settings = {"vf_coef": vf_coef, "clip_range_vf": clip_range_vf}
        warn_about_inert_settings(inert_settings)
        vars(self).update(inert_settings)
        self.batch_size = batch_size  # type: ignore[misc, assignment]
        self.n_epochs = n_epochs
        self.clip_range = clip_range
        self.normalize_advantage = normalize_advantage
        self.target_kl = target_kl
        self.temperature = temperature
        self.target_entropy = target_entropy
        self.kl_coef = kl_coef
        self.buffer_size = buffer_size
        self.critic_learning_rate = critic_learning_rate
        self.critic_batch_size = critic_batch_size
        self.critic_update_ratio = critic_update_ratio
        self.td_steps = td_steps
        self.target_update_interval = target_update_interval
        self.prefer_recent = prefer_recent
        self.quadratic_critics = quadratic_critics
        self.actor_averaging = actor_averaging
        self.n_action_samples = n_action_samples
        self.executed_action_only = executed_action_only
        self.discount_weighting = discount_weighting
        self.off_policy_critics = off_policy_critics
        self.min_critic_target = min_critic_target
        self.normalize_observations = normalize_observations
        self.normalize_rewards = normalize_rewards
        self.torch_compile = torch_compile
        if _init_setup_model:
            self._setup_model()
            # Not in _setup_model, since a saved model must always load.
            self._reject_ignored_overrides()

    @classmethod
    def from_ppo(
        cls,
        model_or_path: BaseAlgorithm | PathOrFile,
        env: GymEnv | str,
        *,
        vec_normalize: VecNormalize | str | Path | bool = True,
        distillation_steps: int = 20_000,
        **kwargs: Any,
    ) -> Self:
        """
        Return a new model whose actor imitates a trained PPO or MaskablePPO model. Its next ``learn`` warms up the critics.

        :param env: The environment to distill in and to learn from. It needs no ``VecNormalize``, even if PPO had one.
        :param vec_normalize: The ``VecNormalize`` that PPO was trained under, or its file. True takes that of PPO's env, or
            for a loaded model that of ``env``. With False, PPO is given ``env``'s observations unchanged.
        :param distillation_steps: The steps to take in ``env``. They do not count in ``num_timesteps``.
        :param kwargs: Arguments of ``PPOPlus``. ``gamma`` and the features extractor default to PPO's.
        """
        step_count = validate_number("distillation_steps", distillation_steps, COUNT)
        teacher = (
            model_or_path
            if isinstance(model_or_path, BaseAlgorithm)
            else load_teacher(model_or_path, kwargs.get("device", "auto"))
        )
        inherited = get_inherited_arguments(teacher, kwargs.pop("policy_kwargs", None))
        policy = kwargs.pop(
            "policy", "MultiInputPolicy" if isinstance(teacher.observation_space, spaces.Dict) else "MlpPolicy"
        )
        model = cls(policy, env, **inherited | kwargs)
        normalizer = resolve_vec_normalize(teacher, vec_normalize, model.env)
        distill_teacher(model, teacher, model.get_vec_normalize_env() if vec_normalize is False else normalizer, step_count)
        return model

    def pretrain(self, observations: Any, actions: Any, gradient_steps: int = 3000) -> Self:
        """
        Fit the actor to demonstrations. The next ``learn`` starts by warming up the critics.

        :param observations: One row for each step, as the environment returns them before any ``VecNormalize``: an array,
            a list, or for a Dict space a dict of those or a list of dicts.
        :param actions: The action taken at each, in the environment's units.
        :param gradient_steps: The number of minibatches, of 256 rows each.
        """
        clone_demonstrations(self, observations, actions, validate_number("gradient_steps", gradient_steps, COUNT))
        return self

    def train(self) -> None:
        """Fit the critics on replay, estimate the advantages on the latest rollout, and update the actor."""
        settings, rollout = self._apply_settings(), self.rollout_buffer.get_batch()
        self._update_learning_rate(self.policy.optimizer)
        is_warming_up = self._critic_warmup_steps > 0
        actor_learns = not is_warming_up and self.lr_schedule(self._current_progress_remaining) > 0
        with rollback_on_failure(self._create_snapshot(), rollout.observations, self.num_timesteps):
            self.policy.set_stage(TrainingStage.LEARNING)
            self._update_statistics(settings, rollout, actor_learns)
            metrics = self._train_critics(settings, len(rollout.raw_actions), actor_learns)
            if not is_warming_up:
                metrics |= self._train_actor(settings, rollout, actor_learns)
        self._finish_update(len(rollout.raw_actions), metrics)

    def _create_snapshot(self) -> PolicySnapshot:
        snapshot = PolicySnapshot(self.policy)

        def estimate_values(rollout: RolloutBatch) -> tuple[th.Tensor, th.Tensor]:
            with snapshot.restore_temporarily():
                return estimate_rollout_values(snapshot.policy, rollout)

        # As in PPO, the rollout buffer's values are those from before the update, whenever they are read.
        self.rollout_buffer.value_estimator = estimate_values
        return snapshot

    def _update_statistics(self, settings: RequestedSettings, rollout: RolloutBatch, actor_learns: bool) -> None:
        self.policy.set_value_settings(settings.temperature, settings.gamma, settings.normalize_rewards)
        is_centered = settings.temperature == "auto" and settings.target_entropy == "auto"
        self.policy.value_scaler.entropy_fraction.fill_(self._estimate_entropy_fraction(rollout) if is_centered else 0)
        for transitions in self._collector.new_transitions if self._collector else ():
            if len(transitions.rewards):
                self.policy.value_scaler.reward_statistics.update(transitions.rewards, transitions.successors == TERMINAL)
        # The statistics are part of the policy, which changes only by learning.
        if actor_learns and get_trainable_parameters(self.policy.optimizer):
            self.policy.observation_normalizer.update(get_observations(rollout.observations))

    def _estimate_entropy_fraction(self, rollout: RolloutBatch) -> float:
        """Return the mean entropy of the rollout's discrete actions, as a fraction of the maximum."""
        if isinstance(self.action_space, spaces.Box):
            return 0
        max_entropy = self._compute_max_entropies(rollout).mean().item()
        return -rollout.log_probs.mean().item() / max_entropy if max_entropy else 0

    def _train_critics(self, requested: RequestedSettings, rollout_size: int, actor_learns: bool) -> dict[str, float]:
        if self._collector is None or not self.replay_buffer.size():
            return {}
        policy, progress = self.policy, self._current_progress_remaining
        settings = resolve_critic_settings(requested, progress, self._learned_step_count, policy, self.n_envs)
        update_learning_rate(policy.critic_optimizer, settings.learning_rate)
        sampler = create_critic_batch_sampler(policy, self._accelerator, self._create_replay_reader(), settings)
        update_ratio = settings.update_ratio * (defaults.CRITIC_WARMUP_SPEEDUP if self._critic_warmup_steps else 1)
        batches = sampler.iterate_batches(math.ceil(update_ratio * rollout_size))
        trains_shared_encoders = actor_learns or (bool(policy.requested_sharing) and not self._critic_warmup_steps)
        metrics = fit_critics(policy, self._accelerator, batches, trains_shared_encoders)
        return {**metrics, "critic_learning_rate": settings.learning_rate}

    def _train_actor(self, requested: RequestedSettings, rollout: RolloutBatch, actor_learns: bool) -> dict[str, float]:
        policy, accelerator, rollout_size = self.policy, self._accelerator, len(rollout.raw_actions)
        settings = resolve_actor_settings(requested, self._current_progress_remaining, self.n_envs)
        weights = compute_state_weights(rollout.episode_steps, requested.gamma, requested.discount_weighting)
        ema_coefficient = compute_ema_coefficient(
            requested.actor_averaging, self._learned_step_count, self._count_schedule_steps(rollout_size)
        )
        anchor = self._create_anchor_batch()
        # The anchor must be able to correct the extractor.
        if anchor is None and policy.has_fixed_actor_features:
            rollout = encode_rollout(policy, rollout)
        with use_online_weights(policy.optimizer, ema_coefficient if actor_learns else 0):
            sample_count, executed_only = requested.n_action_samples, requested.executed_action_only
            estimates = estimate_advantages(policy, accelerator, rollout, sample_count, executed_only)
            metrics, epoch_count = update_actor(
                policy, accelerator, rollout.observations, estimates, weights, settings, anchor
            )
        self._n_updates += epoch_count

        entropy, temperature = estimates.entropies.mean().item(), policy.value_scaler.compute_temperature().item()
        target_entropy = self._compute_target_entropy(requested.target_entropy, rollout)
        if defaults.compute_anchor_decay(self._anchor_steps, self.action_space) < defaults.ANCHOR_TEMPERATURE_THRESHOLD:
            policy.value_scaler.adapt_temperature(
                (target_entropy - entropy) / policy.action_transform.action_dim, rollout_size
            )
        return metrics | {
            "clip_range": settings.clip_range,
            "temperature": temperature,
            "entropy": entropy,
            "entropy_loss": -entropy,
            "effective_sample_size": losses.compute_effective_sample_size(weights).item(),
        }

    def _compute_target_entropy(self, requested: float | str, rollout: RolloutBatch) -> float:
        transform = self.policy.action_transform
        if isinstance(transform, BoxTransform):
            return transform.target_entropy if isinstance(requested, str) else requested
        max_entropies = self._compute_max_entropies(rollout)
        if isinstance(requested, str):
            return defaults.compute_entropy_fraction(self._learned_step_count) * max_entropies.mean().item()
        return max_entropies.clamp(max=requested).mean().item()

    def _compute_max_entropies(self, rollout: RolloutBatch) -> th.Tensor:
        transform = self.policy.action_transform
        assert isinstance(transform, DiscreteTransform)
        return transform.compute_max_entropies(convert_to_policy_input(rollout.observations).action_masks)

    def _create_replay_reader(self) -> ReplayReader:
        assert self._collector is not None
        return ReplayReader(self.replay_buffer, self._collector.writer.normalize_observations, self.device)

    def _create_anchor_batch(self) -> AnchorBatch | None:
        rows = self.replay_buffer.get_transition_rows() if self._anchor_steps else ()
        if self._collector is None or not len(rows):
            return None
        observations = self._create_replay_reader().gather_inputs(np.random.choice(rows, ANCHOR_STATE_COUNT))
        is_box = isinstance(self.action_space, spaces.Box)
        coefficient = defaults.ANCHOR_COEFFICIENT if is_box else defaults.DISCRETE_ANCHOR_COEFFICIENT
        coefficient *= defaults.compute_anchor_decay(self._anchor_steps, self.action_space)
        return create_anchor_batch(self.policy, self._anchor_weights, observations, coefficient)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "PPOPlus",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        use_masking: bool = True,
    ) -> Self:
        """:param use_masking: Whether to take only the actions that the env's ``action_masks()`` allows, if it has that."""
        self._use_masking = validate_boolean("use_masking", use_masking)
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
