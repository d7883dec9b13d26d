"""From the rows of a case to its masks and image, all on one grid."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

import numpy as np

from curate.errors import CurateError, GeometryError, InputError
from curate.formats import Segmentation, Source, blaming, read_image, read_segmentation, source_hash
from curate.grid import Grid
from curate.manifest.placement import Placement, common_grid, drawn_on, place
from curate.manifest.row import CaseRows, Row
from curate.mask import Mask
from curate.model import Annotation, Case, Image, Role

type Refuse = Callable[[Row | None, CurateError], None]
"""Told of each error, with a row of the mask file at fault, or None if the image is."""


class ChangedError(InputError):
    """A file is no longer what was ingested."""


def load_case(rows: CaseRows) -> Case:
    """Read each file once. The first file that is bad, or has changed since ingest, fails the case."""

    def refuse(row: Row | None, error: CurateError) -> NoReturn:
        who = "" if row is None else ", reference" if row.role == Role.REFERENCE else f", rater {row.rater}"
        raise type(error)(f"case {rows.name}{who}: {error}") from error

    for row in rows.rows:
        if row.problem:
            refuse(row, InputError(row.problem))
    case = load_usable(rows, refuse)
    assert case is not None
    return case


def load_usable(rows: CaseRows, refuse: Refuse) -> Case | None:
    """The case without the files that were refused; None if nothing is left."""

    @contextmanager
    def guard(row: Row | None) -> Iterator[None]:
        try:
            yield
        except CurateError as error:
            refuse(row, error)

    image = None
    with guard(None):
        image = _image(rows)
    files = []
    for group in _by_file(rows.rows):
        with guard(group[0]):
            verify(group[0].mask, group[0].mask_hash)
            files.append((group, read_segmentation(group[0].mask, rows.image if image else None)))
    if not image and not files:
        return None
    grid = image.grid.canonical() if image else common_grid([content.grid for _, content in files])

    annotations: dict[tuple[str, str, str], Annotation] = {}
    references: dict[str, Mask] = {}
    for group, content in files:
        with guard(group[0]), blaming(group[0].mask), naming_target(rows.image if image else None):
            placement = place(drawn_on(content.grid, rows.image, image.grid if image else None), group[0].mask, grid)
            for row in group:
                for part in _annotations(row, content, placement):
                    if row.role == Role.REFERENCE:
                        references[part.structure] = references.get(part.structure, Mask()) | part.mask
                    elif row.role.votes:
                        key = part.structure, part.rater, part.read
                        annotations[key] = _merged(annotations[key], part, grid) if key in annotations else part
    ordered = tuple(annotations[key] for key in sorted(annotations))
    return Case(rows.name, grid, ordered, image.on(grid) if image else None, references)


def verify(source: Source, expected: str) -> None:
    with blaming(source):
        if expected and source_hash(source) != expected:
            raise ChangedError("it has changed since it was ingested. Ingest again, or restore it.")


@contextmanager
def naming_target(image: Source | None) -> Iterator[None]:
    """Add to a geometry error what the mask was compared with."""
    try:
        yield
    except GeometryError as error:
        target = f"The image is {image.path}." if image else "With no image, the case's other masks stand for it."
        raise GeometryError(f"{error} {target}") from error


def _image(rows: CaseRows) -> Image | None:
    first = next((row for row in rows.rows if row.image), None)
    if first is None or first.image is None:
        return None
    for row in rows.rows:
        if row.image and row.image is not first.image and row.image.files != first.image.files:
            raise InputError(f"its rows name two images, {first.image.path} and {row.image.path}. Make it two cases.")
    verify(first.image, first.image_hash)
    return read_image(first.image)


def _by_file(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        key = row.mask.format, row.mask.files, repr(sorted(row.mask.options.items())), row.mask_hash
        groups.setdefault(key, []).append(row)
    return list(groups.values())


def _annotations(row: Row, content: Segmentation, placement: Placement) -> Iterator[Annotation]:
    segments = [segment for segment in content.segments if segment.key in row.keys]
    if missing := set(row.keys) - {segment.key for segment in segments}:
        raise InputError(f"it has no segment {min(missing)} for '{row.structure.name}'. Ingest again.")
    annotated_slices = placement.annotated_slices(row.unannotated)
    if annotated_slices is not None and not annotated_slices.any():
        return
    masks = {row.rater: Mask.union(segment.mask for segment in segments)}
    if row.role == Role.POOLED and (voters := content.pooled):
        shares = [segment.fraction for segment in segments if segment.fraction]
        masks = {
            f"at least {votes} of {voters}": Mask.union(
                Mask.of(share.values > (votes - 0.5) / voters, share.box.start) for share in shares
            )
            for votes in range(1, voters + 1)
        }
    for rater, mask in masks.items():
        placed = placement.mask(mask) if annotated_slices is None else placement.mask(mask).on_slices(annotated_slices)
        yield Annotation(row.structure.name, rater, placed, row.read, annotated_slices, pooled=row.role == Role.POOLED)


def _merged(first: Annotation, second: Annotation, grid: Grid) -> Annotation:
    """One structure made of several files, known only on the slices where all of its parts are."""
    annotated_slices = np.logical_and(first.coverage(grid), second.coverage(grid))
    return replace(
        first,
        mask=(first.mask | second.mask).on_slices(annotated_slices),
        annotated_slices=None if annotated_slices.all() else annotated_slices,
    )
