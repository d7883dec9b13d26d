"""Tasks for workers. They lie apart, so that a new worker need not import all that the tests do."""

import os
import signal

from curate.errors import InputError
from curate.tasks import CORES


def fragile(number):
    if number in (3, 40):
        os.kill(os.getpid(), signal.SIGKILL)
    if number == 5:
        raise InputError("five is bad")
    if number == 6:
        raise MemoryError
    return number * number


def endless(number):
    # This loop is compiled and holds the interpreter's lock, so no signal handler would ever run.
    return sum(range(10**15)) if number == 2 else number


def process_id(_):
    return os.getpid()


def cores(_):
    return CORES.get()
