import numpy as np
import pytest

from benchmarks.harness.masked_envs import ConnectFourEnv, MaskedRecallEnv, SchedulingEnv


def test_scheduling_reward_is_the_negative_weighted_tardiness():
    env = SchedulingEnv()
    env.reset(seed=0)
    expected = -(env.weights * np.maximum(env.durations.cumsum() - env.slacks, 0)).sum()
    steps = [env.step(job) for job in range(8)]
    assert sum(step[1] for step in steps) == pytest.approx(expected)
    assert [step[2] for step in steps] == [False] * 7 + [True]


def has_line(board):
    """:param board: [column, row]"""
    padded = np.pad(board, 3)
    return any(
        all(padded[column + 3 + step * right, row + 3 + step * up] for step in range(4))
        for column, row in np.argwhere(board)
        for right, up in ((0, 1), (1, 0), (1, 1), (1, -1))
    )


def test_connect_four_ends_exactly_at_a_line_of_four():
    env, generator = ConnectFourEnv(), np.random.default_rng(0)
    for seed in range(50):
        env.reset(seed=seed)
        terminated = False
        while not terminated:
            observation, reward, terminated, *_ = env.step(generator.choice(np.flatnonzero(env.action_masks())))
            own, opponent = observation.reshape(2, 7, 6)
            assert reward == has_line(own) - has_line(opponent)
            assert terminated == (reward != 0 or observation.sum() == 42)


@pytest.mark.parametrize(("obeys_masks", "expected"), [(True, (17, 1)), (False, (1, 0))])
def test_masked_recall(obeys_masks, expected):
    env = MaskedRecallEnv()
    observation, _ = env.reset(seed=0)
    cue, terminated = observation.argmax(), False
    while not terminated:
        action = cue if observation[-1] else np.flatnonzero(env.action_masks() == obeys_masks)[0]
        observation, reward, terminated, *_ = env.step(action)
        assert not observation[:4].any()
    assert (env.step_index, reward) == expected
