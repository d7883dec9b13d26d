"""`curate prune`: deleting the masks that earlier runs moved to an output folder's history."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

from curate.errors import UsageError
from curate.execution.ledger import COPY
from curate.execution.store import HISTORY, time_of_run
from curate.files import STATE
from curate.results.job import DECODED, open_folder
from curate.results.outcome import Outcome
from curate.text import counted

_SECONDS_A_DAY = 24 * 3600


def prune(output: Path, older_than: float, dry_run: bool) -> Outcome:
    """Delete the history of the runs that are at least `older_than` days old. Files that were edited or added stay."""
    if not older_than >= 0:
        raise UsageError(f"--older-than must be 0 days or more, not {older_than:g}.")
    if not ((output / STATE).is_dir() or (output / COPY).is_file()):
        raise UsageError(f"{output} is no output folder. Give the folder that holds the masks and their {HISTORY}.")
    notes, expired = [], []
    with open_folder(output, dry_run) as store:
        now = datetime.now(UTC)
        for run, files in store.history_by_run().items():
            if older_than and (now - time_of_run(run)).total_seconds() < older_than * _SECONDS_A_DAY:
                continue
            ours = list(filter(store.is_ours, files))
            notes.append(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(ours), 'file')} in {HISTORY}/{run}.")
            if not dry_run:
                expired += files
                for name in ours:
                    store.unlink(name)
        if not dry_run:
            # It may hold the masks of cases that have left the cohort.
            shutil.rmtree(store.folder / DECODED, ignore_errors=True)
            # The ledger is written last, since on a full disk it needs the room that was just made.
            notes += store.remove(HISTORY, expired)
    return Outcome(store.folder, 0, notes=tuple(notes or ["There is nothing to delete."]), dry_run=dry_run)
