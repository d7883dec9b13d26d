"""Opening every file of a case once, to learn what it holds and whether it lies on the image."""

import string
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any

from curate.errors import CurateError, GeometryError
from curate.formats import Segment, Segmentation, Source, blaming, format_named, source_hash
from curate.grid import Spacing, Triple
from curate.ingestion.channels import choose_channels, is_placed_slice, with_options
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.groups import lists_by_key
from curate.manifest.decoded import read_once
from curate.manifest.loading import naming_target
from curate.manifest.placement import CaseGeometry, Placement
from curate.manifest.row import ChannelFile
from curate.model import Structure
from curate.tasks import Failure, Mapper, is_transient
from curate.votes.numbering import Identity, identify

_PLACING = ("channel_axis", "resample")
"""The options that an image may be given so that it lies on its case's grid."""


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
    left_out: Sequence[str] = ()
    """The paths of the images that lie on another grid."""
    unreadable: Sequence[str] = ()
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

    def to_record(self) -> dict[str, Any]:
        # A series' long list of files is left out, since the caller has it.
        images = [
            [file.name, file.hash, {name: value for name, value in file.source.options.items() if name in _PLACING}]
            for file in self.images
        ]
        return asdict(replace(self, images=())) | {"images": images}

    @staticmethod
    def from_record(record: Mapping[str, Any], given: Sequence[ChannelFile]) -> CaseSummary:
        files = {file.name: file for file in given}
        images = (with_options(replace(files[name], hash=hash), **options) for name, hash, options in record["images"])
        shape, spacing = (record[name] and tuple(record[name]) for name in ("shape", "spacing"))
        return replace(CaseSummary(**record), images=tuple(images), shape=shape, spacing=spacing)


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
class CaseFiles:
    """The files of one case, as a worker gets them."""

    masks: tuple[Source, ...]
    claimed_images: tuple[Source | None, ...]
    """For each mask, the image that it says it was drawn on, which its format may need to read it."""
    images: tuple[ChannelFile, ...]

    @staticmethod
    def of(entries: Sequence[Entry]) -> CaseFiles:
        """Return the files of a case's entries, each once."""
        masks = {identity(entry.mask): entry for entry in entries}.values()
        images = {(file.name, identity(file.source)): file for entry in entries for file in entry.images}
        return CaseFiles(tuple(one.mask for one in masks), tuple(one.image for one in masks), tuple(images.values()))


def survey(entries: Sequence[Entry], run: Mapper) -> list[SurveyedFile]:
    """Open the entries' files, one case a task, and return the entries with what was learned, grouped by case."""
    cases = lists_by_key((entry.case, entry) for entry in entries)

    def opened(tasks: Mapping[str, CaseFiles]) -> Iterator[tuple[str, list[SurveyedFile]]]:
        for (name, task), result in zip(tasks.items(), run(_summarise_case, list(tasks.values()), "Reading")):
            if isinstance(result, Failure):
                case, masks = CaseSummary(task.images, error=result.message), [MaskSummary() for _ in task.masks]
            else:
                case = CaseSummary.from_record(result["case"], task.images)
                masks = list(map(MaskSummary.from_record, result["masks"]))
            contents = dict(zip(map(identity, task.masks), masks))
            yield name, [SurveyedFile(entry, contents[identity(entry.mask)], case) for entry in cases[name]]

    tasks = {name: CaseFiles.of(own) for name, own in cases.items()}
    surveyed = dict(opened(tasks))
    if any(files[0].case.has_placed_slice for files in surveyed.values()):
        # This cohort's masks do say which slice they lie on, so one on the first slice is no sign of channels.
        misread = {
            name: replace(task, images=tuple(with_options(file, channel_axis=None) for file in task.images))
            for name, task in tasks.items()
            if any(file.source.options.get("channel_axis") == 0 for file in surveyed[name][0].case.images)
        }
        surveyed.update(opened(misread) if misread else ())
    return [file for files in surveyed.values() for file in files]


@lru_cache(maxsize=2**12)
def shared_structure(structure: Structure) -> Structure:
    """Return one object for equal structures, since a large cohort repeats a few of them very often."""
    return structure


def _summarise_case(files: CaseFiles) -> dict[str, Any]:
    """Return the summaries of a case and of its masks as JSON values, which the mapper may keep for the next run."""
    case, image_grid = CaseSummary(files.images), None
    if files.images:
        with _recording_error(case):
            image_grid, case.images, case.left_out, case.unreadable = choose_channels(files.images, files.masks)

    summaries = [MaskSummary() for _ in files.masks]
    opened = []
    for mask, claimed_image, summary in zip(files.masks, files.claimed_images, summaries):
        with _recording_error(summary), blaming(mask):
            summary.hash = source_hash(mask)
            # A format with no grid of its own would only repeat the image's error.
            has_own_grid = "read_image" in format_named(mask.format).can
            if has_own_grid or not case.error:
                own_image = case.drawn_on(claimed_image) if image_grid else None
                content = read_once(mask, summary.hash, own_image.source if own_image else None)
                opened.append((mask, summary, content))

    if not case.error and (image_grid or opened):
        image = case.images[0].source if case.images else None
        if image and image_grid:
            geometry = CaseGeometry.of_image(image, image_grid)
        else:
            geometry = CaseGeometry.of_masks([content.grid for _, _, content in opened])
        grid = geometry.grid
        case.shape, case.spacing, case.unit = grid.shape, grid.spacing, grid.unit
        placed = []
        for mask, summary, content in opened:
            if placement := _summarise_mask(summary, mask, content, geometry, image):
                placed.append((summary, content, placement))
            case.has_placed_slice |= image_grid is not None and is_placed_slice(content.grid, image_grid)
        _identify_numbered_segments(placed)
    return {"case": case.to_record(), "masks": [summary.to_record() for summary in summaries]}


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
