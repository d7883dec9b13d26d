"""Spreading tasks over a pool, so that one that kills its worker costs only itself."""

import gc
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, contextmanager

from curate.execution.options import ExecutionOptions
from curate.execution.pools import DaskPool, LocalPool, Pool
from curate.execution.progress import tracked
from curate.execution.resources import affordable_jobs
from curate.tasks import Failure, Mapper, attempt, disk_is_full, in_turn

CRASHED = Failure("its worker crashed or ran out of memory, also when it ran alone. Check its files and the memory.")

_LARGEST_BATCH = 16
_BATCHES_AHEAD = 8


@contextmanager
def workers(options: ExecutionOptions, task_bytes: int = 0) -> Iterator[Mapper]:
    jobs, scheduler = options.jobs, options.scheduler
    if scheduler is None and multiprocessing.current_process().daemon:
        yield in_turn  # A worker of somebody else's pool may not start processes.
        return
    pool: Pool = LocalPool(jobs or affordable_jobs(task_bytes)) if scheduler is None else DaskPool(scheduler)

    def run[Item, Result](
        task: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> Iterator[Result | Failure]:
        return tracked(_spread(pool, task, items), len(items), label) if items else iter(())

    with closing(pool):
        yield run


def _spread[Item, Result](
    pool: Pool, task: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result | Failure]:
    size = min(len(items) // (pool.size * _BATCHES_AHEAD) + 1, _LARGEST_BATCH)
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    running: deque[Future[list[Result | Failure]]] = deque()
    for index, batch in enumerate(batches):
        ahead = pool.size * _BATCHES_AHEAD  # A cluster may have grown.
        running.extend(_submit(pool, task, later) for later in batches[index + len(running) : index + ahead])
        if (outcomes := _outcomes(pool, running.popleft())) is None:
            # Any running task may have killed the worker: only a task that runs alone can be blamed.
            for future in running:
                future.cancel()
            running.clear()
            outcomes = [(_outcomes(pool, _submit(pool, task, [item])) or [CRASHED])[0] for item in batch]
        yield from outcomes


def _submit[Item, Result](
    pool: Pool, task: Callable[[Item], Result], batch: Sequence[Item]
) -> Future[list[Result | Failure]]:
    try:
        return pool.executor().submit(_attempt_each, task, batch)
    except BrokenExecutor as error:
        lost: Future[list[Result | Failure]] = Future()
        lost.set_exception(error)
        return lost


def _outcomes[Result](pool: Pool, future: Future[list[Result | Failure]]) -> list[Result | Failure] | None:
    try:
        return future.result()
    except Exception as error:
        if disk_is_full(error):
            raise
        pool.recover(error)
        return None


def _attempt_each[Item, Result](task: Callable[[Item], Result], batch: Sequence[Item]) -> list[Result | Failure]:
    outcomes = []
    for item in batch:
        outcomes.append(attempt(task, item))
        gc.collect(1)  # The collector counts objects, not bytes, and one cycle may hold a volume.
    return outcomes
