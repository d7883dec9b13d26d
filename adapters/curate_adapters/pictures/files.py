"""Opening pictures safely, and reading them as images."""

import logging
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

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

Picture = PIL.Image.Image

MAX_PIXELS = 2**27
"""One slice may have this many pixels, which is 11,585 a side."""

_DEFLATE = (8, 32946)
_FORMATS = ("PNG", "JPEG", "TIFF")
_TOO_LARGE = f"its header claims more than the limit of {MAX_PIXELS:,} pixels a slice. Crop it if it is that large."

# Pillow logs some errors before it raises them.
logging.getLogger("PIL").addHandler(logging.NullHandler())


def grid_of(source: Source, sidecar: Sidecar) -> Grid:
    """Return the grid that the sidecar gives, or else one in pixels."""
    with _opened(source.files[0]) as picture:
        columns, rows = picture.size
        if picture.format != "TIFF" and _orientation(picture) > 4:
            columns, rows = rows, columns
        shape = (len(source.files) if len(source.files) > 1 else _page_count(picture), rows, columns)
    check_shape(shape)
    if sidecar.grid and sidecar.grid.shape != shape:
        slices, height, width = sidecar.grid.shape
        raise InputError(
            f"its sidecar describes {slices} slices of {width}×{height} pixels, not {shape[0]} of {columns}×{rows}. "
            "Give all of its slices, or remove the sidecar."
        )
    return sidecar.grid or Grid.plain(shape)


def open_pages(source: Source, grid: Grid, indices: range, as_mask: bool = False) -> Iterator[Picture]:
    """The slices, upright as a viewer shows them. Each is valid until the next is asked for."""
    stacked = len(source.files) > 1
    for path, numbers in (
        [(source.files[index], range(1)) for index in indices] if stacked else [(source.path, indices)]
    ):
        name = f"its slice {path.name}" if stacked else "it"
        if as_mask:
            with _opened(path) as picture:
                _check_mask(picture, name)
        with _opened(path) as picture:
            if stacked and _page_count(picture) > 1:
                raise InputError(f"{name} has several pages. Give one file of many pages, or many files of one.")
            for number in numbers:
                picture.seek(number)
                _check_size(picture)
                if as_mask:
                    _check_deflate(picture, path)
                with capture_native_stderr() if picture.format == "TIFF" else nullcontext():
                    picture.load()  # Pillow turns a TIFF upright here.
                page = ImageOps.exif_transpose(picture) if _orientation(picture) > 1 else picture
                if page.size != grid.shape[:0:-1]:
                    raise InputError(f"{name} is not of the same size as the first slice. Save all at one size.")
                yield page


def read_image(source: Source) -> Image:
    grid = grid_of(source, Sidecar.beside(source.files[0]))

    def pixels(box: Box) -> Array:
        window = (box.start[2], box.start[1], box.stop[2], box.stop[1])
        planes = [_shown(page.crop(window)) for page in open_pages(source, grid, range(box.start[0], box.stop[0]))]
        return np.stack(np.broadcast_arrays(*planes)) if planes else np.zeros((*box.shape, 1), np.uint8)

    return Image(grid, pixels)


def _shown(page: Picture) -> Array:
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
                f"{path.name} is not a PNG, TIFF or JPEG picture of a kind that can be read. Export it again, "
                "with at most 32 bits a pixel."
            ) from error
        with picture:
            _check_size(picture)
            yield picture


def _check_size(picture: Picture) -> None:
    if picture.width * picture.height > MAX_PIXELS:
        raise InputError(_TOO_LARGE)


def _check_mask(picture: Picture, name: str) -> None:
    # Pillow keeps only the high byte of these, which would erase small labels.
    if len(picture.getbands()) > 1 and any(";16" in str(tile.args) for tile in getattr(picture, "tile", ())):
        raise InputError(f"{name} has 16 bits in each of several channels. Save it as grey, or with 8 bits a channel.")
    picture.verify()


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


def _page_count(picture: Picture) -> int:
    if picture.format != "TIFF":
        if picture.format == "PNG" and getattr(picture, "is_animated", False):
            raise InputError("it is an animated PNG. Save each frame as a file of its own, or all as one TIFF.")
        return 1
    description = str(picture.getexif().get(ExifTags.Base.ImageDescription, ""))
    if _is_hyperstack(description, len(picture.getbands())):
        raise InputError("its pages are channels or time points, not only slices. Save each on its own.")
    # Pillow only warns where the chain of pages breaks off.
    with warnings.catch_warnings(action="error"):
        count = int(getattr(picture, "n_frames", 1))
    if count < (stated := _stated("images", description)):
        raise InputError(f"only {count} of its {stated} pages can be found. Save it as a plain TIFF.")
    return count


def _is_hyperstack(description: str, bands: int) -> bool:
    """By what ImageJ, OME-TIFF or tifffile says of its axes."""
    shape = re.match(r'\{"shape": \[([\d, ]+)\]', description)
    return (
        _stated("channels", description) > 1
        or _stated("SizeC", description) > bands
        or min(_stated("frames|SizeT", description), _stated("slices|SizeZ", description)) > 1
        or (shape is not None and sum(int(side) > 1 for side in shape[1].split(",")) > 3 + (bands > 1))
    )


def _stated(names: str, description: str) -> int:
    """Return the number that a TIFF's description gives under one of these names, or else 1."""
    found = re.search(rf'\s(?:{names})="?(\d+)', description)
    return int(found[1]) if found else 1


def _orientation(picture: Picture) -> int:
    """Return the EXIF orientation, which is 1 for an upright picture and above 4 for one on its side."""
    return int(picture.getexif().get(ExifTags.Base.Orientation, 1)) if "exif" in picture.info else 1
