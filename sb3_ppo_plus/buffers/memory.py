"""How much memory the process can still allocate."""

from contextlib import suppress
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# By controller name, the files of the limit and of the usage, and the entry of memory.stat that counts reclaimable cache.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_bytes() -> int:
    """Return the free memory, or less under the limit of a container or a batch job, which psutil does not report."""
    available = [psutil.virtual_memory().available]
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        # The limits of a group's ancestors apply too.
        for ancestor in (Path(group), *Path(group).parents) if controller in CGROUP_FILES else ():
            # A group without a limit has no such file, or has "max" in it.
            with suppress(OSError, ValueError):
                available.append(_read_headroom(CGROUP_ROOT / controller / ancestor.relative_to("/"), controller))
    return min(available)


def _read_headroom(directory: Path, controller: str) -> int:
    limit_file, usage_file, cache_entry = CGROUP_FILES[controller]
    headroom = int((directory / limit_file).read_text()) - int((directory / usage_file).read_text())
    with suppress(OSError):
        statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
        headroom += int(statistics.get(cache_entry, 0))
    return headroom
