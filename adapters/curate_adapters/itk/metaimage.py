"""MetaImage, with its voxels attached (.mha) or in a file beside it (.mhd)."""

import re
from pathlib import Path

from zlib_ng import zlib_ng

from curate.errors import InputError
from curate_adapters.itk.volumes import ItkFormat, data_file_beside, unit_length, with_decimal_points
from curate_adapters.labelmaps.splitting import CUT_OFF, TOO_LONG

_MAX_HEADER = 2**20
_CHUNK = 2**20
_ZLIB_OR_GZIP = 32 + 15


def _header(path: Path) -> tuple[bytes, Path]:
    """Return the header, which ends with the line that names the data, and the file that it names."""
    with path.open("rb") as stream:
        start = stream.read(_MAX_HEADER)
    last = re.search(rb"(?m)^[ \t]*ElementDataFile[ \t]*=[ \t]*(\S[^\n]*)\n?", start)
    if not last or start.find(b"ElementDataFile") < last.start() or not re.search(rb"(?m)^\s*DimSize", start):
        raise InputError("it is not a MetaImage file. Check its name, or export it again.")
    return start[: last.end()], path if last[1].strip() in (b"LOCAL", b"Local", b"local") else data_file_beside(
        path, last[1]
    )


def _verify(path: Path, size: int) -> None:
    """Refuse a file that does not hold `size` bytes of voxels. ITK would return whatever is left of them."""
    header, data = _header(path)
    start = len(header) if data == path else 0
    if not re.search(rb"(?m)^\s*CompressedData\s*=\s*[Tt1]", header):
        if size > data.stat().st_size - start and not re.search(rb"(?m)^\s*BinaryData\s*=\s*[Ff0]", header):
            raise InputError(CUT_OFF)
        return
    inflater, found = zlib_ng.decompressobj(_ZLIB_OR_GZIP), 0
    with data.open("rb") as stream:
        stream.seek(start)
        while not inflater.eof and found <= size:
            packed = inflater.unconsumed_tail or stream.read(_CHUNK)
            unpacked = len(inflater.decompress(packed, _CHUNK))
            if not packed and not unpacked:
                break
            found += unpacked
        stored = stream.tell() - start
    if found != size or not inflater.eof:
        raise InputError(CUT_OFF if found <= size else TOO_LONG)
    stated = re.search(rb"(?m)^\s*CompressedDataSize\s*=\s*([1-9]\d*)", header)
    if stated and not stored - len(inflater.unused_data) <= int(stated[1]) <= data.stat().st_size - start:
        raise InputError("its CompressedDataSize is not the size of its voxels. Copy or export it again.")


def _mend(header: bytes) -> bytes:
    """Return the header with decimal points. ITK would read each number only up to its comma."""
    geometry = rb"(?m)^\s*(ElementSpacing|ElementSize|Offset|Position|Origin|TransformMatrix|Rotation|Orientation)\b.*"
    return re.sub(geometry, with_decimal_points, header)


def _millimetres(header: bytes) -> list[float]:
    unit = re.search(rb"(?m)^\s*DistanceUnits[ \t]*=([^\n]*)", header)
    return [unit_length(unit[1] if unit else b"")] * 3


METAIMAGE = ItkFormat(
    "metaimage",
    "MetaImage",
    (".mha", ".mhd"),
    "MetaImageIO",
    data_file=lambda path: _header(path)[1],
    header_text=lambda path: _header(path)[0],
    mend=_mend,
    verify_written=_verify,
    verify=_verify,
    millimetres=_millimetres,
)
read, write, data_files = METAIMAGE.read, METAIMAGE.write, METAIMAGE.data_files
read_image, write_image, has_channels = METAIMAGE.read_image, METAIMAGE.write_image, METAIMAGE.has_channels
