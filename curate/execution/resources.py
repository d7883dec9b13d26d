"""How many workers the cores and the memory that this process may use can hold."""

from collections.abc import Iterator
from pathlib import Path

_WORKER_BYTES = 400e6
"""What a worker takes before its first task, with all libraries loaded."""
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""The file that holds a cgroup's memory limit, by controller. Version 2 of cgroups gives its controller no name."""


def affordable_jobs(task_bytes: int) -> int:
    """Return one worker for each usable core, or fewer if the memory cannot hold as many tasks of this size."""
    import loky
    import psutil

    memory = min([psutil.virtual_memory().available, *memory_limits()])
    fitting = int(memory // (_WORKER_BYTES + task_bytes))
    return max(1, min(int(loky.cpu_count()), fitting))


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the limits of this process's cgroup and of all above it.

    Containers set their limit at the top, and Slurm and systemd set theirs further in.
    """
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _LIMIT_FILES:
            continue
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            file = root / "sys/fs/cgroup" / controller / level / _LIMIT_FILES[controller]
            limit = file.read_text().strip() if file.exists() else ""
            if limit.isdigit():
                yield int(limit)
