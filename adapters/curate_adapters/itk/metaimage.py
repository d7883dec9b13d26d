"""MetaImage, with its voxels attached (.mha) or in a file beside it (.mhd)."""

import re
from pathlib import Path

from zlib_ng import zlib_ng

from curate.errors import InputError
from curate_adapters.files import CUT_OFF, PADDING, TOO_LONG
from curate_adapters.itk.volumes import ItkFile, data_file_beside, unit_length, with_decimal_points

_MAX_HEADER = 2**20
_CHUNK = 2**20
_ZLIB_OR_GZIP = 32 + 15
_GEOMETRY = rb"(?m)^\s*(ElementSpacing|ElementSize|Offset|Position|Origin|TransformMatrix|Rotation|Orientation)\b.*"


class MetaImage(ItkFile):
    name, io = "metaimage", "MetaImageIO"

    @staticmethod
    def find_header(path: Path) -> tuple[bytes, Path]:
        """Return the header, which ends with the line that names the data, and the file that it names."""
        with path.open("rb") as stream:
            start = stream.read(_MAX_HEADER)
        last = re.search(rb"(?m)^[ \t]*ElementDataFile[ \t]*=[ \t]*(\S[^\n]*)\n?", start)
        if not last or start.find(b"ElementDataFile") < last.start() or not re.search(rb"(?m)^\s*DimSize", start):
            raise InputError("it is not a MetaImage file. Check its name, or export it again.")
        is_attached = last[1].strip() in (b"LOCAL", b"Local", b"local")
        return start[: last.end()], path if is_attached else data_file_beside(path, last[1])

    def mended_header(self) -> bytes:
        """Return the header with decimal points. ITK would read each number only up to its comma."""
        return re.sub(_GEOMETRY, with_decimal_points, self.header_text)

    def millimetres(self) -> list[float]:
        unit = re.search(rb"(?m)^\s*DistanceUnits[ \t]*=([^\n]*)", self.header_text)
        return [unit_length(unit[1] if unit else b"")] * 3

    def verify(self) -> None:
        """Refuse a file with fewer or more voxels than its header says. ITK would return whatever it finds."""
        header = self.header_text
        start = len(header) if self.data == self.path else 0
        room = self.data.stat().st_size - start
        if not re.search(rb"(?m)^\s*CompressedData\s*=\s*[Tt1]", header):
            if re.search(rb"(?m)^\s*BinaryData\s*=\s*[Ff0]", header):
                return
            has_foreign_header = re.search(rb"(?m)^\s*HeaderSize\s*=\s*-?[1-9]", header)
            if self.size > room or (room >= self.size + PADDING and not has_foreign_header):
                raise InputError(CUT_OFF if self.size > room else TOO_LONG)
            return
        inflater, found = zlib_ng.decompressobj(_ZLIB_OR_GZIP), 0
        with self.data.open("rb") as stream:
            stream.seek(start)
            while not inflater.eof and found <= self.size:
                packed = inflater.unconsumed_tail or stream.read(_CHUNK)
                unpacked = len(inflater.decompress(packed, _CHUNK))
                if not packed and not unpacked:
                    break
                found += unpacked
            stored = stream.tell() - start
        if found != self.size or not inflater.eof:
            raise InputError(CUT_OFF if found <= self.size else TOO_LONG)
        stated = re.search(rb"(?m)^\s*CompressedDataSize\s*=\s*([1-9]\d*)", header)
        if stated and not stored - len(inflater.unused_data) <= int(stated[1]) <= room:
            raise InputError("its CompressedDataSize is not the size of its voxels. Copy or export it again.")


read, write, data_files = MetaImage.read, MetaImage.write, MetaImage.data_files
read_image, write_image, has_channels = MetaImage.read_image, MetaImage.write_image, MetaImage.has_channels
