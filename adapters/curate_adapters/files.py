"""What every format needs of its files: their names, a cache by their state, and noticing that they are damaged."""

import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from curate.errors import InputError
from curate.formats import Source

PADDING = 2**10
"""Fewer bytes than this may follow the last voxel. More show that a header has the wrong size or type."""

TOO_LONG = "it holds more voxels than its header says. Correct the size and type there, or export it again."
CUT_OFF = "it ends before its last voxel. Copy or export it again."

_BEST_RATIO = 1040
"""No deflate stream unpacks to more than this many times its size."""

_STDERR = 2
_ONE_AT_A_TIME = threading.RLock()
_DAMAGE = re.compile(rb"Decode\w*: |JPEGLib: |Corrupt JPEG data: (?!\d+ extraneous)")
"""These messages are about pixels. Others, about odd tags or padding in a JPEG, are common in sound files."""


def only_file(source: Source) -> Path:
    """Return the file of a source that must have just one."""
    if len(source.files) > 1:
        raise InputError(
            f"it is {len(source.files)} {source.format} files, and only pictures can be stacked as slices."
        )
    return source.files[0]


def output_path(stem: Path, suffix: str, *others: str) -> Path:
    """Return the stem, dots and all, plus `suffix` unless it already ends in one of these. Its folder is made."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    return stem if stem.name.lower().endswith((suffix, *others)) else stem.with_name(stem.name + suffix)


def check_length(size: int, file: Path, compressed: bool) -> None:
    """Refuse a header that promises more bytes than its file can hold, before any memory is spent on them."""
    if size > file.stat().st_size * (_BEST_RATIO if compressed else 1):
        raise InputError(CUT_OFF)


def cached_by_file[**Arguments, Result](
    count: int,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return a decorator that keeps the last `count` results while the file in the last argument is unchanged."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        cached = lru_cache(count)(lambda arguments, *state: function(*arguments))

        def current(*arguments: Any) -> Result:
            state = arguments[-1].stat()
            return cached(arguments, state.st_ino, state.st_mtime_ns, state.st_ctime_ns, state.st_size)

        return current

    return decorate


@contextmanager
def capture_native_stderr() -> Iterator[None]:
    """Keep what native code prints away from the terminal, and raise an error if it reported damaged pixels.

    libtiff, libjpeg and ITK only print about such pixels, and then return them as if they were sound.
    """
    with _ONE_AT_A_TIME, tempfile.TemporaryFile() as printed:
        terminal = os.dup(_STDERR)
        try:
            os.dup2(printed.fileno(), _STDERR)
            yield
        finally:
            os.dup2(terminal, _STDERR)
            os.close(terminal)
        printed.seek(0)
        if _DAMAGE.search(printed.read(2**16)):
            raise InputError("its compressed pixels are damaged. Copy or export it again.")
