"""Digests that tell whether stored work is still current.

They are taken of values alone, never of class names or of how Python prints an object, so that they outlast upgrades.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from curate.decisions.cohort import overrides_of
from curate.decisions.rulings import overrides_hash
from curate.errors import CurateError
from curate.formats import Source, source_hash, stored_files
from curate.fusion.method import Arrays
from curate.manifest.row import CaseRows, Row

DECISION = "a reviewer's decision"
"""What users are told has changed when the decisions that override a case's consensus have."""
ABSENCES = "what no mask means"


def fingerprint(*parts: Any) -> str:
    """Return the digest of JSON values, which may also hold dataclasses, sets and arrays."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_as_json).encode()).hexdigest()


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} has no fingerprint.")


def inputs_of(case: CaseRows) -> dict[str, str]:
    """Return a digest of each thing that the case's consensus is made from, under the words that name it to users.

    Neither the case's name nor the place of its files is among them, nor any mask that does not vote.
    """
    rows_of_rater = defaultdict(list)
    for row in voting(case).rows:
        rows_of_rater[row.rater].append(_of_row(row))
    inputs = {f"the mask of rater {rater}": fingerprint(sorted(rows)) for rater, rows in rows_of_rater.items()}
    if case.image_files:
        inputs["the image"] = _of_images(case)
    structures = {row.structure.name for row in case.rows}
    if absences := [pair for pair in case.absences() if pair[0] in structures]:
        inputs[ABSENCES] = fingerprint(absences)
    if decided := overrides_hash(overrides_of(case)):
        inputs[DECISION] = decided
    return inputs


def of_case(case: CaseRows) -> str:
    """Return the digest of the case's name and of all that its rows hold, wherever the files lie."""
    return fingerprint(case.name, sorted(map(_of_row, case.rows)), _of_images(case), case.absences())


def voting(case: CaseRows) -> CaseRows:
    """Return the case with only the rows that vote."""
    return replace(case, rows=tuple(row for row in case.rows if row.role.votes))


def mask_hash(row: Row) -> str:
    return _content_hash(row.mask, row.mask_hash)


def image_hashes(case: CaseRows) -> list[str]:
    return [_content_hash(file.source, file.hash) for file in case.image_files]


def _of_images(case: CaseRows) -> str:
    return fingerprint(image_hashes(case), [(file.name, file.source.options) for file in case.image_files])


def _content_hash(source: Source, at_ingest: str) -> str:
    """Return the hash from ingest. A manifest that was made by hand may have none, and then the file is read."""
    try:
        return at_ingest or source_hash(source)
    except CurateError:
        # The task that loads the case will say what is wrong.
        return ""


_NAMING = ("name", "label", "colour", "code", "category", "modifier")
"""A structure's other fields only repeat its file, whose hash counts. Reading more of a file changes no mask."""


def _of_row(row: Row) -> str:
    # Empty fields are left out, so that a field which an upgrade adds changes no digest.
    content = {
        "structure": {name: value for name, value in row.structure.to_record().items() if value and name in _NAMING},
        "rater": row.rater,
        "read": row.read,
        "role": row.role,
        "hash": mask_hash(row),
        "format": row.mask.format,
        "suffix": row.mask.files[0].suffix,
        "options": row.mask.options,
        "keys": row.keys,
        "unannotated": row.unannotated,
        "problem": row.problem,
        "instances": row.instances,
        "drawn on": [channel.name for channel in row.channels if channel.source == row.image],
    }
    return fingerprint({name: value for name, value in content.items() if value})


def of_model(model: Arrays) -> str:
    arrays = {
        name: (array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest())
        for name, array in model.items()
    }
    return fingerprint(arrays)


def of_files(files: Iterable[Path]) -> str:
    """Return a digest of the files' sizes and times. A change of it is a reason to read them, and never more."""
    states = []
    for path in files:
        try:
            status = path.stat()
            states.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            states.append((-1, 0, 0))
    return fingerprint(states)


def sources(case: CaseRows) -> list[tuple[Source, str]]:
    """Return each of the case's masks and images once, with its hash at ingest."""
    pairs = [(row.mask, row.mask_hash) for row in case.rows] + [(file.source, file.hash) for file in case.image_files]
    return list({source.files[0]: (source, digest) for source, digest in pairs}.values())


def files_in(item: Any) -> Iterator[Path]:
    """Yield the files that a task's argument names, at any depth."""
    if isinstance(item, Path):
        yield item
    elif isinstance(item, Source):
        try:
            yield from stored_files(item)
        except CurateError, OSError, ValueError:
            # The task that reads a damaged header will say what is wrong with it.
            yield from item.files
    elif isinstance(item, tuple | list):
        for part in item:
            yield from files_in(part)
    elif is_dataclass(item):
        yield from files_in([getattr(item, field.name) for field in fields(item)])
