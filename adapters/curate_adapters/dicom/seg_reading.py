"""Reading a SEG frame by frame, keeping only what is drawn."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from curate import formats
from curate.alignment import align
from curate.errors import GeometryError, InputError
from curate.formats import Segment, Segmentation, Source
from curate.grid import Grid
from curate.mask import Mask, bounding_box
from curate.model import Structure
from curate_adapters.dicom.header import Frame, Header, header_of, parse_as, references
from curate_adapters.dicom.identity import creator, invented_frame, is_ours
from curate_adapters.dicom.parsing import items, plain, quietly, remembered, text
from curate_adapters.dicom.placement import Place, by_position, by_reference, own_grid, own_slices
from curate_adapters.dicom.planes import OTHER_FRAME
from curate_adapters.dicom.stack import Stack, dicom_stack
from curate_adapters.dicom.structures import from_cielab, read_structure

MAX_PIXELS = 2**35
"""In all frames together: 130 segments on every slice of a 512×512×1000 CT."""

BACKGROUND = "125040"


@dataclass(frozen=True, eq=False)
class SegFile:
    dataset: Dataset
    header: Header

    @staticmethod
    @remembered(32)
    def of(path: Path) -> SegFile:
        dataset, end = parse_as(path, "dicom-seg")
        if plain(dataset, "DimensionOrganizationType") == "TILED_FULL" or "TotalPixelMatrixRows" in dataset:
            raise InputError("it is a tiled segmentation of a slide. Export the region of interest as a picture.")
        header = header_of(path, dataset, end)
        # The header has all that is needed of these, at a fraction of their memory.
        dataset.pop("PerFrameFunctionalGroupsSequence", None)
        if len(only := references(dataset, "SourceImageSequence")) == 1:
            frames = tuple(frame._replace(sources=frame.sources or only) for frame in header.frames)
            header = replace(header, frames=frames)
        return SegFile(dataset, header)

    @property
    def type(self) -> str:
        return plain(self.dataset, "SegmentationType")

    def invented(self, unit: str) -> bool:
        """Whether curate made up the frame of reference, for a mask in this unit that named none."""
        return self.header.frame_of_reference == invented_frame(unit, plain(self.dataset, "StudyInstanceUID"))

    @property
    def frame_of_reference(self) -> str:
        return "" if self.invented("mm") or self.invented("px") else self.header.frame_of_reference


class Piece(NamedTuple):
    """What one frame shows of one segment."""

    frame: int
    segment: int
    mask: Mask


@quietly()
def read(source: Source, image: Source | None) -> Segmentation:
    """The option `frames` picks the frames, by index, that belong to the image's time point."""
    file = SegFile.of(source.path)
    frames, structures = file.header.frames, _structures(file)
    chosen = source.options.get("frames", range(len(frames)))
    pieces = list(_pieces(file, chosen, structures, source.options.get("threshold") or 0.5))
    if "frames" in source.options:
        elsewhere = {frame.segment for frame in frames} - {frames[index].segment for index in chosen}
        structures = {number: found for number, found in structures.items() if number not in elsewhere}

    stack = dicom_stack(image)
    target = stack.grid if stack else formats.read_image(image).grid if image else None
    segments = _on_image(file, pieces, target, stack) if target else None
    if target and segments is not None:
        grid = target
    else:
        if stack:
            _check_complete(stack, [frames[piece.frame] for piece in pieces])
        grid, segments = _on_own_grid(file, pieces, chosen)
        if target and not source.options.get("resample"):
            grid, segments = target, {key: align(grid, target).mask(mask) for key, mask in segments.items()}
            if grid.unit == "mm":
                raise GeometryError(
                    "its frames do not match the image's slices. Check that the image is complete. "
                    "If it was drawn on another reconstruction of this scan, pass --resample."
                )
    numbers = sorted(structures.keys() | segments.keys())
    return Segmentation(
        grid,
        tuple(Segment(structures.get(n) or Structure("", n), segments.get(n, Mask()), str(n)) for n in numbers),
        creator(file.dataset),
    )


def _structures(file: SegFile) -> dict[int, Structure]:
    structures = {}
    for item in items(file.dataset, "SegmentSequence"):
        if (number := int(item.SegmentNumber)) in structures:
            raise InputError(f"two of its segments have the number {number}. Export it again.")
        lab = item.get("RecommendedDisplayCIELabValue")
        named = Structure(text(item, "SegmentLabel"), number, from_cielab(lab) if np.shape(lab) == (3,) else None)
        structures[number] = read_structure(item, named, item, "SegmentedPropertyTypeCodeSequence")
    if not structures:
        raise InputError("it describes no segments. Export it again.")
    if file.type == "LABELMAP":
        padding = file.dataset.get("PixelPaddingValue", 0)
        structures = {
            number: found
            for number, found in structures.items()
            if number != padding and not (found.code and found.code.value == BACKGROUND)
        }
    return structures


def _pieces(
    file: SegFile, chosen: Sequence[int], structures: dict[int, Structure], threshold: float
) -> Iterator[Piece]:
    pixels = file.header.pixels
    pixels.check()
    if pixels.count * pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise InputError(f"its frames hold more than {MAX_PIXELS:,} pixels. Save its segments in several files.")
    level = 1
    # Some writers store a binary mask as 0 and 1 under a maximum of 255.
    if file.type == "FRACTIONAL" and (is_ours(file.dataset) or any(f.max() > 1 for f in pixels.frames(chosen))):
        level = math.ceil(round(threshold * (file.dataset.get("MaximumFractionalValue") or 255), 6))
    described = {int(item.SegmentNumber) for item in items(file.dataset, "SegmentSequence")}
    background = (described | {0, file.dataset.get("PixelPaddingValue", 0)}) - structures.keys()
    for index, values in zip(chosen, pixels.frames(chosen), strict=True):
        if file.type == "LABELMAP":
            box = bounding_box(values[None] != (0 if 0 in background else min(background, default=-1)))
            inside = values[None][box.slices]
            for value in set(np.flatnonzero(np.bincount(inside.ravel())).tolist()) - background:
                yield Piece(index, value, Mask.of(inside == value, box.start))
            continue
        number = file.header.frames[index].segment or (min(structures) if len(structures) == 1 else 0)
        if number not in structures:
            raise InputError(f"its frame {index + 1} belongs to no segment that it describes. Export it again.")
        drawn = values if level == 1 else values >= level
        if mask := Mask.of(drawn[None]):
            yield Piece(index, number, mask)


def _on_image(file: SegFile, pieces: list[Piece], grid: Grid, stack: Stack | None) -> dict[int, Mask] | None:
    """None if the frames do not lie on the image's voxels; aligning the file's own grid then says why."""
    if file.frame_of_reference and grid.frame not in (None, file.frame_of_reference):
        raise GeometryError(OTHER_FRAME)
    frames, shape = [file.header.frames[piece.frame] for piece in pieces], file.header.pixels.shape
    if grid.unit == "mm" and not file.invented("px") and all(frame.is_placed for frame in frames):
        places = by_position(frames, shape, grid)
    elif stack and any(frame.sources for frame in frames):
        places = by_reference(frames, shape, grid, stack)
    else:
        return None
    return None if places is None else _assembled(pieces, frames, places, grid)


def _check_complete(stack: Stack, drawn: list[Frame]) -> None:
    """Resampling onto a series that lost a slice would lose what is drawn there."""
    sources = {frame.sources for frame in drawn if frame.sources}
    if 0 < (missing := sum(not stack.slices_of(named) for named in sources)) < len(sources):
        raise GeometryError(f"the image lacks {missing} of the slices that it is drawn on. Copy the series again.")


def _on_own_grid(file: SegFile, pieces: list[Piece], chosen: Sequence[int]) -> tuple[Grid, dict[int, Mask]]:
    frames, shape = [file.header.frames[index] for index in chosen], file.header.pixels.shape
    if all(frame.is_placed for frame in frames):
        complete = is_ours(file.dataset) or len({piece.frame for piece in pieces}) < len(frames)
        grid = own_grid(frames, shape, file.frame_of_reference, complete)
        slices = np.rint(grid.to_index([frame.position for frame in frames])[:, 0]).astype(int).tolist()
        grid = Grid.plain(grid.shape) if file.invented("px") else grid
    else:
        slices = own_slices(frames)
        grid = Grid.plain((max(slices) + 1, *shape))
    slice_of = dict(zip(chosen, slices))
    places = [Place((slice_of[piece.frame], 0, 0)) for piece in pieces]
    return grid, _assembled(pieces, [file.header.frames[piece.frame] for piece in pieces], places, grid) or {}


def _assembled(pieces: list[Piece], frames: list[Frame], places: list[Place], grid: Grid) -> dict[int, Mask] | None:
    """None if anything drawn falls outside the grid."""
    parts: dict[int, list[Mask]] = defaultdict(list)
    first: dict[tuple[int, Place], tuple[Frame, Mask]] = {}
    for piece, frame, place in zip(pieces, frames, places):
        other, drawn = first.setdefault((piece.segment, place), (frame, piece.mask))
        if other.sources != frame.sources or drawn != piece.mask:
            raise InputError(
                f"segment {piece.segment} has several frames at one position, as for several time points. "
                "Ingest it with its images, which tell them apart, or save each time point by itself."
            )
        mask = place.put(piece.mask)
        if mask.box & grid.box != mask.box:
            return None
        parts[piece.segment].append(mask)
    return {number: Mask.union(masks) for number, masks in parts.items()}
