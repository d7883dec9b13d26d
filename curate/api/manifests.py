"""Opening a manifest from Python."""

from pathlib import Path

from curate.api.arguments import PathLike
from curate.api.boundary import public
from curate.manifest.schema import Manifest
from curate.workflows import cohorts


@public
def read_manifest(manifest: PathLike) -> Manifest:
    """Open a manifest.

    Parameters
    ----------
    manifest : path
        The file that `ingest` wrote, or a consensus.parquet or exported.parquet, which are manifests too.

    Returns
    -------
    Manifest
        Its `to_pandas()` gives a table with absolute paths, which can be filtered and passed to any command.

    Examples
    --------
    >>> table = curate.read_manifest("cohort.parquet").to_pandas()
    >>> sorted(set(table["rater"]))
    ['a', 'b', 'c']
    """
    return cohorts.read_manifest(Path(manifest))
