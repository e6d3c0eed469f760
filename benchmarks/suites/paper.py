"""The paper's Figures 1 to 3, each with its full protocol and with a reduced one for a single machine."""

from typing import Any, NamedTuple

from benchmarks.harness.runs import Run
from benchmarks.suites.tasks import MILLION, MUJOCO_TASKS


class Variant(NamedTuple):
    """:param tasks: If given, replaces the experiment's tasks for this variant."""

    label: str
    name: str
    algorithm: str
    settings: dict[str, Any]
    tasks: tuple[str, ...] | None = None


class Experiment(NamedTuple):
    """:param reference: An agent whose existing 1M-step runs are truncated to ``steps`` for comparison."""

    variants: list[Variant]
    tasks: tuple[str, ...] = MUJOCO_TASKS
    seed_count: int = 10
    steps: int = MILLION
    reference: Variant | None = None

    def create_runs(self) -> list[Run]:
        return [
            Run(label, algorithm, task, seed, self.steps, settings)
            for seed in range(self.seed_count)
            for label, _, algorithm, settings, tasks in self.variants
            for task in tasks or self.tasks
        ]


def derive_variants(base: Variant, changes: dict[str, tuple[str, dict[str, Any]]]) -> list[Variant]:
    """:param changes: Maps each variant's label suffix to its display name and its overrides of ``base.settings``."""
    return [
        Variant(f"{base.label}_{suffix}", name, base.algorithm, {**base.settings, **settings})
        for suffix, (name, settings) in changes.items()
    ]


PPO = Variant("ppo_normalized", "PPO", "ppo", {"normalize": True})
TUNED_PPO = Variant("ppo_tuned", "Tuned PPO", "ppo", {})
PAPER_0995 = Variant("paper_0995", "PPO+, γ = 0.995", "ppo_plus", {"preset": "PAPER_GAMMA_0995"})
PAPER_099 = Variant("paper_099", "PPO+, γ = 0.99", "ppo_plus", {"preset": "PAPER_GAMMA_099"})
DEFAULTS = Variant("ppo_plus", "Our defaults", "ppo_plus", {})

PPO_CHANGES: dict[str, tuple[str, dict[str, Any]]] = {
    "raw": ("No normalisation", {"normalize": {"norm_reward": False}, "normalize_advantage": False}),
    # The same number of gradient steps as 10 epochs of 32 minibatches.
    "full_batch": ("Full batch", {"batch_size": 2048, "n_epochs": 320}),
    "lambda_08": ("λ = 0.8", {"gae_lambda": 0.8}),
    "lambda_07": ("λ = 0.7", {"gae_lambda": 0.7}),
}
ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "on_policy": ("On-policy critics", {"off_policy_critics": False}),
    "no_discount": ("No discount", {"discount_weighting": False}),
    "no_entropy": ("No entropy", {"temperature": 0}),
    "minimum": ("Minimum of the critics", {"min_critic_target": True}),
}
ADDITIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "executed_only": ("Executed action only", {"executed_action_only": True}),
    "one_step": ("1-step targets", {"td_steps": 1}),
    "plain_critics": ("No quadratic terms", {"quadratic_critics": False}),
    "no_averaging": ("No averaging of the actor", {"actor_averaging": 0}),
    "no_minimum": ("Independent critics", {"min_critic_target": False}),
    "no_kl": ("No KL penalty", {"kl_coef": 0}),
    "uniform_replay": ("Uniform replay", {"prefer_recent": False}),
    "live_targets": ("Target interval 1", {"target_update_interval": 1}),
}

ABLATION_TASKS = ("HalfCheetah-v5", "Walker2d-v5", "Hopper-v5")
EXPERIMENTS = {
    "figure1": Experiment([PPO, *derive_variants(PPO, PPO_CHANGES)], ("Hopper-v5", "Walker2d-v5"), 3, 200_000),
    "figure2": Experiment(
        [PPO, PAPER_0995, PAPER_099._replace(tasks=("HalfCheetah-v5",))], seed_count=2, steps=250_000, reference=TUNED_PPO
    ),
    "figure3": Experiment(derive_variants(DEFAULTS, ABLATIONS), ABLATION_TASKS, 3, 300_000, reference=DEFAULTS),
    "additions": Experiment(derive_variants(DEFAULTS, ADDITIONS), ABLATION_TASKS, 3, 300_000, reference=DEFAULTS),
    "figure1_full": Experiment([PPO, *derive_variants(PPO, PPO_CHANGES)]),
    "figure2_full": Experiment([PPO, PAPER_0995, PAPER_099]),
    "figure3_full": Experiment([PAPER_0995, *derive_variants(PAPER_0995, ABLATIONS)]),
}
