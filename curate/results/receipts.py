"""The receipt of a case's consensus: its files, and what they were made from."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, TypedDict

from curate.execution.ledger import KeptValue
from curate.execution.store import Store
from curate.manifest.row import CaseRows, Row
from curate.results import fingerprints
from curate.results.consensus import FusedCase

CONSENSUS = "consensus.parquet"
FINDINGS = "findings.parquet"
MODEL = "model.npz"
STALE = "stale"
"""The column of consensus.parquet that marks the last good mask of a case that now fails."""

_TOPIC = "receipts"


class RunRecord(TypedDict):
    """What run.json says of a case and of its run, which is all that is known of a mask that had no receipt."""

    image: str | None
    masks: list[str]
    method: str
    parameters: dict[str, Any]
    seed: int
    model: str | None


@dataclass(frozen=True)
class Receipt:
    folder: str
    """The name of the case's folder under masks/ and probabilities/."""
    files: dict[str, str]
    """The hash of each file, by its path in the output folder."""
    fused: FusedCase
    inputs: dict[str, str]
    """As `fingerprints.inputs_of` gives them."""
    raters: dict[str, list[str]]
    """The hashes of each rater's files, which tell a rater who was renamed from one who is gone."""
    choices: dict[str, Any]
    """The user's options, and the digest of the model."""
    curate_version: str
    method_version: int
    stale: str = ""
    """Why the case now fails, if it does."""
    adopted: RunRecord | None = None
    """Stands in for `inputs` and `choices` until the case has been found unchanged, or has been fused again."""

    def entry(self, case: str) -> KeptValue:
        """Return the ledger's entry that makes this the receipt of the case."""
        return KeptValue(_TOPIC, case, vars(self))

    def moved_to(self, folder: str) -> Receipt:
        """Return the receipt of the same files in another case's folders."""
        rows = []
        for record, columns in self.fused["rows"]:
            moved = record.copy()
            moved["files"] = [in_folder(name, folder) for name in record["files"]]
            if "probability_path" in columns:
                columns = columns | {"probability_path": in_folder(columns["probability_path"], folder)}
            rows.append((moved, columns))
        fused = self.fused.copy()
        fused["rows"] = rows
        files = {in_folder(name, folder): digest for name, digest in self.files.items()}
        return replace(self, folder=folder, files=files, fused=fused)


def read_receipts(store: Store) -> dict[str, Receipt]:
    return {case: Receipt(**record) for case, record in store.ledger.kept(_TOPIC).items()}


def has_receipts(store: Store) -> bool:
    return store.ledger.has_kept(_TOPIC)


def no_receipt(case: str) -> KeptValue:
    """Return the ledger's entry that removes a case's receipt."""
    return KeptValue(_TOPIC, case, None)


def in_folder(name: str, folder: str) -> str:
    """Return a path such as masks/CASE/liver.nii.gz with another folder in the place of CASE."""
    kind, old, *between, file = PurePosixPath(name).parts
    # Some formats begin their files' names with that of the case.
    if file.startswith(f"{old}_"):
        file = folder + file.removeprefix(old)
    return PurePosixPath(kind, folder, *between, file).as_posix()


def is_stale(row: Row) -> bool:
    """Return whether a row of a consensus.parquet is the last good mask of a case that now fails."""
    return row.role.is_fused and row.extra.get(STALE) is True


def hashes_by_rater(case: CaseRows) -> dict[str, list[str]]:
    hashes = defaultdict(set)
    for row in fingerprints.voting(case).rows:
        hashes[row.rater].add(fingerprints.mask_hash(row))
    return {rater: sorted(own) for rater, own in sorted(hashes.items())}
