"""Reading an image's headers frame_index once, and its slices when they are asked for."""

import itertools
from collections.abc import Sequence

import numpy as np
from pydicom.pixels.processing import apply_color_lut

from curate.formats import Source, blaming
from curate.grid import Array, Box
from curate.model import Image
from curate_adapters.dicom.parsing import ignoring_warnings, parse
from curate_adapters.dicom.stack import Slice, Stack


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
