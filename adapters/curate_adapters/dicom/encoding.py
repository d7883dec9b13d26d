"""Writing DICOM files from nested dictionaries, the same bytes for the same content.

pydicom encodes the elements one by one, each distinct value once: a `Dataset` for every item of every frame would cost
more than a SEG's pixels do.
"""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydicom import config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.filebase import DicomBytesIO, DicomFileLike
from pydicom.filewriter import write_data_element, write_file_meta_info
from pydicom.tag import BaseTag, ItemTag, Tag
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from curate_adapters.dicom.parsing import tag

type Elements = Mapping[str, Any]
"""Values by keyword. A sequence is a list of these, several values are a tuple, and None is left out.

Bytes are written as they are.
"""

MAKER = "curate"
NOTE = "00990010", "00991001"
"""These are the private creator and the private element that hold what no standard element has room for."""

_PRIVATE_VRS = dict(zip(NOTE, ("LO", "UT")))
_CACHED_BYTES = 1024
"""Values up to this long repeat from frame to frame, so their encoding is kept."""


def derived_uid(*content: object) -> str:
    """Return a UID that depends only on the content."""
    digest = hashlib.sha256(b"\0".join(part if isinstance(part, bytes) else str(part).encode() for part in content))
    return f"2.25.{int.from_bytes(digest.digest()[:16])}"


def decimals(values: Iterable[float]) -> bytes:
    """Return the values as decimal strings, each of which may hold 16 characters."""
    return "\\".join([f"{value + 0.0:.9g}" for value in values]).encode()


def one_line(value: str, limit: int = 64) -> str:
    """Return as much of a text as one line of `limit` bytes holds, without the backslash that separates values."""
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in value).split())
    return line.replace("\\", "/").encode()[:limit].decode(errors="ignore").strip()


def encode(elements: Elements, implicit: bool = False) -> bytes:
    """Return the elements' bytes, in the order of their tags."""
    parts = []
    for keyword in sorted(elements, key=lambda keyword: int(_tag_and_vr(keyword)[0])):
        value = elements[keyword]
        if isinstance(value, list):
            value = sequence(value, implicit)
        if isinstance(value, bytes) and len(value) > _CACHED_BYTES:
            parts.append(_element(keyword, value, implicit))
        elif value is not None:
            parts.append(_cached_element(keyword, value, implicit))
    return b"".join(parts)


def sequence(items: Iterable[Elements], implicit: bool = False) -> bytes:
    """Return the bytes of a sequence's items."""
    stream = _stream(implicit)
    for item in items:
        encoded = encode(item, implicit)
        stream.write_tag(ItemTag)
        stream.write_UL(len(encoded))
        stream.write(encoded)
    return stream.getvalue()


def save(path: Path, elements: Elements, pixels: Iterable[bytes] = (), size: int = 0) -> None:
    """Write a file whose `pixels` come to `size` bytes.

    The SOP Instance UID among the elements must follow from the pixels. It is replaced by one that follows from all
    other elements too, so that no two files with different content share it.

    A file without pixels has implicit value representations, since explicit ones limit a contour to 64 KiB.
    """
    implicit = not size
    elements = {key: sequence(value, implicit) if isinstance(value, list) else value for key, value in elements.items()}
    elements["SpecificCharacterSet"] = "ISO_IR 192"
    elements["SOPInstanceUID"] = derived_uid(encode(elements, implicit))
    meta = FileMetaDataset()
    meta.MediaStorageSOPClassUID = elements["SOPClassUID"]
    meta.MediaStorageSOPInstanceUID = elements["SOPInstanceUID"]
    meta.TransferSyntaxUID = ExplicitVRLittleEndian if size else ImplicitVRLittleEndian
    meta.ImplementationClassUID, meta.ImplementationVersionName = UID(derived_uid(MAKER)), MAKER
    with path.open("wb") as file:
        file.write(bytes(128) + b"DICM")
        write_file_meta_info(DicomFileLike(file), meta)
        file.write(encode(elements, implicit))
        if size:
            # pydicom wants all pixels at once, so it writes an empty element, whose length is then replaced.
            key, vr = tag("PixelData"), "OW" if elements["BitsAllocated"] > 8 else "OB"
            file.write(_written(DataElement(key, vr, b""), False)[:-4] + (size + size % 2).to_bytes(4, "little"))
            file.writelines(pixels)
            file.write(bytes(size % 2))


@cache
def _tag_and_vr(keyword: str) -> tuple[BaseTag, str]:
    key = Tag(int(keyword, 16)) if keyword in _PRIVATE_VRS else tag(keyword)
    return key, _PRIVATE_VRS.get(keyword) or dictionary_VR(key)[:2]


def _element(keyword: str, value: Any, implicit: bool) -> bytes:
    """Return the bytes of one element. A value in bytes is padded to the even length that DICOM requires."""
    key, vr = _tag_and_vr(keyword)
    if isinstance(value, bytes):
        value += b" " * (len(value) % 2)
        return _written(RawDataElement(key, vr, len(value), value, 0, implicit, True), implicit)
    value = list(value) if isinstance(value, tuple) else value
    return _written(DataElement(key, vr, value, validation_mode=config.IGNORE), implicit)


_cached_element = lru_cache(maxsize=4096)(_element)


def _written(element: DataElement | RawDataElement, implicit: bool) -> bytes:
    stream = _stream(implicit)
    write_data_element(stream, element, ["UTF8"])
    return stream.getvalue()


def _stream(implicit: bool) -> DicomBytesIO:
    stream = DicomBytesIO()
    stream.is_little_endian, stream.is_implicit_VR = True, implicit
    return stream
