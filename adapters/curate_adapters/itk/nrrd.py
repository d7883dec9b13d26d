"""NRRD, with its voxels attached (.nrrd) or in a file beside it (.nhdr)."""

from __future__ import annotations

import re
from pathlib import Path

from curate.errors import InputError
from curate_adapters.itk import slicer
from curate_adapters.itk.volumes import Kind, beside

_MAX_HEADER = 2**24


def _data_file(path: Path) -> Path:
    with path.open("rb") as stream:
        if stream.read(4) != b"NRRD":
            raise InputError("it is not an NRRD file. Check its name, or export it again.")
        header = bytearray()
        while len(header) < _MAX_HEADER and (line := stream.readline(_MAX_HEADER)).strip(b"\r\n"):
            header += line
    if len(header) >= _MAX_HEADER:
        raise InputError("its header has no end. Copy or export it again.")
    named = [beside(path, name) for name in re.findall(rb"(?i)[\r\n]data ?file: ([^\r\n]*)", header)]
    return named[0] if named else path


NRRD = Kind("nrrd", "NRRD", (".nrrd", ".nhdr"), "NrrdImageIO", _data_file, described=slicer.read)
read, write, data_files = NRRD.read, NRRD.write, NRRD.data_files
read_image, write_image = NRRD.read_image, NRRD.write_image
