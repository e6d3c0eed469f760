"""The command-line interface."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.execution import Job, run_grid
from benchmarks.harness.result_files import REPOSITORY_ROOT, RESULTS_DIRECTORY
from benchmarks.reporting.lqr import render_lqr_table
from benchmarks.reporting.report import write_report
from benchmarks.suites.grids import get_grid_factories
from benchmarks.suites.lqr import create_lqr_runs
from benchmarks.suites.resume import measure_resuming
from benchmarks.suites.speed import measure_speed
from benchmarks.suites.tasks import SEEDS


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY, help="the directory of result files")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="execute the runs of the given grids that have no result file")
    run.add_argument("grids", nargs="+", choices=list(get_grid_factories(RESULTS_DIRECTORY)))
    run.add_argument("--tasks", nargs="+", help="only these tasks")
    run.add_argument("--labels", nargs="+", help="only these agents")
    lqr = commands.add_parser("lqr", help="compare critics and gradients with their closed forms (the paper's Figure 4)")
    protocols = lqr.add_mutually_exclusive_group()
    for name, text in (("quick", "one short seed, printed and not saved"), ("full", "the paper's critic size, more steps")):
        protocols.add_argument(f"--{name}", dest="protocol", action="store_const", const=name, default="reduced", help=text)
    for command in (run, lqr):
        command.add_argument("--seeds", nargs="+", type=int, help="only these seeds")
        command.add_argument("--jobs", type=int, help="the number of concurrent runs (default: the core count)")
        command.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster")
    speed = commands.add_parser("speed", help="time PPO+ and its peers; requires an otherwise idle machine")
    for command in (run, speed):
        command.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    speed.add_argument("--sbx", action="store_true", help="also time SBX's SAC; requires the sbx extra")
    speed.add_argument("--cases", nargs="+", metavar="NAME", help="only these cases; the others keep their results")
    resume = commands.add_parser("resume", help="measure the return on HalfCheetah after resuming from a checkpoint")
    resume.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    commands.add_parser("report", help="regenerate the tables and figures of the docs")
    return parser


def run_selected_jobs(jobs: Sequence[Job], results_directory: Path, args: argparse.Namespace) -> None:
    """Execute the jobs that match ``--tasks``, ``--labels`` and ``--seeds``, deduplicated by result path."""
    filters = {field: values for field in ("task", "label", "seed") if (values := vars(args).get(f"{field}s"))}
    jobs_by_path = {
        job.get_result_path(results_directory): job
        for job in jobs
        if all(getattr(job, field) in values for field, values in filters.items())
    }
    if not jobs_by_path:
        options = " and ".join(f"--{field}s" for field in filters)
        raise SystemExit(f"No run matches {options}." if jobs else "The selected grids have no runs.")
    if failure_count := run_grid(list(jobs_by_path.values()), results_directory, args.jobs, args.ray):
        raise SystemExit(f"{failure_count} of {len(jobs_by_path)} runs failed.")


def main() -> None:
    args = create_parser().parse_args()
    if args.command == "run":
        if args.ray and args.device == "cuda":
            raise SystemExit("--device cuda cannot be combined with --ray: Ray tasks are allocated no GPU.")
        factories = get_grid_factories(args.results)
        runs = [run for name in args.grids for run in factories[name]()]
        run_selected_jobs([replace(run, settings={**run.settings, "device": args.device}) for run in runs], args.results, args)
    elif args.command == "lqr":
        with TemporaryDirectory() as temporary_directory:
            results_directory = Path(temporary_directory) if args.protocol == "quick" else args.results
            run_selected_jobs(create_lqr_runs(args.protocol), results_directory, args)
            print(render_lqr_table(args.protocol, results_directory))
    elif args.command == "speed":
        measure_speed(args.results, args.device, args.sbx, args.cases)
    elif args.command == "resume":
        measure_resuming(args.results, args.seeds)
    else:
        write_report(args.results, REPOSITORY_ROOT)


if __name__ == "__main__":
    main()
