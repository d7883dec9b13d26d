"""Serving the app on the loopback address."""

import logging
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from curate.errors import UsageError
from curate.reviewing.app import create_app
from curate.reviewing.review import Review

LOOPBACK = "127.0.0.1"


@contextmanager
def serving(review: Review, cohort: str, port: int) -> Iterator[str]:
    """Serve the app for the length of the block, and yield the link that opens it. Port 0 takes any that is free."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise UsageError(f"Port {port} is taken, or not allowed. Choose another, or leave out --port.") from error
    token = secrets.token_urlsafe(24)
    # Requests queue whenever the reviewer scrolls quickly, which is no cause for a warning.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    channels: dict[int, Any] = {}
    server = create_server(create_app(review, cohort, token), channels, sockets=[listener])
    stopping = threading.Event()

    def serve() -> None:
        while not stopping.is_set():
            wasyncore.loop(timeout=0.2, map=channels, count=1)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
    finally:
        stopping.set()
        thread.join()
        server.task_dispatcher.shutdown()
        wasyncore.close_all(channels)
