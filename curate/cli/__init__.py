"""The command line. It only parses and prints, and imports nothing heavy until a command runs."""

import atexit
import gc
import os


def main() -> None:
    # Cases are spread over the cores, so threads inside numpy would only compete, and they are slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator would start a thread too, and only a process without threads can fork its workers.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    # Importing libraries makes many objects and no garbage, so collecting it then, or at exit, only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from curate.cli.commands import curate

    curate(prog_name="curate")
