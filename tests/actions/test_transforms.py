import torch as th
from gymnasium import spaces

from sb3_ppo_plus.actions.transforms import DiscreteTransform


def test_discrete_transform_applies_the_start_of_the_space():
    transform = DiscreteTransform(spaces.MultiDiscrete([2, 3], start=[5, -1]))
    assert transform.to_actions(th.tensor([[1.0, 0.0]])).tolist() == [[6, -1]]
    assert transform.to_raw_actions(th.tensor([[5, 1]])).tolist() == [[0, 2]]


def test_discrete_encoding_is_one_hot_for_each_choice():
    transform = DiscreteTransform(spaces.MultiDiscrete([2, 3]))
    assert transform.encode_actions(th.tensor([[1.0, 0.0], [0.0, 2.0]])).tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]
