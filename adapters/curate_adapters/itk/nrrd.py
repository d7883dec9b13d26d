"""NRRD, with its voxels attached (.nrrd) or in a file beside it (.nhdr)."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zlib_ng import gzip_ng

from curate.errors import InputError
from curate.grid import Array
from curate_adapters.itk import slicer
from curate_adapters.itk.volumes import ItkFile, ItkFormat, data_file_beside, unit_length, with_decimal_points
from curate_adapters.labelmaps import streams
from curate_adapters.labelmaps.splitting import CUT_OFF

_MAX_HEADER = 2**24


def _header(path: Path) -> bytes:
    """Return the header, without the empty line that ends it."""
    with path.open("rb") as stream:
        header = bytearray(stream.read(4))
        if header != b"NRRD":
            raise InputError("it is not an NRRD file. Check its name, or export it again.")
        while len(header) < _MAX_HEADER and (line := stream.readline(_MAX_HEADER)).strip(b"\r\n"):
            header += line
    if len(header) >= _MAX_HEADER:
        raise InputError("its header has no end. Copy or export it again.")
    return bytes(header)


def _field(header: bytes, name: bytes) -> bytes:
    """Return the value of a field, which is empty if it is absent. The spaces in a name are optional."""
    found = re.search(rb"(?i)[\r\n]" + name.replace(b" ", b" ?") + rb": ([^\r\n]*)", header)
    return found[1] if found else b""


def _millimetres(header: bytes) -> list[float]:
    """Return the unit of each axis of the world, from `space units`, or from the `units` that go with `spacings`."""
    units = re.findall(rb'"([^"]*)"', _field(header, b"space units"))
    if not units:
        per_axis = re.findall(rb'"([^"]*)"', _field(header, b"units"))
        spacings = _field(_mend(header), b"spacings").lower().split()
        units = [unit for unit, spacing in zip(per_axis, spacings) if spacing != b"nan"]
    return [*map(unit_length, units[:3]), 1, 1, 1][:3]


def _mend(header: bytes) -> bytes:
    """Return the header with decimal points, and with `spacings` if it gives only the ends of its axes."""
    header = re.sub(rb"(?im)^(spacings|thicknesses|axis ?mins|axis ?maxs): .*", with_decimal_points, header)
    # Commas also separate a vector's three numbers, so they can be told apart only if every number has decimals.
    vector = rb"\(([^,()]+),(\d[^,()]*),([^,()]+),(\d[^,()]*),([^,()]+),(\d[^,()]*)\)"
    header = re.sub(
        rb"(?im)^space ?(directions|origin): .*", lambda line: re.sub(vector, rb"(\1.\2,\3.\4,\5.\6)", line[0]), header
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


def _data_file(path: Path) -> Path:
    named = [data_file_beside(path, name) for name in re.findall(rb"(?i)[\r\n]data ?file: ([^\r\n]*)", _header(path))]
    return named[0] if named else path


def _verify_written(path: Path, size: int) -> None:
    """Refuse a file that does not hold `size` bytes of voxels, by the length with which gzip ends."""
    with _data_file(path).open("rb") as stream:
        stream.seek(-4, os.SEEK_END)
        if int.from_bytes(stream.read(), "little") != size % 2**32:
            raise InputError(CUT_OFF)


def _slabs(file: ItkFile) -> Iterator[tuple[int, Array]] | None:
    """Return the slabs of a file of raw or gzipped numbers in its own axis order, or None if it is any other."""
    header = file.header_text
    encoding = _field(header, b"encoding").strip().lower()
    has_skips = _field(header, b"line skip") or _field(header, b"byte skip")
    sizes = [int(size) for size in _field(header, b"sizes").split()]
    ends_lines_oddly = re.search(rb"\r(?!\n)", header)
    if encoding not in (b"raw", b"gzip", b"gz") or has_skips or ends_lines_oddly or sizes != [*file.header.GetSize()]:
        return None
    dtype = file.dtype.newbyteorder(">" if _field(header, b"endian").strip().lower() == b"big" else "<")

    def read() -> Iterator[tuple[int, Array]]:
        with file.data.open("rb") as stored:
            if file.data == file.path:
                stored.seek(len(header))
                stored.readline()
            with stored if encoding == b"raw" else gzip_ng.open(stored) as stream:
                for first, values in streams.read_slabs(stream, file.shape, dtype):
                    yield first, values.astype(file.dtype, copy=False)
                # gzip checks its CRC on reaching the end.
                stream.read(1)

    return read()


def _refill(path: Path, sizes: Sequence[int], parts: Iterable[Array | int]) -> None:
    data = _data_file(path)
    header = re.sub(rb"(?m)^sizes: .*", b"sizes: " + " ".join(map(str, sizes)).encode(), _header(path))
    path.write_bytes(header + b"\n")
    with data.open("ab" if data == path else "wb") as file:
        streams.write_parts(file, parts, zipped=True)


NRRD = ItkFormat(
    "nrrd",
    "NRRD",
    (".nrrd", ".nhdr"),
    "NrrdImageIO",
    data_file=_data_file,
    header_text=_header,
    mend=_mend,
    verify_written=_verify_written,
    described=slicer.read,
    millimetres=_millimetres,
    slabs=_slabs,
    refill=_refill,
)
read, write, data_files = NRRD.read, NRRD.write, NRRD.data_files
read_image, write_image, has_channels = NRRD.read_image, NRRD.write_image, NRRD.has_channels
