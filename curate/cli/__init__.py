"""The command line. It only parses and prints, and imports nothing heavy until a command runs."""

import atexit
import gc
import os


def main() -> None:
    # Cases are spread over the cores, so threads inside numpy would only compete, and they are slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and at exit there is no need to look for any.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from curate.cli.commands import curate

    curate(prog_name="curate")
