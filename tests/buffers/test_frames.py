from copy import deepcopy

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize
from torch.testing import assert_close

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.buffers.frames import FramePool, join_frames
from tests.envs import RandomEnv, create_box
from tests.helpers import IMAGE_SPACE, create_test_model, flatten_state_dict, get_transitions

FRAME_BYTES = 36 * 36


class PassThroughWrapper(VecEnvWrapper):
    """Changes nothing. Since it is user-defined, the replay buffer stores whole stacks."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def create_stacked_env(space=IMAGE_SPACE):
    env = make_vec_env(lambda: TimeLimit(RandomEnv(deepcopy(space)), 7), 2, seed=0)
    for index, env_space in enumerate(env.get_attr("observation_space")):
        env_space.seed(index)
    return VecFrameStack(env, 4)


@given(st.integers(0, 1000), st.integers(1, 20), st.sampled_from([1, 2, 4]))
def test_split_stacks_are_joined_exactly(seed, pool_capacity, frame_count):
    stacks = np.random.default_rng(seed).integers(0, 2, (10, 4, 2, 1), np.uint8)
    np.testing.assert_array_equal(join_frames(FramePool(pool_capacity).split_stacks(stacks, frame_count), (4, 2, 1)), stacks)


@pytest.mark.parametrize(
    ("space", "policy"), [(IMAGE_SPACE, "CnnPolicy"), (spaces.Dict(image=IMAGE_SPACE, x=create_box()), "MultiInputPolicy")]
)
def test_shared_frames_give_the_same_run_as_whole_stacks(space, policy):
    # The buffer wraps around.
    shared, whole = (
        create_test_model(wrap(create_stacked_env(space)), policy, buffer_size=100).learn(160)
        for wrap in (lambda env: env, PassThroughWrapper)
    )
    assert shared.replay_buffer.frame_counts and not whole.replay_buffer.frame_counts
    np.testing.assert_equal(vars(get_transitions(shared)), vars(get_transitions(whole)))
    assert_close(flatten_state_dict(shared), flatten_state_dict(whole), atol=0, rtol=0)


def test_saved_buffer_holds_each_frame_once(tmp_path):
    model = create_test_model(create_stacked_env(), "CnnPolicy").learn(128)
    model.save_replay_buffer(tmp_path / "replay.pkl")
    frame_bytes = model.replay_buffer.rows_written * FRAME_BYTES
    assert frame_bytes < (tmp_path / "replay.pkl").stat().st_size < 1.3 * frame_bytes


@pytest.mark.parametrize("wrappers", [(None, None), (None, PassThroughWrapper), (PassThroughWrapper, None)])
def test_buffer_loads_into_either_layout(wrappers, tmp_path):
    saved, loaded = (
        create_test_model(wrap(create_stacked_env()) if wrap else create_stacked_env(), "CnnPolicy") for wrap in wrappers
    )
    saved.learn(32).save_replay_buffer(tmp_path / "replay")
    loaded.load_replay_buffer(tmp_path / "replay")
    loaded.learn(32)
    assert (loaded.replay_buffer.observations.dtype == object) == (wrappers[1] is None)
    for name, expected in vars(get_transitions(saved)).items():
        np.testing.assert_array_equal(getattr(get_transitions(loaded), name)[: len(expected)], expected)


def test_default_buffer_is_four_times_as_deep_for_atari_stacks():
    env = create_stacked_env(create_box(0, 255, (84, 84, 1), np.uint8))
    capacities = [PPOPlus("CnnPolicy", wrapped).replay_buffer.capacity - 2 for wrapped in (env, PassThroughWrapper(env))]
    assert capacities == [200_000, 50_000]


def test_normalized_stacks_are_stored_whole():
    env = VecNormalize(create_stacked_env(create_box(0, 255, (1, 36, 36), np.uint8)))
    model = create_test_model(env, "CnnPolicy", policy_kwargs={"normalize_images": False}, buffer_size=100).learn(32)
    assert model.replay_buffer.observations.shape[1:] == (4, 36, 36)
