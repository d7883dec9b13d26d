"""NIfTI, streamed a few slices at a time in both directions."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import IO, Any, cast

import numpy as np
from isal import igzip
from zlib_ng import gzip_ng

from curate.errors import InputError
from curate.formats import Segmentation, Source, Written
from curate.grid import Array, Box
from curate.mask import Patch
from curate.model import Image
from curate_adapters.labelmaps import painting, splitting
from curate_adapters.labelmaps.sidecar import Sidecar
from curate_adapters.nifti import label_table
from curate_adapters.nifti.header import Header

_SUFFIXES = (".nii.gz", ".nii")
_SLACK = 2**16
"""This many bytes of padding may follow the last voxel."""


def read(source: Source, image: Source | None) -> Segmentation:
    sidecar = Sidecar.beside(source.files[0])
    # zlib-ng unpacks a mask's long runs four times as fast as ISA-L, which is the faster on a scan's noise.
    with _opened(source, gzip_ng) as (header, extensions, stream):
        splitting.check_one_volume(header.volumes * header.colours)
        masks = splitting.volume_masks(_patches(header, stream), header.grid.box, source.options, sidecar.structures)
        # gzip checks its CRC on reaching the end.
        if len(stream.read(_SLACK)) == _SLACK:
            raise InputError(splitting.TOO_LONG)
    sidecar = replace(sidecar, structures=sidecar.structures or label_table.structures(extensions, masks))
    return Segmentation(header.grid, sidecar.segments(masks), sidecar.creator, notes=header.notes)


def read_image(source: Source) -> Image:
    with _opened(source) as (header, _, _):
        grid = header.grid

    def pixels(box: Box) -> Array:
        values = np.empty((*box.shape, header.volumes, header.colours), header.dtype)
        plane = grid.shape[1] * grid.shape[2] * header.colours * header.dtype.itemsize
        with _opened(source) as (_, _, stream):
            start = stream.tell()
            for volume in range(header.volumes):
                stream.seek(start + (volume * grid.shape[0] + box.start[0]) * plane)
                for first, stored in _slabs(header, stream, box.shape[0]):
                    values[first : first + len(stored), :, :, volume] = stored[:, *box.slices[1:]]
            if box.stop[0] == grid.shape[0]:
                stream.read(1)
        return header.real(values.reshape(*box.shape, header.volumes * header.colours))

    return Image(grid, pixels)


def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    painting.check_regular(segmentation.grid, "NIfTI")
    painting.check_disjoint(segmentation.segments)
    header = None
    if like:
        with _opened(like) as (lent, _, _):
            if lent.volumes == 1 and (moved := painting.in_voxel_order_of(segmentation, lent.grid)):
                header, segmentation = lent, moved
    path = painting.output_path(stem, ".nii" if like and like.path.suffix.lower() == ".nii" else ".nii.gz", *_SUFFIXES)
    volume = painting.LabelVolume(segmentation)
    slabs = map(volume.on, splitting.slabs(segmentation.grid.box))
    _save(path, header or Header.new(segmentation.grid), volume.dtype, slabs)
    return volume.written("nifti", path)


def write_image(image: Image, stem: Path) -> Source:
    painting.check_regular(image.grid, "NIfTI")
    pixels = painting.storable(image.read(image.grid.box))
    path = painting.output_path(stem, *_SUFFIXES)
    planes = (plane for volume in np.moveaxis(pixels, 3, 0) for plane in volume)
    _save(path, Header.new(image.grid, pixels.shape[3]), pixels.dtype, planes)
    return Source("nifti", (path,))


@contextmanager
def _opened(source: Source, gzip: ModuleType = igzip) -> Iterator[tuple[Header, bytes, IO[bytes]]]:
    path = splitting.only_file(source)
    with path.open("rb") as file:
        zipped = file.peek(2)[:2] == b"\x1f\x8b"
        stream = gzip.open(file) if zipped else file
        with stream:
            header, extensions = Header.read(stream)
            size = header.grid.box.size * header.volumes * header.colours * header.dtype.itemsize
            splitting.check_length(size, path, zipped)
            yield header, extensions, stream


def _slabs(header: Header, stream: IO[bytes], slices: int) -> Iterator[tuple[int, Array]]:
    """Yield the next slices in slabs, each with the index of its first slice.

    One buffer serves all slabs, since fresh pages of memory cost more than gzip does.
    """
    boxes = list(splitting.slabs(Box((0, 0, 0), (slices, *header.shape[1:]))))
    buffer = np.empty((*Box.around(boxes[:1]).shape, header.colours), header.dtype)
    for box in boxes:
        values = buffer[: box.shape[0]]
        if stream.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:  # type: ignore[attr-defined]
            raise InputError(splitting.CUT_OFF)
        yield box.start[0], values


def _patches(header: Header, stream: IO[bytes]) -> Iterator[Patch]:
    """Yield the real values of each slab that has something drawn. Each is valid until the next is asked for."""
    zero_is_background = not header.real(np.zeros(1, header.dtype)).any()
    for first, stored in _slabs(header, stream, header.shape[0]):
        if not zero_is_background or stored.view(np.uint8).max():
            yield splitting.cropped(header.real(stored[..., 0]), first)


def _save(path: Path, header: Header, dtype: np.dtype[Any], parts: Iterable[Array]) -> None:
    with path.open("wb") as file:
        zipped = path.suffix.lower() == ".gz"
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) if zipped else file as stream:
            header.write(cast(IO[bytes], stream), dtype)
            for part in parts:
                stream.write(
                    np.ascontiguousarray(part, dtype.newbyteorder(header.fields.endianness))
                    .reshape(-1)
                    .view(np.uint8)
                    .data
                )
