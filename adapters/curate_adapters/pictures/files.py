"""Opening pictures safely, and reading them as images."""

import logging
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageOps

from curate.errors import InputError
from curate.formats import Source
from curate.grid import Array, Box, Grid, check_shape
from curate.model import Image
from curate_adapters.labelmaps.sidecar import Sidecar
from curate_adapters.labelmaps.splitting import CUT_OFF
from curate_adapters.native_errors import capture_native_stderr
from curate_adapters.pictures.microscopy import Description

Picture = PIL.Image.Image

MAX_PIXELS = 2**27
"""One slice may have this many pixels, which is 11,585 a side."""

_DEFLATE = (8, 32946)
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF")
_TOO_LARGE = f"its header claims more than the limit of {MAX_PIXELS:,} pixels a slice. Crop it if it is that large."

_WHITE_IS_ZERO = 0
"""A TIFF with this photometric interpretation is shown with its lowest value as white."""

# Pillow logs some errors before it raises them.
logging.getLogger("PIL").addHandler(logging.NullHandler())


class Page(NamedTuple):
    """One page as a viewer shows it, and how that differs from what the file stores."""

    picture: Picture
    is_inverted: bool
    """Whether each grey is white less the stored value."""
    grey_step: int
    """Stored values of 2 or 4 bits were multiplied by this, to reach white."""


def description_of(source: Source) -> Description:
    """Return what the first file says of its channels and its calibration."""
    with _opened(source.files[0]) as picture:
        return Description.of(picture)


def has_channels(source: Source) -> bool:
    return description_of(source).channels > 1


def grid_of(source: Source, sidecar: Sidecar) -> Grid:
    """Return the grid that the sidecar gives, or else the file's calibration, or else one in pixels."""
    with _opened(source.files[0]) as picture:
        columns, rows = picture.size
        if picture.format != "TIFF" and _orientation(picture) > 4:
            columns, rows = rows, columns
        description = Description.of(picture)
        slices = len(source.files) if len(source.files) > 1 else _slice_count(picture, description)
    shape = (slices, rows, columns)
    check_shape((*shape, description.channels) if description.channels > 1 else shape)
    if sidecar.grid is None:
        return replace(Grid.plain(shape, description.spacing), placed=False)
    if sidecar.grid.shape != shape:
        depth, height, width = sidecar.grid.shape
        raise InputError(
            f"its sidecar describes {depth} slices of {width}×{height} pixels, not {slices} of {columns}×{rows}. "
            "Give all of its slices, or remove the sidecar."
        )
    return sidecar.grid


def open_pages(source: Source, grid: Grid, indices: range, channel: int = 0, as_mask: bool = False) -> Iterator[Page]:
    """Yield one channel of these slices, upright as a viewer shows them. Each is valid until the next is asked for."""
    is_stack = len(source.files) > 1
    for path, own_indices in _by_file(source, indices):
        name = f"its slice {path.name}" if is_stack else "it"
        if as_mask:
            with _opened(path) as picture:
                if _has_deep_colour(picture):
                    raise InputError(f"{name} has 16 bits in each of several channels. Save it as 16-bit grey.")
                picture.verify()
        with _opened(path) as picture:
            description = Description.of(picture)
            if is_stack and _slice_count(picture, description) > 1:
                raise InputError(f"{name} has several pages. Give one file of many pages, or many files of one.")
            for index in own_indices:
                picture.seek(description.page(index, channel, 1 if is_stack else grid.shape[0]))
                _check_size(picture)
                if as_mask:
                    _check_deflate(picture, path)
                page = _loaded(picture)
                if page.picture.size != grid.shape[:0:-1]:
                    raise InputError(f"{name} is not of the same size as the first slice. Save all at one size.")
                yield page


def _by_file(source: Source, indices: range) -> list[tuple[Path, range]]:
    """Return the files that hold these slices, each with the indices that the slices have within it."""
    if len(source.files) == 1:
        return [(source.path, indices)]
    return [(source.files[index], range(1)) for index in indices]


def _loaded(picture: Picture) -> Page:
    """Decode the current page."""
    bits = re.search(r"\bL;([24])", _stored_mode(picture))
    grey_step = 255 // (2 ** int(bits[1]) - 1) if bits else 1
    photometric = getattr(picture, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    # Pillow leaves deeper greys as they are stored.
    is_inverted = photometric == _WHITE_IS_ZERO and picture.mode in ("1", "L")
    with capture_native_stderr() if picture.format == "TIFF" else nullcontext():
        picture.load()  # Pillow turns a TIFF upright here.
    return Page(ImageOps.exif_transpose(picture) if _orientation(picture) > 1 else picture, is_inverted, grey_step)


def read_image(source: Source) -> Image:
    """Read pictures as an image of their stored values."""
    grid, channels = grid_of(source, Sidecar.beside(source.files[0])), description_of(source).channels

    def planes(box: Box, channel: int) -> Iterator[Array]:
        window = (box.start[2], box.start[1], box.stop[2], box.stop[1])
        for page in open_pages(source, grid, range(box.start[0], box.stop[0]), channel):
            values = _as_array(page.picture.crop(window))
            yield 255 - values if page.is_inverted else values

    def pixels(box: Box) -> Array:
        if not box.shape[0]:
            return np.zeros((*box.shape, channels), np.uint8)
        with _opened(source.files[0]) as picture:
            if _has_deep_colour(picture):
                return _deep_colours(source, grid, box, is_plain=_is_upright(picture) and channels == 1)
        volumes = [np.stack(np.broadcast_arrays(*planes(box, channel))) for channel in range(channels)]
        return np.concatenate(volumes, axis=3) if channels > 1 else volumes[0]

    return Image(grid, pixels, volumes=channels)


def _deep_colours(source: Source, grid: Grid, box: Box, is_plain: bool) -> Array:
    """Return a box of a picture with 16 bits in each of several channels, which Pillow would cut to 8."""
    import SimpleITK as sitk

    stacks = []
    for path, indices in _by_file(source, range(box.start[0], box.stop[0])):
        with capture_native_stderr():
            values = sitk.GetArrayFromImage(sitk.ReadImage(path))
        values = values.reshape(-1, *values.shape[-3:])
        if not is_plain or values.dtype != np.uint16 or values.shape[1:3] != grid.shape[1:]:
            raise InputError(
                "its 16-bit colours cannot be read exactly. Save it upright, with the colours of each pixel together."
            )
        # A second or a fourth channel is transparency.
        colours = 1 if values.shape[3] < 3 else 3
        stacks.append(values[indices.start : indices.stop, *box.slices[1:], :colours])
    return np.concatenate(stacks)


def _as_array(page: Picture) -> Array:
    """Return a page as (row, column, channel), with one grey or three colours and without transparency."""
    if page.mode in ("1", "LA"):
        page = page.convert("L")
    elif page.mode != "RGB" and (page.mode == "P" or len(page.getbands()) > 1):
        page = page.convert("RGBA").convert("RGB")
    values = np.asarray(page)
    return np.atleast_3d(values.astype(values.dtype.newbyteorder("="), copy=False))


@contextmanager
def _opened(path: Path) -> Iterator[Picture]:
    # Given a path, Pillow maps a raw TIFF into memory at its turned size, which garbles it.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as stream:
        try:
            picture = PIL.Image.open(stream, formats=_FORMATS)
        except PIL.Image.DecompressionBombError as error:
            raise InputError(_TOO_LARGE) from error
        except PIL.UnidentifiedImageError as error:
            raise InputError(
                f"{path.name} is not a PNG, TIFF, JPEG, BMP or GIF picture of a kind that can be read. "
                "Export it again, with at most 32 bits a pixel."
            ) from error
        with picture:
            _check_size(picture)
            yield picture


def _check_size(picture: Picture) -> None:
    if picture.width * picture.height > MAX_PIXELS:
        raise InputError(_TOO_LARGE)


def _stored_mode(picture: Picture) -> str:
    """Return how Pillow will unpack a page that is not loaded yet. The text holds a mode such as `RGB;16B`."""
    return "".join(str(tile.args) for tile in getattr(picture, "tile", ())[:1])


def _has_deep_colour(picture: Picture) -> bool:
    return len(picture.getbands()) > 1 and re.search(r";16[BLN]", _stored_mode(picture)) is not None


def _is_upright(picture: Picture) -> bool:
    return int(picture.getexif().get(ExifTags.Base.Orientation, 1)) == 1


def _check_deflate(picture: Picture, path: Path) -> None:
    """Refuse a deflated TIFF with a wrong checksum, which libtiff never reaches as it stops at the last pixel."""
    tags, tag = getattr(picture, "tag_v2", {}), ExifTags.Base
    if tags.get(tag.Compression) not in _DEFLATE:
        return
    offsets = tags.get(tag.StripOffsets) or tags[tag.TileOffsets]
    with path.open("rb") as stream:
        for offset, length in zip(offsets, tags.get(tag.StripByteCounts) or tags[tag.TileByteCounts]):
            stream.seek(offset)
            inflater = zlib.decompressobj()
            inflater.decompress(stream.read(min(length, 4 * MAX_PIXELS)), 4 * MAX_PIXELS + 1)
            if not inflater.eof:
                raise InputError(CUT_OFF)


def _slice_count(picture: Picture, description: Description) -> int:
    if picture.format != "TIFF":
        if picture.format in ("PNG", "GIF") and getattr(picture, "is_animated", False):
            raise InputError(
                f"it is an animated {picture.format}. Save each frame as a file of its own, or all as one TIFF."
            )
        return 1
    # Pillow only warns where the chain of pages breaks off.
    with warnings.catch_warnings(action="error"):
        count = int(getattr(picture, "n_frames", 1))
    if count < description.page_count or count % description.channels:
        stated = max(description.page_count, count + -count % description.channels)
        raise InputError(f"only {count} of its {stated} pages can be found. Save it as a plain TIFF.")
    return count // description.channels


def _orientation(picture: Picture) -> int:
    """Return the EXIF orientation, which is 1 for an upright picture and above 4 for one on its side."""
    return int(picture.getexif().get(ExifTags.Base.Orientation, 1)) if "exif" in picture.info else 1
