"""Measures the return of a trained policy after training resumes from a checkpoint."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from stable_baselines3.common.env_util import make_vec_env

from benchmarks.harness.metadata import describe_machine, get_commit
from benchmarks.harness.result_files import write_result
from benchmarks.harness.runs import LearningCurveCallback, Run, train_model
from benchmarks.suites.tasks import VEC_NORMALIZE_STEPS
from sb3_ppo_plus import PPOPlus

TASK = "HalfCheetah-v5"
TRAINED_STEPS = VEC_NORMALIZE_STEPS[TASK]
RESUMED_STEPS = 16_000
EVALUATION_INTERVAL = 2_000


def measure_resuming(results_directory: Path, seeds: Iterable[int]) -> None:
    commit = get_commit()
    for seed in seeds:
        # The vec_normalize grid contains the same run, so also write its result file.
        run = Run("ppo_plus", "ppo_plus", TASK, seed, TRAINED_STEPS)
        trained_model, training_result = train_model(run)
        write_result(run.get_result_path(results_directory), {**training_result, "commit": commit})
        result = {"task": TASK, "seed": seed, "steps": TRAINED_STEPS, "return": training_result["curve"][-1]["return"]}
        curves = {}
        with tempfile.TemporaryDirectory() as temporary_directory:
            model_path, replay_path = Path(temporary_directory, "model"), Path(temporary_directory, "replay")
            trained_model.save(model_path)
            trained_model.save_replay_buffer(replay_path)
            for name in ("with_replay", "without_replay"):
                model = PPOPlus.load(model_path, make_vec_env(TASK), device="cpu")
                if name == "with_replay":
                    model.load_replay_buffer(replay_path)
                resumed_run = Run(name, "ppo_plus", TASK, seed, RESUMED_STEPS, evaluate_every=EVALUATION_INTERVAL)
                callback = LearningCurveCallback(resumed_run)
                # Reset num_timesteps, as the Zoo does. This is the harder case, because it restarts any schedule.
                model.learn(RESUMED_STEPS, callback)
                curves[name] = callback.points
        write_result(
            results_directory / f"resume_seed{seed}.json", {**result, "curves": curves, "commit": commit, **describe_machine()}
        )
