"""Opening the manifest that a command was given, and refusing one that it cannot work on."""

from pathlib import Path

from curate.errors import InputError, UsageError
from curate.files import STATE
from curate.manifest.row import CaseRows
from curate.manifest.schema import Manifest

type ManifestSource = Path | Manifest
"""A manifest's file, or a manifest that is in memory already."""

_MANIFESTS = ("consensus.parquet", "manifest.parquet", "exported.parquet")


def read_manifest(path: Path) -> Manifest:
    """Read a manifest. If `path` is an output folder, the error lists the manifests in it."""
    if (path / STATE).is_dir():
        held = [str(path / name) for name in _MANIFESTS if (path / name).exists()]
        raise UsageError(f"{path} is an output folder. Name a manifest: {' or '.join(held) or 'it holds none'}.")
    return Manifest.read(path)


def described(source: ManifestSource) -> str:
    """Return what messages call this manifest."""
    return str(source) if isinstance(source, Path) else "the manifest"


def cases_of(source: ManifestSource) -> list[CaseRows]:
    """Return the cases of a manifest, unless it lists none or all of its masks are gone."""
    manifest = read_manifest(source) if isinstance(source, Path) else source
    cases = manifest.cases()
    if not cases:
        raise InputError(f"{described(source)} lists no case. If you filtered it, check the filter.")
    # One error serves the user better than a failure of every case, when a drive is merely not mounted.
    if not any(row.mask.files[0].exists() for case in cases for row in case.rows):
        raise InputError(
            f"None of the masks that {described(source)} lists is there, such as {cases[0].rows[0].mask.path}. Its "
            "paths are relative to itself: move it together with the data, mount the data, or ingest again."
        )
    return cases


def raters_cases_of(source: ManifestSource) -> list[CaseRows]:
    """Return the cases of a manifest, which must hold raters' masks and not a consensus."""
    cases = cases_of(source)
    if {row.rater for case in cases for row in case.rows} == {"consensus"}:
        raise UsageError(f"{described(source)} holds a consensus, not raters' masks. Give the manifest that was fused.")
    return cases
