import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import save_to_pkl
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_ppo_plus.buffers.batches import TransitionBatch
from sb3_ppo_plus.buffers.replay import TERMINAL, LinkedReplayBuffer
from tests.envs import CounterEnv, RandomEnv, create_box
from tests.helpers import IMAGE_SPACE, assert_counter_transitions_are_valid, create_test_model, get_transitions


def create_counter_envs(lengths, truncates):
    return DummyVecEnv([lambda length=length: CounterEnv(length, truncates) for length in lengths])


def assert_sequences_are_valid(replay, length):
    rows, next_rows, terminated, continues = replay.create_sequence_sampler(False)(200, length)
    assert replay.has_transition[rows].all()
    np.testing.assert_array_equal(replay.rewards[rows], replay.observations[rows, 1] + 1)
    assert ((replay.observations[next_rows] - replay.observations[rows])[~terminated] == [0, 1]).all()
    assert (rows[1:] == next_rows[:-1])[continues[:-1]].all() and not (continues & terminated).any()


def get_linked_transitions(replay):
    """Return the set of (observation, reward, next observation), where the last is None at a terminal state."""
    rows, next_rows, terminated, _ = replay.get_sequences(replay.get_transition_rows())
    return {
        (tuple(replay.observations[row]), replay.rewards[row], None if is_terminal else tuple(replay.observations[next_row]))
        for row, next_row, is_terminal in zip(rows, next_rows, terminated, strict=True)
    }


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.booleans(), st.integers(1, 5), st.integers(1, 8))
def test_links_never_cross_a_reset_or_the_write_position(lengths, truncates, td_steps, n_steps):
    model = create_test_model(create_counter_envs(lengths, truncates), buffer_size=1, td_steps=td_steps, n_steps=n_steps)
    _, callback = model._setup_learn(1)
    for _ in range(18):
        model.collect_rollouts(model.env, callback, model.rollout_buffer, n_steps)
    replay = model.replay_buffer
    assert replay.rows_written > replay.capacity
    assert_sequences_are_valid(replay, td_steps)

    enlarged = LinkedReplayBuffer(2 * replay.capacity, replay.observation_space, replay.action_space)
    enlarged.load_state_dict(replay.state_dict())
    enlarged.add_observations(np.full((1, 2), -7, np.float32))
    assert enlarged.size() == replay.size()
    assert_sequences_are_valid(enlarged, td_steps)


@given(st.integers(2, 20), st.integers(1, 50), st.lists(st.integers(2, 30), min_size=1, max_size=3), st.integers(2, 7))
def test_resizing_keeps_the_newest_rows_and_their_links(capacity, step_count, new_capacities, episode_length):
    replay = LinkedReplayBuffer(capacity, create_box(0, np.inf), spaces.Discrete(2))
    # The reference model: the observation of each stored row, oldest first, and each observation's transition.
    stored, transitions = [], {}
    for new_capacity in new_capacities:
        first_value, previous_row = 100 * (1 + len(transitions)), None
        for value in range(first_value, first_value + step_count):
            row = replay.add_observations(np.float32([[value]]))
            stored = [*stored, value][-replay.capacity :]
            transitions[value] = None
            if previous_row is not None:
                is_terminal = value % episode_length == 0
                replay.add_transitions([previous_row], TransitionBatch(0, value, 0, TERMINAL if is_terminal else row))
                transitions[value - 1] = ((value - 1,), value, None if is_terminal else (value,))
            previous_row = row
        replay.capacity = new_capacity
        replay.allocate(np.zeros((0, 1), np.float32))
        stored = stored[-new_capacity:]
        assert len(replay.observations) == new_capacity
        assert get_linked_transitions(replay) == {transitions[value] for value in stored} - {None}


def test_sequences_continue_across_rollouts():
    model = create_test_model(CounterEnv(), n_steps=2).learn(8)
    assert model.replay_buffer.get_sequences(np.arange(8)).continues.tolist() == [True] * 7 + [False]


@pytest.mark.parametrize("truncates", [False, True])
def test_every_step_of_a_sequence_is_uniform_over_transitions(truncates):
    replay = create_test_model(create_counter_envs([2, 5], truncates), n_steps=6).learn(12).replay_buffer
    for rows in replay.create_sequence_sampler(False)(12_000, 7).rows:
        sampled_rows, counts = np.unique(rows, return_counts=True)
        assert sampled_rows.tolist() == replay.get_transition_rows().tolist()
        np.testing.assert_allclose(counts, 1000, atol=130)


@pytest.mark.parametrize("steps", [112, 176])
def test_half_of_the_sequences_begin_in_the_newest_quarter(steps):
    replay = create_test_model(CounterEnv(), buffer_size=128).learn(steps).replay_buffer
    ages = steps - replay.rewards[replay.create_sequence_sampler(True)(10_000, 1).rows]
    assert (ages < replay.size() / 4).mean() == pytest.approx(0.5, abs=0.02)
    assert (ages.min(), ages.max()) == (0, replay.size() - 1)


def test_on_policy_critics_keep_only_the_latest_rollout():
    model = create_test_model(CounterEnv(), n_steps=4, off_policy_critics=False).learn(12)
    assert get_transitions(model).observations[:, 1].tolist() == [8, 9, 10, 11]


def test_forget_transitions_removes_only_earlier_transitions():
    model = create_test_model(CounterEnv(), n_steps=4).learn(8)
    model.replay_buffer.forget_transitions()
    assert model.replay_buffer.size() == 0
    assert get_transitions(model.learn(4, reset_num_timesteps=False)).observations[:, 1].tolist() == [8, 9, 10, 11]


def test_replay_is_allocated_on_first_use_and_stores_an_image_once():
    model = create_test_model(RandomEnv(spaces.Dict(image=IMAGE_SPACE), length=100), "MultiInputPolicy", buffer_size=1000)
    assert model.replay_buffer.observations is None
    replay = model.learn(16).replay_buffer
    assert replay.observations["image"].dtype == np.uint8
    assert replay.observations["image"].nbytes == 1001 * 36 * 36
    assert (replay.size(), replay.rows_written) == (16, 17)


def test_buffer_larger_than_memory_is_rejected_with_its_size():
    model = create_test_model(RandomEnv(IMAGE_SPACE), "CnnPolicy", buffer_size=10**10)
    with pytest.raises(ValueError, match=r"13,210\.0 GB.*buffer_size"):
        model.learn(16)
    assert model.num_timesteps == 0


def test_capacity_keeps_several_steps_for_each_of_4096_envs():
    model = create_test_model(
        create_counter_envs([np.inf] * 4096, False), n_steps=1, buffer_size=1000, critic_update_ratio=1e-3, batch_size=None
    )
    replay = model.learn(6 * 4096).replay_buffer
    assert_counter_transitions_are_valid(model)
    assert replay.get_sequences(np.arange(5 * 4096)).continues.all()


def test_loading_enlarges_a_smaller_buffer(tmp_path):
    create_test_model(CounterEnv()).learn(160).save_replay_buffer(tmp_path / "replay")
    model = create_test_model(CounterEnv(), buffer_size=50)
    model.load_replay_buffer(tmp_path / "replay")
    assert model.replay_buffer.size() == 160
    assert_counter_transitions_are_valid(model.learn(32))


def test_incompatible_replay_file_is_rejected_and_the_buffer_kept(tmp_path):
    SAC("MlpPolicy", RandomEnv(), buffer_size=10).save_replay_buffer(tmp_path / "sac")
    create_test_model(CounterEnv()).save_replay_buffer(tmp_path / "other")
    model = create_test_model(RandomEnv()).learn(16)
    for name, cause in (("sac", "not a replay buffer that PPOPlus saved"), ("other", "observation_space")):
        with pytest.raises(ValueError, match=cause):
            model.load_replay_buffer(tmp_path / name)
    assert model.replay_buffer.size() == 16


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("field", "row"), [("rewards", 3), ("raw_actions", 0), ("log_probs", 15), ("observations", 3), ("observations", 16)]
)
def test_replay_file_with_a_non_finite_value_is_rejected(field, row, value, tmp_path):
    state = create_test_model(RandomEnv(length=100)).learn(16).replay_buffer.state_dict()
    state[field][row] = value
    save_to_pkl(tmp_path / "replay", state)
    model = create_test_model(RandomEnv()).learn(32)
    with pytest.raises(ValueError, match=f"{field} hold NaN or infinity, in row {row}"):
        model.load_replay_buffer(tmp_path / "replay")
    assert model.replay_buffer.size() == 32


def test_replay_file_with_nan_in_a_dict_observation_is_rejected(tmp_path):
    model = create_test_model(RandomEnv(spaces.Dict(mode=spaces.Discrete(2), x=create_box())), "MultiInputPolicy").learn(16)
    model.replay_buffer.observations["x"][2] = np.nan
    model.save_replay_buffer(tmp_path / "replay")
    with pytest.raises(ValueError, match="observations hold NaN"):
        model.load_replay_buffer(tmp_path / "replay")


def test_frame_padding_in_a_replay_file_is_accepted_only_under_its_wrappers(tmp_path):
    def create_env():
        return VecFrameStack(VecNormalize(make_vec_env(RandomEnv)), 2)

    model = create_test_model(create_env()).learn(16)
    model.save_replay_buffer(tmp_path / "replay")
    resumed = create_test_model(create_env())
    resumed.load_replay_buffer(tmp_path / "replay")
    assert resumed.learn(16).replay_buffer.size() == 32
    with pytest.raises(ValueError, match="observations hold NaN"):
        create_test_model(VecFrameStack(make_vec_env(RandomEnv), 2)).load_replay_buffer(tmp_path / "replay")
