"""Measures the return of models that start from a trained PPO model, and from its demonstrations."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks.harness.agents import create_model, read_zoo_settings
from benchmarks.harness.environments import create_vec_env
from benchmarks.harness.evaluation import evaluate_model
from benchmarks.harness.metadata import describe_machine
from benchmarks.harness.result_files import Result
from benchmarks.harness.runs import LearningCurveCallback, Run
from benchmarks.suites.tasks import SEEDS
from sb3_ppo_plus import PPOPlus

# By task, the teacher's steps and the student's. The teachers are short of their best, so that a student can improve.
WARM_START_STEPS = {"CartPole-v1": (10_000, 30_000), "Pendulum-v1": (40_000, 50_000), "HalfCheetah-v5": (100_000, 50_000)}
DEMONSTRATION_COUNT = 20_000


def collect_demonstrations(teacher: BaseAlgorithm, task: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return raw observations and the teacher's deterministic actions, on the states that its sampled actions visit."""
    env, normalizer, history = create_vec_env(task, 10, seed), teacher.get_vec_normalize_env(), []
    observations: Any = env.reset()
    for _ in range(DEMONSTRATION_COUNT // env.num_envs):
        inputs: Any = observations if normalizer is None else normalizer.normalize_obs(observations)
        history.append((observations, teacher.predict(inputs, deterministic=True)[0]))
        if teacher.use_sde:
            teacher.policy.reset_noise(env.num_envs)  # type: ignore[operator]
        observations = env.step(teacher.predict(inputs)[0])[0]
    all_observations, actions = map(np.concatenate, zip(*history, strict=True))
    return all_observations, actions


@dataclass(frozen=True)
class WarmStartRun(Run):
    """``settings`` are the teacher's. ``curve`` is that of ``from_ppo``, and ``pretrain_curve`` that of ``pretrain``."""

    teacher_steps: int = 0

    def execute(self) -> Result:
        th.set_num_threads(1)
        teacher = create_model("ppo", self.task, self.seed, self.settings).learn(self.teacher_steps)
        return {**asdict(self), **describe_machine(), **self.measure_students(teacher)}

    def measure_students(self, teacher: BaseAlgorithm) -> Result:
        result: Result = {"teacher_return": evaluate_model(teacher, self.task, self.seed)}
        arguments: dict[str, Any] = {"seed": self.seed, "device": "cpu"}
        distilled = PPOPlus.from_ppo(teacher, create_vec_env(self.task, 1, self.seed), **arguments)
        cloned = PPOPlus("MlpPolicy", create_vec_env(self.task, 1, self.seed), **arguments)
        cloned.pretrain(*collect_demonstrations(teacher, self.task, self.seed))
        for key, student in (("curve", distilled), ("pretrain_curve", cloned)):
            first_point = {"steps": 0, "seconds": 0, "return": evaluate_model(student, self.task, self.seed)}
            callback = LearningCurveCallback(replace(self, evaluate_every=self.steps // 10))
            student.learn(self.steps, callback)
            result[key] = [first_point, *callback.points]
        return result


def create_warm_start_runs() -> list[Run]:
    return [
        WarmStartRun("warm_start", "ppo_plus", task, seed, steps, read_zoo_settings("ppo", task), teacher_steps=teacher_steps)
        for seed in SEEDS
        for task, (teacher_steps, steps) in WARM_START_STEPS.items()
    ]
