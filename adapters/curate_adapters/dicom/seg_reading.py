"""Reading a SEG frame by frame, keeping only what is drawn."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from curate.alignment import RESAMPLE_ADVICE, align
from curate.errors import GeometryError, InputError, UsageError
from curate.formats import Segment, Segmentation, Source
from curate.grid import Box, Grid
from curate.mask import Mask, Patch, bounding_box
from curate.model import Structure
from curate_adapters.dicom.header import Frame, Header, header_of, parse_as, references
from curate_adapters.dicom.identity import creator, invented_frame, is_ours
from curate_adapters.dicom.parsing import ascii_text, ignoring_warnings, items, text
from curate_adapters.dicom.planes import OTHER_FRAME
from curate_adapters.dicom.seg_placement import Place, by_position, by_reference, own_grid, own_slices
from curate_adapters.dicom.stack import Stack, dicom_stack, image_grid
from curate_adapters.dicom.structures import D50, D65, from_cielab, read_structure
from curate_adapters.files import cached_by_file

MAX_PIXELS = 2**35
"""All frames together may hold this many pixels, which is 130 segments on every slice of a 512×512×1000 CT."""

BACKGROUND = "125040"
"""This code marks the background segment of a label map."""


@dataclass(frozen=True, eq=False)
class SegFile:
    """A parsed SEG, without its pixels."""

    dataset: Dataset
    header: Header

    @staticmethod
    @cached_by_file(32)
    def of(path: Path) -> SegFile:
        dataset, end = parse_as(path, "dicom-seg")
        if ascii_text(dataset, "DimensionOrganizationType") == "TILED_FULL" or "TotalPixelMatrixRows" in dataset:
            raise InputError("it is a tiled segmentation of a slide. Export the region of interest as a picture.")
        header = header_of(path, dataset, end)
        # The header has all that is needed of these, at a fraction of their memory.
        dataset.pop("PerFrameFunctionalGroupsSequence", None)
        # A SEG of a single image may name it once, for all frames.
        sources = references(dataset, "SourceImageSequence")
        if len(sources) == 1:
            frames = tuple(frame._replace(sources=frame.sources or sources) for frame in header.frames)
            header = replace(header, frames=frames)
        return SegFile(dataset, header)

    @property
    def type(self) -> str:
        return ascii_text(self.dataset, "SegmentationType")

    def invented(self, unit: str) -> bool:
        """Return whether curate made up the frame of reference, for a mask in this unit that named none."""
        return self.header.frame_of_reference == invented_frame(unit, ascii_text(self.dataset, "StudyInstanceUID"))

    @property
    def frame_of_reference(self) -> str:
        """The frame of reference, or "" if curate made it up."""
        return "" if self.invented("mm") or self.invented("px") else self.header.frame_of_reference


class DrawnFrame(NamedTuple):
    """What one frame shows of one segment."""

    frame: int
    segment: int
    mask: Mask


@ignoring_warnings()
def read(source: Source, image: Source | None) -> Segmentation:
    """Read a SEG. The option `frames` picks the frames, by index, that belong to the image's time point.

    With the option `fraction`, the only segment of a fractional SEG keeps its probabilities.
    """
    file = SegFile.of(source.path)
    frames, structures = file.header.frames, _structures(file)
    chosen = source.options.get("frames", range(len(frames)))
    drawings = list(_drawn_frames(file, chosen, structures, source.options.get("threshold") or 0.5))
    if "frames" in source.options:
        elsewhere = {frame.segment for frame in frames} - {frames[index].segment for index in chosen}
        structures = {number: found for number, found in structures.items() if number not in elsewhere}

    stack = dicom_stack(image)
    problems: dict[int, str] = {}
    if image is None:
        grid, masks = _on_own_grid(file, drawings, chosen)
    else:
        target = image_grid(image, stack, is_ours(file.dataset))
        try:
            grid, masks = _placed(file, drawings, chosen, target, stack, source.options.get("resample", False))
        except GeometryError as error:
            # The segments that do lie on the image can still be used.
            grid, masks = target, {}
            for number in {drawing.segment for drawing in drawings}:
                own = [drawing for drawing in drawings if drawing.segment == number]
                masks |= _on_image(file, own, target, stack) or {}
                if number not in masks:
                    problems[number] = str(error)
            if not masks or not problems:
                raise
    fraction = _fraction(file, grid, stack) if source.options.get("fraction") else None
    segments = []
    for number in sorted(structures.keys() | masks.keys() | problems.keys()):
        structure = structures.get(number) or Structure("", number)
        segments.append(Segment(structure, masks.get(number, Mask()), str(number), fraction, problems.get(number, "")))
    return Segmentation(grid, tuple(segments), creator(file.dataset))


def _placed(
    file: SegFile, drawings: list[DrawnFrame], chosen: Sequence[int], target: Grid, stack: Stack | None, resample: bool
) -> tuple[Grid, dict[int, Mask]]:
    """Return the image's grid and each segment's mask on it, or the file's own grid if it is to be resampled."""
    masks = _on_image(file, drawings, target, stack)
    if masks is not None:
        return target, masks
    if stack:
        _check_complete(stack, [file.header.frames[drawing.frame] for drawing in drawings])
    grid, masks = _on_own_grid(file, drawings, chosen)
    if resample:
        return grid, masks
    if not grid.has_position and not target.has_position and grid.shape == target.shape:
        return target, masks
    # Aligning mostly says more exactly what is wrong.
    for mask in masks.values():
        align(grid, target).mask(mask)
    raise GeometryError(
        f"its frames do not match the image's slices. Check that the image is complete. {RESAMPLE_ADVICE}"
    )


def _structures(file: SegFile) -> dict[int, Structure]:
    """Return the described segments by number, without a label map's background."""
    to_xyz = D65 if is_ours(file.dataset) and ascii_text(file.dataset, "SoftwareVersions") == "0.1.0" else D50
    structures = {}
    for item in items(file.dataset, "SegmentSequence"):
        number = int(item.SegmentNumber)
        if number in structures:
            raise InputError(f"two of its segments have the number {number}. Export it again.")
        lab = item.get("RecommendedDisplayCIELabValue")
        colour = from_cielab(lab, to_xyz) if np.shape(lab) == (3,) else None
        named = Structure(text(item, "SegmentLabel"), number, colour)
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


def _drawn_frames(
    file: SegFile, chosen: Sequence[int], structures: dict[int, Structure], threshold: float
) -> Iterator[DrawnFrame]:
    """Yield what each chosen frame shows of each segment, unless that is nothing."""
    pixels = file.header.pixels
    pixels.check()
    if pixels.count * pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise InputError(f"its frames hold more than {MAX_PIXELS:,} pixels. Save its segments in several files.")
    level = 1
    # Some writers store a binary mask as 0 and 1 under a maximum of 255.
    if file.type == "FRACTIONAL" and (is_ours(file.dataset) or any(f.max() > 1 for f in pixels.frames(chosen))):
        level = _stored_level(threshold, file.dataset.get("MaximumFractionalValue") or 255)
    described = {int(item.SegmentNumber) for item in items(file.dataset, "SegmentSequence")}
    background = (described | {0, file.dataset.get("PixelPaddingValue", 0)}) - structures.keys()
    for index, values in zip(chosen, pixels.frames(chosen), strict=True):
        if file.type == "LABELMAP":
            box = bounding_box(values[None] != (0 if 0 in background else min(background, default=-1)))
            inside = values[None][box.slices]
            for value in set(np.flatnonzero(np.bincount(inside.ravel())).tolist()) - background:
                yield DrawnFrame(index, value, Mask.of(inside == value, box.start))
            continue
        number = file.header.frames[index].segment or (min(structures) if len(structures) == 1 else 0)
        if number not in structures:
            raise InputError(f"its frame {index + 1} belongs to no segment that it describes. Export it again.")
        drawn = values if level == 1 else values >= level
        if mask := Mask.of(drawn[None]):
            yield DrawnFrame(index, number, mask)


def _stored_level(threshold: float, maximum: int) -> int:
    """Return the lowest stored value that is foreground. A threshold up to 1 is a share, and a higher one a value."""
    if threshold > maximum:
        raise UsageError(
            f"its values run from 0 to {maximum}, so a threshold of {threshold:g} would empty it. "
            "Pass `--threshold 0.5`, which is half of any file's maximum."
        )
    return math.ceil(round(threshold * maximum if threshold <= 1 else threshold, 6))


def _on_image(file: SegFile, drawings: list[DrawnFrame], grid: Grid, stack: Stack | None) -> dict[int, Mask] | None:
    """Return each segment's mask on the image's grid, or None if the frames do not lie on its voxels."""
    frames, shape = [file.header.frames[drawing.frame] for drawing in drawings], file.header.pixels.shape
    is_in_other_frame = file.frame_of_reference and grid.frame not in (None, file.frame_of_reference)
    if is_in_other_frame and not (stack and _refers_to(file, frames, stack)):
        raise GeometryError(OTHER_FRAME)
    if grid.unit == "mm" and not file.invented("px") and all(frame.is_placed for frame in frames):
        places = by_position(frames, shape, grid)
    elif stack and any(frame.sources for frame in frames):
        places = by_reference(frames, shape, grid, stack)
    else:
        return None
    return None if places is None else _assembled(drawings, places, grid)


def _refers_to(file: SegFile, drawn: Sequence[Frame], stack: Stack) -> bool:
    """Return whether the SEG's references all match the image, which outweighs a made-up frame of reference."""
    if drawn and all(frame.sources for frame in drawn):
        return all(stack.slices_of(frame.sources) for frame in drawn)
    return stack.holds_all(references(file.dataset, "ReferencedSeriesSequence", "ReferencedInstanceSequence"))


def _fraction(file: SegFile, grid: Grid, stack: Stack | None) -> Patch:
    """Return the values of a SEG of one segment, from 0 to 1. Each of their eight bits is placed as a mask."""
    if file.type != "FRACTIONAL" or len(items(file.dataset, "SegmentSequence")) != 1:
        raise InputError("it is not the probability map of one structure. Fuse again with --probabilities.")
    frames = list(file.header.pixels.frames(range(len(file.header.frames))))
    masks: dict[int, Mask] = {}
    for bit in (1 << power for power in range(8)):
        drawings = [DrawnFrame(index, bit, Mask.of(values[None] & bit)) for index, values in enumerate(frames)]
        placed = _on_image(file, [drawing for drawing in drawings if drawing.mask], grid, stack)
        if placed is None and any(drawing.mask for drawing in drawings):
            raise GeometryError("its frames do not match the image's slices. Check that the image is complete.")
        masks |= placed or {}
    box = Box.around(mask.box for mask in masks.values())
    levels = sum((mask.dense(box) * np.uint8(bit) for bit, mask in masks.items()), np.zeros(box.shape, np.uint8))
    return Patch(box, levels / np.float32(file.dataset.get("MaximumFractionalValue") or 255))


def _check_complete(stack: Stack, drawn: list[Frame]) -> None:
    """Refuse a series that has lost slices, since resampling onto it would lose what is drawn there."""
    sources = {frame.sources for frame in drawn if frame.sources}
    missing = sum(not stack.slices_of(named) for named in sources)
    if 0 < missing < len(sources):
        raise GeometryError(f"the image lacks {missing} of the slices that it is drawn on. Copy the series again.")


def _on_own_grid(file: SegFile, drawings: list[DrawnFrame], chosen: Sequence[int]) -> tuple[Grid, dict[int, Mask]]:
    """Return the grid that the chosen frames describe, and each segment's mask on it."""
    frames, shape = [file.header.frames[index] for index in chosen], file.header.pixels.shape
    if all(frame.is_placed for frame in frames):
        complete = is_ours(file.dataset) or len({drawing.frame for drawing in drawings}) < len(frames)
        grid = own_grid(frames, shape, file.frame_of_reference, complete)
        slices = np.rint(grid.to_index([frame.position for frame in frames])[:, 0]).astype(int).tolist()
        grid = Grid.plain(grid.shape) if file.invented("px") else grid
    else:
        slices = own_slices(frames)
        grid = Grid.plain((max(slices) + 1, *shape))
    slice_of = dict(zip(chosen, slices))
    places = [Place((slice_of[drawing.frame], 0, 0)) for drawing in drawings]
    return grid, _assembled(drawings, places, grid) or {}


def _assembled(drawings: list[DrawnFrame], places: list[Place], grid: Grid) -> dict[int, Mask] | None:
    """Return each segment's frames joined into one mask, or None if anything drawn falls outside the grid."""
    parts: dict[int, list[Mask]] = defaultdict(list)
    first: dict[tuple[int, Place], Mask] = {}
    for drawing, place in zip(drawings, places):
        # A mask that is repeated unchanged for each time point is one mask.
        if first.setdefault((drawing.segment, place), drawing.mask) != drawing.mask:
            raise InputError(
                f"segment {drawing.segment} has several frames at one position, as for several time points. "
                "Ingest it with its images, which tell them apart, or save each time point by itself."
            )
        mask = place.put(drawing.mask)
        if mask.box & grid.box != mask.box:
            return None
        parts[drawing.segment].append(mask)
    return {number: Mask.union(masks) for number, masks in parts.items()}
