"""Properties that hold for bounds of any width, whether they are real or placeholders."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from sb3_ppo_plus import MlpPolicy
from sb3_ppo_plus.actions.box_transforms import FLOAT32_MAX, create_box_transform
from tests.envs import RandomEnv, create_box
from tests.helpers import create_test_model

RAW_ACTIONS = th.linspace(-2, 2, 41)[:, None]
WIDE_BOUNDS = [(0, 100), (-500, 500), (-100, 100), (-1e4, 0), (1, 1e6), (-3, 1000), (200, 1e5)]
# Lower bounds as fractions of the width: symmetric, one-sided and asymmetric.
LOW_FRACTIONS = [-0.5, 0.0, -1.0, -0.1]


def create_transform(low, high, uses_reflection=False):
    return create_box_transform(create_box(low, high), uses_reflection)


@st.composite
def generate_bounds(draw):
    width = 10 ** draw(st.floats(-2, 7))
    low = width * draw(st.sampled_from(LOW_FRACTIONS) | st.floats(-3, 2))
    return float(np.float32(low)), float(np.float32(low + width))


@given(st.sampled_from([16, 32, 64]), st.data(), st.booleans())
def test_actions_are_within_any_bounds(width, data, squash_output):
    bounds = st.floats(allow_nan=False, allow_infinity=False, width=min(width, 32))
    low, high = sorted([data.draw(bounds), data.draw(bounds)])
    space = create_box(low - 0.1 * (width == 64), high, (2,), np.dtype(f"float{width}").type)
    policy = MlpPolicy(create_box(), space, lambda _: 0.0, net_arch=[2], squash_output=squash_output)
    for raw_mean in (0.0, 50.0):
        policy.actor_head.linear.bias.data[:2] = th.tensor([-raw_mean, raw_mean])
        assert space.contains(policy.predict(np.zeros(1))[0])


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
@example([-FLOAT32_MAX, FLOAT32_MAX])
@example([0.0, FLOAT32_MAX])
@example([-FLOAT32_MAX, -FLOAT32_MAX])
def test_outputs_are_finite_for_any_bounds_beside_a_wide_dimension(bounds):
    low, high = np.float32([min(bounds), -100]), np.float32([max(bounds), 100])
    transform = create_box_transform(spaces.Box(low, high))
    raw_actions = th.tensor([-200.0, -5, 0, 5, 200])[:, None].expand(-1, 2)
    actions = transform.to_actions(raw_actions)
    assert ((low <= actions.numpy()) & (actions.numpy() <= high)).all()
    assert transform.encode_actions(raw_actions).isfinite().all()
    assert transform.compute_log_det_jacobian(raw_actions).isfinite().all()
    assert transform.to_raw_actions(actions).isfinite().all()


@given(generate_bounds())
def test_transform_is_increasing_and_reaches_both_bounds(bounds):
    transform = create_transform(*bounds)
    assert (transform.to_actions(RAW_ACTIONS).diff(dim=0) > 0).all()
    extremes = transform.to_actions(th.tensor([[-50.0], [50.0]]))[:, 0]
    np.testing.assert_allclose(extremes, bounds, atol=1e-4 * (bounds[1] - bounds[0]))


@given(generate_bounds())
def test_raw_actions_round_trip(bounds):
    transform = create_transform(*bounds)
    assert_close(transform.to_raw_actions(transform.to_actions(RAW_ACTIONS)), RAW_ACTIONS, atol=2e-3, rtol=0)


@given(generate_bounds())
def test_actions_round_trip_including_the_bounds(bounds):
    transform, actions = create_transform(*bounds), th.linspace(*bounds, 21)[:, None]
    raw_actions = transform.to_raw_actions(actions)
    assert raw_actions.isfinite().all()
    assert_close(transform.to_actions(raw_actions), actions, atol=1e-4 * (bounds[1] - bounds[0]), rtol=0)


@pytest.mark.parametrize("low_fraction", LOW_FRACTIONS)
def test_transform_is_continuous_in_the_width(low_fraction):
    def compute_outputs(width):
        transform = create_transform(low_fraction * width, (1 + low_fraction) * width)
        outputs = transform.to_actions(RAW_ACTIONS) / width, transform.encode_actions(RAW_ACTIONS)
        log_det = transform.compute_log_det_jacobian(RAW_ACTIONS)
        return th.cat([*map(th.flatten, outputs), log_det, th.tensor([transform.target_entropy])])

    def compute_distance(first_width, second_width):
        return (compute_outputs(first_width) - compute_outputs(second_width)).abs().max().item()

    # Bisection toward the larger change converges on a discontinuity, if the interval has one.
    for low, high in pairwise(np.geomspace(1, 1000, 25)):
        for _ in range(16):
            middle = (low + high) / 2
            low, high = (low, middle) if compute_distance(low, middle) > compute_distance(middle, high) else (middle, high)
        assert compute_distance(low, high) < 0.01, f"discontinuity at width {low}"


@given(generate_bounds().filter(lambda bounds: bounds[1] - bounds[0] <= 2))
def test_narrow_dimension_is_unaffected_by_a_wide_dimension(bounds):
    low, high = bounds
    mixed = create_box_transform(spaces.Box(np.float32([low, -100]), np.float32([high, 100])))
    raw_actions, alone = RAW_ACTIONS.expand(-1, 2), create_transform(low, high)
    assert_close(mixed.to_actions(raw_actions)[:, :1], alone.to_actions(RAW_ACTIONS), atol=1e-3 * (high - low), rtol=0)
    assert_close(mixed.encode_actions(raw_actions)[:, :1], alone.encode_actions(RAW_ACTIONS), atol=1e-3, rtol=0)


@pytest.mark.parametrize("limit", [100, 1e6, FLOAT32_MAX])
def test_placeholder_bounds_are_explored_near_zero(limit):
    model = create_test_model(RandomEnv(action_space=create_box(-limit, limit)))
    actions = model.predict(np.zeros((2000, 3)))[0]
    assert abs(np.median(actions)) < 0.2
    assert 0.2 < np.median(np.abs(actions)) < 3


@pytest.mark.parametrize(("low", "high"), WIDE_BOUNDS)
def test_raw_actions_for_wide_bounds_grow_logarithmically(low, high):
    actions = th.linspace(low, high, 21)[1:-1, None]
    assert create_transform(low, high).to_raw_actions(actions).abs().max() < math.log(high - low)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 5), *WIDE_BOUNDS])
def test_log_det_jacobian_vanishes_initially_and_penalizes_saturation(low, high):
    log_dets = create_transform(low, high).compute_log_det_jacobian(th.tensor([[0.0], [-30.0], [30.0]]))
    assert log_dets[0].item() == pytest.approx(0, abs=1e-5)
    assert (log_dets[1:] < -20).all()


def test_reflection_transform_is_the_identity_between_placeholder_bounds():
    transform = create_transform(-100, 100, uses_reflection=True)
    assert transform.to_actions(th.tensor([[0.5], [-70.0], [103.0]])).tolist() == [[0.5], [-70], [97]]
