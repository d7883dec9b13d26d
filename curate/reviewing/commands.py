"""The commands that the app runs beside itself, to write masks and pages into the folder."""

import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from curate.errors import CurateError
from curate.results.reviewed import follows_decisions

QUIET_SECONDS = 2
"""The masks follow the decisions once the reviewer has paused for this long."""


class Commands:
    """Runs `curate review --apply` and `curate review --send-back` for the app, one at a time.

    Each runs in a process of its own, so that the app stays quick while a large cohort is written.
    """

    def __init__(self, folder: Path, manifest: Path) -> None:
        self._folder, self._manifest = folder, manifest
        self._runner = ThreadPoolExecutor(1)
        self._timer: threading.Timer | None = None
        self.problem = ""
        """Why the masks could not follow the decisions, or nothing if they could."""

    def apply_soon(self) -> None:
        """Have the folder's masks follow decisions.csv once the reviewer pauses."""
        self._cancel_timer()
        self._timer = threading.Timer(QUIET_SECONDS, self._runner.submit, [self._apply])
        self._timer.start()

    def send_back(self) -> Sequence[str]:
        """Write each rater's page, and return sentences on what was written."""
        return self._runner.submit(self._run, "--send-back").result()

    def close(self) -> None:
        """Wait for the command that is running, and drop those that have not begun."""
        self._cancel_timer()
        self._runner.shutdown(cancel_futures=True)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()

    def _apply(self) -> None:
        try:
            if not follows_decisions(self._folder):
                self._run("--apply")
        except CurateError as error:
            self.problem = f"Your decisions are saved, but the masks have not followed them. {error}"
        else:
            self.problem = ""

    def _run(self, option: str) -> list[str]:
        """Run the command, and return its notes. Its own session keeps it from the Ctrl+C that ends the app."""
        command = [sys.executable, "-P", "-m", "curate", "review", str(self._folder), "--manifest", str(self._manifest)]
        done = subprocess.run([*command, option, "--json"], capture_output=True, check=False, start_new_session=True)
        summary = json.loads(done.stdout or '{"error": "The command stopped. Run `curate review --apply` to see why."}')
        if "error" in summary:
            raise CurateError(summary["error"])
        return [*summary["notes"], *(failure["message"] for failure in summary["failed"])]
