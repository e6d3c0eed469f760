"""Reads and writes result files."""

import json
from pathlib import Path
from typing import Any

from sb3_ppo_plus.serialization.files import write_atomically

REPOSITORY_ROOT = Path(__file__).parents[2]
RESULTS_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "results"

Result = dict[str, Any]


def write_result(path: Path, result: Result) -> None:
    """Write atomically, because an existing file marks its run as finished."""
    with write_atomically(path) as file:
        file.write(f"{json.dumps(result)}\n".encode())


def read_result(path: Path) -> Result:
    """Return the parsed file, or an empty dict if ``path`` does not exist."""
    return json.loads(path.read_text()) if path.exists() else {}


def read_runs(results_directory: Path) -> list[Result]:
    """Return the results of all training runs, sorted by path."""
    return [read_result(path) for path in sorted(results_directory.glob("*/*.json"))]
