"""How code asks for work to be spread over cores or machines without knowing which."""

import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Protocol

from curate.errors import CurateError

CORES: ContextVar[int] = ContextVar("cores", default=1)
"""How many cores the running task may use. Its pool gives it more than one if they would otherwise be idle."""


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a task that raised or crashed."""

    message: str


class Mapper(Protocol):
    def __call__[Item, Result](
        self, task: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> Iterator[Result | Failure]:
        """Yield each item's outcome, in order. Tasks, items and results must be small enough to send to a worker."""


def attempt[Item, Result](task: Callable[[Item], Result], item: Item) -> Result | Failure:
    try:
        return task(item)
    except (CurateError, OSError) as error:
        if disk_is_full(error):
            raise  # No fault of this item, and the next would fare no better.
        return Failure(str(error))
    except MemoryError:
        return Failure("it needs more memory than is free. Use fewer --jobs, or a larger machine.")
    except Exception as error:
        return Failure(f"curate met a fault of its own ({type(error).__name__}: {error}). Please report it.")


def disk_is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_transient(error: CurateError) -> bool:
    """Whether a disk or network caused it. They may be well by the next run, so no kept result should record it."""
    return getattr(error.__cause__, "errno", None) in (errno.EIO, errno.ESTALE, errno.EMFILE)


def in_turn[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item], label: str
) -> Iterator[Result | Failure]:
    """The mapper that needs no workers."""
    return (attempt(task, item) for item in items)


def in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return the result for each item, from the task's `CORES`. This pays where numpy and kernels do the work."""
    items = list(items)
    threads = min(CORES.get(), len(items))
    if threads < 2:
        return list(map(function, items))
    context = copy_context()
    context.run(CORES.set, CORES.get() // threads)
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda item: context.copy().run(function, item), items))
