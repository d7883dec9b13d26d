"""The hashes that tie a decision to the masks that the reviewer saw."""

from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from curate.manifest.row import CaseRows
from curate.mask import Mask
from curate.model import Case, Consensus

FILES, VOXELS = "files-", "voxels-"
"""Each hash starts with a word, so that no spreadsheet takes it for a number."""


class Hashes(NamedTuple):
    """What one structure of a case consists of now. None stands for a hash that is not known."""

    files: str
    masks: str | None = None
    consensus: str | None = None


def of_files(rows: CaseRows) -> str:
    """Return the hash of the raters' files. It stands in for their voxels where a case is not loaded."""
    return _hash(FILES, sorted({row.mask_hash.encode() for row in rows.rows if row.role.votes}))


def of_raters(case: Case, structure: str) -> str:
    """Return the hash of who drew which voxels of a structure.

    Saving a file again, or editing another structure in it, leaves this hash as it is.
    """
    reads = sorted(case.of(structure), key=lambda read: (read.rater, read.read))
    return _hash(VOXELS, (f"{read.rater}/{read.read}/{of_mask(read.mask)}".encode() for read in reads))


def of_mask(mask: Mask) -> str:
    corners = " ".join(map(str, (*mask.box.start, *mask.box.stop)))
    return _hash(VOXELS, (corners.encode(), mask.bits))


def columns(case: Case, structure: str, consensus: Consensus) -> dict[str, str]:
    """Return the columns of consensus.parquet by which a decision is checked without reading any mask."""
    return {"masks_hash": of_raters(case, structure), "consensus_hash": of_mask(consensus.mask)}


def of_text(text: str) -> str:
    return _hash("text-", [text.encode()])


def _hash(prefix: str, parts: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(part)
    return prefix + digest.hexdigest()
