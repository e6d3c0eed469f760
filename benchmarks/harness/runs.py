"""The specification and execution of one training run."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.harness.agents import create_model
from benchmarks.harness.evaluation import evaluate_model, evaluate_random_policy
from benchmarks.harness.metadata import describe_machine, get_peak_megabytes
from benchmarks.harness.result_files import Result


@dataclass(frozen=True)
class Run:
    """
    The field names are keys of the result file.

    :param label: The agent's identifier in paths, tables and plots.
    :param evaluate_every: The evaluation interval, in steps.
    :param seconds: A limit on the training time. Training stops at this limit or at ``steps``, whichever is first.
    """

    label: str
    algorithm: str
    task: str
    seed: int
    steps: int
    settings: dict[str, Any] = field(default_factory=dict)
    evaluate_every: int = 50_000
    seconds: float | None = None

    def get_result_path(self, results_directory: Path) -> Path:
        return results_directory / self.label / f"{self.task}_{self.steps}_seed{self.seed}.json"

    def get_evaluation_steps(self) -> range:
        """Return the steps at which the policy is evaluated, besides the last."""
        return range(self.evaluate_every, self.steps, self.evaluate_every)

    def execute(self) -> Result:
        return train_model(self)[1]


class RandomPolicyRun(Run):
    """Evaluates a uniformly random policy. Its curve has one point, at step 0."""

    def execute(self) -> Result:
        point = {"steps": 0, "seconds": 0, "return": evaluate_random_policy(self.task, self.seed)}
        return {**asdict(self), **describe_machine(), "curve": [point]}


class LearningCurveCallback(BaseCallback):
    """
    Records the deterministic return against steps and training seconds. The seconds exclude evaluation.

    ``cpu_seconds`` does not count the time for which other processes had the core.
    """

    def __init__(self, run: Run):
        super().__init__()
        self.run = run
        self.evaluation_steps = run.get_evaluation_steps()
        self.points: list[dict[str, float]] = []
        self.start_time, self.start_cpu_time = time.perf_counter(), time.process_time()

    def _get_training_seconds(self) -> float:
        return time.perf_counter() - self.start_time

    def _on_step(self) -> bool:
        pending_steps = self.evaluation_steps[len(self.points) :]
        if pending_steps and pending_steps[0] <= self.num_timesteps < self.run.steps:
            self._record_point()
        return self.run.seconds is None or self._get_training_seconds() < self.run.seconds

    def _on_training_end(self) -> None:
        self._record_point()

    def _record_point(self) -> None:
        seconds, cpu_seconds = self._get_training_seconds(), time.process_time() - self.start_cpu_time
        mean_return = evaluate_model(self.model, self.run.task, self.run.seed)
        self.points.append(
            {
                "steps": self.num_timesteps,
                "seconds": round(seconds, 1),
                "cpu_seconds": round(cpu_seconds, 1),
                "return": mean_return,
            }
        )
        self.start_time, self.start_cpu_time = time.perf_counter() - seconds, time.process_time() - cpu_seconds


def train_model(run: Run) -> tuple[Any, Result]:
    """Return the trained model and the run's result."""
    th.set_num_threads(1)
    model = create_model(run.algorithm, run.task, run.seed, run.settings)
    callback = LearningCurveCallback(run)
    model.learn(run.steps, callback=callback)
    machine = describe_machine(model.device.type)
    return model, {**asdict(run), **machine, "peak_mb": get_peak_megabytes(), "curve": callback.points}
