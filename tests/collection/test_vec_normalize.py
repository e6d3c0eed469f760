"""Under any chain of wrappers, the critics' inputs equal what the wrappers return with their current statistics."""

from functools import partial
from itertools import permutations

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from sb3_ppo_plus.observations import get_components, select_rows
from tests.envs import CounterEnv, RandomEnv, create_box
from tests.helpers import (
    IMAGE_SPACE,
    FunctionCallback,
    assert_counter_transitions_are_valid,
    create_test_model,
    get_transitions,
)

WRAPPERS = {
    "normalize": partial(VecNormalize, clip_obs=1.0, clip_reward=0.5),
    "normalize_vector": partial(VecNormalize, clip_obs=1.0, norm_obs_keys=["vector"]),
    "normalize_reward": partial(VecNormalize, norm_obs=False),
    "stack": partial(VecFrameStack, n_stack=3),
    "stack_first": partial(VecFrameStack, n_stack=2, channels_order="first"),
    "transpose": VecTransposeImage,
    "monitor": VecMonitor,
}

VECTOR_SPACE = create_box(-5, 20, (2,))

WRAPPER_ORDERS = [
    *(("vector", order) for order in permutations(["normalize", "stack", "monitor"])),
    *(("dict", order) for order in permutations(["normalize_vector", "stack", "transpose"])),
    ("vector", ("normalize", "stack_first", "stack")),
    ("vector", ("normalize_reward", "normalize", "stack")),
    ("vector", ("normalize", "normalize")),
    ("image", ("transpose", "normalize", "stack_first")),
    ("image", ("stack", "transpose", "normalize")),
    ("image", ("normalize_reward", "stack")),
]


def create_wrapper_chain(kind, order):
    def get_space():
        return {"vector": VECTOR_SPACE, "image": IMAGE_SPACE, "dict": spaces.Dict(image=IMAGE_SPACE, vector=VECTOR_SPACE)}[
            kind
        ]

    envs = [DummyVecEnv([lambda: RandomEnv(get_space(), length=5)])]
    for name in order:
        envs.append(WRAPPERS[name](envs[-1]))
    return envs


@pytest.mark.parametrize(
    ("kind", "order"), WRAPPER_ORDERS, ids=lambda value: value if isinstance(value, str) else "-".join(value)
)
def test_replay_follows_the_statistics(kind, order):
    envs = create_wrapper_chain(kind, order)
    model = create_test_model(
        envs[-1], "MultiInputPolicy" if kind == "dict" else "MlpPolicy", policy_kwargs={"net_arch": [4]}
    ).learn(32)
    transitions, writer = get_transitions(model), model._collector.writer

    # Repeat the same episodes, with the statistics frozen at their final values.
    for env in envs:
        if isinstance(env, VecNormalize):
            env.training = env.norm_reward = False
    model.env.seed(0)
    observation = model.env.reset()
    for index in range(32):
        new_observation, reward, done, info = model.env.step(np.zeros((1, 2)))
        next_observation = info[0]["terminal_observation"] if done[0] else select_rows(new_observation, 0)
        for stored, expected in (
            (transitions.observations, select_rows(observation, 0)),
            (transitions.next_observations, next_observation),
        ):
            for key, part in get_components(writer.normalize_observations(select_rows(stored, [index]))).items():
                np.testing.assert_allclose(part[0], get_components(expected)[key], atol=1e-5)
        assert transitions.rewards[index] == pytest.approx(reward[0], abs=1e-5)
        observation = new_observation


def test_subproc_vec_env():
    env = VecNormalize(SubprocVecEnv([partial(CounterEnv, 3, True), partial(CounterEnv, 4)], start_method="fork"))
    model = create_test_model(env).learn(64)
    env.close()
    assert model.replay_buffer.size() == 64
    assert_counter_transitions_are_valid(model)


def test_edit_to_a_normalized_reward_reaches_replay_in_env_units():
    def double_rewards(self):
        self.locals["rewards"] *= 2

    model = create_test_model(VecNormalize(DummyVecEnv([CounterEnv]), clip_reward=1e6), n_steps=3).learn(
        3, FunctionCallback(double_rewards)
    )
    np.testing.assert_allclose(get_transitions(model).rewards.ravel(), [2, 4, 6], rtol=1e-5)


def test_eval_callback_can_sync_the_statistics():
    env, eval_env = (VecNormalize(make_vec_env(RandomEnv), training=training) for training in (True, False))
    create_test_model(env).learn(16, EvalCallback(eval_env, eval_freq=16, n_eval_episodes=1, verbose=0))
    np.testing.assert_array_equal(eval_env.obs_rms.mean, env.obs_rms.mean)


class ShiftObservations(VecEnvWrapper):
    def reset(self):
        return self.venv.reset() + 100

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return observations + 100, *rest


def test_unknown_wrapper_outside_vec_normalize_warns_and_is_applied():
    with pytest.warns(UserWarning, match="inside VecNormalize"):
        model = create_test_model(ShiftObservations(VecNormalize(DummyVecEnv([CounterEnv])))).learn(16)
    assert model._collector.writer.normalize_observations(get_transitions(model).observations).min() > 90
