"""A progress bar in a terminal or notebook, and one plain line in a log."""

import logging
import sys
from collections.abc import Iterable, Iterator

log = logging.getLogger("curate")


def tracked[Item](outcomes: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        log.info("%s: %d to do", label, total)
        yield from outcomes
        return
    from rich.console import Console
    from rich.progress import track

    # A refreshing thread would rule out forked workers.
    yield from track(outcomes, label, total, auto_refresh=False, console=Console(stderr=True), transient=True)
