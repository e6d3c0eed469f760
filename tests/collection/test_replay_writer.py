"""The replay buffer holds only transitions that occurred, in the dtype of the space."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecNormalize

from sb3_ppo_plus.observations import get_components, map_components
from tests.envs import CounterEnv, RandomEnv, create_box
from tests.helpers import (
    IMAGE_SPACE,
    FunctionCallback,
    assert_counter_transitions_are_valid,
    create_test_model,
    get_transitions,
)


@pytest.mark.parametrize("truncates", [False, True])
def test_termination_and_truncation_are_stored_distinctly(truncates):
    model = create_test_model(CounterEnv(2, truncates), n_steps=4).learn(4)
    assert get_transitions(model).terminated.tolist() == [False, not truncates] * 2
    assert model.rollout_buffer.rewards.ravel().tolist() == [1, 2, 1, 2]
    assert_counter_transitions_are_valid(model)


def test_evaluating_on_the_training_env_stores_no_invalid_transition():
    model = create_test_model(CounterEnv(7, truncates=True))
    model.learn(16, EvalCallback(model.get_env(), eval_freq=5, n_eval_episodes=1, verbose=0))
    evaluate_policy(model, model.get_env(), 1)
    model.learn(16, reset_num_timesteps=False)
    assert model.replay_buffer.size() == 32
    assert_counter_transitions_are_valid(model)


def test_new_env_without_reset_stores_no_invalid_transition():
    model = create_test_model(CounterEnv()).learn(16)
    other = DummyVecEnv([CounterEnv])
    other.reset()
    model.set_env(other, force_reset=False)
    model.learn(16, reset_num_timesteps=False)
    assert other.envs[0].episode == 0
    assert_counter_transitions_are_valid(model)


def test_reward_edits_by_a_callback_reach_replay():
    def double_rewards(self):
        self.locals["rewards"] *= 2

    def add_bonus(self):
        self.model.rollout_buffer.rewards += 100

    model = create_test_model(CounterEnv(), n_steps=3).learn(3, FunctionCallback(double_rewards, add_bonus))
    assert get_transitions(model).rewards.ravel().tolist() == [102, 104, 106]


class UncastVecEnv(VecEnvWrapper):
    """Returns observations in given dtypes. Like ``SubprocVecEnv``, it does not cast them to the space's."""

    def __init__(self, venv, reset_dtype, step_dtype):
        super().__init__(venv)
        self.reset_dtype, self.step_dtype = reset_dtype, step_dtype

    def reset(self):
        return map_components(lambda _, values: values.astype(self.reset_dtype), self.venv.reset())

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return map_components(lambda _, values: values.astype(self.step_dtype), observations), *rest


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("reset_dtype", [np.int64, np.uint8, bool, np.float16, np.float64])
@pytest.mark.parametrize("is_dict", [False, True])
def test_float_observations_are_stored_exactly_for_any_reset_dtype(is_dict, reset_dtype, normalize):
    def train_model(dtype):
        space = spaces.Dict(x=create_box(0, 1, (3,))) if is_dict else create_box(0, 1, (3,))
        env = UncastVecEnv(DummyVecEnv([lambda: RandomEnv(space, length=100)]), dtype, np.float32)
        model = create_test_model(VecNormalize(env) if normalize else env, "MultiInputPolicy" if is_dict else "MlpPolicy")
        (stored,) = get_components(get_transitions(model.learn(16)).next_observations).values()
        return stored

    actual = train_model(reset_dtype)
    assert actual.dtype == np.float32
    np.testing.assert_array_equal(actual, train_model(np.float32))


@pytest.mark.parametrize(("space", "dtype"), [(IMAGE_SPACE, np.int64), (spaces.MultiBinary(3), np.float64)])
def test_integer_observations_are_stored_in_the_dtype_of_the_space(space, dtype):
    model = create_test_model(UncastVecEnv(DummyVecEnv([lambda: RandomEnv(space)]), dtype, dtype)).learn(16)
    assert model.replay_buffer.observations.dtype == space.dtype
    np.testing.assert_array_equal(get_transitions(model).observations, model.rollout_buffer.observations[:, 0])


def test_integer_reset_observation_in_a_subprocess():
    class IntegerResetEnv(CounterEnv):
        def get_observation(self):
            return np.array([self.episode, self.t / 4 if self.t else 0])

    env = SubprocVecEnv([lambda: IntegerResetEnv(4, truncates=True)], start_method="fork")
    model = create_test_model(env, n_steps=8).learn(8)
    env.close()
    assert get_transitions(model).next_observations[:, 1].tolist() == [0.25, 0.5, 0.75, 1] * 2
