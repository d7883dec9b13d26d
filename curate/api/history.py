"""The command that clears an output folder's history."""

from pathlib import Path

from curate.api.arguments import PathLike
from curate.api.boundary import command
from curate.results.outcome import Outcome


@command
def prune(folder: PathLike, *, older_than: float = 0.0, dry_run: bool = False) -> Outcome:
    """Delete replaced and withdrawn masks from the history.

    No other command deletes a mask. The current and the stale masks stay, as does any file that was edited.

    Parameters
    ----------
    folder : path
        The output folder of `run`, `fuse` or `export`.
    older_than : float, default 0.0
        Delete only what was moved to the history at least this many days ago.
    dry_run : bool, default False
        Say what would be deleted, and change nothing.

    Returns
    -------
    Outcome
        Its `notes` say what was deleted.

    Examples
    --------
    >>> fused = curate.fuse("cohort.parquet", "fused", method="vote", jobs=1)
    >>> curate.prune(fused.output, older_than=90).notes
    ('There is nothing to delete.',)
    """
    from curate.workflows.prune import prune as workflow

    return workflow(Path(folder), older_than, dry_run)
