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
from curate_adapters.files import CUT_OFF, capture_native_stderr
from curate_adapters.labelmaps.sidecar import Sidecar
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


class Pictures:
    """A picture, a file of many pages or a stack of files, with what the first file and its sidecar say of them."""

    def __init__(self, source: Source) -> None:
        self.files, self.options = source.files, source.options
        self.sidecar = Sidecar.beside(self.files[0])
        with _opened(self.files[0]) as picture:
            columns, rows = picture.size
            if picture.format != "TIFF" and _orientation(picture) > 4:
                columns, rows = rows, columns
            self.description, self.has_deep_colour = Description.of(picture), _has_deep_colour(picture)
            slices = len(self.files) if len(self.files) > 1 else _slice_count(picture, self.description)
        self.channels, shape = self.description.channels, (slices, rows, columns)
        check_shape((*shape, self.channels) if self.channels > 1 else shape)
        self.grid = self.sidecar.grid or replace(Grid.plain(shape, self.description.spacing), placed=False)
        if self.grid.shape != shape:
            depth, height, width = self.grid.shape
            raise InputError(
                f"its sidecar describes {depth} slices of {width}×{height} pixels, not {slices} of {columns}×{rows}. "
                "Give all of its slices, or remove the sidecar."
            )

    def pages(self, box: Box, channel: int = 0, as_mask: bool = False) -> Iterator[Page]:
        """Yield one channel of the slices that a box reaches, upright. Each is valid until the next is asked for."""
        is_stack = len(self.files) > 1
        for path, indices in self._by_file(box):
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
                for index in indices:
                    picture.seek(description.page(index, channel, 1 if is_stack else self.grid.shape[0]))
                    _check_size(picture)
                    if as_mask:
                        _check_deflate(picture, path)
                    page = _loaded(picture)
                    if page.picture.size != self.grid.shape[:0:-1]:
                        raise InputError(f"{name} is not of the same size as the first slice. Save all at one size.")
                    yield page

    def pixels(self, box: Box) -> Array:
        """Return the stored values on a box, as (slice, row, column, channel)."""
        if not box.shape[0]:
            return np.zeros((*box.shape, self.channels), np.uint8)
        if self.has_deep_colour:
            return self._deep_colours(box)
        volumes = []
        for channel in range(self.channels):
            volumes.append(np.stack(np.broadcast_arrays(*(_as_array(page, box) for page in self.pages(box, channel)))))
        return np.concatenate(volumes, axis=3) if self.channels > 1 else volumes[0]

    def _deep_colours(self, box: Box) -> Array:
        """Return a box of a picture with 16 bits in each of several channels, which Pillow would cut to 8."""
        import SimpleITK as sitk

        with _opened(self.files[0]) as picture:
            is_plain = picture.getexif().get(ExifTags.Base.Orientation, 1) == 1 and self.channels == 1
        stacks = []
        for path, indices in self._by_file(box):
            with capture_native_stderr():
                values = sitk.GetArrayFromImage(sitk.ReadImage(path))
            values = values.reshape(-1, *values.shape[-3:])
            if not is_plain or values.dtype != np.uint16 or values.shape[1:3] != self.grid.shape[1:]:
                raise InputError(
                    "its 16-bit colours cannot be read exactly. Save it upright, with each pixel's colours together."
                )
            # A second or a fourth channel is transparency.
            colours = 1 if values.shape[3] < 3 else 3
            stacks.append(values[indices.start : indices.stop, *box.slices[1:], :colours])
        return np.concatenate(stacks)

    def _by_file(self, box: Box) -> list[tuple[Path, range]]:
        """Return the files that hold a box's slices, each with the indices that the slices have within it."""
        if len(self.files) == 1:
            return [(self.files[0], range(box.start[0], box.stop[0]))]
        return [(path, range(1)) for path in self.files[box.slices[0]]]


def read_image(source: Source) -> Image:
    pictures = Pictures(source)
    return Image(pictures.grid, pictures.pixels, volumes=pictures.channels)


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


def _as_array(page: Page, box: Box) -> Array:
    """Return a box's part of a page as (row, column, channel), with one grey or three colours and no transparency."""
    picture = page.picture.crop((box.start[2], box.start[1], box.stop[2], box.stop[1]))
    if picture.mode in ("1", "LA"):
        picture = picture.convert("L")
    elif picture.mode != "RGB" and (picture.mode == "P" or len(picture.getbands()) > 1):
        picture = picture.convert("RGBA").convert("RGB")
    values = np.asarray(picture)
    values = np.atleast_3d(values.astype(values.dtype.newbyteorder("="), copy=False))
    return 255 - values if page.is_inverted else values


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
