"""Writing DICOM files from nested dictionaries, the same bytes for the same content.

pydicom encodes each distinct value once. Its datasets would cost a millisecond for every frame of a SEG.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from pydicom import config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from curate_adapters.dicom.parsing import tag

Elements: TypeAlias = Mapping[str, Any]
"""Values by keyword: a list of these for a sequence, a tuple for several values, bytes as they are, None to omit."""

MAKER = "curate"
NOTE = "00990010", "00991001"
"""The private creator and element for what a standard element has no room for."""

_PRIVATE_VRS = dict(zip(NOTE, ("LO", "UT")))
_LONG_VRS = {"OB", "OW", "SQ"}


def derived_uid(*content: object) -> str:
    digest = hashlib.sha256(b"\0".join(part if isinstance(part, bytes) else str(part).encode() for part in content))
    return f"2.25.{int.from_bytes(digest.digest()[:16])}"


def decimals(values: Iterable[float]) -> bytes:
    """Decimal strings, which hold 16 characters each."""
    return "\\".join([f"{value + 0.0:.9g}" for value in values]).encode()


def fitted(value: str, limit: int = 64) -> str:
    """As much of a text as one line of `limit` bytes holds."""
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in value).split())
    return line.replace("\\", "/").encode()[:limit].decode(errors="ignore").strip()


def encode(elements: Elements, implicit: bool = False) -> bytes:
    parts = []
    for keyword in sorted(elements, key=_tag_and_vr):
        if isinstance(value := elements[keyword], list):
            value = sequence(value, implicit)
        if isinstance(value, bytes):
            value += b" " * (len(value) % 2)
            parts += [_start(*_tag_and_vr(keyword), len(value), implicit), value]
        elif value is not None:
            parts.append(_element(keyword, value, implicit))
    return b"".join(parts)


def sequence(items: Iterable[Elements], implicit: bool = False) -> bytes:
    encoded = [encode(item, implicit) for item in items]
    return b"".join([struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in encoded])


def file_at(stem: Path, suffix: str) -> Path:
    return stem if stem.suffix.lower() == ".dcm" else stem.with_name(stem.name + suffix)


def save(path: Path, elements: Elements, pixels: Iterable[bytes] = (), size: int = 0) -> None:
    """Write a file whose `pixels` come to `size` bytes. One without pixels is implicit, to hold long contours."""
    meta = encode(
        {
            "FileMetaInformationVersion": b"\0\1",
            "MediaStorageSOPClassUID": elements["SOPClassUID"],
            "MediaStorageSOPInstanceUID": elements["SOPInstanceUID"],
            "TransferSyntaxUID": ExplicitVRLittleEndian if size else ImplicitVRLittleEndian,
            "ImplementationClassUID": derived_uid(MAKER),
            "ImplementationVersionName": MAKER,
        }
    )
    body = encode({**elements, "SpecificCharacterSet": "ISO_IR 192"}, implicit=not size)
    with path.open("wb") as stream:
        stream.writelines([bytes(128), b"DICM", encode({"FileMetaInformationGroupLength": len(meta)}), meta, body])
        if size:
            stream.write(_start(tag("PixelData"), "OW" if elements["BitsAllocated"] > 8 else "OB", size + size % 2))
            stream.writelines(pixels)
            stream.write(bytes(size % 2))


@cache
def _tag_and_vr(keyword: str) -> tuple[int, str]:
    key = int(keyword, 16) if keyword in _PRIVATE_VRS else int(tag(keyword))
    return key, _PRIVATE_VRS.get(keyword) or dictionary_VR(key)[:2]


def _start(key: int, vr: str, length: int, implicit: bool = False) -> bytes:
    if implicit:
        return struct.pack("<HHI", *divmod(key, 2**16), length)
    return struct.pack("<HH2sxxI" if vr in _LONG_VRS else "<HH2sH", *divmod(key, 2**16), vr.encode(), length)


@lru_cache(maxsize=4096)
def _element(keyword: str, value: Any, implicit: bool) -> bytes:
    stream = DicomBytesIO()
    stream.is_little_endian, stream.is_implicit_VR = True, implicit
    value = list(value) if isinstance(value, tuple) else value
    write_data_element(stream, DataElement(*_tag_and_vr(keyword), value, validation_mode=config.IGNORE), ["UTF8"])
    return stream.getvalue()
