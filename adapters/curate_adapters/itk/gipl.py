"""GIPL, which is only read. It has a spacing and an origin, but no orientation."""

from pathlib import Path

from zlib_ng import gzip_ng

from curate.errors import InputError
from curate_adapters.files import CUT_OFF
from curate_adapters.itk.volumes import ItkFile

_HEADER_BYTES = 256
_MAGIC_NUMBERS = (0xEFFFE9B0, 0x2AE389B8)
"""The header ends with one of these."""


class Gipl(ItkFile):
    name, io = "gipl", "GiplImageIO"

    @staticmethod
    def find_header(path: Path) -> tuple[bytes, Path]:
        _verify(path, 0)
        return b"", path

    def verify(self) -> None:
        _verify(self.path, self.size)


def _verify(path: Path, size: int) -> None:
    """Refuse a file that is not GIPL or lacks some of its `size` bytes of voxels, which ITK does not notice."""
    with gzip_ng.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        if int.from_bytes(stream.read(_HEADER_BYTES)[_HEADER_BYTES - 4 :]) not in _MAGIC_NUMBERS:
            raise InputError("it is not a GIPL file. Check its name, or export it again.")
        stream.seek(_HEADER_BYTES + size - 1)
        # Asking for a byte more than there is lets gzip reach its checksum.
        if not stream.read(2):
            raise InputError(CUT_OFF)


read, read_image = Gipl.read, Gipl.read_image
