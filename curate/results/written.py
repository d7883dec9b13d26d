"""The manifest rows of masks that a worker wrote, kept as JSON so that a later run can list them again."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from curate.formats import Source
from curate.manifest.row import CaseRows, Row
from curate.model import Role, Structure


class WrittenMask(TypedDict):
    """The part of a row that describes the mask. The rest, such as the image, is taken from the case each time."""

    structure: dict[str, Any]
    rater: str
    read: str
    role: str
    format: str
    files: list[str]
    """The paths, relative to the output folder."""
    options: dict[str, Any]
    keys: list[str]
    mask_hash: str
    unannotated: list[int]
    instances: NotRequired[bool]


def to_record(row: Row, stage: Path) -> WrittenMask:
    """Return the record of a row whose files lie under `stage` as they will under the output folder."""
    return WrittenMask(
        structure=row.structure.to_record(),
        rater=row.rater,
        read=row.read,
        role=row.role,
        format=row.mask.format,
        files=[path.relative_to(stage).as_posix() for path in row.mask.files],
        options=dict(row.mask.options),
        keys=list(row.keys),
        mask_hash=row.mask_hash,
        unannotated=list(row.unannotated),
        instances=row.instances,
    )


def from_record(record: WrittenMask, case: CaseRows, folder: Path, extra: Mapping[str, Any]) -> Row:
    """Return the row of a mask in the output folder `folder`, on the image of `case` and with `extra` columns."""
    # Raters may have drawn on different channels, so the row that the mask was made from lends its image.
    key = record["structure"]["name"], record["rater"], record["read"]
    with_image = max(case.rows, key=lambda row: (bool(row.image), (row.structure.name, row.rater, row.read) == key))
    return replace(
        with_image,
        structure=Structure.from_record(record["structure"]),
        rater=record["rater"],
        read=record["read"],
        role=Role(record["role"]),
        mask=Source(record["format"], tuple(folder / name for name in record["files"]), record["options"]),
        keys=tuple(record["keys"]),
        mask_hash=record["mask_hash"],
        unannotated=tuple(record["unannotated"]),
        instances=record.get("instances", False),
        no_mask=next((row.no_mask for row in case.rows if row.rater == record["rater"]), {}),
        problem="",
        extra=extra,
    )
