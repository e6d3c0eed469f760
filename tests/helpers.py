import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from torch import nn

from sb3_ppo_plus import PPOPlus
from tests.envs import create_box

REPOSITORY_ROOT = Path(__file__).parents[1]

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"
IMAGE_SPACE = create_box(0, 255, (36, 36, 1), np.uint8)

ACTION_SPACES = {
    "box": spaces.Box(np.float32([-2, 0.1, 3, -100]), np.float32([0.3, 0.7, 3, 100])),
    "matrix": create_box(-2, 2, (2, 2), np.float64),
    "discrete": spaces.Discrete(3, start=-1),
    "multi_discrete": spaces.MultiDiscrete([2, 4, 3], start=[5, 0, -1]),
    "multi_binary": spaces.MultiBinary(3),
}


def create_test_model(env, policy="MlpPolicy", **arguments):
    """Return a seeded CPU model with short rollouts and cheap updates."""
    settings = {"n_steps": 16, "n_epochs": 1, "critic_update_ratio": 0.1, "critic_batch_size": 8, "seed": 0, "device": "cpu"}
    return PPOPlus(policy, env, **{**settings, **arguments})


def flatten_state_dict(model):
    return th.cat([tensor.flatten() for tensor in model.policy.state_dict().values()]).cpu()


def flatten_parameters(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach().cpu()


def get_step_counts(optimizer):
    return {int(state["step"]) for state in optimizer.state.values()}


def collect_rollout(model):
    """Collect one rollout, without an update."""
    _, callback = model._setup_learn(model.n_steps, reset_num_timesteps=False)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    return model


def get_transitions(model):
    """Return every one-step transition in the replay buffer."""
    replay = model.replay_buffer
    rows, next_rows, terminated, _ = replay.get_sequences(replay.get_transition_rows())
    observations, next_observations = map(replay.get_observations, (rows, next_rows))
    return SimpleNamespace(
        observations=observations, next_observations=next_observations, rewards=replay.rewards[rows], terminated=terminated
    )


def assert_counter_transitions_are_valid(model):
    """In a ``CounterEnv``, a transition stays in its episode, increments t, and has the new t as its reward."""
    transitions = get_transitions(model)
    continues = ~transitions.terminated
    assert len(transitions.rewards)
    np.testing.assert_array_equal(transitions.next_observations[continues], transitions.observations[continues] + [0, 1])
    np.testing.assert_allclose(transitions.rewards, transitions.observations[:, 1] + 1, rtol=1e-5)


class FunctionCallback(BaseCallback):
    """Passes itself to ``on_step`` and ``on_rollout_end``. Training stops if ``on_step`` returns False."""

    def __init__(self, on_step=lambda self: True, on_rollout_end=lambda self: None):
        super().__init__()
        self.step_function, self.end_function = on_step, on_rollout_end

    def _on_step(self):
        return self.step_function(self) is not False

    def _on_rollout_end(self):
        self.end_function(self)


def run_command(*command, **options):
    """Assert that ``command`` exits with status 0, and return its output."""
    result = subprocess.run(
        [str(argument) for argument in command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
