import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sb3_ppo_plus.actions.box_transforms import FLOAT32_MAX
from sb3_ppo_plus.networks.normalization import OBSERVATION_CLIP, Standardizer
from tests.envs import OutlierWrapper, RandomEnv, create_box
from tests.helpers import create_test_model


def fit_standardizer(batches):
    standardizer = Standardizer(())
    for batch in batches:
        standardizer.update(th.as_tensor(batch, dtype=th.float32))
    return standardizer


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_running_statistics(unit):
    standardizer = Standardizer(())
    for batch in ([2.0], [4.0, 4.0, 4.0], [5.0, 5.0, 7.0, 9.0]):
        standardizer.update(th.tensor(batch) * unit)
    assert_close(th.stack([standardizer.statistics.mean, standardizer.statistics.std]) / unit, th.tensor([5.0, 2.0]))
    assert_close(standardizer(th.tensor([5.0, 9.0, 1000.0]) * unit), th.tensor([0.0, 2.0, 5.0]))


def test_rarely_active_input_is_scaled_by_its_peak():
    standardizer = Standardizer(())
    standardizer.update(th.tensor([0.0] * 999 + [1.0]))
    standardizer.update(th.tensor([0.0] * 1000))
    assert standardizer(th.tensor(1.0)).item() == pytest.approx(2, abs=0.01)


def test_float_images_are_not_normalized():
    model = create_test_model(
        RandomEnv(create_box(0, 1, (1, 36, 36))),
        "CnnPolicy",
        policy_kwargs={"normalize_images": False},
        normalize_observations=True,
    )
    images = th.rand(2, 1, 36, 36)
    assert th.equal(model.learn(16).policy.observation_normalizer(images), images)


def test_new_standardizer_is_the_identity():
    values = th.tensor([-3e5, 0.0, 7.5, 1e6])
    assert th.equal(Standardizer(())(values), values)


@given(st.integers(0, 1000), st.integers(-15, 15), st.floats(-100, 100))
def test_outputs_are_invariant_to_unit_and_offset(seed, exponent, offset):
    batches, queries = np.random.default_rng(seed).normal(size=(6, 64)), np.array([-20, -1, 0, 0.5, 3])
    batches[2, 5] = 1e4
    unit = 10.0**exponent
    actual = fit_standardizer(unit * (batches + offset))(th.tensor(unit * (queries + offset)).float())
    assert_close(actual, fit_standardizer(batches)(th.tensor(queries).float()), atol=1e-3, rtol=0)


@pytest.mark.parametrize("constant", [1.0, 0.1, -273.15, 1e-8, 3e12, 0.0])
def test_constant_input_ignores_a_later_rounding_error(constant):
    standardizer = fit_standardizer(np.full((4, 100), constant))
    value = np.float32(constant)
    neighbors = np.float32([value, np.nextafter(value, np.inf), np.nextafter(value, -np.inf), value + 1e-7])
    assert standardizer(th.tensor(neighbors)).abs().max() < 1e-3


@pytest.mark.parametrize("constant", [1.0, 0.3, -4000.0])
def test_rounding_errors_during_training_are_not_amplified(constant):
    values = np.float32([constant, np.nextafter(np.float32(constant), np.inf)])
    standardizer = fit_standardizer(np.random.default_rng(0).choice(values, (4, 100)))
    assert standardizer(th.tensor(values)).abs().max() < 1e-3


def test_constant_input_is_standardized_once_it_varies():
    varying = np.random.default_rng(0).uniform(900, 1100, (4, 100))
    outputs = fit_standardizer([*np.full((4, 100), 1000), *varying])(th.tensor([900.0, 1100.0]))
    np.testing.assert_allclose(outputs, [-2, 2], atol=0.3)


@pytest.mark.parametrize("value", [FLOAT32_MAX, -FLOAT32_MAX])
@pytest.mark.parametrize("outlier_count", [1, 50, 100])
def test_outputs_are_bounded_after_the_extremes_of_float32(value, outlier_count):
    batches = np.random.default_rng(0).normal(size=(2, 100))
    batches[0, :outlier_count] = value
    outputs = fit_standardizer(batches)(th.tensor([-FLOAT32_MAX, 0, FLOAT32_MAX]))
    assert outputs.abs().max() <= OBSERVATION_CLIP + 1e-3


@pytest.mark.parametrize(
    "steps", [[3], [1000], range(300, 306), range(50, 1024, 100)], ids=["early", "late", "burst", "recurring"]
)
def test_observation_outliers_do_not_change_the_inputs_of_a_model(steps):
    def normalize_observations(env):
        model = create_test_model(env, n_steps=256, critic_update_ratio=0.01).learn(1024)
        return model.policy.observation_normalizer(th.tensor([[-1.0] * 3, [1.0] * 3]))

    actual = normalize_observations(OutlierWrapper(RandomEnv(length=50), steps, observation=-9999))
    assert_close(actual, normalize_observations(RandomEnv(length=50)), atol=0.05, rtol=0)
