import pytest

from benchmarks.harness.agents import create_model
from benchmarks.harness.evaluation import evaluate_model, evaluate_random_policy


def test_random_policy_scores_at_chance_level():
    # 100 steps, each of which pays 1 if two components with four values each match the observation.
    assert evaluate_random_policy("IdentityMultiDiscrete", 0) == pytest.approx(100 / 16, abs=1)


def test_small_returns_are_not_rounded_to_zero():
    assert 0 < sum(evaluate_random_policy("FrozenLake-v1", seed) for seed in (0, 10, 20, 30)) < 0.2


@pytest.mark.parametrize(("task", "expected_norm_obs"), [("IdentityMultiDiscrete", False), ("Inventory", True)])
def test_vec_normalize_skips_discrete_observations_and_does_not_scale_the_return(task, expected_norm_obs):
    model = create_model("ppo", task, 0, {"normalize": True})
    normalizer = model.get_vec_normalize_env()
    assert (normalizer.norm_obs, normalizer.norm_reward) == (expected_norm_obs, True)
    expected = evaluate_model(model, task, 0)
    normalizer.ret_rms.var = normalizer.ret_rms.var * 100
    assert evaluate_model(model, task, 0) == expected != 0
