import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.actions.box_transforms import FLOAT32_MAX
from sb3_ppo_plus.collection.step_checks import MAX_REWARD
from tests.envs import CounterEnv, OutlierWrapper, RandomEnv, create_box
from tests.helpers import FunctionCallback, assert_counter_transitions_are_valid, create_test_model, flatten_state_dict


class NonFiniteValueWrapper(gym.Wrapper):
    """Puts ``value`` in the reward or the observation of step 20."""

    def __init__(self, env, kind, value):
        super().__init__(env)
        self.kind, self.value, self.step_count = kind, value, 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.step_count += 1
        if self.step_count == 20 and self.kind == "reward":
            reward = self.value
        elif self.step_count == 20:
            (observation["x"] if isinstance(observation, dict) else observation)[0] = self.value
        return observation, reward, *rest


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize(("kind", "length"), [("reward", 7), ("observation", 7), ("observation", 5)])
def test_non_finite_value_is_reported_and_not_stored(kind, length, value, normalize):
    env = DummyVecEnv([CounterEnv, lambda: NonFiniteValueWrapper(CounterEnv(length, truncates=True), kind, value)])
    model = create_test_model(VecNormalize(env) if normalize else env)
    with pytest.raises(ValueError, match=f"{kind} of env 1 at step 40 is not finite"):
        model.learn(64)
    model.learn(32, reset_num_timesteps=False)
    assert flatten_state_dict(model).isfinite().all() and np.isfinite(model.replay_buffer.observations).all()
    assert_counter_transitions_are_valid(model)


def test_error_names_the_key_of_a_dict_observation():
    with pytest.raises(ValueError, match="observation 'x' of env 0 at step 20"):
        create_test_model(
            NonFiniteValueWrapper(RandomEnv(spaces.Dict(w=create_box(), x=create_box())), "observation", np.nan),
            "MultiInputPolicy",
        ).learn(32)


def test_non_finite_first_observation_is_rejected():
    env = gym.wrappers.TransformObservation(RandomEnv(), lambda observation: observation * np.nan, None)
    with pytest.raises(ValueError, match="observation of env 0 at step 0"):
        create_test_model(env).learn(16)


def test_non_finite_reward_from_a_callback_is_rejected():
    def insert_nan(self):
        if self.num_timesteps == 5:
            self.locals["rewards"][0] = np.nan

    model = create_test_model(RandomEnv())
    with pytest.raises(ValueError, match="reward of env 0 at step 5"):
        model.learn(16, FunctionCallback(insert_nan))
    assert np.isfinite(model.replay_buffer.rewards).all()


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("reward", [-FLOAT32_MAX, FLOAT32_MAX])
def test_extreme_reward_is_reported_and_the_saved_model_trains(reward, normalize, tmp_path):
    env = DummyVecEnv([lambda: OutlierWrapper(RandomEnv(), [20], reward=reward)])
    model = create_test_model(VecNormalize(env) if normalize else env).learn(16)
    expected = flatten_state_dict(model)
    with pytest.raises(ValueError, match="reward of env 0 at step 20 exceeds"):
        model.learn(32, reset_num_timesteps=False)
    assert th.equal(flatten_state_dict(model), expected)
    model.save(tmp_path / "model")
    resumed = PPOPlus.load(tmp_path / "model", model.env, device="cpu").learn(32)
    assert flatten_state_dict(resumed).isfinite().all()
    assert resumed.policy.value_scaler.compute_reward_rms() < 2


@pytest.mark.parametrize(
    "outlier", [{"reward": -0.9 * MAX_REWARD}, {"observation": -FLOAT32_MAX}], ids=["reward", "observation"]
)
@pytest.mark.parametrize("step", [1, 40])
def test_training_continues_after_the_largest_accepted_value(outlier, step):
    model = create_test_model(OutlierWrapper(RandomEnv(), [step], **outlier), critic_update_ratio=1).learn(96)
    assert flatten_state_dict(model).isfinite().all()
    assert model.policy.predict_values(th.zeros(1, 3)).abs() < 100
