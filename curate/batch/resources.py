"""How many workers this process can really afford."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from curate.manifest.row import CaseRows

_WORKER_BYTES = 400e6
_BYTES_PER_VOXEL = 12
_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def affordable_jobs(cases: Sequence[CaseRows] = ()) -> int:
    """One worker a core, within affinity and container quotas, and no more than the largest case leaves room for."""
    import loky
    import psutil

    voxels = max((math.prod(row.shape) for case in cases for row in case.rows[:1] if row.shape), default=0)
    limits = [path.read_text().strip() for path in _CGROUP_LIMITS if path.exists()]
    memory = min([psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdigit())])
    return max(1, int(min(loky.cpu_count(), memory // (_WORKER_BYTES + voxels * _BYTES_PER_VOXEL))))
