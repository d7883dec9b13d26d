"""Opening every file of a case once, to learn what it holds and whether it lies on the image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from curate.errors import CurateError, GeometryError
from curate.formats import (
    Segment,
    Segmentation,
    Source,
    blaming,
    format_named,
    read_image,
    read_segmentation,
    source_hash,
    stored_files,
)
from curate.grid import Grid
from curate.ingestion.discovery.entry import Entry, identity
from curate.manifest.loading import naming_target
from curate.manifest.placement import Placement, common_grid, drawn_on, place
from curate.model import Code, Structure
from curate.tasks import Failure, Mapper, is_transient

type Record = dict[str, Any]
"""JSON values, so that the mapper can keep them."""


@dataclass(frozen=True, eq=False, slots=True)
class Surveyed:
    entry: Entry
    file: Record
    """hash, segments, depth, notes, traits and pooled; or error, and whether it is `misplaced`."""
    case: Record
    """hash, shape, spacing and unit; or error."""

    @property
    def problem(self) -> str:
        return str(self.entry.problem or self.file.get("error") or self.case.get("error") or "")


def survey(entries: Sequence[Entry], run: Mapper) -> list[Surveyed]:
    cases: dict[str, list[Entry]] = {}
    for entry in entries:
        cases.setdefault(entry.case, []).append(entry)
    tasks = [_task(own) for own in cases.values()]
    surveyed = []
    for own, (_, masks, _), result in zip(cases.values(), tasks, run(survey_case, tasks, "Reading")):
        if isinstance(result, Failure):
            result = {"case": {"error": result.message}, "files": [{}] * len(masks)}
        files = {identity(mask): file for mask, file in zip(masks, result["files"])}
        surveyed += [Surveyed(entry, files[identity(entry.mask)], result["case"]) for entry in own]
    return surveyed


def survey_case(task: tuple[Source | None, tuple[Source, ...], tuple[Path, ...]]) -> Record:
    image, masks, _ = task
    case: Record = {}
    image_grid = None
    if image:
        with _recording(case), blaming(image):
            case["hash"], image_grid = source_hash(image), read_image(image).grid
    files: list[Record] = [{} for _ in masks]
    contents = []
    for mask, file in zip(masks, files):
        with _recording(file), blaming(mask):
            file["hash"] = source_hash(mask)
            if "error" not in case or "read_image" in format_named(mask.format).can:
                contents.append((mask, file, read_segmentation(mask, image if image_grid else None)))
    if "error" not in case and (image_grid or contents):
        grid = image_grid.canonical() if image_grid else common_grid([content.grid for *_, content in contents])
        case |= {"shape": list(grid.shape), "spacing": list(grid.spacing), "unit": grid.unit}
        for mask, file, content in contents:
            _describe(file, mask, content, drawn_on(content.grid, image, image_grid), grid, image)
    return {"case": case, "files": files}


def structure_of(segment: Record) -> Structure:
    name, label, colour, *codes = segment["structure"]
    code, category, modifier = (Code(*parts) if parts else None for parts in codes)
    return Structure(name.strip(), label, tuple(colour) if colour else None, code, category, modifier)


def _task(entries: Sequence[Entry]) -> tuple[Source | None, tuple[Source, ...], tuple[Path, ...]]:
    """Companion files are listed so that a kept result goes stale with them."""
    image = entries[0].image
    masks = tuple({identity(entry.mask): entry.mask for entry in entries}.values())
    beside: list[Path] = []
    for source in (*masks, *([image] if image else ())):
        with suppress(CurateError), blaming(source):
            beside += stored_files(source)[len(source.files) :]
    return image, masks, tuple(beside)


def _describe(file: Record, mask: Source, content: Segmentation, own: Grid, grid: Grid, image: Source | None) -> None:
    file |= {"notes": list(content.notes), "traits": dict(content.traits), "pooled": content.pooled}
    file["depth"] = own.shape[0]
    placement = None
    with _recording(file), blaming(mask), naming_target(image):
        placement = place(own, mask, grid)
        file["resampled"] = placement.alignment is None
    file["segments"] = [_segment(segment, mask, placement, image) for segment in content.segments]


def _segment(segment: Segment, mask: Source, placement: Placement | None, image: Source | None) -> Record:
    """A segment outside the image is an error only if it is used."""
    structure = [list(part) if isinstance(part, tuple) else part for part in astuple(segment.structure)]
    drawn = sum(1 << index for index in segment.mask.drawn_slices().tolist()) if segment.mask else 0
    record = {"key": segment.key, "structure": structure, "drawn": f"{drawn:x}"}
    if placement and not placement.surely_holds(segment.mask):
        with _recording(record), blaming(mask), naming_target(image):
            placement.mask(segment.mask)
    return record


@contextmanager
def _recording(record: Record) -> Iterator[None]:
    try:
        yield
    except CurateError as error:
        if is_transient(error):
            raise
        record |= {"error": str(error), "misplaced": isinstance(error, GeometryError)}
