"""Loading a case from its rows: the image and all masks, on one grid."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from curate.errors import CurateError, GeometryError, InputError
from curate.formats import Segment, Segmentation, Source, blaming, verify
from curate.grid import Array, Grid
from curate.manifest.channels import open_channels
from curate.manifest.decoded import read_once
from curate.manifest.placement import CaseGeometry, Placement
from curate.manifest.row import CaseRows, Row
from curate.mask import Mask
from curate.model import Annotation, Case, Image, Role

type ErrorHandler = Callable[[Row | None, CurateError], None]
"""Is called with a row of the mask file at fault, or with None if the image is, and with the error."""


def load_case(rows: CaseRows) -> Case:
    """Load a case, reading each file once. The first file that is bad, or has changed since ingest, fails it."""

    case, bad_candidates = load_with_candidates(rows)
    if bad_candidates:
        raise bad_candidates[0]
    return case


def load_with_candidates(rows: CaseRows) -> tuple[Case, list[CurateError]]:
    """Load a case as `load_case` does, but leave out a candidate's bad file, and return its error."""
    errors: dict[str, CurateError] = {}

    def on_error(row: Row | None, error: CurateError) -> None:
        where = f"case {rows.name}" if row is None else f"case {rows.name}, {_author(row)}"
        located = type(error)(f"{where}: {error}")
        if row is None or not row.role.is_candidate:
            raise located from error
        errors[str(located)] = located

    for row in rows.rows:
        if row.problem:
            on_error(row, InputError(row.problem))
    # The first row names the image, so candidates go last.
    usable = sorted((row for row in rows.rows if not row.problem), key=lambda row: row.role.is_candidate)
    case = load_usable(CaseRows(rows.name, tuple(usable)), on_error)
    if case is None:
        raise next(iter(errors.values()))
    return case, list(errors.values())


def load_usable(rows: CaseRows, on_error: ErrorHandler) -> Case | None:
    """Load a case without its bad files, each of which is passed to `on_error`. Return None if no file is left."""

    @contextmanager
    def reporting(row: Row | None) -> Iterator[None]:
        try:
            yield
        except CurateError as error:
            on_error(row, error)

    image = None
    with reporting(None):
        image = load_image(rows)
    image_source = rows.image if image else None

    files = []
    for file_rows in _grouped_by_file(rows.rows):
        first = file_rows[0]
        with reporting(first):
            verify(first.mask, first.mask_hash)
            # A mask may refer to the slices of the very channel that it was drawn on.
            drawn_on_source = image_source and (first.image or image_source)
            files.append((file_rows, read_once(first.mask, first.mask_hash, drawn_on_source)))
    if not image and not files:
        return None
    if image and image_source:
        geometry = CaseGeometry.of_image(image_source, image.grid)
    else:
        deciding = [content.grid for file_rows, content in files if not file_rows[0].role.is_candidate]
        geometry = CaseGeometry.of_masks(deciding or [content.grid for _, content in files])
    grid = geometry.grid

    loaded = [(Role.RATER, Annotation(structure, rater, Mask())) for structure, rater in rows.absences()]
    loaded += [(Role.CANDIDATE, Annotation(structure, name, Mask())) for structure, name in rows.candidates_absences()]
    for file_rows, content in files:
        first = file_rows[0]
        with reporting(first), blaming(first.mask), naming_target(image_source):
            placement = geometry.place(content.grid, first.mask)
            for row in file_rows:
                loaded += [(row.role, annotation) for annotation in _annotations(row, content, placement)]
    return _case(rows.name, grid, image.on(grid) if image else None, loaded)


@contextmanager
def naming_target(image: Source | None) -> Iterator[None]:
    """Add to a geometry error what the mask was compared with."""
    try:
        yield
    except GeometryError as error:
        target = f"The image is {image.path}." if image else "With no image, the case's other masks stand for it."
        raise GeometryError(f"{error} {target}") from error


def _author(row: Row) -> str:
    """Return whose mask it is, in the words of an error message."""
    if row.role.votes:
        return f"rater {row.rater}"
    return str(row.role) if row.role.is_gold else f"{row.role} {row.rater}"


def load_image(rows: CaseRows) -> Image | None:
    """Open the case's images as one, on the grid that the first is stored on. Return None if it has none."""
    if not rows.image_files:
        return None
    first = rows.image_files[0].source
    own_files = {file.source.files for file in rows.image_files}
    for source in {id(row.image): row.image for row in rows.rows if row.image and not row.role.is_candidate}.values():
        if source.files not in own_files:
            raise InputError(f"its rows name two images, {first.path} and {source.path}. Make it two cases.")
    return open_channels(rows.image_files)


def _grouped_by_file(rows: Sequence[Row]) -> list[list[Row]]:
    """Return the rows in groups that read the same files in the same way."""
    groups: defaultdict[tuple[object, ...], list[Row]] = defaultdict(list)
    for row in rows:
        options = repr(sorted(row.mask.options.items()))
        groups[row.mask.format, row.mask.files, options, row.mask_hash, row.role.is_candidate].append(row)
    return list(groups.values())


def _annotations(row: Row, content: Segmentation, placement: Placement) -> Iterator[Annotation]:
    """Yield the row's annotation, or one for each level of pooled votes, or none if no slice was annotated."""
    segments = [segment for segment in content.segments if segment.key in row.keys]
    missing_keys = set(row.keys) - {segment.key for segment in segments}
    if missing_keys:
        raise InputError(f"it has no segment {min(missing_keys)} for '{row.structure.name}'. Ingest again.")
    for segment in segments:
        segment.check()
    annotated_slices = placement.annotated_slices(row.unannotated)
    if annotated_slices is not None and not annotated_slices.any():
        return
    if row.instances:
        instances = _placed_instances(segments, placement, annotated_slices)
        yield Annotation(
            row.structure.name, row.rater, Mask.union(instances), row.read, annotated_slices, instances=instances
        )
        return
    if row.role.is_pooled and content.pooled:
        masks = _vote_levels(segments, content.pooled)
    else:
        masks = {row.rater: Mask.union(segment.mask for segment in segments)}
    for rater, mask in masks.items():
        placed = placement.mask(mask)
        if annotated_slices is not None:
            placed = placed.on_slices(annotated_slices)
        yield Annotation(row.structure.name, rater, placed, row.read, annotated_slices, pooled=row.role.is_pooled)


def _placed_instances(segments: Sequence[Segment], placement: Placement, annotated: Array | None) -> tuple[Mask, ...]:
    placed = [placement.mask(segment.mask) for segment in segments]
    return tuple(placed if annotated is None else (mask.on_slices(annotated) for mask in placed))


def _vote_levels(segments: Sequence[Segment], voters: int) -> dict[str, Mask]:
    """Return the voxels with at least one vote, at least two, and so on. Together these masks cast the same votes."""
    shares = [segment.fraction for segment in segments if segment.fraction]
    levels = {}
    for votes in range(1, voters + 1):
        # Stored shares are rounded, so each level begins halfway between two counts.
        least_share = (votes - 0.5) / voters
        masks = (Mask.of(share.values > least_share, share.box.start) for share in shares)
        levels[f"at least {votes} of {voters}"] = Mask.union(masks)
    return levels


def _case(name: str, grid: Grid, image: Image | None, loaded: Sequence[tuple[Role, Annotation]]) -> Case:
    """Return the case with each annotation in the place that its role gives it."""
    votes = _merged((annotation for role, annotation in loaded if role.votes), grid)
    references: dict[str, Mask] = {}
    others: defaultdict[Role, list[Annotation]] = defaultdict(list)
    for role, annotation in loaded:
        if role.is_gold:
            references[annotation.structure] = references.get(annotation.structure, Mask()) | annotation.mask
        if not role.votes:
            others[role].append(annotation)
    return Case(name, grid, votes, image, references, others={role: _merged(own, grid) for role, own in others.items()})


def _merged(annotations: Iterable[Annotation], grid: Grid) -> tuple[Annotation, ...]:
    """Return the annotations in order, with those of one structure, rater and read united.

    A structure that is made of several files is known only on the slices where all of its parts were annotated.
    """
    merged: dict[tuple[str, str, str], Annotation] = {}
    for part in annotations:
        key = part.structure, part.rater, part.read
        if key not in merged:
            merged[key] = part
            continue
        annotated_slices = np.logical_and(merged[key].coverage(grid), part.coverage(grid))
        instances = None
        if merged[key].instances is not None or part.instances is not None:
            parts = (mask for one in (merged[key], part) for mask in one.instances or (one.mask,))
            instances = tuple(mask.on_slices(annotated_slices) for mask in parts)
        merged[key] = replace(
            merged[key],
            instances=instances,
            mask=(merged[key].mask | part.mask).on_slices(annotated_slices),
            annotated_slices=None if annotated_slices.all() else annotated_slices,
        )
    return tuple(merged[key] for key in sorted(merged))
