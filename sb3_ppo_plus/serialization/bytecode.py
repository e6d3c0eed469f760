"""
Prevents the execution of another Python version's bytecode, which would crash the interpreter.

SB3 saves a function or class as bytecode if it cannot be imported by name: a lambda, a closure, or one in the main script.
"""

import base64
import re
import sys
from typing import Any


def override_foreign_bytecode(data: dict[str, Any], system_info: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """
    :param data: The attributes of a saved model, as JSON values.
    :param overrides: The attributes that ``load`` was given.
    :return: The ``overrides`` of the attributes that hold another version's bytecode. All of those must have one.
    """
    current_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    saved_version = next(iter(re.findall(r"Python: (\d+\.\d+)", system_info)), current_version)
    if saved_version == current_version:
        return {}
    pickles = {name: value.get(":serialized:", "") for name, value in data.items() if isinstance(value, dict)}
    names = [name for name, pickle in pickles.items() if b"CodeType" in base64.b64decode(pickle)]
    if missing := [name for name in names if name not in overrides]:
        raise ValueError(
            f"Cannot load {' and '.join(missing)}: saved as Python {saved_version} bytecode, and this is Python "
            f"{current_version}. Pass {', '.join(f'{name}=...' for name in missing)} to PPOPlus.load()."
        )
    return {name: overrides[name] for name in names}
