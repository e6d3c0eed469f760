"""When the accelerator compiles, and that training is the same as in eager mode."""

import copy
import os
import shutil
import sys
import warnings
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch import nn
from torch.testing import assert_close

from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.acceleration.compilation import compile_function
from sb3_ppo_plus.collection.collector import sample_actions
from sb3_ppo_plus.config import defaults
from sb3_ppo_plus.learning.actor import compute_actor_loss
from sb3_ppo_plus.learning.advantages import compute_advantages
from sb3_ppo_plus.learning.critic import compute_critic_loss
from sb3_ppo_plus.learning.critic_targets import evaluate_successors
from tests.envs import MaskedEnv, RandomEnv
from tests.helpers import (
    ACTION_SPACES,
    REPOSITORY_ROOT,
    FunctionCallback,
    create_test_model,
    flatten_parameters,
    flatten_state_dict,
    run_command,
)

requires_compiler = pytest.mark.skipif(
    not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")), reason="needs a C++ compiler"
)
ACCELERATED_FUNCTIONS = {sample_actions, evaluate_successors, compute_critic_loss, compute_advantages, compute_actor_loss}


def create_small_model(torch_compile, action_space=None, activation_fn=nn.ReLU, **arguments):
    policy_kwargs = {"net_arch": [4], "activation_fn": activation_fn}
    return create_test_model(
        RandomEnv(action_space=action_space), torch_compile=torch_compile, policy_kwargs=policy_kwargs, **arguments
    )


def assert_models_are_close(actual, expected):
    # Compiled kernels round differently, and Adam magnifies that where a gradient is near zero. One step is 1e-3.
    assert_close(flatten_state_dict(actual), flatten_state_dict(expected), atol=1e-4, rtol=0)


@pytest.fixture
def traced_functions(monkeypatch):
    """
    Return the list of the functions that are compiled, and replace the C++ backend of ``torch.compile`` with the eager one.

    Tracing is unchanged, so a graph still omits hooks and holds attributes as constants, but it takes a fraction of the time.
    """
    functions, torch_compile = [], th.compile

    def trace_function(function, *, options=None, **arguments):
        guard_options = {name: value for name, value in (options or {}).items() if name == "guard_filter_fn"}
        return torch_compile(function, backend="eager", options=guard_options, **arguments)

    def record_function(function, *arguments):
        functions.append(function)
        # The C++ backend's code records no autograd graph, and the eager backend's would.
        return th.no_grad()(compile_function(function, *arguments))

    monkeypatch.setattr(th, "compile", trace_function)
    monkeypatch.setattr("sb3_ppo_plus.acceleration.accelerator.compile_function", record_function)
    with warnings.catch_warnings():
        # Otherwise a failure to trace would pass, as an eager run.
        warnings.filterwarnings("error", "torch_compile=True failed")
        yield functions
    th.compiler.reset()


@requires_compiler
@pytest.mark.filterwarnings("error:torch_compile=True failed")
@pytest.mark.parametrize(("kind", "activation_fn"), [("box", nn.ReLU), ("box", nn.Tanh), ("discrete", nn.ReLU)])
def test_compiled_training_matches_eager_training(kind, activation_fn):
    compiled, eager = (create_small_model(mode, ACTION_SPACES[kind], activation_fn).learn(48) for mode in (True, False))
    assert set(compiled._accelerator.build_counts) == ACCELERATED_FUNCTIONS and compiled._accelerator.has_compiler
    assert not eager._accelerator.build_counts
    assert_models_are_close(compiled, eager)
    np.testing.assert_allclose(compiled.rollout_buffer.actions, eager.rollout_buffer.actions, atol=1e-4)
    assert dict(compiled.logger.name_to_value) == pytest.approx(dict(eager.logger.name_to_value), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(
    "arguments", [(ACTION_SPACES["multi_discrete"],), (spaces.Discrete(1000), 7, [1, 20, 999])], ids=["dense", "sparse"]
)
def test_traced_masked_training_matches_eager_training(arguments, traced_functions):
    traced, eager = (create_test_model(MaskedEnv(*arguments), torch_compile=mode).learn(48) for mode in (True, False))
    assert set(traced_functions) == ACCELERATED_FUNCTIONS
    assert_models_are_close(traced, eager)


def register_counting_hooks(policy):
    """Return a Counter of the calls of each hook."""
    counts = Counter()
    registrations = {
        "actor_forward": policy.actor.register_forward_hook,
        "critic_backward": policy.critics.layers[-1].register_full_backward_hook,
        "actor_tensor": policy.actor[0].weight.register_hook,
        "critic_tensor": policy.critics.layers[0].weight.register_hook,
        "actor_optimizer": policy.optimizer.register_step_post_hook,
        "critic_optimizer": policy.critic_optimizer.register_step_pre_hook,
    }
    for name, register_hook in registrations.items():
        register_hook(lambda *_, name=name: counts.update([name]))
    return counts


@pytest.mark.parametrize("completed_steps", [0, 32], ids=["before_compilation", "after_compilation"])
def test_hooks_fire_as_in_eager_mode(completed_steps, traced_functions):
    def count_hook_calls(mode):
        model = create_small_model(mode).learn(completed_steps)
        counts = register_counting_hooks(model.policy)
        model.learn(32, reset_num_timesteps=False)
        return counts

    counts = count_hook_calls(True)
    assert set(traced_functions) == (ACCELERATED_FUNCTIONS if completed_steps else set())
    assert counts == count_hook_calls(False)
    assert counts.pop("actor_forward") > 32
    assert counts == {"actor_tensor": 2, "actor_optimizer": 2, "critic_backward": 4, "critic_tensor": 4, "critic_optimizer": 4}


def test_optimizer_hooks_fire_in_compiled_training(traced_functions):
    model, hook = create_small_model(True), Mock(return_value=None)
    for optimizer in (model.policy.optimizer, model.policy.critic_optimizer):
        optimizer.register_step_pre_hook(hook)
    model.learn(32)
    assert set(traced_functions) == ACCELERATED_FUNCTIONS
    assert hook.call_count == 2 * (1 + 2)


def test_attribute_and_settings_changed_in_a_callback_take_effect(traced_functions):
    def change_attributes(self):
        if self.num_timesteps == 40:
            self.model.policy.actor[2].negative_slope = self.model.policy.critics.layers[2].negative_slope = -1.0
        if self.num_timesteps == 60:
            self.model.temperature, self.model.kl_coef, self.model.clip_range, self.model.gamma = 0.3, 5, 1e-3, 0.5

    compiled, eager = (
        create_small_model(mode, activation_fn=nn.LeakyReLU, n_epochs=2).learn(64, FunctionCallback(change_attributes))
        for mode in (True, False)
    )
    assert set(traced_functions) == ACCELERATED_FUNCTIONS
    assert_models_are_close(compiled, eager)
    unchanged = create_small_model(False, activation_fn=nn.LeakyReLU, n_epochs=2).learn(64)
    assert (flatten_parameters(eager.policy) - flatten_parameters(unchanged.policy)).abs().max() > 1e-3


@pytest.mark.parametrize("mode", [False, True])
def test_policy_with_a_compiled_actor_trains(mode, traced_functions):
    model = create_small_model(mode)
    model.policy.actor.compile()
    model.learn(32)
    assert bool(traced_functions) == mode
    assert_models_are_close(model, create_small_model(False).learn(32))


@pytest.mark.parametrize("mode", [False, True])
def test_policy_with_only_its_last_layers_trainable_trains(mode, traced_functions):
    model = create_small_model(mode)
    policy = model.policy.requires_grad_(False)
    policy.actor_head.requires_grad_(True)
    policy.critics.layers[-1].requires_grad_(True)
    before = copy.deepcopy(dict(policy.named_parameters()))
    model.learn(32)
    assert bool(traced_functions) == mode
    for name, parameter in policy.named_parameters():
        assert th.equal(parameter, before[name]) != parameter.requires_grad, name


def test_policy_with_frozen_critics_trains_its_last_layer():
    model = create_small_model(False)
    policy = model.policy.requires_grad_(False)
    policy.actor_head.requires_grad_(True)
    before = copy.deepcopy(dict(policy.named_parameters()))
    model.learn(32)
    changed = {name for name, parameter in policy.named_parameters() if not th.equal(parameter, before[name])}
    assert changed == {"actor_head.linear.weight", "actor_head.linear.bias"}


NO_COMPILER_SCRIPT = """
import warnings
import torch as th
from tests.acceleration.test_accelerator import create_small_model
from tests.helpers import flatten_state_dict
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    actual, expected = (flatten_state_dict(create_small_model(mode).learn(32)) for mode in (True, False))
assert th.equal(actual, expected)
print(sum("training continues uncompiled" in str(warning.message) for warning in caught))
"""


def test_training_without_a_compiler_warns_once_and_matches_eager_training(tmp_path):
    environment = os.environ | {"CXX": str(tmp_path / "missing_compiler"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    assert run_command(sys.executable, "-c", NO_COMPILER_SCRIPT, cwd=REPOSITORY_ROOT, env=environment).split()[-1] == "1"


@pytest.fixture
def low_thresholds(monkeypatch):
    """With one critic step for each env step, a run of 64 steps repays compilation, which waits for 32."""
    monkeypatch.setattr(defaults, "COMPILE_DELAY_CRITIC_STEPS", 32)
    monkeypatch.setattr(defaults, "COMPILE_BREAK_EVEN_CRITIC_STEPS", 64)


def test_auto_does_not_compile_a_short_run(traced_functions, low_thresholds):
    create_small_model("auto", critic_update_ratio=1).learn(48)
    assert not traced_functions


def test_auto_compiles_a_long_run_after_a_delay(traced_functions, low_thresholds):
    has_compiled = []
    callback = FunctionCallback(lambda _: has_compiled.append(bool(traced_functions)))
    model = create_small_model("auto", critic_update_ratio=1).learn(96, callback)
    assert has_compiled == [False] * 32 + [True] * 64
    assert set(traced_functions) == ACCELERATED_FUNCTIONS and model._accelerator.has_compiler
    assert_models_are_close(model, create_small_model(False, critic_update_ratio=1).learn(96))


def test_forced_compilation_is_not_repeated_when_a_run_becomes_long(traced_functions, low_thresholds):
    model = create_small_model(True, critic_update_ratio=1).learn(96)
    assert model._accelerator.is_long_run
    # The first update changes the policy's stage, which rebuilds the function that ran before it.
    assert Counter(traced_functions) == dict.fromkeys(ACCELERATED_FUNCTIONS, 1) | {sample_actions: 2}


def test_auto_compiles_a_long_series_of_short_runs(traced_functions, low_thresholds):
    model = create_small_model("auto", critic_update_ratio=1)
    assert [model.learn(16) and bool(traced_functions) for _ in range(8)] == [False] * 7 + [True]


def test_auto_falls_back_silently_if_compilation_fails(monkeypatch, low_thresholds):
    monkeypatch.setattr(th, "compile", Mock(side_effect=RuntimeError("No compiler")))
    with warnings.catch_warnings(action="error"):
        actual, expected = (create_small_model(mode, critic_update_ratio=1).learn(96) for mode in ("auto", False))
    th.compile.assert_called_once()
    assert th.equal(flatten_state_dict(actual), flatten_state_dict(expected))


def test_one_function_that_fails_to_compile_does_not_stop_the_others(monkeypatch):
    attempts = []

    def fail_on_targets(function, policy, parameters, example):
        attempts.append(function)
        if function is evaluate_successors:
            raise RuntimeError("Unsupported operator")
        return Accelerator().bind(function, policy, example, parameters)

    monkeypatch.setattr("sb3_ppo_plus.acceleration.accelerator.compile_function", fail_on_targets)
    with pytest.warns(UserWarning, match="Unsupported operator"):
        create_small_model(True).learn(32)
    assert (set(attempts), attempts.count(evaluate_successors)) == (ACCELERATED_FUNCTIONS, 1)
