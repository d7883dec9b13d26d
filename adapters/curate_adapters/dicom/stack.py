"""Reading an image: its frames in slice order at once, and their pixels when they are asked for."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydicom.pixels.processing import apply_color_lut

from curate import formats
from curate.alignment import align
from curate.errors import GeometryError, InputError
from curate.formats import Source, blaming
from curate.grid import Array, Box, Grid
from curate.model import Image
from curate_adapters.dicom.header import Frame, Header, Reference, image_header
from curate_adapters.dicom.parsing import ignoring_warnings, parse
from curate_adapters.dicom.planes import stacked


class Slice(NamedTuple):
    """One frame of one file."""

    header: Header
    frame_index: int

    @property
    def frame(self) -> Frame:
        return self.header.frames[self.frame_index]

    @property
    def reference(self) -> Reference:
        """How other files refer to this slice. A file of one frame is referred to as a whole."""
        return self.header.uid, self.frame_index + 1 if len(self.header.frames) > 1 else 0


@dataclass(frozen=True, eq=False)
class Stack:
    """An image's grid, and the frame on each of its slices."""

    grid: Grid
    slices: tuple[Slice, ...]

    @staticmethod
    def of(source: Source) -> Stack:
        """Read the headers of an image.

        The option `frames` picks one time point, by index among the frames of all files.
        """
        slices = []
        for path in source.files:
            with blaming(Source(source.format, (path,))):
                header = image_header(path)
            slices += [Slice(header, index) for index in range(len(header.frames))]
        slices = [slices[index] for index in source.options.get("frames", range(len(slices)))]
        with blaming(source):
            return _ordered(slices)

    def slices_of(self, references: tuple[Reference, ...]) -> set[int]:
        """Return the indices of the slices that these references mean."""
        return {index for reference in references for index in self._indices.get(reference, ())}

    def holds_all(self, references: Collection[Reference]) -> bool:
        """Return whether there are references, and each means one of these slices."""
        return bool(references) and all(reference in self._indices for reference in references)

    @cached_property
    def _indices(self) -> dict[Reference, list[int]]:
        found: dict[Reference, list[int]] = {}
        for index, (header, frame_index) in enumerate(self.slices):
            for frame in (0, frame_index + 1):
                found.setdefault((header.uid, frame), []).append(index)
        return found


def dicom_stack(image: Source | None) -> Stack | None:
    """Return the stack of an image, or None if there is no image or it is in another format."""
    return Stack.of(image) if image and image.format == "dicom" else None


def _ordered(slices: list[Slice]) -> Stack:
    """Return the slices in order of their positions, after checking that they form one volume."""
    first = slices[0].header
    if len({(part.header.series, part.header.patient, part.header.pixels.shape) for part in slices}) > 1:
        raise InputError("its files are of several series or sizes. Keep each series in a folder of its own.")
    if len({part.header.frame_of_reference for part in slices}) > 1:
        raise GeometryError("its slices are in different frames of reference. Export the series again.")
    placed = [part.frame.is_placed for part in slices]
    if not any(placed):
        return Stack(Grid.plain((len(slices), *first.pixels.shape)), tuple(slices))
    if not all(placed):
        raise GeometryError("only some of its slices have a position. Remove the files that are not slices.")
    grid, indices = stacked([part.frame for part in slices], first.pixels.shape, first.frame_of_reference)
    if grid.shape[0] < len(slices):
        raise GeometryError("two of its slices lie at one position. Keep one time point or echo per series.")
    return Stack(grid, tuple(slices[index] for index in indices.argsort()))


@ignoring_warnings()
def read_image(source: Source) -> Image:
    """Return the image, after checking that each file is long enough for its pixels."""
    stack = Stack.of(source)
    for header in dict.fromkeys(part.header for part in stack.slices):
        with blaming(Source(source.format, (header.pixels.path,))):
            header.pixels.check()
    first = stack.slices[0].header
    return Image(
        stack.grid,
        lambda box: _read(stack.slices[box.slices[0]], box),
        first.modality,
        patient=first.patient,
        value_unit=first.value_unit,
    )


@ignoring_warnings()
def _read(slices: Sequence[Slice], box: Box) -> Array:
    """Return the real values on a box, in the narrowest type that holds those of all its slices."""
    result, index = np.empty((*box.shape, 1), np.int16), 0
    for header, parts in itertools.groupby(slices, lambda part: part.header):
        indices = [part.frame_index for part in parts]
        with blaming(Source("dicom", (header.pixels.path,))):
            for frame_index, stored in zip(indices, header.pixels.frames(indices), strict=True):
                values = np.atleast_3d(_real_values(stored[box.slices[1:]], Slice(header, frame_index)))
                if index == 0:
                    result = np.empty((len(slices), *values.shape), values.dtype)
                result = result.astype(np.promote_types(result.dtype, values.dtype), copy=False)
                result[index] = values
                index += 1
    return result


def _real_values(stored: Array, part: Slice) -> Array:
    """Return a frame's values rescaled, with brighter as higher, in the narrowest type that holds them."""
    options, (slope, intercept) = part.header.pixels.options, part.frame.rescale
    if options["photometric_interpretation"] == "PALETTE COLOR":
        return apply_color_lut(stored, parse(part.header.pixels.path)[0])
    if options["photometric_interpretation"] == "MONOCHROME1":
        lowest_plus_highest = {"u": 2 ** options["bits_stored"] - 1, "i": -1, "f": 0}[stored.dtype.kind]
        slope, intercept = -slope, intercept + slope * lowest_plus_highest
    if stored.dtype == np.uint8 and (slope, intercept) == (1, 0):
        return stored
    if stored.dtype.kind != "f" and slope % 1 == intercept % 1 == 0:
        ends = [int(end) * slope + intercept for end in (stored.min(initial=0), stored.max(initial=0))]
        for dtype in (np.int16, np.int32):
            if np.iinfo(dtype).min <= min(ends) and max(ends) <= np.iinfo(dtype).max:
                # Wrapping on the way is harmless, since the result fits.
                scale, shift = np.array([slope, intercept], np.int64).astype(dtype)
                return np.asarray(stored.astype(dtype) * scale + shift)
    return np.asarray(stored * np.float64(slope) + intercept, np.float32)


def image_grid(image: Source, stack: Stack | None, is_ours: bool) -> Grid:
    """Return the grid of the image that a SEG or an RTSTRUCT is read on.

    Such a mask lies at true positions in the patient, unless curate wrote it. If the image states two positions that
    give the same lattice of voxels, nothing shows which is the true one.
    """
    grid = stack.grid if stack else formats.read_image(image).grid
    if is_ours or grid.alternative is None or not grid.alternative.conflict:
        return grid
    try:
        align(grid.at_alternative(), grid)
    except GeometryError:
        return grid
    raise GeometryError(
        f"the image's {grid.alternative.conflict}, so it is unknown where the mask lies on it. Correct that header, "
        "or use the DICOM series."
    )
