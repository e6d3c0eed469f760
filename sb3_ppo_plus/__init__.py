"""PPO+ for Stable-Baselines3."""

from sb3_ppo_plus import presets
from sb3_ppo_plus.export import export_onnx
from sb3_ppo_plus.observations import PolicyInput
from sb3_ppo_plus.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_ppo_plus.ppo_plus import PPOPlus
from sb3_ppo_plus.recurrent_policies import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy

__version__ = "0.4.0"

__all__ = [
    "CnnLstmPolicy",
    "CnnPolicy",
    "MlpLstmPolicy",
    "MlpPolicy",
    "MultiInputLstmPolicy",
    "MultiInputPolicy",
    "PPOPlus",
    "PolicyInput",
    "export_onnx",
    "presets",
]
