"""How many workers this process can really afford."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from curate.manifest.row import CaseRows

_WORKER_BYTES = 400e6
_BYTES_PER_VOXEL = 12
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By controller, which version 2 of cgroups does not name."""


def affordable_jobs(cases: Sequence[CaseRows] = ()) -> int:
    """One worker a core, within affinity and container quotas, and no more than the largest case leaves room for."""
    import loky
    import psutil

    voxels = max((math.prod(row.shape) for case in cases for row in case.rows[:1] if row.shape), default=0)
    memory = min([psutil.virtual_memory().available, *memory_limits()])
    return max(1, int(min(loky.cpu_count(), memory // (_WORKER_BYTES + voxels * _BYTES_PER_VOXEL))))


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
