"""Short digests that tell whether stored work is still current."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from curate.errors import CurateError
from curate.formats import Source, stored_files
from curate.fusion.method import Arrays
from curate.manifest.row import CaseRows, Row


def fingerprint(*parts: Any) -> str:
    """Of values whose `repr` is all there is to them."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()


def of_case(case: CaseRows) -> str:
    """Of what the manifest says that the case holds, wherever its files lie."""
    return fingerprint(case.name, sorted(fingerprint(*_content(row)) for row in case.rows))


def of_model(model: Arrays) -> str:
    return fingerprint(
        {key: (a.dtype.str, a.shape, hashlib.sha256(a.tobytes()).hexdigest()) for key, a in model.items()}
    )


def of_files(files: Iterable[Path]) -> str:
    """Changes whenever a file may have: a reason to look at its content, and never more."""
    states = []
    for path in files:
        try:
            status = path.stat()
            states.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            states.append((-1, 0, 0))
    return fingerprint(states)


def sources(case: CaseRows) -> list[tuple[Source, str]]:
    """Each of the case's sources once, with its hash at ingest."""
    pairs = [(row.mask, row.mask_hash) for row in case.rows] + [(file.source, file.hash) for file in case.image_files]
    return list({source.files[0]: (source, digest) for source, digest in pairs}.values())


def files_in(item: Any) -> Iterator[Path]:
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


def _content(row: Row) -> tuple[Any, ...]:
    reading = (row.mask.format, row.mask.files[0].suffix, dict(row.mask.options), row.keys, row.unannotated)
    return row.structure, row.rater, row.read, row.role, reading, row.mask_hash, row.images_key, row.problem
