from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked_policy
from sb3_contrib.ppo_recurrent import MlpLstmPolicy as ContribMlpLstmPolicy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv
from torch.testing import assert_close

from benchmarks.harness.masked_envs import MaskedRecallEnv
from sb3_ppo_plus import MlpLstmPolicy, PolicyInput, PPOPlus
from sb3_ppo_plus.config.resolved import resolve_critic_settings
from sb3_ppo_plus.learning.actor import iterate_minibatches
from sb3_ppo_plus.learning.critic import create_critic_batch_sampler
from tests.envs import CounterEnv, RandomEnv, create_box
from tests.helpers import (
    ACTION_SPACES,
    IMAGE_SPACE,
    FunctionCallback,
    create_test_model,
    flatten_parameters,
    flatten_state_dict,
)

SMALL = {"lstm_hidden_size": 8, "sequence_length": 8, "net_arch": [16]}
SHARING = pytest.mark.parametrize("shared_lstm", [True, False], ids=["shared", "separate"])


def create_recurrent_model(env, policy="MlpLstmPolicy", policy_kwargs=None, **arguments):
    return create_test_model(env, policy, policy_kwargs=SMALL | (policy_kwargs or {}), **arguments)


@pytest.mark.parametrize(
    ("policy", "env", "arguments"),
    [
        *(("MlpLstmPolicy", RandomEnv(action_space=space), {}) for space in ACTION_SPACES.values()),
        (ContribMlpLstmPolicy, RandomEnv(), {"use_sde": True}),
        (
            "MlpLstmPolicy",
            RandomEnv(spaces.Discrete(3)),
            {"policy_kwargs": {"n_lstm_layers": 2, "lstm_kwargs": {"dropout": 0.1}}},
        ),
        ("CnnLstmPolicy", RandomEnv(IMAGE_SPACE), {"policy_kwargs": {"share_features_extractor": False}}),
        ("MultiInputLstmPolicy", RandomEnv(spaces.Dict(image=IMAGE_SPACE, x=create_box())), {}),
    ],
    ids=[*ACTION_SPACES, "gsde", "two_layers", "image", "dict"],
)
def test_trains_every_parameter_and_resumes(policy, env, arguments, tmp_path):
    model = create_recurrent_model(env, policy, **arguments)
    initial = {name: parameter.clone() for name, parameter in model.policy.named_parameters()}
    model.learn(32).save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    assert [name for name, parameter in model.policy.named_parameters() if th.equal(parameter, initial[name])] == []

    loaded = PPOPlus.load(tmp_path / "model", make_vec_env(lambda: env), device="cpu")
    loaded.load_replay_buffer(tmp_path / "replay")
    assert th.equal(flatten_state_dict(loaded), flatten_state_dict(model))
    assert loaded.learn(16, reset_num_timesteps=False).replay_buffer.size() == 48
    assert np.isfinite(evaluate_policy(loaded, loaded.get_env(), 2)[0])


def create_frozen_model(shared_lstm, **arguments):
    """Its weights never change, so each stored state is that of an unroll from the start of its episode."""
    env = DummyVecEnv([partial(CounterEnv, 5), partial(CounterEnv, 11, truncates=True), partial(CounterEnv, 1)])
    settings = {"learning_rate": 0, "critic_learning_rate": 0, "temperature": 0, "normalize_rewards": False, **arguments}
    return create_recurrent_model(env, policy_kwargs={"shared_lstm": shared_lstm, "n_lstm_layers": 2}, **settings)


@th.no_grad()
def advance_state(policy, observation, state, raw_action):
    return policy.act(PolicyInput(th.as_tensor(observation)[None], states=state), lambda _: th.as_tensor(raw_action)[None])[1]


@SHARING
@th.no_grad()
def test_rollout_unroll_equals_single_steps_from_each_episode_start(shared_lstm):
    model = create_frozen_model(shared_lstm)
    with th.enable_grad():
        model.learn(48)
    policy, rollout, expected = model.policy, model.rollout_buffer.get_batch(), []
    for observation, raw_action in zip(rollout.observations.observations, rollout.raw_actions, strict=True):
        if observation[1] == 0:
            state = th.zeros(1, policy.state_dim)
        expected.append(policy.predict_values(PolicyInput(observation[None], states=state)))
        state = advance_state(policy, observation, state, raw_action)
    assert_close(policy.predict_values(rollout.observations), th.cat(expected))


@SHARING
def test_replayed_sequences_equal_single_steps_across_episodes_envs_and_the_wraparound(shared_lstm):
    model = create_frozen_model(shared_lstm, buffer_size=1, td_steps=1).learn(480)
    policy, replay, reader = model.policy, model.replay_buffer, model._create_replay_reader()
    assert replay.rows_written > 3 * replay.capacity
    # With other weights, a stored state that is read in the middle of a sequence gives a wrong result.
    for parameter in policy.lstm_critic.parameters():
        parameter.data.normal_(0, 0.5)
    settings = resolve_critic_settings(model._apply_settings(), 1, 0, policy, model.n_envs)
    sampler = create_critic_batch_sampler(policy, model._accelerator, reader, settings)
    sequences = replay.create_sequence_sampler(False)(140, 8)
    assert (sequences.next_rows < sequences.rows).any()

    def compute_q_values(row, state, actions):
        inputs = PolicyInput(th.as_tensor(replay.observations[[row]]), states=state)
        return policy.predict_q_values(inputs, th.as_tensor(actions))[0], policy.get_distribution(inputs).distribution.probs[0]

    with th.no_grad():
        targets, rows = sampler.compute_targets(sequences), sequences.rows.T.ravel()
        q_values = policy.predict_q_values(reader.gather_inputs(rows), th.as_tensor(replay.raw_actions[rows])).view(140, 8, 2)
        for index in range(0, 140, 7):
            for step, row in enumerate(sequences.rows[:, index]):
                if step == 0 or not sequences.continues[step - 1, index]:
                    state = th.as_tensor(replay.recurrent_states[[row]])
                    assert state.any() == (replay.observations[row, 1] > 0)
                assert_close(
                    q_values[index, step], compute_q_values(row, state, replay.raw_actions[row])[0], atol=1e-4, rtol=0
                )
                state = advance_state(policy, replay.observations[row], state, replay.raw_actions[row])
                expected = th.full((2,), replay.rewards[row].item())
                for action in () if sequences.terminated[step, index] else (0, 1):
                    next_q_values, probabilities = compute_q_values(replay.successors[row], state, [action])
                    expected += model.gamma * probabilities[action] * next_q_values
                assert_close(targets[:, step, index], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("row_count", [64, 70])
def test_minibatches_hold_whole_sequences(row_count):
    batches = [rows for _, rows in iterate_minibatches(row_count, 20, 1, th.device("cpu"), 8)]
    assert len(batches) > 1
    assert sorted(th.cat(batches).tolist()) == list(range(row_count))
    assert all((rows.diff()[rows[1:] % 8 > 0] == 1).all() and rows[0] % 8 == 0 for rows in batches)


@SHARING
def test_predict_carries_and_resets_each_envs_state(shared_lstm):
    model = create_recurrent_model(RandomEnv(), policy_kwargs={"shared_lstm": shared_lstm, "n_lstm_layers": 2})
    observations = np.random.default_rng(0).normal(size=(4, 3, 3)).astype(np.float32)

    def predict_last(sequence):
        state = None
        for observation in sequence:
            action, state = model.predict(observation, state, deterministic=True)
        return action

    state = None
    for step, batch in enumerate(observations):
        actions, state = model.predict(batch, state, np.array([False, step == 2, step == 3]), deterministic=True)
    assert state[0].shape == state[1].shape == (2 if shared_lstm else 4, 3, 8)
    expected = [predict_last(observations[start:, index]) for index, start in enumerate((0, 2, 3))]
    np.testing.assert_allclose(actions, expected, atol=1e-7)
    assert np.abs(actions[0] - predict_last(observations[3:, 0])).max() > 1e-5


def test_predict_repeats_the_log_probs_of_collection():
    log_probs = []
    model = create_recurrent_model(make_vec_env(RandomEnv, 2))
    model.learn(32, FunctionCallback(lambda callback: log_probs.append(callback.locals["log_probs"])))
    np.testing.assert_allclose(model.rollout_buffer.log_probs, th.stack(log_probs), atol=1e-5)


def test_zero_learning_rate_freezes_a_shared_lstm():
    model = create_recurrent_model(RandomEnv(), learning_rate=0)
    expected = flatten_parameters(model.policy.lstm_actor)
    assert th.equal(flatten_parameters(model.learn(32).policy.lstm_actor), expected)


def test_policy_file_keeps_the_lstm_arguments(tmp_path):
    policy = create_recurrent_model(RandomEnv(), policy_kwargs={"enable_critic_lstm": True}).policy
    policy.save(tmp_path / "policy")
    loaded = MlpLstmPolicy.load(tmp_path / "policy", "cpu")
    assert (loaded.shared_lstm, loaded.sequence_length, loaded.state_dim) == (False, 8, policy.state_dim)


@pytest.mark.parametrize(
    ("policy_kwargs", "message"),
    [
        ({"shared_lstm": False, "enable_critic_lstm": False}, "cannot both be False"),
        ({"shared_lstm": True, "enable_critic_lstm": True}, "cannot both be True"),
        ({"shared_lstm": True, "share_features_extractor": False}, "needs a shared features extractor"),
        ({"lstm_kwargs": {"bidirectional": True}}, "not bidirectional"),
        ({"sequence_length": 0}, "sequence_length must be"),
    ],
)
def test_invalid_arguments_are_named(policy_kwargs, message):
    with pytest.raises(ValueError, match=message):
        create_recurrent_model(RandomEnv(), policy_kwargs=policy_kwargs)


def test_invalid_calls_are_named(tmp_path):
    model = create_recurrent_model(RandomEnv())
    with pytest.raises(ValueError, match="needs its states"):
        model.policy.predict_values(th.zeros(1, 3))
    with pytest.raises(ValueError, match="state must be None or"):
        model.predict(np.zeros((2, 3)), model.predict(np.zeros(3))[1])
    with pytest.raises(ValueError, match="cannot train a recurrent policy"):
        model.pretrain(np.zeros((2, 3)), np.zeros((2, 2)))
    create_test_model(RandomEnv()).learn(16).save_replay_buffer(tmp_path / "replay")
    with pytest.raises(ValueError, match="recurrent states of size 0"):
        model.load_replay_buffer(tmp_path / "replay")


def test_defaults_learn_a_dependency_of_32_steps_under_masks():
    create_env = partial(MaskedRecallEnv, delay=32)
    model = PPOPlus("MlpLstmPolicy", create_env(), seed=0, device="cpu").learn(15_000)
    # This function does not pass the state back, so it also tests that predict() recovers it.
    assert evaluate_masked_policy(model, make_vec_env(create_env, 10, seed=1), 100)[0] > 0.9
