"""Learning on problems that have an analytic solution."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.presets import PAPER_GAMMA_099
from tests.envs import AliasedStateEnv, BanditEnv, ChainEnv, ContextualBanditEnv, SingleStateEnv, create_box

LINEAR_DECAY = LinearSchedule(3e-3, 0, 1)

FAST_SETTINGS = {
    "n_steps": 128,
    "learning_rate": LINEAR_DECAY,
    "critic_learning_rate": LINEAR_DECAY,
    "policy_kwargs": {"net_arch": [32, 32]},
}

SETTINGS = {
    "defaults": FAST_SETTINGS,
    "paper": {**PAPER_GAMMA_099, **FAST_SETTINGS, "critic_batch_size": 64, "critic_update_ratio": 0.5},
}


def train_model(env, steps, settings=FAST_SETTINGS, **arguments):
    return PPOPlus("MlpPolicy", env, seed=0, device="cpu", **{**settings, **arguments}).learn(steps)


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_discrete_bandit_policy_is_boltzmann(settings):
    rewards, temperature = np.array([0.0, 2.0, 4.0]), 2.0
    policy = train_model(BanditEnv(spaces.Discrete(3), rewards.__getitem__), 3000, settings, temperature=temperature).policy
    odds = np.exp(rewards / temperature)
    with th.no_grad():
        np.testing.assert_allclose(policy.get_distribution(th.zeros(1, 1)).distribution.probs[0], odds / odds.sum(), atol=0.02)
        assert policy.predict_values(th.zeros(1, 1)).item() == pytest.approx(temperature * np.log(odds.sum()), abs=0.1)


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_continuous_bandit_policy_is_boltzmann(settings):
    # exp(r / alpha) is a Gaussian with mean 0.2 and variance alpha / 2.
    model = train_model(BanditEnv(create_box(), lambda action: -((action[0] - 0.2) ** 2)), 4000, settings, temperature=0.08)
    actions = model.predict(np.zeros((5000, 1)))[0]
    assert actions.mean() == pytest.approx(0.2, abs=0.03)
    assert actions.std() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(("td_steps", "temperature"), [(1, 0.0), (1, 1.0), (3, 1.0)])
def test_q_values_on_a_chain(td_steps, temperature):
    # The rewards are 1, 2 and 3. The actions are equivalent, so each later step also adds alpha log 2.
    policy = train_model(ChainEnv(3), 2500, gamma=0.5, td_steps=td_steps, temperature=temperature).policy
    bonus = temperature * np.log(2)
    expected = np.array([1 + 0.5 * (2 + bonus) + 0.25 * (3 + bonus), 2 + 0.5 * (3 + bonus), 3])
    with th.no_grad():
        both_critics = policy.predict_q_values(th.arange(3), th.zeros(3))
        np.testing.assert_allclose(both_critics, np.stack([expected] * 2, 1), atol=0.05)
        np.testing.assert_allclose(policy.predict_values(th.arange(3))[:, 0], expected + bonus, atol=0.05)


@pytest.mark.parametrize("td_steps", [1, 16])
def test_q_values_are_those_of_the_current_policy_on_off_policy_replay(td_steps):
    model = train_model(
        AliasedStateEnv(), 1000, gamma=0.5, temperature=0, learning_rate=0.0, td_steps=td_steps, gae_lambda=1.0
    )
    # The policy that filled replay was uniform. This one takes action 1 with probability 0.9.
    model.policy.actor_head.linear.bias.data[1] = np.log(9)
    model.critic_learning_rate, model.critic_update_ratio = 3e-4, 2
    model.train()
    with th.no_grad():
        q_values = model.policy.predict_q_values(th.zeros(2), th.arange(2)).mean(1)
    np.testing.assert_allclose(q_values, np.array([0, 1]) + 0.5 * 0.9 * -2, atol=0.05)


@pytest.mark.parametrize(("truncates", "value"), [(True, 1 / (1 - 0.4)), (False, 1)])
def test_targets_bootstrap_once_at_truncation_and_not_at_termination(truncates, value):
    # Bootstrapping twice would give 1 / (1 - 0.8).
    policy = train_model(SingleStateEnv(1, truncates), 1500, gamma=0.4, temperature=0).policy
    assert policy.predict_values(th.zeros(1)).item() == pytest.approx(value, abs=0.03)


class ConstantFeatures(BaseFeaturesExtractor):
    def forward(self, observations):
        return th.ones(len(observations), self.features_dim)


@pytest.mark.parametrize(("discount_weighting", "best_action"), [(True, 1), (False, 0)])
def test_dropping_the_discount_weights_reverses_the_gradient(discount_weighting, best_action):
    model = PPOPlus(
        "MlpPolicy",
        AliasedStateEnv(),
        gamma=0.2,
        temperature=0,
        discount_weighting=discount_weighting,
        seed=0,
        **FAST_SETTINGS,
    )
    # Only the actor's input is constant. The critics distinguish the two states, so the advantages are the true ones.
    model.policy.actor.insert(0, ConstantFeatures(model.observation_space, 2))
    distribution = model.learn(1500).policy.get_distribution(th.zeros(1, device=model.device))
    assert distribution.distribution.probs[0, best_action] > 0.9


@pytest.mark.parametrize("target", [-1.0, 0.3])
def test_learned_temperature_reaches_the_target_entropy(target):
    env = BanditEnv(create_box(), lambda action: -abs(action[0]))
    model = train_model(env, 15_000, n_steps=512, critic_update_ratio=0.05, target_entropy=target)
    assert model.logger.name_to_value["train/entropy"] == pytest.approx(target, abs=0.2)


class GoalEnv(SingleStateEnv):
    """Action 0 reaches the goal, which ends the episode with a reward of 1. The other 15 actions wait, with no reward."""

    action_space = spaces.Discrete(16)

    def step(self, action):
        return 0, float(action == 0), bool(action == 0), False, {}


def test_automatic_entropy_bonus_is_no_reward_for_avoiding_a_goal():
    model = PPOPlus("MlpPolicy", GoalEnv(), seed=0, device="cpu").learn(15_000)
    assert model.predict(0, deterministic=True)[0] == 0


@pytest.mark.parametrize("target_entropy", ["auto", 1.0])
def test_soft_value_counts_the_entropy_above_the_rollout_mean(target_entropy):
    model = train_model(GoalEnv(), 256, target_entropy=target_entropy)
    policy, fraction = model.policy, -model.rollout_buffer.log_probs.mean() / np.log(16) if target_entropy == "auto" else 0
    for parameter in (*policy.critics.layers[-1].parameters(), *policy.actor_head.parameters()):
        parameter.data.zero_()
    # The policy is uniform over 4 legal actions, and Q is zero.
    value = policy.predict_values(th.zeros(1), np.arange(16) < 4) / policy.value_scaler.compute_temperature()
    assert value.item() == pytest.approx((1 - fraction) * np.log(4), rel=1e-4, abs=1e-6)


def test_ent_coef_adds_an_entropy_bonus():
    def compute_entropy(ent_coef):
        model = train_model(
            BanditEnv(spaces.Discrete(2), float),
            1000,
            temperature=0,
            ent_coef=ent_coef,
            normalize_advantage=False,
            normalize_rewards=False,
        )
        return model.policy.get_distribution(th.zeros(1, 1)).entropy().item()

    # With a bonus of 1 the policy is softmax(0, 1), whose entropy is 0.582.
    assert compute_entropy(1.0) == pytest.approx(0.582, abs=0.03)
    assert compute_entropy(0.0) < 0.4


def test_learning_continues_in_an_infinite_episode():
    env = ContextualBanditEnv(spaces.Discrete(2), [0, 1], length=np.inf)
    model = train_model(env, 1500, gamma=0.9, learning_rate=1e-3, critic_learning_rate=1e-3, buffer_size=400)
    assert env.predict_actions(model).tolist() == [0, 1]
    # By now gamma^t is zero in float32.
    env.optimal_actions = env.optimal_actions[::-1]
    assert env.predict_actions(model.learn(3000, reset_num_timesteps=False)).tolist() == [1, 0]


def test_policy_with_many_action_dimensions_is_not_driven_to_the_bounds():
    # With quadratic_critics=True, the growth of Q from the survival bonus is read as a reward for large actions.
    env = TransformReward(ContextualBanditEnv(create_box(shape=(32,)), np.zeros((4, 32)), 200), lambda reward: 2 + reward / 32)
    actions = train_model(env, 4096, {}).predict(np.eye(4), deterministic=True)[0]
    assert np.abs(actions).mean() < 0.2
