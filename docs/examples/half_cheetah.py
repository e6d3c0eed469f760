"""Trains HalfCheetah with the default settings, in a few minutes."""

from pathlib import Path

import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_ppo_plus import PPOPlus

# Networks this small run best on one thread of a CPU.
th.set_num_threads(1)
model = PPOPlus("MlpPolicy", "HalfCheetah-v5", seed=0, device="cpu").learn(200_000, progress_bar=True)
path = Path("logs/half_cheetah.zip").resolve()
model.save(path)

mean, std = evaluate_policy(model, make_vec_env("HalfCheetah-v5", seed=1), n_eval_episodes=10)
print(f"Return over 10 episodes: {mean:,.0f} +/- {std:,.0f}")
print(f"The model is in {path}")
