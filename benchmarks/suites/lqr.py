"""The paper's Figure 4: the error of each critic variant and of its policy gradient, against their closed forms."""

import math
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from benchmarks.harness.metadata import describe_machine
from benchmarks.harness.result_files import Result
from benchmarks.suites.lqr_system import ACTION_STD, EPISODE_STEPS, GAMMA, LinearSystem
from sb3_ppo_plus import PPOPlus, losses
from sb3_ppo_plus.acceleration.accelerator import Accelerator
from sb3_ppo_plus.buffers.batches import RolloutBatch
from sb3_ppo_plus.learning.advantages import compute_rollout_log_probs, estimate_advantages
from sb3_ppo_plus.policies import PPOPlusPolicy
from sb3_ppo_plus.presets import PAPER_GAMMA_099

DIMS = (2, 33)
TEST_EPISODE_COUNT = 100
# Each protocol's seed count, step budget and critic width.
PROTOCOLS = {"quick": (1, 4_000, 16), "reduced": (10, 20_000, 64), "full": (10, 100_000, 256)}


@dataclass(frozen=True)
class LqrRun:
    protocol: str
    dim: int
    seed: int
    steps: int
    width: int

    def get_result_path(self, results_directory: Path) -> Path:
        return results_directory / f"lqr_{self.protocol}_seed{self.seed}_{self.dim}d.json"

    def execute(self) -> Result:
        """Train a learner with two independent critics. The other models copy its gain, so all have the same true Q."""
        th.set_num_threads(1)
        system, rng = LinearSystem(self.dim, self.seed), np.random.default_rng(self.seed)
        models = learner, on_policy, minimum = [
            self.create_model(system, **overrides)
            for overrides in ({}, {"off_policy_critics": False}, {"min_critic_target": True})
        ]
        curve = []
        while learner.num_timesteps < self.steps:
            gain = get_gain(learner.policy)
            for model in models:
                set_gain(model.policy, gain)
                model.learn(model.n_steps, reset_num_timesteps=False)
            test_set = EvaluationSet(system, gain, *system.sample_episodes(gain, TEST_EPISODE_COUNT, rng))
            scores = {
                "on_policy": test_set.score_policy(duplicate_first_critic(on_policy.policy)),
                "off_policy": test_set.score_policy(duplicate_first_critic(learner.policy)),
                "two_critics": test_set.score_policy(learner.policy),
                "minimum": test_set.score_policy(minimum.policy),
                "no_discount": test_set.score_policy(learner.policy, discount=False),
            }
            curve.append({"steps": learner.num_timesteps, **scores})
        return {**asdict(self), **describe_machine(), "curve": curve}

    def create_model(self, system: LinearSystem, **overrides: Any) -> PPOPlus:
        network_kwargs = {"net_arch": {"pi": [], "vf": [self.width] * 2}, "log_std_init": math.log(ACTION_STD)}
        # With a fixed standard deviation the entropy is constant. At the paper's learning rate the gain would change so
        # little in this budget that the replay data would be nearly on-policy.
        settings = {**PAPER_GAMMA_099, "gamma": GAMMA, "temperature": 0, "learning_rate": 1e-3, **overrides}
        settings["policy_kwargs"] = {**settings["policy_kwargs"], **network_kwargs}
        model = PPOPlus("MlpPolicy", deepcopy(system), seed=self.seed, device="cpu", **settings)
        # The closed forms need a linear policy. Within its bounds this transform is the identity.
        model.policy.load_state_dict({"uses_reflection": th.ones(())}, strict=False)
        # Train only the gain: freeze the bias, and keep the weight rows of the log-std at zero.
        head, action_dim = model.policy.actor_head, model.policy.action_transform.action_dim
        is_gain = (th.arange(2 * action_dim) < action_dim)[:, None]
        head.linear.bias.requires_grad_(False)
        head.linear.weight.data *= is_gain
        head.linear.weight.register_hook(lambda gradient: gradient * is_gain)
        return model


def create_lqr_runs(protocol: str) -> list[LqrRun]:
    seed_count, steps, width = PROTOCOLS[protocol]
    return [LqrRun(protocol, dim, seed, steps, width) for seed in range(seed_count) for dim in DIMS]


def get_gain(policy: PPOPlusPolicy) -> np.ndarray:
    return policy.actor_head.linear.weight.detach().chunk(2)[0].double().numpy()


def set_gain(policy: PPOPlusPolicy, gain: np.ndarray) -> None:
    policy.actor_head.linear.weight.data[: len(gain)] = th.as_tensor(gain)


def duplicate_first_critic(policy: PPOPlusPolicy) -> PPOPlusPolicy:
    """Return a copy whose critics both equal the first. They train independently, so this equals a single critic."""
    policy = deepcopy(policy)
    for parameter in policy.critics.parameters():
        parameter.data[1] = parameter.data[0]
    return policy


class EvaluationSet:
    """Held-out episodes of one policy, with its closed-form Q-values and gradient."""

    def __init__(self, system: LinearSystem, gain: np.ndarray, states: np.ndarray, actions: np.ndarray):
        self.gain = gain
        self.q_values = system.compute_q_values(gain, states, actions).ravel()
        self.gradient = system.compute_gradient(gain).ravel()
        observations, raw_actions = (th.as_tensor(array).float().flatten(0, 1) for array in (states, actions))
        episode_steps = th.arange(EPISODE_STEPS).repeat(len(states))
        self.states = RolloutBatch(observations, raw_actions, th.zeros(len(raw_actions)), episode_steps)

    def score_policy(self, policy: PPOPlusPolicy, discount: bool = True) -> dict[str, float]:
        """Return the bias and MSE of the mean Q, and the cosine similarity of the estimated and true policy gradients."""
        # Restore the gain that the critics were fitted to: the actor has been updated since.
        policy, states = deepcopy(policy), self.states
        set_gain(policy, self.gain)
        with th.no_grad():
            errors = policy.predict_q_values(states.observations, states.raw_actions).mean(1).numpy() - self.q_values
        states = states._replace(log_probs=compute_rollout_log_probs(policy, states)[:, 0])
        estimates = estimate_advantages(policy, Accelerator(), states, PAPER_GAMMA_099["n_action_samples"], executed_only=True)
        weights = losses.compute_discount_weights(states.episode_steps, GAMMA if discount else 1.0)
        log_ratios = (
            policy.get_distribution(states.observations).compute_raw_log_probs(estimates.raw_actions) - estimates.raw_log_probs
        )
        loss = losses.compute_clipped_surrogate(
            log_ratios, estimates.advantages, weights[:, None], PAPER_GAMMA_099["clip_range"]
        )
        gradient = th.autograd.grad(-loss, policy.actor_head.linear.weight)[0].chunk(2)[0].numpy().ravel()
        cosine = gradient @ self.gradient / np.linalg.norm(gradient) / np.linalg.norm(self.gradient)
        scores = {"bias": errors.mean(), "error": np.mean(errors**2), "cosine": cosine}
        return {name: float(f"{score:.4g}") for name, score in scores.items()}
