"""``pretrain``, and the phase of ``learn`` that follows it."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch.nn.utils import parameters_to_vector

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.config import defaults
from sb3_ppo_plus.learning.anchor import compute_anchor_loss, copy_anchor_weights, create_anchor_batch
from tests.envs import RandomEnv, create_box
from tests.helpers import create_test_model

OBSERVATION_SPACE = create_box(1000, 3000, (1,))
OBSERVATIONS = np.linspace(1000, 3000, 200, dtype=np.float32)[:, None]
IS_HIGH = OBSERVATIONS > 2000
# By name: the action space, the demonstrated actions, the policy's arguments and the tolerated mean error.
CASES = {
    "box": (create_box(-2, 2), (OBSERVATIONS - 2000) / 700, {}, 0.06),
    "wide_box": (create_box(0, 100), (OBSERVATIONS - 800) / 30, {}, 1.5),
    "squashed": (create_box(10, 14), 12 + (OBSERVATIONS - 2000) / 700, {"squash_output": True}, 0.06),
    "discrete": (spaces.Discrete(3, start=-1), np.where(IS_HIGH[:, 0], 1, -1), {}, 0.04),
    "multi_discrete": (spaces.MultiDiscrete([2, 3]), np.where(IS_HIGH, [1, 0], [0, 2]), {}, 0.04),
    "multi_binary": (spaces.MultiBinary(2), np.hstack([IS_HIGH, ~IS_HIGH]).astype(int), {}, 0.04),
}


def create_clone(action_space=CASES["box"][0], actions=CASES["box"][1], gradient_steps=300, **arguments):
    model = create_test_model(RandomEnv(OBSERVATION_SPACE, action_space), **arguments)
    return model.pretrain(OBSERVATIONS, actions, gradient_steps)


def predict_actions(model, observations=OBSERVATIONS):
    return model.predict(observations, deterministic=True)[0]


@pytest.mark.parametrize(("space", "actions", "policy_kwargs", "tolerance"), CASES.values(), ids=CASES)
def test_pretrain_fits_demonstrations_and_stays_stochastic(space, actions, policy_kwargs, tolerance):
    model = create_clone(space, actions, policy_kwargs=policy_kwargs)
    assert np.abs(predict_actions(model) - actions).mean() < tolerance
    assert len(np.unique(model.predict(OBSERVATIONS[:1].repeat(1000, 0))[0], axis=0)) > 1


def test_pretrain_takes_lists_tensors_and_lists_of_dicts():
    def predict_after_cloning(observations, actions):
        model = create_test_model(RandomEnv(spaces.Dict(x=OBSERVATION_SPACE), create_box(-2, 2)), "MultiInputPolicy")
        return predict_actions(model.pretrain(observations, actions, 5), {"x": OBSERVATIONS})

    actions = CASES["box"][1]
    expected = predict_after_cloning({"x": OBSERVATIONS}, actions)
    for arguments in (
        ([{"x": row} for row in OBSERVATIONS], actions[:, 0].tolist()),
        ({"x": th.tensor(OBSERVATIONS).double()}, th.tensor(actions)),
    ):
        np.testing.assert_array_equal(predict_after_cloning(*arguments), expected)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (OBSERVATIONS, [0] * 199, "one row .* for each of the 200"),
        (OBSERVATIONS[:0], [], "at least one"),
        (OBSERVATIONS[:2], [[0, 1], [0, 1]], r"Its shape is \(2, 2\)"),
        ([[1000], [np.nan]], [0, 1], "observations holds NaN or infinity, in row 1"),
        (OBSERVATIONS[:2], [0, 2], r"actions\[1\] is 2, which is not in Discrete\(2\)"),
        (OBSERVATIONS[:2], [0.5, 1], r"actions\[0\] is 0.5"),
    ],
)
def test_invalid_demonstrations_are_named_and_change_nothing(observations, actions, message):
    model = create_test_model(RandomEnv(OBSERVATION_SPACE, spaces.Discrete(2)))
    expected = model.policy.parameters_to_vector()
    with pytest.raises(ValueError, match=message):
        model.pretrain(observations, actions)
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), expected)


@pytest.mark.parametrize("frame_count", [1, 2])
def test_demonstrations_are_raw_under_vec_normalize(frame_count):
    normalizer = VecNormalize(make_vec_env(lambda: RandomEnv(OBSERVATION_SPACE, create_box(-2, 2))))
    model = create_test_model(VecFrameStack(normalizer, frame_count) if frame_count > 1 else normalizer)
    model.pretrain(OBSERVATIONS.repeat(frame_count, 1), CASES["box"][1], 300).learn(64)
    actual = predict_actions(model, normalizer.normalize_obs(OBSERVATIONS).repeat(frame_count, 1))
    assert np.abs(actual - CASES["box"][1]).mean() < 0.1


def test_critics_learn_before_the_actor_moves_also_after_saving(monkeypatch, tmp_path):
    monkeypatch.setattr(defaults, "CRITIC_WARMUP_STEPS", 48)
    model = create_clone(gradient_steps=20)
    cloned_actions, initial_critics = predict_actions(model), parameters_to_vector(model.policy.critics.parameters())
    model.learn(16).save(tmp_path / "model")
    model = PPOPlus.load(tmp_path / "model", model.env, device="cpu").learn(32)
    np.testing.assert_array_equal(predict_actions(model), cloned_actions)
    assert not th.equal(parameters_to_vector(model.policy.critics.parameters()), initial_critics)
    assert (predict_actions(model.learn(16)) != cloned_actions).any()


def test_anchor_limits_drift_until_it_expires(monkeypatch):
    monkeypatch.setattr(defaults, "CRITIC_WARMUP_STEPS", 16)

    def train_clone(anchor_steps):
        monkeypatch.setattr(defaults, "ANCHOR_STEPS", anchor_steps)
        model = create_clone(gradient_steps=100, actor_averaging=0, n_epochs=4)
        cloned_actions = predict_actions(model)
        return model, np.abs(predict_actions(model.learn(320)) - cloned_actions).mean()

    (anchored, anchored_drift), (released, released_drift) = train_clone(40_000), train_clone(32)
    assert anchored_drift < released_drift / 3
    assert anchored._anchor_weights and not released._anchor_weights


def test_anchor_loss_is_the_kl_divergence_from_the_clone():
    policy = create_test_model(RandomEnv(action_space=spaces.Discrete(2))).policy
    policy.actor_head.linear.weight.data.zero_()
    weights = copy_anchor_weights(policy)
    policy.actor_head.linear.bias.data[1] = np.log(9)
    loss = compute_anchor_loss(policy, create_anchor_batch(policy, weights, th.zeros(4, 3), coefficient=2))
    assert loss.item() == pytest.approx(2 * (0.5 * np.log(0.5 / 0.1) + 0.5 * np.log(0.5 / 0.9)), rel=1e-5)
