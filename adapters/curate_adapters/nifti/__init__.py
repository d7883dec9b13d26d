"""NIfTI, streamed a few slices at a time in both directions. Analyze and MGH are read by the same means."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from zlib_ng import gzip_ng

from curate.errors import InputError
from curate.formats import Segmentation, Source, Written
from curate.grid import Array, Box
from curate.mask import Patch
from curate.model import Image
from curate_adapters.files import TOO_LONG, check_length, only_file, output_path
from curate_adapters.labelmaps import painting, splitting, streams
from curate_adapters.labelmaps.channels import ChannelLayout, labels_of_channels
from curate_adapters.labelmaps.sidecar import Sidecar
from curate_adapters.nifti import relatives
from curate_adapters.nifti.header import Header, label_table

_SUFFIXES = (".nii.gz", ".nii")

_SLACK = 2**16
"""This many bytes of padding may follow the last voxel."""

_MGH_FOOTER = 2**24
"""FreeSurfer follows the voxels with up to this many bytes of command lines and colour tables."""


def read(source: Source, image: Source | None) -> Segmentation:
    return _read(source)[0]


def _read(source: Source) -> tuple[Segmentation, ChannelLayout]:
    sidecar = Sidecar.beside(source.files[0])
    with _opened(source) as (header, extensions, stream):
        if header.colours > 1:
            raise InputError("its voxels are colours. Save it as a label map, with a number for each structure.")
        box = header.grid.box
        channels = [
            splitting.volume_masks(_patches(header, stream), box, source.options, sidecar.structures)
            for _ in range(header.volumes)
        ]
        # gzip checks its CRC on reaching the end.
        slack = _MGH_FOOTER if source.format == "mgh" else _SLACK
        if len(stream.read(slack)) == slack:
            raise InputError(TOO_LONG)
    masks, layout = labels_of_channels(channels, box, sidecar)
    sidecar = replace(sidecar, structures=sidecar.structures or label_table(extensions, masks))
    notes = header.notes + layout.notes
    return Segmentation(header.grid, sidecar.segments(masks), sidecar.creator, notes=notes), layout


def data_files(source: Source) -> list[Path]:
    """Return the files that go with a .hdr file."""
    header = only_file(source)
    return [path for path in (relatives.voxel_file(header), relatives.matrix_file(header)) if path]


def has_channels(source: Source) -> bool:
    with _opened(source) as (header, _, _):
        return header.volumes > 1 and _read(source)[1].count > 1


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

    return Image(grid, pixels, volumes=1 if header.is_colour_vector else header.volumes)


def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    painting.check_regular(segmentation.grid, "nifti")
    header, layout = None, None
    if like:
        with _opened(like) as (source_header, _, _):
            if moved := painting.in_voxel_order_of(segmentation, source_header.grid):
                header, segmentation = source_header, moved
        if source_header.volumes > 1:
            layout = _read(like)[1]
    volume = painting.LabelVolume(segmentation, layout)
    header = (header or Header.new(segmentation.grid)).with_volumes(volume.layout.count)
    path = output_path(stem, ".nii" if like and like.path.suffix.lower() == ".nii" else ".nii.gz", *_SUFFIXES)
    _save(path, header, volume.dtype, volume.slabs())
    return volume.written("nifti", path)


def write_image(image: Image, stem: Path) -> Source:
    painting.check_regular(image.grid, "nifti", instead="dicom or tiff")
    pixels = painting.storable(image.read(image.grid.box))
    path = output_path(stem, *_SUFFIXES)
    planes = (plane for volume in np.moveaxis(pixels, 3, 0) for plane in volume)
    _save(path, Header.new(replace(image.grid, alternative=None), pixels.shape[3]), pixels.dtype, planes)
    return Source("nifti", (path,))


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Header, bytes, IO[bytes]]]:
    """Yield the header, its extensions, and a stream at the first voxel."""
    path = only_file(source)
    pair_header = relatives.pair_header(path) if source.format == "analyze" else None
    data = relatives.voxel_file(path) if pair_header else path
    with data.open("rb") as file:
        # The first voxels of a file without a header may look like gzip's signature.
        zipped = data.suffix == ".gz" if pair_header else file.peek(2)[:2] == b"\x1f\x8b"
        with gzip_ng.open(file) if zipped else file as stream:
            if pair_header:
                header, extensions = pair_header, b""
                stream.seek(int(header.fields["vox_offset"]))
            elif source.format == "mgh":
                header, extensions = relatives.mgh_header(stream), b""
            else:
                header, extensions = Header.read(stream)
            size = header.grid.box.size * header.volumes * header.colours * header.dtype.itemsize
            check_length(size, data, zipped)
            yield header, extensions, stream


def _slabs(header: Header, stream: IO[bytes], slices: int) -> Iterator[tuple[int, Array]]:
    return streams.read_slabs(stream, (slices, *header.shape[1:], header.colours), header.dtype)


def _patches(header: Header, stream: IO[bytes]) -> Iterator[Patch]:
    """Yield the real values of each slab that has something drawn. Each is valid until the next is asked for."""
    zero_is_background = not header.real(np.zeros(1, header.dtype)).any()
    for first, stored in _slabs(header, stream, header.shape[0]):
        if not zero_is_background or not streams.is_blank(stored):
            yield splitting.cropped(header.real(stored[..., 0]), first)


def _save(path: Path, header: Header, dtype: np.dtype[Any], parts: Iterable[Array | int]) -> None:
    start = io.BytesIO()
    header.write(start, dtype)
    ordered = dtype.newbyteorder(header.fields.endianness)
    stored = (part if isinstance(part, int) else part.astype(ordered, copy=False) for part in parts)
    with path.open("wb") as file:
        everything = itertools.chain([np.frombuffer(start.getvalue(), np.uint8)], stored)
        streams.write_parts(file, everything, zipped=path.suffix.lower() == ".gz")
