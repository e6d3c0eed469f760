import numpy as np
import pytest

from benchmarks.reporting.screening import estimate_effects
from benchmarks.suites.screening import ScreeningRun, create_design


def test_design_is_balanced_and_orthogonal():
    design = 2 * create_design(11, seed=3) - 1
    np.testing.assert_array_equal(design.T @ design, 12 * np.eye(11))
    assert not design.sum(0).any()


def test_effects_are_in_standard_deviations_of_each_task():
    runs = [
        {
            "task": scale,
            "seed": seed,
            "factors": list(zip("abc", row.tolist(), strict=True)),
            "steps": 3,
            "curve": [
                {"steps": step, "return": value}
                for step, value in enumerate((seed, -seed, scale * (3 * row[0] - 4 * row[2])), 1)
            ],
        }
        for scale in (1, 1000)
        for seed, row in enumerate(create_design(3, scale))
    ]
    effects, half_widths = estimate_effects(runs)
    # The scores' standard deviation is 2.5 times the scale.
    assert effects == pytest.approx([3 / 2.5, 0, -4 / 2.5], abs=1e-9)
    assert half_widths == pytest.approx([0, 0, 0], abs=1e-9)


def test_dotted_setting_replaces_a_constant_during_the_run():
    settings = {"config.defaults.ROLLOUT_SIZE": 24}
    result = ScreeningRun("label", "ppo_plus", "CartPole-v1", 100, 1, settings).execute()
    assert (result["curve"][-1]["steps"], result["settings"]) == (24, settings)
