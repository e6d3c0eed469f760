from types import SimpleNamespace

import numpy as np

from benchmarks.harness.inventory import InventoryEnv


def test_orders_arrive_after_two_steps_and_unmet_demand_is_lost():
    env, demands = InventoryEnv(), iter([45, 60, 0])
    assert env.reset()[0].tolist() == [50, 40]
    env.np_random = SimpleNamespace(poisson=lambda mean: next(demands))
    transitions = [env.step(np.float32([order]))[:2] for order in (9.6, 70, 0)]
    actual = [(observation.tolist(), reward) for observation, reward in transitions]
    assert actual == [([45, 10], -20 * 5), ([10, 70], -200 * 15), ([80, 0], -20 * 10)]


def test_stock_is_capped_and_the_episode_is_truncated_at_100_steps():
    env = InventoryEnv()
    env.reset(seed=0)
    steps = [env.step(np.float32([100])) for _ in range(100)]
    assert steps[-1][0].tolist() == [1000, 100]
    assert [step[2:4] for step in steps] == [(False, False)] * 99 + [(False, True)]
