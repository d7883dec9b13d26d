"""Opening every file of a case once, to learn what it holds and whether it lies on the image."""

import string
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
    source_hash,
    stored_files,
)
from curate.grid import Spacing, Triple, triple
from curate.ingestion.channels import ChannelChoice, choose_channels, is_placed_slice
from curate.ingestion.discovery.entry import Entry, identity
from curate.manifest.decoded import read_once
from curate.manifest.loading import naming_target
from curate.manifest.placement import CaseGeometry, Placement
from curate.manifest.row import ChannelFile
from curate.model import Structure
from curate.tasks import Failure, Mapper, is_transient
from curate.votes.numbering import Identity, identify


@dataclass(slots=True)
class SegmentSummary:
    """What is kept of one segment after its file is closed."""

    key: str
    structure: Structure
    drawn_slices: int
    """Bit `n` is set if the segment has a voxel on slice `n` of its file."""
    error: str = ""
    """Why it cannot be placed on the image. That matters only if the segment is used."""
    identity: Identity | None = None
    """What it shows, if it is one of a case's numbered segments."""

    @property
    def is_empty(self) -> bool:
        return self.drawn_slices == 0 and not self.error

    def is_drawn_on(self, slice_index: int) -> bool:
        return bool(self.drawn_slices >> slice_index & 1)

    def to_record(self) -> dict[str, Any]:
        # The bits go as text, since JSON limits the length of numbers.
        drawn = f"{self.drawn_slices:x}"
        record = {"key": self.key, "structure": self.structure.to_record(), "drawn": drawn, "error": self.error}
        return record | {"identity": self.identity}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> SegmentSummary:
        structure = shared_structure(Structure.from_record(record["structure"]))
        shows = Identity(*record["identity"]) if record.get("identity") else None
        return SegmentSummary(record["key"], structure, int(record["drawn"], 16), record["error"], shows)


@dataclass(slots=True)
class MaskSummary:
    """What is kept of one mask file after it is closed."""

    hash: str = ""
    segments: list[SegmentSummary] = field(default_factory=list)
    slice_count: int = 0
    notes: list[str] = field(default_factory=list)
    traits: dict[str, Any] | None = None
    """What the format's `settle` needs to know of the file. It is None if the file was not read."""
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
    """What is kept of a case's images and grid. The grid is unknown if an image, or every mask, is unreadable."""

    images: tuple[ChannelFile, ...] = ()
    """The images that lie on the case's grid, beginning with the one that gives it."""
    left_out: tuple[ChannelFile, ...] = ()
    """The images that lie on another grid."""
    unreadable: tuple[str, ...] = ()
    """The errors of further series that were left out."""
    shape: Triple | None = None
    spacing: Spacing | None = None
    unit: str | None = None
    error: str = ""
    has_placed_slice: bool = False
    """Whether a mask of one slice lies elsewhere than on the first slice of its image."""

    @property
    def channels(self) -> tuple[ChannelFile, ...]:
        """The images as a manifest's row lists them: not at all if there is only one, without a name."""
        return self.images if any(file.name for file in self.images) else ()

    def drawn_on(self, claimed: Source | None) -> ChannelFile | None:
        """Return the image that a mask was drawn on: the one that it claims, if that has the case's voxels."""
        own = (file for file in self.images if claimed and identity(file.source) == identity(claimed))
        return next(own, self.images[0] if self.images else None)


@dataclass(slots=True)
class _CaseRecord:
    """A `CaseSummary` as a worker returns it, without paths."""

    choices: list[ChannelChoice] = field(default_factory=list)
    shape: Sequence[int] = ()
    spacing: Sequence[float] = ()
    unit: str | None = None
    error: str = ""
    has_placed_slice: bool = False

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> _CaseRecord:
        return replace(_CaseRecord(**record), choices=[ChannelChoice(**choice) for choice in record["choices"]])

    def summary(self, images: tuple[ChannelFile, ...]) -> CaseSummary:
        """Return the summary, given the images that the worker chose from."""
        summary = CaseSummary(images, unit=self.unit, error=self.error, has_placed_slice=self.has_placed_slice)
        if self.choices:
            named = {file.name: file for file in images}
            summary.images = tuple(one.applied_to(named[one.name]) for one in self.choices if not one.left_out)
            summary.left_out = tuple(named[one.name] for one in self.choices if one.left_out and not one.error)
            summary.unreadable = tuple(one.error for one in self.choices if one.error)
        if self.shape:
            between, row, column = self.spacing
            summary.shape, summary.spacing = triple(self.shape), (between, row, column)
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

    images: tuple[ChannelFile, ...]
    masks: tuple[Source, ...]
    claimed_images: tuple[Source | None, ...]
    """For each mask, the image that it says it was drawn on."""
    companions: tuple[Path, ...]
    """Sidecars and detached voxels. They are listed so that a remembered result goes stale when they change."""


def survey(entries: Sequence[Entry], run: Mapper) -> list[SurveyedFile]:
    """Open the entries' files, one case a task, and return the entries with what was learned, grouped by case."""
    cases: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        cases[entry.case].append(entry)
    surveyed = _survey_cases({name: _case_files(own) for name, own in cases.items()}, cases, run)
    if any(files[0].case.has_placed_slice for files in surveyed.values()):
        # This cohort's masks do say which slice they lie on, so one on the first slice is no sign of channels.
        misread = [name for name, files in surveyed.items() if _has_slices_as_channels(files[0].case)]
        tasks = {name: _without_channel_axis(_case_files(cases[name])) for name in misread}
        surveyed |= _survey_cases(tasks, cases, run) if tasks else {}
    return [file for files in surveyed.values() for file in files]


def _survey_cases(
    tasks: Mapping[str, _CaseFiles], entries: Mapping[str, Sequence[Entry]], run: Mapper
) -> dict[str, list[SurveyedFile]]:
    surveyed = {}
    for (name, task), result in zip(tasks.items(), run(_summarise_case, list(tasks.values()), "Reading")):
        if isinstance(result, Failure):
            record, masks = _CaseRecord(error=result.message), [MaskSummary() for _ in task.masks]
        else:
            record, masks = _CaseRecord.from_record(result["case"]), list(map(MaskSummary.from_record, result["masks"]))
        case = record.summary(task.images)
        contents = dict(zip(map(identity, task.masks), masks))
        surveyed[name] = [SurveyedFile(entry, contents[identity(entry.mask)], case) for entry in entries[name]]
    return surveyed


def _has_slices_as_channels(case: CaseSummary) -> bool:
    return any(file.source.options.get("channel_axis") == 0 for file in case.images)


def _without_channel_axis(files: _CaseFiles) -> _CaseFiles:
    images = [ChannelChoice(file.name, "", {"channel_axis": None}).applied_to(file) for file in files.images]
    return replace(files, images=tuple(images))


@lru_cache(maxsize=2**12)
def shared_structure(structure: Structure) -> Structure:
    """Return one object for equal structures, since a large cohort repeats a few of them very often."""
    return structure


def _case_files(entries: Sequence[Entry]) -> _CaseFiles:
    first = entries[0]
    images = first.channels
    if first.image and not images:
        images = (ChannelFile("", first.image),)
    distinct = {identity(entry.mask): entry for entry in entries}.values()
    masks = tuple(entry.mask for entry in distinct)
    companions: list[Path] = []
    for source in (*masks, *(file.source for file in images)):
        # The worker will say what is wrong with a damaged header.
        with suppress(CurateError), blaming(source):
            companions += stored_files(source)[len(source.files) :]
    return _CaseFiles(images, masks, tuple(entry.image for entry in distinct), tuple(companions))


def _summarise_case(files: _CaseFiles) -> dict[str, Any]:
    """Return the summaries of a case and of its masks as JSON values, which the mapper may keep for the next run."""
    record, image_grid = _CaseRecord(), None
    if files.images:
        with _recording_error(record):
            record.choices, image_grid = choose_channels(files.images, files.masks)
    case = record.summary(files.images)

    summaries = [MaskSummary() for _ in files.masks]
    opened = []
    for mask, claimed_image, summary in zip(files.masks, files.claimed_images, summaries):
        with _recording_error(summary), blaming(mask):
            summary.hash = source_hash(mask)
            # A format with no grid of its own would only repeat the image's error.
            has_own_grid = "read_image" in format_named(mask.format).can
            if has_own_grid or not record.error:
                own_image = case.drawn_on(claimed_image) if image_grid else None
                content = read_once(mask, summary.hash, own_image.source if own_image else None)
                opened.append((mask, summary, content))

    if not record.error and (image_grid or opened):
        image = case.images[0].source if case.images else None
        if image and image_grid:
            geometry = CaseGeometry.of_image(image, image_grid)
        else:
            geometry = CaseGeometry.of_masks([content.grid for _, _, content in opened])
        grid = geometry.grid
        record.shape, record.spacing, record.unit = grid.shape, grid.spacing, grid.unit
        placed = []
        for mask, summary, content in opened:
            if placement := _summarise_mask(summary, mask, content, geometry, image):
                placed.append((summary, content, placement))
            record.has_placed_slice |= image_grid is not None and is_placed_slice(content.grid, image_grid)
        _identify_numbered_segments(placed)
    return {"case": asdict(record), "masks": [summary.to_record() for summary in summaries]}


def _summarise_mask(
    summary: MaskSummary, mask: Source, content: Segmentation, geometry: CaseGeometry, image: Source | None
) -> Placement | None:
    """Fill in `summary` with what the file holds. Return the way onto the case's grid, if there is one."""
    summary.notes, summary.traits = list(content.notes), dict(content.traits)
    summary.slice_count = content.grid.shape[0]
    placement = None
    with _recording_error(summary), blaming(mask), naming_target(image):
        placement = geometry.place(content.grid, mask)
        summary.notes += placement.notes
    summary.segments = [_summarise_segment(segment, mask, placement, image) for segment in content.segments]
    return placement


def _identify_numbered_segments(files: Sequence[tuple[MaskSummary, Segmentation, Placement]]) -> None:
    """Note which segments with a number for a name show the same thing, if any file has several."""
    numbered = [
        [
            (summary, segment, placement)
            for summary, segment in zip(file.segments, content.segments)
            if segment.mask and not summary.error and not summary.structure.name[-1:].strip(string.digits)
        ]
        for file, content, placement in files
    ]
    if any(len(segments) > 1 for segments in numbered):
        segments = [segment for own in numbered for segment in own]
        masks = [placement.mask(segment.mask) for _, segment, placement in segments]
        numbers = [summary.structure.name or summary.key for summary, _, _ in segments]
        for (summary, _, _), shows in zip(segments, identify(masks, numbers)):
            summary.identity = shows


def _summarise_segment(
    segment: Segment, mask: Source, placement: Placement | None, image: Source | None
) -> SegmentSummary:
    slices = segment.mask.drawn_slices().tolist() if segment.mask else []
    structure = replace(segment.structure, name=segment.structure.name.strip())
    summary = SegmentSummary(segment.key, structure, sum(1 << index for index in slices))
    if placement and (segment.problem or not placement.surely_holds(segment.mask)):
        with _recording_error(summary), blaming(mask), naming_target(image):
            segment.check()
            placement.mask(segment.mask)
    return summary


@contextmanager
def _recording_error(summary: _CaseRecord | MaskSummary | SegmentSummary) -> Iterator[None]:
    """Keep an error in the summary. One that a disk or network caused is raised, so that it is not remembered."""
    try:
        yield
    except CurateError as error:
        if is_transient(error):
            raise
        summary.error = str(error)
        if isinstance(summary, MaskSummary):
            summary.misplaced = isinstance(error, GeometryError)
