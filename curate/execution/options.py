"""The user's choices of where and how tasks run."""

from dataclasses import dataclass
from typing import Any

from curate.errors import UsageError

_LONGEST_TIME_LIMIT = 30 * 24 * 3600
"""Thirty days, in seconds. The timers of some systems cannot count much further."""


@dataclass(frozen=True)
class ExecutionOptions:
    jobs: int | None = None
    """The number of worker processes. None starts as many as the cores and the memory allow."""
    scheduler: Any = None
    """A Dask client, or the address of a Dask scheduler. None runs the tasks on this machine."""
    time_limit: float | None = None
    """The seconds after which a task's worker is ended, and the task has failed. None sets no limit."""

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"--jobs must be at least 1, not {self.jobs}.")
        if self.time_limit is not None and not 0 < self.time_limit <= _LONGEST_TIME_LIMIT:
            raise UsageError(f"--time-limit must be above 0 seconds and within 30 days, not {self.time_limit:g}.")
