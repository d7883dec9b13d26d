"""How many workers this process can really afford."""

from collections.abc import Iterator
from pathlib import Path

_WORKER_BYTES = 400e6
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By controller, which version 2 of cgroups does not name."""


def affordable_jobs(task_bytes: int = 0) -> int:
    """One worker a core, within affinity and container quotas, and no more than the largest case leaves room for."""
    import loky
    import psutil

    memory = min([psutil.virtual_memory().available, *memory_limits()])
    return max(1, int(min(loky.cpu_count(), memory // (_WORKER_BYTES + task_bytes))))


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """Those of this process's cgroup and all above it: containers set one at the top, Slurm and systemd further in."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            own = Path(group.lstrip("/"))
            for level in (own, *own.parents):
                file = root / "sys/fs/cgroup" / controller / level / _LIMIT_FILES[controller]
                if file.exists() and (limit := file.read_text().strip()).isdigit():
                    yield int(limit)
