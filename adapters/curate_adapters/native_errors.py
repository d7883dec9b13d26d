"""Noticing damaged pixels that libtiff, libjpeg and ITK only print about, and then return as if they were sound."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from curate.errors import InputError

_STDERR = 2
_ONE_AT_A_TIME = threading.RLock()
_DAMAGE = re.compile(rb"Decode\w*: |JPEGLib: |Corrupt JPEG data: (?!\d+ extraneous)")
"""These messages are about pixels.

Others, about odd tags or padding before a JPEG marker, are common in sound files.
"""


@contextmanager
def capture_native_stderr() -> Iterator[None]:
    """Keep what native code prints away from the terminal, and raise an error if it reported damaged pixels."""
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
