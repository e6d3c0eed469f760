"""Measures steps per second, peak memory and call latency, one process at a time."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch as th
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness.agents import create_model
from benchmarks.harness.execution import call_in_subprocess
from benchmarks.harness.metadata import describe_machine, get_commit, get_peak_megabytes
from benchmarks.harness.result_files import Result, read_result, write_result
from benchmarks.suites.speed_cases import HALF_CHEETAH, PAPER_SETTINGS, SpeedCase, create_default_agents, create_speed_cases

ROUND_COUNT = 3
# Top-level keys of the result file. All other cases are under "training".
MICROBENCHMARK_NAMES = ("matmul", "calls")


def time_training(case: SpeedCase, label: str, device: str, cache_directory: str) -> dict[str, float]:
    """Time one agent. This changes process-wide settings, so call it in a subprocess."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache_directory
    th.set_num_threads(case.thread_count)
    algorithm, settings = case.agents[label]
    if algorithm == "sbx_sac":
        # JAX has no thread-count setting, so pin the process to one core.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    model = create_model(algorithm, case.task, 0, {**settings, "device": device})
    timing = {}
    if case.warmup_steps:
        start_time = time.perf_counter()
        model.learn(case.warmup_steps)
        timing["warmup_seconds"] = round(time.perf_counter() - start_time, 1)
    start_time, start_step = time.perf_counter(), model.num_timesteps
    model.learn(case.steps, reset_num_timesteps=False)
    rate = (model.num_timesteps - start_step) / (time.perf_counter() - start_time)
    return {"steps_per_second": round(rate, 1), "peak_mb": get_peak_megabytes(), **timing}


def time_case(case: SpeedCase, device: str) -> Result:
    """Time the agents in round-robin order, so that drift in the machine's speed affects all of them."""
    # torch.compile's cache is empty in the first round and populated in the later ones.
    with tempfile.TemporaryDirectory() as cache_directory:
        rounds = [
            {label: call_in_subprocess(time_training, case, label, device, cache_directory) for label in case.agents}
            for _ in range(ROUND_COUNT)
        ]
    medians = {
        label: {metric: median(timings[label][metric] for timings in rounds) for metric in metrics}
        for label, metrics in rounds[0].items()
    }
    return {"steps": case.steps, "warmup_steps": case.warmup_steps, "agents": medians, "rounds": rounds}


def measure_matmul_throughput() -> Result:
    """Return the paper preset's matrix-product FLOP per step, and the best FLOP/s of a 1,024 x 1,024 product."""
    th.set_num_threads(1)
    # FlopCounterMode counts eager operators only.
    model = create_model("ppo_plus", HALF_CHEETAH, 0, {**PAPER_SETTINGS, "torch_compile": False}).learn(1)
    with FlopCounterMode(display=False) as counter:
        model.learn(1)
    matrix = th.randn(1024, 1024)
    seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=30))
    return {"flop_per_step": counter.get_total_flops() // model.num_timesteps, "flop_per_second": round(2 * 1024**3 / seconds)}


def time_calls(algorithm: str) -> dict[str, float]:
    """Return the median latency of each call, in milliseconds."""
    th.set_num_threads(1)
    model = create_model(algorithm, HALF_CHEETAH, 0, {}).learn(1)
    observation = model.observation_space.sample()
    batch = observation[None].repeat(1024, 0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "model")
        zoo_arguments = f"--algo {algorithm} --env {HALF_CHEETAH} -n 4096 --eval-freq -1 --num-threads 1".split()
        zoo_command = [sys.executable, "-m", "rl_zoo3.train", *zoo_arguments, "-f", temporary_directory]
        calls: dict[str, tuple[Callable[[], Any], int]] = {
            "predict, one observation": (lambda: model.predict(observation, deterministic=True), 1000),
            "predict, 1,024 observations": (lambda: model.predict(batch, deterministic=True), 100),
            "construct": (lambda: create_model(algorithm, HALF_CHEETAH, 0, {}), 10),
            "save": (lambda: model.save(model_path), 10),
            "load": (lambda: model.load(model_path, device="cpu"), 10),
            "Zoo command, 4,096 steps": (lambda: subprocess.run(zoo_command, check=True, capture_output=True), 1),
        }
        return {
            name: round(1e3 * median(timeit.repeat(call, number=1, repeat=repeat_count)), 3)
            for name, (call, repeat_count) in calls.items()
        }


def measure_call_latencies() -> Result:
    agents = create_default_agents()
    return {"agents": {label: call_in_subprocess(time_calls, agent.algorithm) for label, agent in agents.items()}}


def measure_speed(results_directory: Path, device: str, with_sbx: bool, case_names: Sequence[str] | None = None) -> None:
    """
    Measure each case and merge it into the result file, with its own commit, versions and hardware.

    :param case_names: The cases to measure. None selects all.
    """
    measurements: dict[str, Callable[[], Result]] = {
        case.name: partial(time_case, case, device) for case in create_speed_cases(device, with_sbx)
    }
    if device == "cpu":
        measurements |= {"matmul": partial(call_in_subprocess, measure_matmul_throughput), "calls": measure_call_latencies}
    if unknown_names := [name for name in case_names or () if name not in measurements]:
        raise SystemExit(f"Unknown --cases {unknown_names} for --device {device}. Choose from {list(measurements)}.")
    path, metadata = results_directory / f"speed_{device}.json", {"commit": get_commit(), **describe_machine(device)}
    for name in case_names or measurements:
        measurement = measurements[name]()
        print(name, measurement.get("agents", measurement), flush=True)
        result = read_result(path)
        section = result if name in MICROBENCHMARK_NAMES else result.setdefault("training", {})
        section[name] = {**metadata, **measurement}
        write_result(path, result)
