"""Spreading tasks over a pool, so that a task that kills its worker, or never ends, costs only itself."""

import faulthandler
import gc
import logging
import multiprocessing
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from dataclasses import dataclass

from curate.errors import UsageError
from curate.execution.options import ExecutionOptions
from curate.execution.pools import DaskPool, LocalPool, Pool
from curate.execution.resources import affordable_jobs
from curate.tasks import CORES, Failure, Mapper, attempt, disk_is_full, in_turn

type Outcomes[Result] = list[Result | Failure]

CRASHED = Failure("its worker crashed or ran out of memory, also when it ran alone. Check its files and the memory.")

_LARGEST_BATCH = 16
"""Items travel in batches, which saves messages. A crash costs a batch's work, so they stay small."""
_BATCHES_AHEAD = 8
"""The batches that are sent ahead for each worker: enough to keep it busy while an earlier one is awaited."""
_MOST_THREADS = 8
"""More threads in one worker would wait for Python's lock, and only add memory."""


@contextmanager
def workers(options: ExecutionOptions, task_bytes: int = 0) -> Iterator[Mapper]:
    """Yield a mapper that runs on workers. `task_bytes` is the memory that the largest task needs."""
    pool: Pool
    if options.scheduler is not None:
        pool = DaskPool(options.scheduler)
    elif not multiprocessing.current_process().daemon:
        pool = LocalPool(options.jobs or affordable_jobs(task_bytes))
    else:
        # This is a worker of somebody else's pool, and may start no processes.
        if options.time_limit is not None:
            raise UsageError("--time-limit needs workers, which a daemonic process cannot start. Leave it out here.")
        yield in_turn
        return
    try:
        yield _PoolMapper(pool, options.time_limit)
    except BaseException:
        pool.close(finished=False)
        raise
    pool.close(finished=True)


@dataclass(frozen=True)
class _PoolMapper:
    pool: Pool
    time_limit: float | None

    def __call__[Item, Result](
        self, task: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> Iterator[Result | Failure]:
        if not items:
            return iter(())
        batch_size = min(len(items) // (self.pool.size * _BATCHES_AHEAD) + 1, _LARGEST_BATCH)
        batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
        # The workers start at once, so that the caller may do something else before it asks for the outcomes.
        sent = deque(self._submit_ahead(task, batches, 0, 0))
        return _with_progress(self._collect(task, batches, sent), len(items), label)

    def _submit_ahead[Item, Result](
        self, task: Callable[[Item], Result], batches: Sequence[Sequence[Item]], awaited: int, sent: int
    ) -> Iterator[Future[Outcomes[Result]]]:
        # The size is asked for each time, since a cluster may have grown.
        for index in range(awaited + sent, min(awaited + self.pool.size * _BATCHES_AHEAD, len(batches))):
            # Fewer batches than workers leave cores idle from the start, and the last batch soon finds one idle.
            cores = max(self.pool.local_cores // len(batches), 2 if index == len(batches) - 1 else 1)
            yield self._submit(task, batches[index], min(cores, self.pool.local_cores, _MOST_THREADS))

    def _collect[Item, Result](
        self, task: Callable[[Item], Result], batches: Sequence[Sequence[Item]], sent: deque[Future[Outcomes[Result]]]
    ) -> Iterator[Result | Failure]:
        """Yield the items' outcomes in order."""
        for index, batch in enumerate(batches):
            sent.extend(self._submit_ahead(task, batches, index, len(sent)))
            outcomes = self._await(sent.popleft())
            if outcomes is None:
                # Any running task may have killed the worker, so only a task that runs alone can be blamed.
                for future in sent:
                    future.cancel()
                sent.clear()
                outcomes = [self._run_alone(task, item) for item in batch]
            yield from outcomes

    def _run_alone[Item, Result](self, task: Callable[[Item], Result], item: Item) -> Result | Failure:
        start = time.monotonic()
        outcomes = self._await(self._submit(task, [item]))
        if outcomes is not None:
            return outcomes[0]
        if self.time_limit is not None and time.monotonic() - start >= self.time_limit:
            return Failure(f"it took longer than {self.time_limit:g} seconds. Check its files, or raise --time-limit.")
        return CRASHED

    def _submit[Item, Result](
        self, task: Callable[[Item], Result], batch: Sequence[Item], cores: int = 1
    ) -> Future[Outcomes[Result]]:
        try:
            return self.pool.executor().submit(_attempt_each, task, batch, self.time_limit, cores)
        except BrokenExecutor as error:
            lost: Future[Outcomes[Result]] = Future()
            lost.set_exception(error)
            return lost

    def _await[Result](self, future: Future[Outcomes[Result]]) -> Outcomes[Result] | None:
        """Return a batch's outcomes, or None if a worker died first."""
        try:
            return future.result()
        except Exception as error:
            if disk_is_full(error):
                raise
            self.pool.recover(error)
            return None


def _attempt_each[Item, Result](
    task: Callable[[Item], Result], batch: Sequence[Item], time_limit: float | None, cores: int
) -> Outcomes[Result]:
    outcomes = []
    for item in batch:
        with _exiting_after(time_limit), CORES.set(cores):
            outcomes.append(attempt(task, item))
        # The collector starts by the number of objects, not their size, and a single cycle may hold a volume.
        gc.collect(1)
    return outcomes


@contextmanager
def _exiting_after(seconds: float | None) -> Iterator[None]:
    """End this process if the block takes longer. Unlike a signal, faulthandler's timer also ends compiled code."""
    if seconds is None:
        yield
        return
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(seconds, file=nowhere, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def _with_progress[Item](outcomes: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """Pass the outcomes on, with a progress bar in a terminal or notebook, and one plain line in a log."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        logging.getLogger("curate").info("%s: %d to do", label, total)
        yield from outcomes
        return
    from rich.console import Console
    from rich.progress import track

    # A thread that refreshes the bar would rule out forked workers.
    yield from track(outcomes, label, total, auto_refresh=False, console=Console(stderr=True), transient=True)
