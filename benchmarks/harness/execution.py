"""Executes jobs on local cores or on a Ray cluster."""

import multiprocessing
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Protocol

from benchmarks.harness.metadata import get_commit
from benchmarks.harness.result_files import REPOSITORY_ROOT, Result, write_result


class Job(Protocol):
    """One element of a grid. Its result must have a ``curve`` field."""

    def get_result_path(self, results_directory: Path) -> Path: ...

    def execute(self) -> Result: ...


JobRunner = Callable[[Job], Result]


def execute_job(job: Job) -> Result:
    return job.execute()


def call_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call ``function`` in a new process, which isolates crashes, peak memory and torch's global settings."""
    context = multiprocessing.get_context("forkserver")
    # The imports take longer than some calls. torch's optimisers import torch._dynamo.
    context.set_forkserver_preload(["benchmarks.harness.runs", "torch._dynamo"])
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(function, *arguments).result()


def try_job(runner: JobRunner, job: Job) -> tuple[Job, Result | str]:
    """Return the job with its result, or with the traceback if it raised, so that the other jobs continue."""
    try:
        return job, runner(job)
    except Exception:
        return job, traceback.format_exc()


def create_ray_runner(address: str) -> JobRunner:
    import ray

    # Upload this checkout to the workers, so that the recorded commit matches the executed code.
    ray.init(address, runtime_env={"py_modules": [str(REPOSITORY_ROOT / name) for name in ("benchmarks", "sb3_ppo_plus")]})
    remote_function = ray.remote(num_cpus=1, max_calls=1)(execute_job)
    return lambda job: ray.get(remote_function.remote(job))


def run_grid(
    jobs: Sequence[Job], results_directory: Path, worker_count: int | None = None, ray_address: str | None = None
) -> int:
    """
    Execute the jobs that have no result file.

    :param worker_count: The maximum number of concurrent jobs. None is the core count, or unlimited on Ray.
    :return: The number of failed jobs.
    """
    pending_jobs = [job for job in jobs if not job.get_result_path(results_directory).exists()]
    print(f"{len(pending_jobs)} of {len(jobs)} runs pending", flush=True)
    commit, failure_count = get_commit(), 0
    runner = partial(call_in_subprocess, execute_job) if ray_address is None else create_ray_runner(ray_address)
    # Each thread only blocks on a process. Ray has its own queue, so all jobs are submitted to it immediately.
    with ThreadPool(worker_count or (len(jobs) if ray_address else None)) as pool:
        for job, outcome in pool.imap_unordered(partial(try_job, runner), pending_jobs):
            path = job.get_result_path(results_directory)
            if isinstance(outcome, str):
                failure_count += 1
                print(f"{path} failed:\n{outcome}", flush=True)
            else:
                write_result(path, {**outcome, "commit": commit})
                print(f"{path}: {outcome['curve'][-1]}", flush=True)
    return failure_count
