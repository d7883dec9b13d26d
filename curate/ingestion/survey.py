"""Opening every file of a case once, to learn what it holds and whether it lies on the image."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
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
from curate.grid import Grid, Spacing, Triple, triple
from curate.ingestion.discovery.entry import Entry, identity
from curate.manifest.loading import naming_target
from curate.manifest.placement import Placement, common_grid, drawn_on, place
from curate.model import Structure
from curate.tasks import Failure, Mapper, is_transient


@dataclass(slots=True)
class SegmentSummary:
    """What is kept of one segment after its file is closed."""

    key: str
    structure: Structure
    drawn_slices: int
    """Bit `n` is set if the segment has a voxel on slice `n` of its file."""
    error: str = ""
    """Why it cannot be placed on the image. That matters only if the segment is used."""

    @property
    def is_empty(self) -> bool:
        return self.drawn_slices == 0

    def is_drawn_on(self, slice_index: int) -> bool:
        return bool(self.drawn_slices >> slice_index & 1)

    def to_record(self) -> dict[str, Any]:
        # The bits go as text, since JSON limits the length of numbers.
        drawn = f"{self.drawn_slices:x}"
        return {"key": self.key, "structure": self.structure.to_record(), "drawn": drawn, "error": self.error}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> SegmentSummary:
        structure = shared_structure(Structure.from_record(record["structure"]))
        return SegmentSummary(record["key"], structure, int(record["drawn"], 16), record["error"])


@dataclass(slots=True)
class MaskSummary:
    """What is kept of one mask file after it is closed."""

    hash: str = ""
    segments: list[SegmentSummary] = field(default_factory=list)
    slice_count: int = 0
    notes: list[str] = field(default_factory=list)
    traits: dict[str, Any] | None = None
    """What the format's `settle` needs to know of the file. It is None if the file was not read."""
    resampled: bool = False
    error: str = ""
    misplaced: bool = False
    """Whether the error is that the file does not lie on the image."""

    def to_record(self) -> dict[str, Any]:
        return asdict(replace(self, segments=[])) | {"segments": [segment.to_record() for segment in self.segments]}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> MaskSummary:
        segments = [SegmentSummary.from_record(segment) for segment in record["segments"]]
        return replace(MaskSummary(**record), segments=segments)


@dataclass(slots=True)
class CaseSummary:
    """What is kept of a case's image and grid. The grid is unknown if the image, or every mask, is unreadable."""

    image_hash: str = ""
    shape: Triple | None = None
    spacing: Spacing | None = None
    unit: str | None = None
    error: str = ""

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> CaseSummary:
        summary = CaseSummary(**record)
        if summary.shape and summary.spacing:
            between, row, column = summary.spacing
            summary.shape, summary.spacing = triple(summary.shape), (between, row, column)
        return summary


@dataclass(frozen=True, eq=False, slots=True)
class SurveyedFile:
    """A mask file that was found, with what opening it and its case's image showed."""

    entry: Entry
    content: MaskSummary
    case: CaseSummary

    @property
    def problem(self) -> str:
        """Why the file cannot be used, or an empty text if it can."""
        return self.entry.problem or self.content.error or self.case.error


@dataclass(frozen=True)
class _CaseFiles:
    """The files of one case, as a worker gets them."""

    image: Source | None
    masks: tuple[Source, ...]
    companions: tuple[Path, ...]
    """Sidecars and detached voxels. They are listed so that a remembered result goes stale when they change."""


def survey(entries: Sequence[Entry], run: Mapper) -> list[SurveyedFile]:
    """Open the entries' files, one case a task, and return the entries with what was learned, grouped by case."""
    cases: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        cases[entry.case].append(entry)
    tasks = [_case_files(case_entries) for case_entries in cases.values()]
    surveyed = []
    for case_entries, task, result in zip(cases.values(), tasks, run(_summarise_case, tasks, "Reading")):
        if isinstance(result, Failure):
            case, masks = CaseSummary(error=result.message), [MaskSummary() for _ in task.masks]
        else:
            case, masks = CaseSummary.from_record(result["case"]), list(map(MaskSummary.from_record, result["masks"]))
        contents = dict(zip(map(identity, task.masks), masks))
        surveyed += [SurveyedFile(entry, contents[identity(entry.mask)], case) for entry in case_entries]
    return surveyed


@lru_cache(maxsize=2**12)
def shared_structure(structure: Structure) -> Structure:
    """Return one object for equal structures, since a large cohort repeats a few of them very often."""
    return structure


def _case_files(entries: Sequence[Entry]) -> _CaseFiles:
    image = entries[0].image
    masks = tuple({identity(entry.mask): entry.mask for entry in entries}.values())
    companions: list[Path] = []
    for source in filter(None, (*masks, image)):
        # The worker will say what is wrong with a damaged header.
        with suppress(CurateError), blaming(source):
            companions += stored_files(source)[len(source.files) :]
    return _CaseFiles(image, masks, tuple(companions))


def _summarise_case(files: _CaseFiles) -> dict[str, Any]:
    """Return the summaries of a case and of its masks as JSON values, which the mapper may keep for the next run."""
    image, image_grid = files.image, None
    case = CaseSummary()
    if image:
        with _recording_error(case), blaming(image):
            case.image_hash, image_grid = source_hash(image), read_image(image).grid

    summaries = [MaskSummary() for _ in files.masks]
    opened = []
    for mask, summary in zip(files.masks, summaries):
        with _recording_error(summary), blaming(mask):
            summary.hash = source_hash(mask)
            # A format with no grid of its own would only repeat the image's error.
            has_own_grid = "read_image" in format_named(mask.format).can
            if has_own_grid or not case.error:
                opened.append((mask, summary, read_segmentation(mask, image if image_grid else None)))

    if not case.error and (image_grid or opened):
        grid = image_grid.canonical() if image_grid else common_grid([content.grid for _, _, content in opened])
        case.shape, case.spacing, case.unit = grid.shape, grid.spacing, grid.unit
        for mask, summary, content in opened:
            placed_content = replace(content, grid=drawn_on(content.grid, image, image_grid))
            _summarise_mask(summary, mask, placed_content, grid, image)
    return {"case": asdict(case), "masks": [summary.to_record() for summary in summaries]}


def _summarise_mask(
    summary: MaskSummary, mask: Source, content: Segmentation, grid: Grid, image: Source | None
) -> None:
    """Fill in `summary` with what the file holds, and whether it can be placed on the case's grid."""
    summary.notes, summary.traits = list(content.notes), dict(content.traits)
    summary.slice_count = content.grid.shape[0]
    placement = None
    with _recording_error(summary), blaming(mask), naming_target(image):
        placement = place(content.grid, mask, grid)
        summary.resampled = placement.alignment is None
    summary.segments = [_summarise_segment(segment, mask, placement, image) for segment in content.segments]


def _summarise_segment(
    segment: Segment, mask: Source, placement: Placement | None, image: Source | None
) -> SegmentSummary:
    slices = segment.mask.drawn_slices().tolist() if segment.mask else []
    structure = replace(segment.structure, name=segment.structure.name.strip())
    summary = SegmentSummary(segment.key, structure, sum(1 << index for index in slices))
    if placement and not placement.surely_holds(segment.mask):
        with _recording_error(summary), blaming(mask), naming_target(image):
            placement.mask(segment.mask)
    return summary


@contextmanager
def _recording_error(summary: CaseSummary | MaskSummary | SegmentSummary) -> Iterator[None]:
    """Keep an error in the summary. One that a disk or network caused is raised, so that it is not remembered."""
    try:
        yield
    except CurateError as error:
        if is_transient(error):
            raise
        summary.error = str(error)
        if isinstance(summary, MaskSummary):
            summary.misplaced = isinstance(error, GeometryError)
