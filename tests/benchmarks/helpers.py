from dataclasses import asdict

from benchmarks.harness.result_files import write_result
from benchmarks.harness.runs import Run


def write_run(results_directory, label, task, seed, returns_by_step, seconds=1, hardware="CPU A"):
    """Write a synthetic result whose step budget is the last key of returns_by_step."""
    run = Run(label, "ppo_plus", task, seed, max(returns_by_step))
    curve = [{"steps": steps, "seconds": seconds, "return": value} for steps, value in returns_by_step.items()]
    write_result(run.get_result_path(results_directory), {**asdict(run), "hardware": hardware, "curve": curve})


def parse_rows(table):
    """Return the cells of each body row of a Markdown table."""
    return [line.removeprefix("| ").removesuffix(" |").split(" | ") for line in table.splitlines()[2:]]
