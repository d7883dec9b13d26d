"""Where tasks run: in processes on this machine, or on a Dask cluster."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor
from multiprocessing.context import BaseContext
from typing import Any

from curate.errors import CurateError, UsageError

_SCHEDULER_LOST = "The Dask scheduler was lost. Start it again and repeat the command to resume."

_IDLE_SECONDS = 20
"""How long local workers wait for another command. That spares a script the imports of new ones for each call."""
_idle: dict[tuple[int, int], tuple[ProcessPoolExecutor, threading.Timer]] = {}
"""The workers that wait for the next pool of their size. A process that the user forks must start its own, so they go
by process id and size."""

type Pool = LocalPool | DaskPool


class LocalPool:
    def __init__(self, size: int) -> None:
        self.size = size
        """The number of tasks that can run at once."""
        self.local_cores = size
        """The number of cores that one task can reach with threads."""
        self._key = os.getpid(), size
        self._executor: ProcessPoolExecutor | None = None

    def executor(self) -> Executor:
        if self._executor is None:
            self._executor = self._take_idle() or ProcessPoolExecutor(
                self.size, _start_method(), _prepare_worker, (os.getpid(),)
            )
        return self._executor

    def recover(self, error: Exception) -> None:
        """Get ready for new tasks if the error means that a worker died. Raise if it means anything else."""
        if not isinstance(error, BrokenExecutor):
            raise error
        self.close(finished=False)

    def close(self, finished: bool) -> None:
        """Give the workers up. Unless all their tasks have `finished`, those that are still running are lost."""
        executor, self._executor = self._executor, None
        if executor and finished:
            self._end_idle()
            timer = threading.Timer(_IDLE_SECONDS, self._end_idle)
            timer.daemon = True
            _idle[self._key] = executor, timer
            timer.start()
        elif executor:
            executor.terminate_workers()

    def _take_idle(self) -> ProcessPoolExecutor | None:
        executor, timer = _idle.pop(self._key, (None, None))
        if timer:
            timer.cancel()
        return executor

    def _end_idle(self) -> None:
        if executor := self._take_idle():
            executor.shutdown()


def _start_method() -> BaseContext:
    """Return how to start workers. Neither way runs the caller's script again, so scripts need no main guard.

    Forking is the quicker, but it copies every lock that another thread holds, which can then never be released. The
    system is asked for the number of threads, since Python does not know those that libraries start.
    """
    if sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1:  # noqa: PTH208
        return multiprocessing.get_context("fork")
    from loky.backend import get_context

    context: BaseContext = get_context("loky")
    return context


def _prepare_worker(coordinator: int) -> None:
    """Leave Ctrl-C to the coordinator, keep to one core, and end when the coordinator does."""
    from threadpoolctl import threadpool_limits

    # Collecting garbage among the coordinator's objects would make the system copy all their memory.
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # The variables limit the libraries that are loaded later, and threadpoolctl those that are loaded already.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"
    threadpool_limits(1)
    if os.name == "posix":
        threading.Thread(target=_exit_after, args=(coordinator,), daemon=True).start()


def _exit_after(coordinator: int) -> None:
    # A process whose parent has died is given another parent.
    while os.getppid() == coordinator:
        time.sleep(0.2)
    os._exit(1)


class DaskPool:
    """Offers what `LocalPool` does, on a cluster."""

    local_cores = 1

    def __init__(self, scheduler: Any) -> None:
        """Connect to a scheduler's address, or use a client, which then stays the caller's to close."""
        self._owns_client = isinstance(scheduler, str)
        self._client = _connect(scheduler) if self._owns_client else scheduler

    @property
    def size(self) -> int:
        try:
            threads = int(sum(self._client.nthreads().values()))
        except (OSError, RuntimeError, AttributeError) as error:
            raise CurateError(_SCHEDULER_LOST) from error
        # A cluster that grows with demand must be sent some tasks before it has a worker.
        return max(threads, 2)

    def executor(self) -> Executor:
        executor: Executor = self._client.get_executor(pure=False)
        return executor

    def recover(self, error: Exception) -> None:
        from distributed import KilledWorker

        if self._client.status != "running":
            raise CurateError(_SCHEDULER_LOST)
        if not isinstance(error, KilledWorker | CancelledError):
            raise CurateError(
                f"The Dask cluster cannot run curate's tasks ({error}). Install the same curate on all its machines."
            ) from error

    def close(self, finished: bool) -> None:
        if self._owns_client:
            self._client.close()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port

        # The address is checked first, since a client that fails on a malformed one takes minutes to close.
        get_address_host_port(address)
        return Client(address, set_as_default=False)
    except ImportError as error:
        raise UsageError("--scheduler needs Dask. Install curate with its extra: pip install '.[dask]'") from error
    except (OSError, ValueError) as error:
        raise CurateError(f"No Dask scheduler answers at {address}. Check the address. ({error})") from error
