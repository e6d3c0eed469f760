"""The episode step counter, and resuming collection after an interruption."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

from tests.envs import CounterEnv, RandomEnv
from tests.helpers import FunctionCallback, assert_counter_transitions_are_valid, create_test_model, get_transitions


def test_episode_steps_continue_across_rollouts_and_restart_at_resets():
    episode_steps = []
    model = create_test_model(
        DummyVecEnv([lambda: CounterEnv(3), lambda: CounterEnv(6, truncates=True)]), n_steps=4, gamma=0.5
    )
    model.learn(
        16,
        FunctionCallback(on_rollout_end=lambda self: episode_steps.append(self.model.rollout_buffer.episode_steps.T.tolist())),
    )
    assert episode_steps == [[[0, 1, 2, 0], [0, 1, 2, 3]], [[1, 2, 0, 1], [4, 5, 0, 1]]]
    assert model.rollout_buffer.discounts[:, 1].tolist() == [1 / 16, 1 / 32, 1, 1 / 2]
    batch = model.rollout_buffer.get_batch()
    assert batch.episode_steps.tolist() == batch.observations[:, 1].tolist()

    assert model.learn(8, reset_num_timesteps=False).rollout_buffer.episode_steps[0].tolist() == [2, 2]
    assert model.learn(8).rollout_buffer.episode_steps[0].tolist() == [0, 0]


@pytest.mark.parametrize("stop_step", [3, 5])
def test_resuming_after_a_callback_stops_training(stop_step):
    model = create_test_model(CounterEnv(5)).learn(16, FunctionCallback(lambda self: self.num_timesteps < stop_step))
    model.learn(16, reset_num_timesteps=False)
    assert model.replay_buffer.size() == stop_step + 16
    assert get_transitions(model).terminated.sum() == (stop_step + 16) // 5
    assert model.rollout_buffer.episode_steps[0, 0] == stop_step % 5
    assert_counter_transitions_are_valid(model)


class InterruptedCounterEnv(CounterEnv):
    def step(self, action):
        result = super().step(action)
        if (self.episode, self.t) == (0, 4):
            raise KeyboardInterrupt
        return result


def test_resuming_after_keyboard_interrupt():
    model = create_test_model(InterruptedCounterEnv())
    with pytest.raises(KeyboardInterrupt):
        model.learn(16)
    model.learn(16, reset_num_timesteps=False)
    assert model.replay_buffer.size() == 3 + 16
    assert_counter_transitions_are_valid(model)


class EmptyInfoVecEnv(VecEnvWrapper):
    """Returns no infos, and reuses one observation array."""

    def reset(self):
        self.shared = self.venv.reset()
        return self.shared

    def step_wait(self):
        self.shared[:], rewards, dones, _ = self.venv.step_wait()
        return self.shared, rewards, dones, []


def test_vec_env_without_infos_that_reuses_its_array():
    model = create_test_model(EmptyInfoVecEnv(DummyVecEnv([lambda: CounterEnv(4)]))).learn(16)
    assert model.rollout_buffer.observations[:, 0, 1].tolist() == [0, 1, 2, 3] * 4
    assert_counter_transitions_are_valid(model)


def test_env_that_modifies_its_action_does_not_change_the_rollout():
    class OverwriteAction(gym.Wrapper):
        def step(self, action):
            action[:] = 99
            return self.env.step(action)

    actual, expected = (create_test_model(env).learn(16).rollout_buffer for env in (OverwriteAction(RandomEnv()), RandomEnv()))
    np.testing.assert_array_equal(actual.actions, expected.actions)
