"""The manifest rows of masks that a worker wrote, kept as JSON so that a later run can list them again."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from curate.formats import Source
from curate.manifest.row import CaseRows, Row
from curate.model import Code, Role, Structure

_PLAIN = ("rater", "read", "mask_hash")


def to_record(row: Row, stage: Path) -> dict[str, Any]:
    return {name: getattr(row, name) for name in (*_PLAIN, "role", "keys", "unannotated")} | {
        "structure": asdict(row.structure),
        "format": row.mask.format,
        "files": [path.relative_to(stage).as_posix() for path in row.mask.files],
        "options": dict(row.mask.options),
    }


def from_record(record: Mapping[str, Any], case: CaseRows, folder: Path, extra: Mapping[str, Any]) -> Row:
    described = record["structure"]
    codes = {name: Code(*described[name]) for name in ("code", "category", "modifier") if described[name]}
    colour = described["colour"] and tuple(described["colour"])
    return replace(
        next((row for row in case.rows if row.image), case.rows[0]),
        structure=Structure(described["name"], described["label"], colour, **codes),
        mask=Source(record["format"], tuple(folder / name for name in record["files"]), record["options"]),
        keys=tuple(record["keys"]),
        unannotated=tuple(record["unannotated"]),
        extra=extra,
        role=Role(record["role"]),
        **{name: record[name] for name in _PLAIN},
    )
