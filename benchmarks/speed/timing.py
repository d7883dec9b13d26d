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


class Cost(NamedTuple):
    seconds: float
    megabytes: float | None = None
    coordinator_megabytes: float | None = None


def best_of(attempt, repeats=_REPEATS):
    """The quickest of several tries; a slow job gets only one."""
    costs = [attempt()]
    while len(costs) < repeats and sum(cost.seconds for cost in costs) < _ENOUGH_SECONDS:
        costs.append(attempt())
    return min(costs)


def call(function):
    """The cost of a call in this process, and its result."""
    results = []

    def attempt():
        results.clear()
        start = time.perf_counter()
        results.append(function())
        return Cost(time.perf_counter() - start)

    return best_of(attempt), results[0]


def processes(*commands, out=None, repeats=_REPEATS):
    """The cost of these commands, one after another, each time into an empty folder `out`."""

    def attempt():
        if out:
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
        seconds, memory, own = zip(*map(_run, commands))
        return Cost(sum(seconds), max(memory), max(own))

    return best_of(attempt, repeats)


def _run(command):
    with tempfile.TemporaryFile("w+") as log:
        start, peak, own = time.perf_counter(), 0, 0
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        family, ticks = [process], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                # Listing children is slow enough to disturb the job, so it is done less often.
                if (ticks := ticks + 1) % 25 == 0:
                    family = [process, *process.children(recursive=True)]
                if ticks % 5 == 0:
                    sizes = [member.memory_info().rss for member in family]
                    peak, own = max(peak, sum(sizes)), max(own, sizes[0])
            time.sleep(0.002)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()}")
    return seconds, peak / 1e6, own / 1e6
