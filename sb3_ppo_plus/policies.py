"""The actor and its twin critics, behind the interface of SB3's actor-critic policies."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from enum import IntEnum
from functools import partial
from itertools import chain
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_ppo_plus import losses
from sb3_ppo_plus.actions.box_transforms import create_box_transform
from sb3_ppo_plus.actions.distributions import ActionDistribution, MultiCategorical, WeightedActions
from sb3_ppo_plus.actions.transforms import ActionTransform, DiscreteTransform
from sb3_ppo_plus.config.validation import FINITE, parse_net_arch, validate_number
from sb3_ppo_plus.networks.actor_heads import StateDependentNoiseHead, create_actor_head
from sb3_ppo_plus.networks.critic_heads import CriticInputs, create_critic_head
from sb3_ppo_plus.networks.layers import TwinCritics, create_actor_layers
from sb3_ppo_plus.networks.normalization import ObservationNormalizer
from sb3_ppo_plus.networks.preprocessing import ObservationPreprocessor
from sb3_ppo_plus.networks.value_scaler import ValueScaler
from sb3_ppo_plus.observations import Inputs, PolicyInput, get_components, get_observations, is_encoded
from sb3_ppo_plus.policy_base import PolicyBase
from sb3_ppo_plus.serialization.archive import PPO_MODEL_MESSAGE
from sb3_ppo_plus.serialization.migrations import has_separate_extractors, migrate_optimizer_state, migrate_policy_state

VALUE_NOISE_PAIR_COUNT = 4
STOCK_EXTRACTORS = (FlattenExtractor, CombinedExtractor)

NetArch = list[int] | dict[str, list[int]] | list[dict[str, list[int]]]


class TrainingStage(IntEnum):
    INITIALIZED = 0
    # A user's own loss, such as that of behavior cloning, has trained the actor, and nothing has trained the critics.
    CLONED = 1
    LEARNING = 2


class PPOPlusPolicy(PolicyBase):
    """
    The policy of PPO+. It takes the arguments of SB3's ``ActorCriticPolicy``; only those that differ are listed.

    :param net_arch: Hidden widths. ``pi`` sizes the actor and ``vf`` each critic. A critic given no layers gets the
        default ones, since a linear Q(s, a) cannot represent which action suits which state.
    :param log_std_init: None starts at a standard deviation of about 0.5 before the tanh.
    :param squash_output: If true, the policy's Box actions are in [-1, 1] until ``predict`` scales them. Otherwise they
        are in the environment's units. Either way they are within bounds.
    :param features_extractor_class: None takes ``default_extractor_class``.
    :param share_features_extractor: Whether the actor and the critics train the same extractor. None shares it too, except
        that only the critics train one with a CNN, that they do not change it while the actor's learning rate is 0, and that
        weights saved from separate extractors can be loaded.
    :param layer_norm_affine: Whether the layer normalization after each hidden layer learns a gain and a bias.
    :param gamma: Set by ``PPOPlus``, as are the arguments after it.
    """

    default_extractor_class: type[BaseFeaturesExtractor] = FlattenExtractor
    default_widths: tuple[int, ...] = (128, 128)
    # They differ only in a recurrent policy.
    state_dim = 0
    sequence_length = 1
    value_noise: th.Tensor
    uses_reflection: th.Tensor
    training_stage: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: NetArch | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        ortho_init: bool = True,
        use_sde: bool = False,
        log_std_init: float | None = None,
        full_std: bool = True,
        use_expln: bool = False,
        squash_output: bool = False,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        share_features_extractor: bool | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        *,
        layer_norm_affine: bool = False,
        gamma: float = 0.99,
        temperature: float | str = "auto",
        normalize_observations: bool | None = None,
        normalize_rewards: bool = True,
        quadratic_critics: bool = False,
    ):
        arguments = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        if optimizer_class is th.optim.Adam and not optimizer_kwargs:
            optimizer_kwargs = {"fused": True}
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor_class,
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=squash_output and isinstance(action_space, spaces.Box),
        )
        self._arguments = {**arguments, "lr_schedule": self._dummy_schedule}
        self.net_arch = {"pi": list(self.default_widths), "vf": list(self.default_widths)} if net_arch is None else net_arch
        self.activation_fn = activation_fn
        self.ortho_init = ortho_init
        self.log_std_init = validate_number("log_std_init", log_std_init, FINITE, None)
        self.use_sde = use_sde
        self._preprocess = ObservationPreprocessor(observation_space, normalize_images)
        self.requested_sharing = share_features_extractor
        actor_widths, critic_widths = parse_net_arch(self.net_arch)

        if normalize_observations is None:
            # A custom extractor may rely on raw values: indices, masks, its own scaling.
            normalize_observations = self.features_extractor_class in STOCK_EXTRACTORS
        self.observation_normalizer = ObservationNormalizer(observation_space, normalize_observations, not normalize_images)
        self.value_scaler = ValueScaler(temperature, gamma, normalize_rewards)
        self.features_extractor = self.pi_features_extractor = self.make_features_extractor()
        is_shared = share_features_extractor is None or share_features_extractor
        self.vf_features_extractor = self.features_extractor if is_shared else self.make_features_extractor()
        self.features_dim = self.features_extractor.features_dim

        self.action_transform = self.create_action_transform(uses_reflection=False)
        encoding_dim = self._build_encoders()
        self.actor = create_actor_layers(encoding_dim, actor_widths, activation_fn, layer_norm_affine, ortho_init)
        latent_dim = [encoding_dim, *actor_widths][-1]
        self.actor_head = create_actor_head(
            action_space, self.action_transform, latent_dim, self.log_std_init, use_sde, full_std, use_expln
        )
        self.critic_head = create_critic_head(action_space, self.action_transform, quadratic_critics)
        self._encoding_dim = encoding_dim
        self.critics = TwinCritics(
            encoding_dim + self.critic_head.action_input_dim,
            self.critic_head.output_dim,
            critic_widths or list(self.default_widths),
            activation_fn,
            layer_norm_affine,
            ortho_init,
        )
        if ortho_init:
            for extractor in dict.fromkeys([self.pi_features_extractor, self.vf_features_extractor]):
                extractor.apply(partial(self.init_weights, gain=math.sqrt(2)))
        # A small last layer centers the initial policy and gives it the spread of log_std_init, for any ortho_init.
        self.init_weights(self.actor_head.linear, gain=0.01)

        # Fixed noise makes values deterministic, and keeps sampling out of a traced graph.
        generator = th.Generator().manual_seed(0)
        noise = th.randn(1, VALUE_NOISE_PAIR_COUNT, self.action_transform.action_dim, generator=generator)
        noise /= noise.square().mean(1, keepdim=True).sqrt()
        self.register_buffer("value_noise", th.cat([noise, -noise], 1), persistent=False)
        self.register_buffer("uses_reflection", th.zeros(()))
        self.register_buffer("uses_masks", th.zeros(()))
        self.register_buffer("training_stage", th.zeros(()))
        self.set_stage(TrainingStage.INITIALIZED)

        self.optimizer = self._create_optimizer(lr_schedule(1), *self.get_actor_encoders(), self.actor, self.actor_head)
        self.optimizer.register_load_state_dict_pre_hook(migrate_optimizer_state)
        self.critic_optimizer = self._create_optimizer(lr_schedule(1), *self.get_critic_encoders(), self.critics)

    def _build_encoders(self) -> int:
        """Build any modules that follow the features extractors. Return the input size of the actor's hidden layers."""
        return self.features_dim

    def get_actor_encoders(self) -> list[nn.Module]:
        """Return the modules before the actor's hidden layers that its optimizer trains."""
        return [self.pi_features_extractor]

    def get_critic_encoders(self) -> list[nn.Module]:
        return [self.vf_features_extractor]

    def get_shared_encoders(self) -> list[nn.Module]:
        """Return the critics' encoders that the actor reads too."""
        return [self.vf_features_extractor] if self.share_features_extractor else []

    def _create_optimizer(self, learning_rate: float, *modules: nn.Module) -> th.optim.Optimizer:
        parameters = chain.from_iterable(module.parameters() for module in modules)
        return self.optimizer_class(parameters, lr=learning_rate, **self.optimizer_kwargs)  # type: ignore[call-arg]

    def create_action_transform(self, uses_reflection: bool) -> ActionTransform:
        space = self.action_space
        if isinstance(space, spaces.Box):
            return create_box_transform(spaces.Box(-1, 1, space.shape) if self.squash_output else space, uses_reflection)
        if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)):
            return DiscreteTransform(space)
        raise ValueError(f"action_space must be Box, Discrete, MultiDiscrete or MultiBinary, not {space}")

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self._arguments

    @property
    def share_features_extractor(self) -> bool:
        return self.vf_features_extractor is self.pi_features_extractor

    @property
    def critic_width(self) -> int:
        """The number of a critic's inputs and outputs."""
        return self._encoding_dim + self.critic_head.action_input_dim + self.critic_head.output_dim

    @property
    def learns_features(self) -> bool:
        return any(True for encoder in self.get_critic_encoders() for _ in encoder.parameters())

    @property
    def has_shared_encoding(self) -> bool:
        """Whether ``encode_for_actor`` and ``encode_for_critics`` return the same values."""
        return self.share_features_extractor or not self.learns_features

    @property
    def has_cnn(self) -> bool:
        return any(isinstance(module, (nn.Conv2d, nn.Conv3d)) for module in self.modules())

    @property
    def has_fixed_actor_features(self) -> bool:
        """Whether the actor's update leaves the features unchanged, so that they need computing only once for each rollout."""
        if self.state_dim or any(map(self._is_overridden, ("get_distribution", "extract_features"))):
            return False
        if self.has_cnn:
            # The actor's passes through it would take as long as the critics' update, so by default only they train it.
            return self.requested_sharing is None and self.share_features_extractor
        extractors = (self.pi_features_extractor, self.vf_features_extractor)
        return all(type(extractor) in STOCK_EXTRACTORS and not list(extractor.parameters()) for extractor in extractors)

    def _is_overridden(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(PPOPlusPolicy, method) or method in vars(self)

    def set_stage(self, stage: TrainingStage) -> None:
        # The buffer is saved, and the attribute can be read without waiting for a GPU.
        self.stage = stage
        self.training_stage.fill_(stage)

    @th.no_grad()
    def set_value_settings(self, temperature: float | str, gamma: float, normalize_rewards: bool) -> None:
        """Change the unit of the critics' outputs, and rescale their last layer so that Q is unchanged."""
        previous_unit = self.value_scaler.compute_value_unit()
        self.value_scaler.apply_settings(temperature, gamma, normalize_rewards)
        self.critics.scale_outputs(previous_unit / self.value_scaler.compute_value_unit())

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if strict and "value_net.weight" in state_dict:
            raise ValueError(PPO_MODEL_MESSAGE)
        value_settings = {name: self._arguments[name] for name in ("temperature", "gamma", "normalize_rewards")}
        state_dict = migrate_policy_state(state_dict, **value_settings)
        if self.requested_sharing is None and self.share_features_extractor and has_separate_extractors(state_dict):
            self.vf_features_extractor = deepcopy(self.pi_features_extractor)
            self.critic_optimizer = self._create_optimizer(0, *self.get_critic_encoders(), self.critics)
        self._match_critic_head(state_dict)
        result = super().load_state_dict(state_dict, strict, assign)
        self.set_stage(TrainingStage(round(self.training_stage.item())))
        self.requires_masks = self.uses_masks.item() > 0.5
        transform = self.create_action_transform(self.uses_reflection.item() > 0.5)
        if type(transform) is not type(self.action_transform):
            self.action_transform = transform.to(self.device)
        return result

    def _match_critic_head(self, state_dict: Mapping[str, th.Tensor]) -> None:
        """Take the head that the weights belong to, since the default of ``quadratic_critics`` differs between releases."""
        bias = state_dict.get(f"critics.layers.{len(self.critics.layers) - 1}.bias")
        if bias is None or bias.shape[-1] == self.critic_head.output_dim:
            return
        for has_action_terms in (False, True):
            head = create_critic_head(self.action_space, self.action_transform, has_action_terms)
            if (
                head.output_dim == bias.shape[-1]
                and state_dict["actor_head.linear.bias"].shape == self.actor_head.linear.bias.shape
            ):
                self.critic_head = head
                self.critics.resize_outputs(head.output_dim)
                self.critic_optimizer = self._create_optimizer(0, *self.get_critic_encoders(), self.critics)

    def reset_noise(self, n_envs: int = 1) -> None:
        """Sample new gSDE exploration matrices."""
        if not isinstance(self.actor_head, StateDependentNoiseHead):
            raise ValueError("reset_noise() needs use_sde=True")
        self.actor_head.reset_noise(n_envs)

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        """:param features_extractor: None takes the actor's, or as in PPO both if ``share_features_extractor=False``."""
        inputs = self.observation_normalizer(self._preprocess(obs))
        if features_extractor is not None:
            return features_extractor(inputs)
        if self.requested_sharing is False:
            return self.pi_features_extractor(inputs), self.vf_features_extractor(inputs)
        return self.pi_features_extractor(inputs)

    def encode_for_actor(self, inputs: Inputs) -> th.Tensor:
        observations: Any = get_observations(inputs)
        return observations if is_encoded(inputs) else self.extract_features(observations, self.pi_features_extractor)

    def encode_for_critics(self, inputs: Inputs) -> th.Tensor:
        return self.extract_features(get_observations(inputs), self.vf_features_extractor)

    def get_distribution(self, obs: Inputs, action_masks: Any = None) -> ActionDistribution:
        inputs = self.attach_masks(obs, action_masks)
        return self._run_actor(inputs, self.encode_for_actor(inputs))

    def compute_distribution(self, inputs: Inputs) -> ActionDistribution:
        """Call ``get_distribution``, an override of which may take nothing but observations."""
        if not isinstance(inputs, PolicyInput) or self.state_dim or inputs.is_encoded:
            return self.get_distribution(inputs)
        return _restrict_distribution(self.get_distribution(inputs.observations), inputs)

    def act(self, inputs: Inputs, select_actions: Callable[[ActionDistribution], th.Tensor]) -> tuple[th.Tensor, Any]:
        """Return the raw actions that ``select_actions`` chooses, and the next recurrent states or None."""
        return select_actions(self.compute_distribution(inputs)), None

    def get_distribution_and_critic_features(self, inputs: Inputs) -> tuple[ActionDistribution, th.Tensor]:
        if self._is_overridden("get_distribution"):
            # An override defines the policy, so it is called even though the extractor then runs twice.
            return self.compute_distribution(inputs), self.encode_for_critics(inputs)
        features = self.encode_for_actor(inputs)
        return self._run_actor(inputs, features), features if self.has_shared_encoding else self.encode_for_critics(inputs)

    def _run_actor(self, inputs: Inputs, features: th.Tensor) -> ActionDistribution:
        distribution = self.actor_head(self.actor(features), self.action_transform)
        if self.stage != TrainingStage.LEARNING and distribution.parameters.requires_grad and not th.compiler.is_compiling():
            distribution.parameters.register_hook(partial(self._record_cloning_step, get_observations(inputs)))
        return _restrict_distribution(distribution, inputs)

    def _record_cloning_step(self, obs: PyTorchObs, gradient: th.Tensor) -> None:
        """Fit the normalizer to the data of a user's backward pass, so that ``learn`` does not replace it afterwards."""
        # A gradient with respect to the observations is an analysis, and needs the normalizer unchanged.
        if not any(component.requires_grad for component in get_components(obs).values()):
            self.observation_normalizer.update(obs)
            self.set_stage(TrainingStage.CLONED)

    def create_critic_inputs(self, critic_features: th.Tensor, raw_actions: th.Tensor) -> CriticInputs:
        return self.critic_head.create_inputs(critic_features, raw_actions, self.action_transform)

    def run_critics(self, inputs: CriticInputs) -> th.Tensor:
        """Return both critics' Q values, [2, B, K], in the critics' units."""
        return self.critic_head.compute_q_values(self.critics, inputs)

    def add_entropy_bonus(self, q_values: th.Tensor, log_probs: th.Tensor, distribution: ActionDistribution) -> th.Tensor:
        """Return ``Q - alpha (log pi + baseline)``. Without a baseline the bonus would reward avoiding a terminal goal."""
        if isinstance(distribution, MultiCategorical):
            max_entropies = distribution.transform.compute_max_entropies(distribution.masks)
            log_probs = th.addcmul(log_probs, max_entropies[:, None], self.value_scaler.entropy_fraction)
        return losses.compute_soft_q(q_values, log_probs, self.value_scaler.compute_critic_temperature())

    def compute_soft_q_values(
        self, distribution: ActionDistribution, critic_features: th.Tensor, actions: WeightedActions
    ) -> th.Tensor:
        """Return the critics' mean with the entropy bonus, [B, K], in the critics' units."""
        mean_q = self.run_critics(self.create_critic_inputs(critic_features, actions.raw_actions)).mean(0)
        return self.add_entropy_bonus(mean_q, actions.log_probs, distribution)

    def compute_soft_values(self, distribution: ActionDistribution, critic_features: th.Tensor) -> th.Tensor:
        """Return V(s), [B, 1], in the environment's units."""
        actions = distribution.create_weighted_actions(self.value_noise)
        soft_q = self.compute_soft_q_values(distribution, critic_features, actions)
        return losses.compute_expectation(soft_q, actions.sample_weights).unsqueeze(1) * self.value_scaler.compute_value_unit()

    def predict_values(self, obs: Inputs, action_masks: Any = None) -> th.Tensor:
        """Return the soft value of each observation, entropy included: [B, 1], in the units of the environment's reward."""
        return self.compute_soft_values(*self.get_distribution_and_critic_features(self.attach_masks(obs, action_masks)))

    def predict_q_values(self, obs: Inputs, actions: th.Tensor) -> th.Tensor:
        """Return each critic's Q(s, a): [B, 2], in the units of the environment's reward."""
        inputs = self.create_critic_inputs(
            self.encode_for_critics(obs), self.action_transform.to_raw_actions(actions)[:, None]
        )
        return self.run_critics(inputs)[..., 0].T * self.value_scaler.compute_value_unit()

    def forward(
        self, obs: Inputs, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """:return: Actions, values [B, 1] and the actions' log-probabilities [B]."""
        inputs = self.attach_masks(obs, action_masks, is_acting=True)
        distribution, features = self.get_distribution_and_critic_features(inputs)
        raw_actions = distribution.sample_raw_actions(deterministic)
        log_probs = distribution.compute_log_probs(raw_actions[:, None])[:, 0]
        return self.action_transform.to_actions(raw_actions), self.compute_soft_values(distribution, features), log_probs

    def evaluate_actions(
        self, obs: Inputs, actions: th.Tensor, action_masks: Any = None
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """:return: Values [B, 1], the actions' log-probabilities [B] and entropies [B]."""
        distribution, features = self.get_distribution_and_critic_features(self.attach_masks(obs, action_masks))
        log_probs = distribution.log_prob(actions.reshape(-1, *self.action_transform.shape))
        return self.compute_soft_values(distribution, features), log_probs, distribution.entropy()

    def _predict(self, observation: Inputs, deterministic: bool = False) -> th.Tensor:
        return self.compute_distribution(observation).get_actions(deterministic)


def _restrict_distribution(distribution: ActionDistribution, inputs: Inputs) -> ActionDistribution:
    if isinstance(inputs, PolicyInput) and inputs.action_masks is not None:
        distribution.restrict(inputs.action_masks, inputs.legal_count_bound)
    return distribution


class PPOPlusCnnPolicy(PPOPlusPolicy):
    """``PPOPlusPolicy`` for images."""

    default_extractor_class = NatureCNN


class PPOPlusMultiInputPolicy(PPOPlusPolicy):
    """``PPOPlusPolicy`` for Dict observations."""

    default_extractor_class = CombinedExtractor


MlpPolicy = PPOPlusPolicy
CnnPolicy = PPOPlusCnnPolicy
MultiInputPolicy = PPOPlusMultiInputPolicy
