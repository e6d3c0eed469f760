"""
The paper's algorithm, as arguments for ``PPOPlus``: Algorithm 1 with the settings of Tables 1 and 2.

``n_steps`` is per environment, and the paper uses one.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from torch import nn


def _create_preset(gamma: float, buffer_size: int, temperature: float, n_steps: int) -> Mapping[str, Any]:
    learning_rate = 3e-4
    return MappingProxyType(
        {
            # Table 1
            "gamma": gamma,
            "buffer_size": buffer_size,
            "temperature": temperature,
            "n_steps": n_steps,
            "learning_rate": learning_rate,
            "critic_learning_rate": learning_rate,
            "critic_batch_size": 256,
            "policy_kwargs": {
                "net_arch": [256, 256],
                "activation_fn": nn.Tanh,
                "layer_norm_affine": True,
                "log_std_init": 0.0,
                "share_features_extractor": False,
            },
            # Table 2
            "batch_size": None,
            "normalize_advantage": False,
            "normalize_observations": False,
            "normalize_rewards": False,
            # Algorithm 1 and Section 5
            "critic_update_ratio": 1.0,
            "td_steps": 1,
            "target_update_interval": 1,
            "prefer_recent": False,
            "quadratic_critics": False,
            "actor_averaging": 0.0,
            "executed_action_only": True,
            "discount_weighting": True,
            "off_policy_critics": True,
            "min_critic_target": False,
            "kl_coef": 0.0,
            "ent_coef": 0.0,
            "target_kl": None,
            # Left open by the paper
            "n_action_samples": 10,
            "n_epochs": 40,
            "clip_range": 0.2,
            "max_grad_norm": 0.5,
        }
    )


PAPER_GAMMA_099 = _create_preset(gamma=0.99, buffer_size=20_000, temperature=0.02, n_steps=2000)
PAPER_GAMMA_0995 = _create_preset(gamma=0.995, buffer_size=50_000, temperature=0.05, n_steps=5000)
