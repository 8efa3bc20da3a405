"""How much more memory this process can take."""

from contextlib import suppress
from pathlib import Path

import psutil

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
# By controller, which cgroup v2 leaves unnamed: the limit's file, and what cannot be reclaimed.
_FILES = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def available_host_memory() -> int:
    """Within the limits of a container or a SLURM job, which the kernel enforces by killing."""
    rooms = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controller, own = line.split(":", 2)
            if controller in _FILES:
                rooms += _rooms(controller, Path(own.lstrip("/")))
    return min(rooms)


def _rooms(controller: str, own: Path) -> list[int]:
    limit_file, held = _FILES[controller]
    rooms = []
    for group in (own, *own.parents):
        folder = CGROUPS / controller / group
        with suppress(OSError, ValueError, KeyError):  # there is no limit at this level
            limit = int((folder / limit_file).read_text())
            used = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            rooms.append(limit - sum(int(used[kind]) for kind in held))
    return rooms
