"""SB3's recipe for behavior cloning: ``evaluate_actions`` in the user's own optimizer loop."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.config import defaults
from tests.envs import RandomEnv, create_box
from tests.helpers import create_test_model, flatten_parameters

OBSERVATION_SPACE = spaces.Box(np.float32([200, -0.01]), np.float32([800, 0.01]))
OBSERVATIONS = th.tensor(np.random.default_rng(0).uniform(OBSERVATION_SPACE.low, OBSERVATION_SPACE.high, (256, 2))).float()
SCORES = (OBSERVATIONS[:, 0] - 500) / 600 + 50 * OBSERVATIONS[:, 1]
# The action space, the expert's actions, and the largest mean absolute error.
CASES = {
    "discrete": (spaces.Discrete(2), (SCORES > 0).long(), 0.03),
    "box": (create_box(-2, 2), 1.5 * SCORES[:, None], 0.05),
    "wide_box": (create_box(0, 200), 100 + 60 * SCORES[:, None], 3),
}


def clone_expert(action_space, expert_actions, **arguments):
    env = RandomEnv(copy.deepcopy(OBSERVATION_SPACE), action_space)
    model = create_test_model(env, policy_kwargs={"net_arch": [32, 32]}, **arguments)
    optimizer = th.optim.Adam(model.policy.parameters(), 1e-3)
    for _ in range(500):
        optimizer.zero_grad()
        (-model.policy.evaluate_actions(OBSERVATIONS, expert_actions)[1].mean()).backward()
        optimizer.step()
    return model


def predict_actions(model):
    return model.predict(OBSERVATIONS.numpy(), deterministic=True)[0]


@pytest.mark.parametrize(("action_space", "expert_actions", "tolerance"), CASES.values(), ids=CASES)
def test_recipe_fits_raw_observations_and_learn_keeps_the_fit(action_space, expert_actions, tolerance, monkeypatch):
    monkeypatch.setattr(defaults, "CRITIC_WARMUP_STEPS", 32)
    model = clone_expert(action_space, expert_actions, learning_rate=0.0)
    cloned_actions = predict_actions(model)
    assert np.abs(cloned_actions - expert_actions.numpy()).mean() < tolerance
    np.testing.assert_array_equal(predict_actions(model.learn(64)), cloned_actions)


@pytest.mark.parametrize("reload", [False, True])
def test_actor_is_unchanged_until_the_critics_have_warmed_up(reload, monkeypatch, tmp_path):
    monkeypatch.setattr(defaults, "CRITIC_WARMUP_STEPS", 64)
    model = clone_expert(*CASES["box"][:2])
    cloned_actions = predict_actions(model)
    for _ in range(2):
        if reload:
            model.save(tmp_path / "model")
            model = PPOPlus.load(tmp_path / "model", model.env, device="cpu")
        critic_parameters = flatten_parameters(model.policy.critics)
        np.testing.assert_array_equal(predict_actions(model.learn(32)), cloned_actions)
        assert not th.equal(flatten_parameters(model.policy.critics), critic_parameters)
    assert 0 < np.abs(predict_actions(model.learn(16)) - cloned_actions).mean() < 0.05
