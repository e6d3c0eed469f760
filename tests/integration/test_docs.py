"""Runs the examples in the docs, in order. Only their step budgets are reduced."""

import inspect
import re
import runpy
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_ppo_plus import PPOPlus
from tests.helpers import REPOSITORY_ROOT, flatten_state_dict, get_transitions, read_code_blocks

PAGES = [
    page
    for page in (REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md")))
    if read_code_blocks(page, "python")
]

# The other pages take one rollout in each learn() call.
STEP_LIMITS = {"your-own-environment.md": 6000, "action-masks.md": 4000, "recurrent-policies.md": 3000}


@pytest.fixture
def limit_steps(tmp_path, monkeypatch):
    """Return a function that limits the steps of each ``learn`` call, and returns the list of the models that call it."""
    monkeypatch.chdir(tmp_path)
    learn, models = PPOPlus.learn, []

    def set_limit(step_limit):
        def learn_with_limit(model, total_timesteps, *arguments, **keywords):
            models.append(model)
            return learn(model, min(total_timesteps, step_limit), *arguments, **keywords)

        monkeypatch.setattr(PPOPlus, "learn", learn_with_limit)
        return models

    return set_limit


def check_readme(variables):
    assert th.equal(flatten_state_dict(PPOPlus.load("my_model")), flatten_state_dict(variables.model))


def check_action_masks(variables):
    # Random legal actions return 1.5, and the best ones 15 / 7.
    assert variables.mean_return > 2
    assert variables.action in range(6)


def check_recurrent_policies(variables):
    assert variables.total_reward == 20


def check_algorithm(variables):
    assert (variables.paper.gamma, variables.paper.temperature, variables.paper.executed_action_only) == (0.995, 0.05, True)
    assert variables.no_entropy.policy.value_scaler.compute_temperature() == 0


def check_moving_from_ppo(variables):
    assert 8 <= variables.mean_return <= 500
    # CartPole's reward is 1, and the callback adds 0.1 in the second learn() call.
    np.testing.assert_allclose(np.unique(get_transitions(variables.model).rewards), [1, 1.1])


def check_saving(variables):
    model, saved_step_count = variables.model, PPOPlus.load("pendulum").num_timesteps
    assert model.n_envs == 4
    assert model.replay_buffer.size() == model.num_timesteps == saved_step_count + 4 * model.n_steps


def check_your_own_environment(variables):
    # Ordering up to 46 units returns about -500, and never ordering about -10,000.
    assert variables.mean_return > -1000
    assert evaluate_policy(variables.model, make_vec_env(variables.ShopEnv, seed=1))[0] > -1000
    stocks = np.float32([[0], [5], [10]])
    expected = variables.teacher.predict(variables.teacher.get_env().normalize_obs(stocks), deterministic=True)[0]
    np.testing.assert_allclose(variables.student.predict(stocks, deterministic=True)[0], expected, atol=0.5)


def check_zoo(variables):
    assert sys.modules["rl_zoo3"].ALGOS["ppo_plus"] is PPOPlus


PAGE_CHECKS = {
    "README.md": check_readme,
    "action-masks.md": check_action_masks,
    "recurrent-policies.md": check_recurrent_policies,
    "algorithm.md": check_algorithm,
    "moving-from-ppo.md": check_moving_from_ppo,
    "saving.md": check_saving,
    "your-own-environment.md": check_your_own_environment,
    "zoo.md": check_zoo,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples(page, limit_steps):
    blocks, variables = read_code_blocks(page, "python"), {"__name__": "example"}
    runnable_blocks = [block for block in blocks if "onnx" not in block or find_spec("onnxruntime")]
    trained_models = limit_steps(STEP_LIMITS.get(page.name, 1))
    exec("\n".join(runnable_blocks), variables)
    assert all(model.policy.optimizer.state and flatten_state_dict(model).isfinite().all() for model in trained_models)
    PAGE_CHECKS[page.name](SimpleNamespace(**variables))
    if runnable_blocks != blocks:
        pytest.skip("the ONNX examples need onnxruntime; the page's other examples passed")


def test_demo_prints_the_return_of_the_model_that_it_saves(limit_steps, capsys):
    limit_steps(1)
    variables = runpy.run_path(REPOSITORY_ROOT / "docs" / "examples" / "half_cheetah.py")
    printed = re.search(r"Return over 10 episodes: (-?[\d,]+) .*\nThe model is in (.*)", capsys.readouterr().out)
    assert float(printed[1].replace(",", "")) == pytest.approx(variables["mean"], abs=0.5)
    model = PPOPlus.load(printed[2])
    assert model.num_timesteps > 0
    assert th.equal(flatten_state_dict(model), flatten_state_dict(variables["model"]))


def test_every_logged_metric_is_explained():
    logged = PPOPlus("MlpPolicy", "Pendulum-v1", n_steps=8).learn(8).logger.name_to_value
    page = (REPOSITORY_ROOT / "docs" / "metrics.md").read_text()
    assert logged and not [name for name in logged if f"`{name.removeprefix('train/')}`" not in page]


def test_every_keyword_only_argument_is_documented():
    page = (REPOSITORY_ROOT / "docs" / "moving-from-ppo.md").read_text()
    parameters = inspect.signature(PPOPlus).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    assert [name for name in names if f"`{name}`" not in page] == []
