from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked_policy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize
from torch.testing import assert_close

from sb3_ppo_plus import MlpPolicy, PPOPlus
from tests.envs import BanditEnv, CounterEnv, MaskedEnv, RandomEnv
from tests.helpers import ACTION_SPACES, FunctionCallback, create_test_model, flatten_state_dict, get_transitions
from tests.integration.test_known_answers import train_model

DISCRETE_SPACES = {name: space for name, space in ACTION_SPACES.items() if not isinstance(space, spaces.Box)}
create_env = partial(MaskedEnv, spaces.Discrete(5))


def assert_replay_masks_match_observations(model):
    replay = model.replay_buffer
    sequences = replay.get_sequences(replay.get_transition_rows())
    rows = np.union1d(sequences.rows, sequences.next_rows)
    assert len(rows)
    np.testing.assert_array_equal(replay.get_masks(rows), replay.observations[rows] > 0.5)


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize("name", DISCRETE_SPACES)
def test_only_legal_actions_are_executed_and_every_step_is_stored(name, policy):
    env = make_vec_env(partial(MaskedEnv, DISCRETE_SPACES[name]), 3, seed=0)
    model = create_test_model(env, policy).learn(96)
    assert model.replay_buffer.size() == 96
    assert_replay_masks_match_observations(model)
    assert np.isfinite(evaluate_masked_policy(model, env, 3, deterministic=False)[0])


@pytest.mark.parametrize(
    "create_vec_env",
    [partial(SubprocVecEnv, start_method="fork"), lambda factories: VecNormalize(DummyVecEnv(factories))],
    ids=["subprocess", "normalized"],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_masks_through_other_vec_envs_and_the_ring_wraparound(create_vec_env):
    env = create_vec_env([create_env] * 2)
    model = create_test_model(env, buffer_size=1).learn(256)
    env.close()
    assert model.replay_buffer.rows_written > 2 * model.replay_buffer.capacity
    assert_replay_masks_match_observations(model)


@pytest.mark.parametrize("class_count", [6, 5000])
def test_illegal_actions_have_no_effect_and_get_no_gradient(class_count):
    legal_columns = [0, 2, 3]
    is_illegal = ~np.isin(np.arange(class_count), legal_columns)

    def train(illegal_bias):
        model = create_test_model(MaskedEnv(spaces.Discrete(class_count), legal_columns=legal_columns), ent_coef=0.1)
        # The critics' first output is the state's value.
        biases = model.policy.actor_head.linear.bias.data, model.policy.critics.layers[-1].bias.data[..., 1:]
        for bias in biases:
            bias[..., is_illegal] = illegal_bias
        model.learn(48)
        assert all((bias[..., is_illegal] == illegal_bias).all() for bias in biases)
        assert model.replay_buffer.packed_masks.shape[1] == -(-class_count // 8)
        return [bias[..., legal_columns] for bias in biases], model.logger.name_to_value["train/entropy"]

    assert_close(train(1e4), train(0.0), atol=0, rtol=0)


def test_sparse_expectations_equal_dense_ones(monkeypatch):
    def train():
        env = MaskedEnv(spaces.Discrete(1000), legal_columns=[3, 500, 999])
        return flatten_state_dict(create_test_model(env, policy_kwargs={"optimizer_class": th.optim.SGD}).learn(32))

    actual = train()
    monkeypatch.setattr("sb3_ppo_plus.actions.masks.MAX_DENSE_CLASS_COUNT", 1000)
    monkeypatch.setattr("sb3_ppo_plus.networks.layers.MIN_GATHER_RATIO", 10_000)
    assert_close(actual, train(), atol=1e-5, rtol=1e-4)


def test_bandit_converges_to_the_softmax_of_its_legal_rewards():
    rewards = np.array([0.0, 5.0, 1.0])
    env = ActionMasker(BanditEnv(spaces.Discrete(3), rewards.__getitem__), lambda _: [True, False, True])
    policy = train_model(env, 3000, temperature=1.0).policy
    with th.no_grad():
        probabilities = policy.get_distribution(th.zeros(1, 1), [1, 0, 1]).distribution.probs[0]
        value = policy.predict_values(th.zeros(1, 1), [1, 0, 1]).item()
    np.testing.assert_allclose(probabilities, np.array([1, 0, np.e]) / (1 + np.e), atol=0.02)
    # The learned temperature is not in use, so the soft value is the log-sum-exp.
    assert value == pytest.approx(np.log(1 + np.e), abs=0.05)


def test_time_limit_keeps_the_reward_and_bootstraps_from_the_previous_observation():
    model = create_test_model(ActionMasker(CounterEnv(4, truncates=True), lambda _: [True, True])).learn(16)
    transitions = get_transitions(model)
    assert transitions.rewards.tolist() == [1, 2, 3, 4] * 4
    assert transitions.next_observations[:, 1].tolist() == [1, 2, 3, 3] * 4
    assert not transitions.terminated.any()


def test_state_without_a_legal_action_is_an_error_that_loses_no_earlier_step():
    model = create_test_model(ActionMasker(CounterEnv(), lambda env: [env.t < 5] * 2))
    with pytest.raises(ValueError, match="at step 5 allows no legal action for env 0"):
        model.learn(16)
    assert get_transitions(model).rewards.tolist() == [1, 2, 3, 4]


def test_masks_follow_a_callback_that_changes_or_resets_the_env():
    def change_env(callback):
        if callback.n_calls % 8 == 0:
            callback.training_env.reset()
        elif callback.n_calls % 3 == 0:
            callback.training_env.env_method("draw_mask")

    replay = create_test_model(create_env()).learn(48, FunctionCallback(change_env)).replay_buffer
    assert replay.get_masks(replay.get_sequences(replay.get_transition_rows()).next_rows).any(1).all()


def test_use_masking_false_ignores_the_masks():
    model = create_test_model(ActionMasker(CounterEnv(), lambda _: [True, False])).learn(16, use_masking=False)
    assert model.rollout_buffer.actions.any()
    assert model.predict(np.zeros(2))[0] in (0, 1)
    with pytest.warns(UserWarning, match="collected without action masks"):
        model.learn(16)
    assert model.replay_buffer.size() == 16
    assert not model.rollout_buffer.actions.any()
    assert model.learn(16, use_masking=False).replay_buffer.size() == 32


@pytest.mark.parametrize("env_arguments", [{}, {"action_space": spaces.Discrete(2)}], ids=["box", "discrete"])
def test_attribute_that_is_not_a_mask_method_is_ignored(env_arguments):
    env = RandomEnv(**env_arguments)
    env.action_masks = np.ones(2) if env_arguments else lambda: None
    assert not create_test_model(env).learn(16).policy.requires_masks


def test_masked_model_refuses_to_act_without_masks_however_it_is_saved(tmp_path):
    model = create_test_model(create_env(), MaskableActorCriticPolicy).learn(16)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    for agent in (model, PPOPlus.load(tmp_path / "model"), MlpPolicy.load(tmp_path / "policy")):
        with pytest.raises(ValueError, match="trained with action masks"):
            evaluate_policy(agent, make_vec_env(create_env))
        assert agent.predict(np.ones(5), action_masks=np.arange(5) == 3)[0] == 3
    with pytest.raises(ValueError, match="trained with action masks"):
        model.policy(th.ones(1, 5))
    model.policy.requires_masks = False
    assert model.predict(np.ones(5))[0] in range(5)


@pytest.mark.parametrize("callback_class", [EvalCallback, MaskableEvalCallback])
@pytest.mark.parametrize("is_nested", [False, True])
def test_evaluation_callbacks_use_their_envs_masks(callback_class, is_nested, tmp_path):
    eval_env = VecNormalize(make_vec_env(create_env, 2), training=False)
    callback = callback_class(eval_env, eval_freq=1 if is_nested else 8, best_model_save_path=tmp_path, verbose=0)
    create_test_model(VecNormalize(make_vec_env(create_env))).learn(
        16, [EveryNTimesteps(8, callback)] if is_nested else callback
    )
    assert np.isfinite(callback.best_mean_reward)
    assert PPOPlus.load(tmp_path / "best_model").policy.requires_masks


def test_evaluation_callback_can_turn_masking_off():
    callback = MaskableEvalCallback(make_vec_env(create_env), eval_freq=8, use_masking=False, verbose=0)
    with pytest.raises(AssertionError, match="illegal action"):
        create_test_model(create_env()).learn(16, callback)


def test_replay_file_keeps_the_masks(tmp_path):
    create_test_model(create_env()).learn(32).save_replay_buffer(tmp_path / "replay")
    model = create_test_model(make_vec_env(create_env, 2))
    model.load_replay_buffer(tmp_path / "replay")
    assert model.learn(32).replay_buffer.size() == 64
    assert_replay_masks_match_observations(model)


def test_masking_continues_after_a_callback_loads_an_unmasked_replay_file(tmp_path):
    def load_replay(callback):
        if callback.n_calls == 5:
            callback.model.load_replay_buffer(tmp_path / "replay")

    create_test_model(RandomEnv(create_env().observation_space, spaces.Discrete(5))).learn(16).save_replay_buffer(
        tmp_path / "replay"
    )
    with pytest.warns(UserWarning, match="collected without action masks"):
        model = create_test_model(create_env()).learn(32, FunctionCallback(load_replay))
    assert_replay_masks_match_observations(model)


@pytest.mark.parametrize("algorithm", [MaskablePPO, PPO])
def test_from_ppo_on_a_masked_env(algorithm, tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_ppo_plus.warm_start.GRADIENT_STEPS_PER_ROUND", 40)
    teacher = algorithm("MlpPolicy", create_env(), seed=0, device="cpu")
    teacher.policy.action_net.bias.data = th.tensor([0.0, 4, 1, 3, 2])
    teacher.save(tmp_path / "teacher")
    student = PPOPlus.from_ppo(tmp_path / "teacher", create_env(), distillation_steps=200, seed=0, device="cpu")
    mask = np.array([1, 1, 1, 0, 1])
    assert student.predict(mask, deterministic=True, action_masks=mask)[0] == 1
    assert student.policy.requires_masks


def test_learns_contribs_task():
    env = InvalidActionEnvDiscrete(dim=20, n_invalid_actions=10)
    model = PPOPlus("MlpPolicy", env, gamma=0.4, seed=32, device="cpu").learn(3000)
    assert evaluate_masked_policy(model, env, 5, warn=False)[0] >= 90
