"""Telling DICOM files from others by their first bytes."""

import re
from pathlib import Path

from curate.formats import format_of

FORMATS = ("dicom", "dicom-seg", "rtstruct")
_MASK_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.(66\.[47]|481\.3)(?!\d)")
"""These are the SOP classes of a SEG, a label map SEG and an RTSTRUCT."""


def is_dicom(path: Path) -> bool:
    """Return whether a file starts as DICOM files do."""
    with path.open("rb") as stream:
        start = stream.read(132)
    # Old files have no preamble, and start with an early element of group 2 or 8.
    return start[128:] == b"DICM" or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00")


def declared_mask(path: Path) -> str:
    """Return the mask format that a file's meta header declares, or "". This spares parsing all its frames."""
    with path.open("rb") as stream:
        found = _MASK_CLASS.search(stream.read(256))
    if not found:
        return ""
    return "rtstruct" if found[1] == b"481.3" else "dicom-seg"


def is_of_another_format(path: Path) -> bool:
    """Return whether a file's suffix belongs to a format that is not DICOM."""
    known = format_of(path)
    return known is not None and known[0].name not in FORMATS


def may_be_dicom(path: Path) -> bool:
    """Return whether a file should be parsed as DICOM. A known suffix decides without opening it."""
    if format_of(path):
        return not is_of_another_format(path)
    try:
        return is_dicom(path)
    except FileNotFoundError:
        return False
    except OSError:
        # It may be a slice, which must not go missing unnoticed.
        return True
