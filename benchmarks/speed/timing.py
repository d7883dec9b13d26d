"""Wall time, and the peak memory of a process with all its children."""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CURATE = Path(sys.executable).with_name("curate")
PATTERNS = ("--masks", "{case}/rater-{rater}.nii.gz", "--images", "{case}/image.nii.gz")
_ENOUGH_SECONDS, _REPEATS = 6, 5
"""A job is tried again until it has taken this long in all, or has been tried this often."""
_POLL_SECONDS = 0.002
_POLLS_PER_READING, _POLLS_PER_LISTING = 5, 25
"""Reading the memory, and still more listing the children, is slow enough to disturb the job if done too often."""


class Cost(NamedTuple):
    seconds: float
    megabytes: float | None = None
    coordinator_megabytes: float | None = None


def best_of(attempt, repeats=_REPEATS):
    """Return the cost of the quickest of several tries. A slow job gets only one."""
    costs = [attempt()]
    while len(costs) < repeats and sum(cost.seconds for cost in costs) < _ENOUGH_SECONDS:
        costs.append(attempt())
    return min(costs)


def time_call(function):
    """Return the cost of a call in this process, and its result."""
    results = []

    def attempt():
        results.clear()
        start = time.perf_counter()
        results.append(function())
        return Cost(time.perf_counter() - start)

    return best_of(attempt), results[0]


def time_commands(*commands, out=None, repeats=_REPEATS):
    """Return the cost of these commands, one after another. The folder `out` is emptied before each try."""

    def attempt():
        if out:
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
        seconds, memory, coordinator_memory = zip(*map(_run, commands))
        return Cost(sum(seconds), max(memory), max(coordinator_memory))

    return best_of(attempt, repeats)


def _run(command):
    """Run one command, and return its cost."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        family = [process]
        polls = peak = coordinator_peak = 0
        while process.poll() is None:
            polls += 1
            with suppress(psutil.Error):
                if polls % _POLLS_PER_LISTING == 0:
                    family = [process, *process.children(recursive=True)]
                if polls % _POLLS_PER_READING == 0:
                    sizes = [member.memory_info().rss for member in family]
                    peak, coordinator_peak = max(peak, sum(sizes)), max(coordinator_peak, sizes[0])
            time.sleep(_POLL_SECONDS)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()}")
    return Cost(seconds, peak / 1e6, coordinator_peak / 1e6)
