"""Where tasks run: in local processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor
from typing import Any, Protocol

from curate.errors import CurateError, UsageError

_LOST = "The Dask scheduler was lost. Start it again and repeat the command to resume."


class Pool(Protocol):
    @property
    def size(self) -> int: ...

    def executor(self) -> Executor: ...

    def recover(self, error: Exception) -> None:
        """Be ready for new tasks if the error means that a worker died, or else raise."""

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._executor: ProcessPoolExecutor | None = None

    def executor(self) -> Executor:
        if self._executor is None:
            self._executor = ProcessPoolExecutor(self.size, _context(), _start_worker, (os.getpid(),))
        return self._executor

    def recover(self, error: Exception) -> None:
        if not isinstance(error, BrokenExecutor):
            raise error
        self.close()

    def close(self) -> None:
        if self._executor is not None:
            # Without this, Ctrl-C would wait for running cases. `kill_workers` is public only from Python 3.14.
            for process in list(self._executor._processes.values()):
                process.terminate()
            self._executor.shutdown(cancel_futures=True)
            self._executor = None


class DaskPool:
    def __init__(self, scheduler: Any) -> None:
        """From a scheduler's address, or from a client that stays the caller's to close."""
        self._owned = isinstance(scheduler, str)
        self._client = _connect(scheduler) if self._owned else scheduler

    @property
    def size(self) -> int:
        # Clusters that grow with demand must see some before they have a worker.
        try:
            return max(int(sum(self._client.nthreads().values())), 2)
        except (OSError, RuntimeError, AttributeError) as error:
            raise CurateError(_LOST) from error

    def executor(self) -> Executor:
        executor: Executor = self._client.get_executor(pure=False)
        return executor

    def recover(self, error: Exception) -> None:
        from distributed import KilledWorker

        if self._client.status != "running":
            raise CurateError(_LOST)
        if not isinstance(error, KilledWorker | CancelledError):
            raise CurateError(
                f"The Dask cluster cannot run curate's tasks ({error}). Install the same curate on all its machines."
            ) from error

    def close(self) -> None:
        if self._owned:
            self._client.close()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port

        get_address_host_port(address)  # A client that fails on this takes minutes to close.
        return Client(address, set_as_default=False)
    except ImportError as error:
        raise UsageError("--scheduler needs Dask. Install curate with its extra: pip install '.[dask]'") from error
    except (OSError, ValueError) as error:
        raise CurateError(f"No Dask scheduler answers at {address}. Check the address. ({error})") from error


def _context() -> Any:
    """Neither way of starting workers runs the caller's script again, so it needs no main guard."""
    if sys.platform == "linux" and threading.active_count() == 1:
        return multiprocessing.get_context("fork")
    from loky.backend import get_context

    return get_context("loky")


def _start_worker(coordinator: int) -> None:
    from threadpoolctl import threadpool_limits

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # The variables reach the libraries that are not loaded yet.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"
    threadpool_limits(1)
    if os.name == "posix":
        threading.Thread(target=_die_with, args=(coordinator,), daemon=True).start()


def _die_with(coordinator: int) -> None:
    while os.getppid() == coordinator:
        time.sleep(0.2)
    os._exit(1)
