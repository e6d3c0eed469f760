import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from stable_baselines3 import PPO
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.testing import assert_close

from sb3_ppo_plus import MlpPolicy
from tests.envs import CounterEnv, RandomEnv, create_box
from tests.helpers import ACTION_SPACES, IMAGE_SPACE, create_test_model, flatten_parameters, flatten_state_dict

OBSERVATION_SPACES = {
    "matrix": ("MlpPolicy", create_box(shape=(2, 3), dtype=np.float64)),
    "integers": ("MlpPolicy", create_box(0, 9, (2,), np.int32)),
    "discrete": ("MlpPolicy", spaces.Discrete(3)),
    "multi_discrete": ("MlpPolicy", spaces.MultiDiscrete([2, 3])),
    "multi_binary": ("MlpPolicy", spaces.MultiBinary([2, 2])),
    "flat_image": ("MlpPolicy", IMAGE_SPACE),
    "channels_last": ("CnnPolicy", IMAGE_SPACE),
    "channels_first": ("CnnPolicy", create_box(0, 255, (3, 36, 36), np.uint8)),
    "dict": (
        "MultiInputPolicy",
        spaces.Dict(image=IMAGE_SPACE, mode=spaces.Discrete(2), bits=spaces.MultiDiscrete([2, 2]), x=create_box()),
    ),
    "dict_without_images": ("MultiInputPolicy", spaces.Dict(mode=spaces.Discrete(2), x=create_box())),
}


@pytest.mark.parametrize(("policy", "space"), OBSERVATION_SPACES.values(), ids=OBSERVATION_SPACES)
def test_every_observation_space_reaches_both_networks(policy, space):
    model = create_test_model(RandomEnv(space), policy)
    before = [parameter.clone() for parameter in model.policy.parameters()]
    model.learn(32)
    assert not any(th.equal(old, new) for old, new in zip(before, model.policy.parameters(), strict=True))
    assert model.predict(space.sample())[0] in model.action_space


@pytest.mark.parametrize("space", ACTION_SPACES.values(), ids=ACTION_SPACES)
def test_policy_methods_agree(space):
    model = create_test_model(RandomEnv(action_space=space)).learn(16)
    policy, observations = model.policy, th.rand(5, 3)
    actions, values, log_probs = policy(observations, deterministic=True)
    assert (actions.shape, values.shape, log_probs.shape) == ((5, *space.shape), (5, 1), (5,))
    assert th.equal(values, policy.predict_values(observations))
    assert_close(model.predict(observations.numpy(), deterministic=True)[0], actions.detach().numpy(), check_dtype=False)
    distribution = policy.get_distribution(observations)
    assert_close(
        policy.evaluate_actions(observations, actions), (values, distribution.log_prob(actions), distribution.entropy())
    )
    assert all(space.contains(action.reshape(space.shape)) for action in model.rollout_buffer.actions[:, 0])
    assert all(tensor.is_floating_point() for tensor in policy.state_dict().values())


def test_predict_rejects_nan():
    with pytest.raises(ValueError, match="holds NaN"):
        create_test_model(CounterEnv()).predict(np.array([0, np.nan]))


@pytest.mark.parametrize("optimizer_class", [th.optim.Adam, th.optim.AdamW, RMSpropTFLike])
def test_optimizer_arguments_reach_both_optimizers(optimizer_class):
    arguments = {"optimizer_class": optimizer_class, "optimizer_kwargs": {"weight_decay": 0.25}, "ortho_init": False}
    policy = create_test_model(RandomEnv(), policy_kwargs=arguments).learn(16).policy
    for optimizer in (policy.optimizer, policy.critic_optimizer):
        assert type(optimizer) is optimizer_class and optimizer.defaults["weight_decay"] == 0.25 and optimizer.state


class RecordingExtractor(BaseFeaturesExtractor):
    def __init__(self, space, width=4):
        super().__init__(space, width)
        self.layers = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.1))
        self.inputs = []

    def forward(self, observations):
        self.inputs.append(observations)
        return self.layers(observations)


def create_recording_model(share_features_extractor, **arguments):
    policy_kwargs = {"features_extractor_class": RecordingExtractor, "features_extractor_kwargs": {"width": 5}}
    policy_kwargs["share_features_extractor"] = share_features_extractor
    return create_test_model(RandomEnv(create_box(100, 200, (3,))), policy_kwargs=policy_kwargs, **arguments)


@pytest.mark.parametrize("share", [None, False])
def test_custom_extractor_runs_once_per_observation_on_raw_values(share):
    def record_inputs(n_action_samples):
        policy = create_recording_model(share, n_action_samples=n_action_samples).learn(16).policy
        return th.cat(policy.pi_features_extractor.inputs + policy.vf_features_extractor.inputs)

    assert len(record_inputs(2)) == len(record_inputs(64))
    assert record_inputs(2).min() >= 100


@pytest.mark.parametrize("share", [None, False])
def test_batch_norm_is_frozen_in_collection_and_trains_with_a_remainder_of_one_row(share):
    model = create_recording_model(share, n_steps=17, batch_size=8)
    norms = [extractor.layers[1] for extractor in (model.policy.pi_features_extractor, model.policy.vf_features_extractor)]
    _, callback = model._setup_learn(17)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, 17)
    assert not any(norm.running_mean.any() for norm in norms)
    model.train()
    assert all(norm.running_mean.all() for norm in norms)


@pytest.mark.parametrize("share", [None, False, True])
def test_critics_change_the_actor_only_through_an_explicitly_shared_extractor(share):
    model = create_test_model(
        RandomEnv(IMAGE_SPACE), "CnnPolicy", learning_rate=0.0, policy_kwargs={"share_features_extractor": share}
    )
    images = th.randint(256, (2, 1, 36, 36))
    before = model.policy(images, deterministic=True)[0]
    assert th.equal(model.learn(16).policy(images, deterministic=True)[0], before) != bool(share)


@pytest.mark.parametrize("policy_kwargs", [{}, {"share_features_extractor": True}, {"share_features_extractor": False}])
def test_extract_features_matches_ppo(policy_kwargs):
    models = (
        create_test_model(RandomEnv(), policy_kwargs=policy_kwargs),
        PPO("MlpPolicy", RandomEnv(), policy_kwargs=policy_kwargs, device="cpu"),
    )
    observations = th.rand(2, 3)
    assert_close(*(model.policy.extract_features(observations) for model in models))


def test_dict_and_flat_observations_give_the_same_run():
    def create_env():
        return RandomEnv(spaces.Dict(a=create_box(), b=create_box(0, 9, (2,))))

    by_key = create_test_model(create_env(), "MultiInputPolicy").learn(48).policy
    flat = create_test_model(FlattenObservation(create_env())).learn(48).policy
    assert_close(flatten_parameters(by_key), flatten_parameters(flat))


def test_overridden_get_distribution_is_called_at_every_step():
    batch_sizes = []

    class RecordingPolicy(MlpPolicy):
        def get_distribution(self, obs):
            batch_sizes.append(len(obs))
            return super().get_distribution(obs)

    create_test_model(RandomEnv(), RecordingPolicy, torch_compile=True).learn(16)
    assert batch_sizes.count(1) == 16


def create_cnn_model(**arguments):
    return create_test_model(
        RandomEnv(IMAGE_SPACE), "CnnPolicy", policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}}, **arguments
    )


def test_weights_loaded_into_the_extractor_serve_the_critics():
    source, policy = create_cnn_model(seed=1).policy, create_cnn_model().policy
    images, actions = th.randint(256, (2, 1, 36, 36)), th.zeros(2, 2)
    policy.critics.load_state_dict(source.critics.state_dict())
    assert not th.allclose(policy.predict_q_values(images, actions), source.predict_q_values(images, actions))
    policy.features_extractor.load_state_dict(source.features_extractor.state_dict())
    assert_close(policy.predict_q_values(images, actions), source.predict_q_values(images, actions))


def test_frozen_extractor_is_frozen_for_the_critics_too():
    model = create_cnn_model()
    policy = model.policy
    policy.features_extractor.requires_grad_(False)
    modules = policy.pi_features_extractor, policy.vf_features_extractor, policy.actor, policy.critics
    before = [flatten_parameters(module) for module in modules]
    model.learn(32)
    assert [th.equal(flatten_parameters(module), old) for module, old in zip(modules, before, strict=True)] == [
        True,
        True,
        False,
        False,
    ]


def test_assigned_extractor_serves_both_networks():
    model, extractor = create_cnn_model(), create_cnn_model(seed=1).policy.features_extractor
    model.policy.features_extractor = extractor
    assert model.policy.pi_features_extractor is model.policy.vf_features_extractor is extractor
    images = th.randint(256, (2, 1, 36, 36))
    assert th.equal(model.learn(16).policy.extract_features(images), extractor(images / 255))


@pytest.mark.parametrize("completed_steps", [0, 32])
def test_policy_is_unchanged_by_updates_at_a_learning_rate_of_zero(completed_steps):
    model = create_test_model(RandomEnv(create_box(100, 200, (3,))), actor_averaging=1).learn(completed_steps)
    observations = np.linspace(100, 200, 12).reshape(4, 3)
    expected, critic_parameters = model.predict(observations, deterministic=True)[0], flatten_parameters(model.policy.critics)
    model.learning_rate = 0
    model.learn(32, reset_num_timesteps=False)
    np.testing.assert_array_equal(model.predict(observations, deterministic=True)[0], expected)
    assert not th.equal(flatten_parameters(model.policy.critics), critic_parameters)


@pytest.mark.parametrize("analysis", ["evaluation", "saliency"])
def test_analysis_of_a_new_policy_does_not_change_it(analysis):
    model = create_test_model(RandomEnv())
    expected, observations = flatten_state_dict(model), (100 * th.rand(8, 3)).requires_grad_(analysis == "saliency")
    log_probs = model.policy.evaluate_actions(observations, th.zeros(8, 2))[1]
    if analysis == "saliency":
        log_probs.sum().backward()
        assert observations.grad.any()
    assert th.equal(flatten_state_dict(model), expected)
