"""Small environments whose optimal policies or values are known, and wrappers that inject faults."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def create_box(low=-1.0, high=1.0, shape=(1,), dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


class BanditEnv(gym.Env):
    """One-step episodes with reward ``reward_function(action)``. It asserts that each action is within bounds."""

    observation_space = create_box()

    def __init__(self, action_space, reward_function=lambda action: 0.0):
        self.action_space, self.reward_function = action_space, reward_function

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return np.zeros(1, np.float32), float(self.reward_function(action)), True, False, {}


class CounterEnv(gym.Env):
    """The observation is (episode, t), and the reward t + 1 for any action. An episode ends after ``length`` steps."""

    observation_space = create_box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=np.inf, truncates=False):
        self.length, self.truncates, self.episode, self.t = length, truncates, -1, 0

    def get_observation(self):
        return np.array([self.episode, self.t], np.float32)

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return self.get_observation(), {}

    def step(self, action):
        self.t += 1
        ended = self.t >= self.length
        return self.get_observation(), float(self.t), ended and not self.truncates, ended and self.truncates, {}


class ChainEnv(CounterEnv):
    """``CounterEnv``, with t alone as the observation."""

    observation_space = spaces.Discrete(4)

    def get_observation(self):
        return self.t


class SingleStateEnv(ChainEnv):
    """One state, and a reward of 1 at each step."""

    def step(self, action):
        _, _, terminated, truncated, info = super().step(action)
        return 0, 1.0, terminated, truncated, info


class AliasedStateEnv(gym.Env):
    """
    Two states, for an actor that cannot distinguish them. Action 1 has reward +1 in the first and -2 in the second.

    Action 0 has reward 0. With p = pi(1), the discounted return is p (1 - 2 gamma), which rises with p for gamma < 1/2.
    Without gamma^t the gradient is proportional to 1 - 2 instead, and p falls.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 1, float(action * (1 if self.t == 1 else -2)), self.t == 2, False, {}


class ContextualBanditEnv(gym.Env):
    """The observation is a random one-hot context. The reward is minus the L1 distance to that context's optimal action."""

    def __init__(self, action_space, optimal_actions, length=20):
        self.action_space, self.optimal_actions, self.length = action_space, np.array(optimal_actions), length
        self.observation_space = create_box(0, 1, (len(optimal_actions),))

    def encode_context(self, context):
        return np.eye(len(self.optimal_actions), dtype=np.float32)[context]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.context = 0, 0
        return self.encode_context(self.context), {}

    def step(self, action):
        reward = -np.abs(action - self.optimal_actions[self.context]).sum()
        self.t, self.context = self.t + 1, self.np_random.integers(len(self.optimal_actions))
        return self.encode_context(self.context), float(reward), False, self.t >= self.length, {}

    def predict_actions(self, model):
        return np.array(
            [
                model.predict(self.encode_context(context), deterministic=True)[0]
                for context in range(len(self.optimal_actions))
            ]
        )


class ImageContextualBanditEnv(ContextualBanditEnv):
    """The context is the index of the bright quadrant in a noisy image."""

    def __init__(self):
        super().__init__(spaces.Discrete(4), [2, 0, 3, 1])
        self.observation_space = create_box(0, 255, (36, 36, 1), np.uint8)

    def encode_context(self, context):
        quadrant = np.kron(np.eye(4)[context].reshape(2, 2), np.full((18, 18), 150))
        return (quadrant + self.np_random.integers(0, 100, (36, 36))).astype(np.uint8)[..., None]


class RandomEnv(gym.Env):
    """Random observations and rewards, in any spaces."""

    def __init__(self, observation_space=None, action_space=None, length=7):
        self.observation_space = create_box(shape=(3,)) if observation_space is None else observation_space
        self.action_space = create_box(shape=(2,)) if action_space is None else action_space
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return self.observation_space.sample(), self.np_random.normal(), False, self.t >= self.length, {}


class OutlierWrapper(gym.Wrapper):
    """Replaces the observation's elements or the reward at each of ``steps``, counted from 1 across episodes."""

    def __init__(self, env, steps, observation=None, reward=None):
        super().__init__(env)
        self.outlier_steps, self.outlier_observation, self.outlier_reward = steps, observation, reward
        self.step_count = 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.step_count += 1
        if self.step_count in self.outlier_steps:
            if self.outlier_observation is not None:
                observation = np.full_like(observation, self.outlier_observation)
            if self.outlier_reward is not None:
                reward = self.outlier_reward
        return observation, reward, *rest


class MaskedEnv(RandomEnv):
    """
    ``RandomEnv`` with random masks, of which the observation's first elements are a copy. It asserts that actions are legal.

    :param legal_columns: The only columns of the mask that can be true. None is all of them.
    """

    def __init__(self, action_space, length=7, legal_columns=None):
        if isinstance(action_space, spaces.MultiBinary):
            self.class_counts, self.start = [2] * action_space.n, 0
        else:
            counts = action_space.n if isinstance(action_space, spaces.Discrete) else action_space.nvec
            self.class_counts, self.start = np.ravel(counts).tolist(), action_space.start
        self.first_columns = np.cumsum(self.class_counts) - self.class_counts
        self.legal_columns = np.arange(sum(self.class_counts)) if legal_columns is None else np.array(legal_columns)
        super().__init__(create_box(0, 1, (len(self.legal_columns),)), action_space, length)

    def draw_mask(self):
        self.mask = np.zeros(sum(self.class_counts), bool)
        while not np.logical_or.reduceat(self.mask, self.first_columns).all():
            self.mask[self.legal_columns] = self.np_random.random(len(self.legal_columns)) < 0.6
        return self.mask[self.legal_columns].astype(np.float32)

    def action_masks(self):
        return self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw_mask(), {}

    def step(self, action):
        assert self.mask[self.first_columns + np.ravel(action - self.start).astype(int)].all(), "illegal action"
        _, *rest = super().step(action)
        return self.draw_mask(), *rest
