"""The user's choices of where and how tasks run."""

from dataclasses import dataclass
from typing import Any

from curate.errors import UsageError


@dataclass(frozen=True)
class ExecutionOptions:
    jobs: int | None = None
    """The number of worker processes. None starts as many as the cores and the memory allow."""
    scheduler: Any = None
    """A Dask client, or the address of a Dask scheduler. None runs the tasks on this machine."""

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"--jobs must be at least 1, not {self.jobs}.")
