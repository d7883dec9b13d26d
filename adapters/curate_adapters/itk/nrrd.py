"""NRRD, with its voxels attached (.nrrd) or in a file beside it (.nhdr)."""

import os
import re
from pathlib import Path

from curate.errors import InputError
from curate_adapters.itk import slicer
from curate_adapters.itk.volumes import ItkFormat, data_file_beside
from curate_adapters.labelmaps.splitting import CUT_OFF

_MAX_HEADER = 2**24
_UNITS = {"m": 1e3, "cm": 10.0, "nm": 1e-6} | dict.fromkeys(["um", "µm", "μm", "micron", "microns"], 1e-3)


def _header(path: Path) -> bytes:
    with path.open("rb") as stream:
        if stream.read(4) != b"NRRD":
            raise InputError("it is not an NRRD file. Check its name, or export it again.")
        header = bytearray()
        while len(header) < _MAX_HEADER and (line := stream.readline(_MAX_HEADER)).strip(b"\r\n"):
            header += line
    if len(header) >= _MAX_HEADER:
        raise InputError("its header has no end. Copy or export it again.")
    return bytes(header)


def _millimetres(path: Path) -> float:
    unit = re.search(rb'(?i)[\r\n]space ?units: *"([^"]*)"', _header(path))
    return _UNITS.get(unit[1].decode(errors="replace").lower(), 1.0) if unit else 1.0


def _data_file(path: Path) -> Path:
    named = [data_file_beside(path, name) for name in re.findall(rb"(?i)[\r\n]data ?file: ([^\r\n]*)", _header(path))]
    return named[0] if named else path


def _verify_written(path: Path, size: int) -> None:
    """Refuse a file that does not hold `size` bytes of voxels, by the length with which gzip ends."""
    with _data_file(path).open("rb") as stream:
        stream.seek(-4, os.SEEK_END)
        if int.from_bytes(stream.read(), "little") != size % 2**32:
            raise InputError(CUT_OFF)


NRRD = ItkFormat(
    "nrrd",
    "NRRD",
    (".nrrd", ".nhdr"),
    "NrrdImageIO",
    _data_file,
    _verify_written,
    described=slicer.read,
    millimetres=_millimetres,
)
read, write, data_files = NRRD.read, NRRD.write, NRRD.data_files
read_image, write_image = NRRD.read_image, NRRD.write_image
