"""The table of the hardware, versions and commit of every result."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.result_files import Result, read_result
from benchmarks.reporting.markdown import render_table


def iterate_measurements(results_directory: Path) -> Iterator[tuple[str, Result]]:
    """Yield the description and the result of each run and of each speed case."""
    for path in sorted(results_directory.rglob("*.json")):
        result = read_result(path)
        if "label" in result:
            # A time-limited run stops before its step budget.
            yield result["label"] + (f" at {result['steps']:,}" if result["seconds"] is None else ""), result
        elif path.stem.startswith("speed_"):
            cases = result.pop("training", {}) | result
            yield from ((f"{path.stem} ({name})", case) for name, case in cases.items())
        else:
            yield path.stem.split("_seed")[0], result


def render_provenance_table(results_directory: Path) -> str:
    descriptions_by_source = defaultdict(set)
    for description, result in iterate_measurements(results_directory):
        versions = ", ".join(f"{name} {version}" for name, version in result["versions"].items())
        descriptions_by_source[result["hardware"], versions, result["commit"]].add(description)
    rows = (["; ".join(sorted(descriptions)), *source] for source, descriptions in descriptions_by_source.items())
    return render_table(["Results", "Hardware", "Versions", "Commit"], rows)
