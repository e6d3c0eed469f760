"""Writes that never damage the previous file, and the version of what is written."""

import errno
import io
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FORMAT_VERSION = 4

PathOrFile = str | Path | io.BufferedIOBase


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This file has format version {version}, and this sb3-ppo-plus reads up to {FORMAT_VERSION}. Upgrade it."
        )


@contextmanager
def write_atomically(destination: PathOrFile, default_suffix: str = "") -> Iterator[io.BufferedIOBase]:
    """Yield a file that replaces ``destination`` only once it is complete and on disk. Paths follow SB3's ``open_path``."""
    if not isinstance(destination, (str, os.PathLike)):
        yield destination
        return
    path = Path(destination)
    if not path.suffix:
        path = Path(f"{path}{default_suffix}")
    while path.is_dir():
        warnings.warn(f"Path '{path}' is a directory. Saving to {path}_2 instead.", stacklevel=4)
        path = Path(f"{path}_2")
    path = path.resolve()
    # A rename needs only the directory's permission. The mode is checked too, since root passes os.access.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "The file is write-protected", str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial_path)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
