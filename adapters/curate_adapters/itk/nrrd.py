"""NRRD, with its voxels attached (.nrrd) or in a file beside it (.nhdr)."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng import gzip_ng

from curate import formats
from curate.errors import InputError
from curate.grid import Array
from curate_adapters.files import CUT_OFF, PADDING, TOO_LONG
from curate_adapters.itk import slicer
from curate_adapters.itk.volumes import ItkFile, data_file_beside, unit_length, with_decimal_points
from curate_adapters.labelmaps import streams
from curate_adapters.labelmaps.painting import LabelVolume

_MAX_HEADER = 2**24


class Nrrd(ItkFile):
    """An NRRD file. A plain label map is streamed in both directions, since ITK would hold all its voxels."""

    name, io = "nrrd", "NrrdImageIO"

    @staticmethod
    def find_header(path: Path) -> tuple[bytes, Path]:
        """Return the header, without the empty line that ends it, and the file that holds the voxels."""
        with path.open("rb") as stream:
            header = bytearray(stream.read(4))
            if header != b"NRRD":
                raise InputError("it is not an NRRD file. Check its name, or export it again.")
            while len(header) < _MAX_HEADER and (line := stream.readline(_MAX_HEADER)).strip(b"\r\n"):
                header += line
        if len(header) >= _MAX_HEADER:
            raise InputError("its header has no end. Copy or export it again.")
        named = [data_file_beside(path, name) for name in re.findall(rb"(?i)[\r\n]data ?file: ([^\r\n]*)", header)]
        return bytes(header), named[0] if named else path

    def mended_header(self) -> bytes:
        """Return the header with decimal points, and with `spacings` if it gives only the ends of its axes."""
        header = re.sub(rb"(?im)^(spacings|thicknesses|axis ?m(in|ax)s): .*", with_decimal_points, self.header_text)
        # Commas also separate a vector's three numbers, so they can be told apart only if every number has decimals.
        vector = re.compile(rb"\(([^,()]+),(\d[^,()]*),([^,()]+),(\d[^,()]*),([^,()]+),(\d[^,()]*)\)")
        header = re.sub(
            rb"(?im)^space ?(directions|origin): .*", lambda line: vector.sub(rb"(\1.\2,\3.\4,\5.\6)", line[0]), header
        )
        starts, ends = _field(header, b"axis mins").split(), _field(header, b"axis maxs").split()
        if not starts or not ends or _field(header, b"spacings"):
            return header
        sizes = _field(header, b"sizes").split()
        centres = (_field(header, b"centers") or _field(header, b"centerings")).split() or [b"cell"] * len(sizes)
        spacings = []
        for start, end, size, centre in zip(starts, ends, sizes, centres):
            steps = max(int(size) - 1, 1) if centre.lower() == b"node" else int(size)
            spacings.append(b"%r" % ((float(end) - float(start)) / steps))
        return header.rstrip() + b"\nspacings: " + b" ".join(spacings) + b"\n"

    def millimetres(self) -> list[float]:
        """Return the unit of each axis of the world, from `space units`, or the `units` that go with `spacings`."""
        units = re.findall(rb'"([^"]*)"', _field(self.header_text, b"space units"))
        if not units:
            per_axis = re.findall(rb'"([^"]*)"', _field(self.header_text, b"units"))
            spacings = _field(self.mended_header(), b"spacings").lower().split()
            units = [unit for unit, spacing in zip(per_axis, spacings) if spacing != b"nan"]
        return [*map(unit_length, units[:3]), 1, 1, 1][:3]

    def verify(self) -> None:
        """Refuse a raw file with more voxels than its header says. ITK would read the first of them."""
        start = len(self.header_text) if self.data == self.path else 0
        if self._encoding() == b"raw" and self.data.stat().st_size - start >= self.size + PADDING:
            raise InputError(TOO_LONG)

    def _encoding(self) -> bytes:
        """Return how the voxels are encoded, or nothing if other bytes come before them."""
        has_skips = _field(self.header_text, b"line skip") or _field(self.header_text, b"byte skip")
        return b"" if has_skips else _field(self.header_text, b"encoding").strip().lower()

    def verify_written(self) -> None:
        """Refuse a file that lacks some of its voxels, by the length with which gzip ends."""
        with self.data.open("rb") as stream:
            stream.seek(-4, os.SEEK_END)
            if int.from_bytes(stream.read(), "little") != self.size % 2**32:
                raise InputError(CUT_OFF)

    def slabs(self) -> Iterator[Iterator[tuple[int, Array]]]:
        """Stream one channel of raw or gzipped numbers in their own axis order, and leave any other file to ITK."""
        header, encoding = self.header_text, self._encoding()
        is_in_order = tuple(map(int, _field(header, b"sizes").split())) == self.header.GetSize()
        ends_lines_oddly = re.search(rb"\r(?!\n)", header)
        if self.channels > 1 or encoding not in (b"raw", b"gzip", b"gz") or not is_in_order or ends_lines_oddly:
            yield from super().slabs()
            return
        dtype = self.dtype.newbyteorder(">" if _field(header, b"endian").strip().lower() == b"big" else "<")
        with self.data.open("rb") as stored:
            if self.data == self.path:
                stored.seek(len(header))
                stored.readline()
            with stored if encoding == b"raw" else gzip_ng.open(stored) as stream:
                slabs = streams.read_slabs(stream, self.shape, dtype)
                yield ((first, values.astype(self.dtype, copy=False)) for first, values in slabs)
                # gzip checks its CRC on reaching the end.
                if len(stream.read(PADDING)) == PADDING:
                    raise InputError(TOO_LONG)

    def content(self, options: Mapping[str, Any], image: formats.Source | None) -> formats.Segmentation:
        described = slicer.read(self)
        if not described:
            return super().content(options, image)
        # Slicer crops to what is drawn, and saves a stand-in voxel when nothing is.
        is_blank = not any(segment.mask for segment in described.segments)
        return replace(described, grid=formats.read_image(image).grid) if image and is_blank else described

    @classmethod
    def save_labels(cls, path: Path, volume: LabelVolume, lent: ItkFile | None) -> None:
        """Let ITK write the header, for a single voxel, and then put in the true sizes and voxels."""
        if volume.layout.count > 1:
            super().save_labels(path, volume, lent)
            return
        grid = volume.segmentation.grid
        cls.save(path, np.zeros((1, 1, 1, 1), volume.dtype), grid, lent, {})
        header, data = cls.find_header(path)
        sizes = " ".join(map(str, lent.header.GetSize() if lent else grid.shape[::-1]))
        path.write_bytes(re.sub(rb"(?m)^sizes: .*", b"sizes: " + sizes.encode(), header) + b"\n")
        with data.open("ab" if data == path else "wb") as file:
            streams.write_parts(file, volume.slabs(), zipped=True)


def _field(header: bytes, name: bytes) -> bytes:
    """Return the value of a field, which is empty if it is absent. The spaces in a name are optional."""
    found = re.search(rb"(?i)[\r\n]" + name.replace(b" ", b" ?") + rb": ([^\r\n]*)", header)
    return found[1] if found else b""


read, write, data_files = Nrrd.read, Nrrd.write, Nrrd.data_files
read_image, write_image, has_channels = Nrrd.read_image, Nrrd.write_image, Nrrd.has_channels
