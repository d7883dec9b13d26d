"""Opening DICOM files, and taking values from them without pydicom's costly conversions."""

import math
import mmap
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian

from curate.errors import InputError
from curate_adapters.dicom.signature import is_dicom

MAX_INFLATED = 2**30
"""A deflated file may hold this many bytes, since it can only be inflated whole."""

UNDEFINED_LENGTH = 0xFFFFFFFF
CUT_OFF = "it is cut off. Copy or export it again."

_EMPTY_ELEMENT = bytes(8)
_MAX_EMPTY_ELEMENTS = 1000
"""A sound file may be padded with a few zeros, but not with this many."""


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    """Silence pydicom, which warns of every breach of the standard. De-identified files are full of them."""
    with warnings.catch_warnings(action="ignore"):
        yield


class _Stream(mmap.mmap):
    """A file mapped into memory. Unlike a plain file, it never reserves the memory that a damaged length asks for."""

    empty_elements_in_a_row = 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = mmap.mmap.read(self, size)
        # pydicom would take each eight zeros of an interrupted download for an element, and keep them all.
        if data == _EMPTY_ELEMENT:
            is_followed_by_another = self[self.tell() : self.tell() + len(data)] == data
            self.empty_elements_in_a_row = self.empty_elements_in_a_row + 1 if is_followed_by_another else 0
            if self.empty_elements_in_a_row > _MAX_EMPTY_ELEMENTS:
                raise InputError("part of it is only zeros. Copy or export it again.")
        return data


def parse(path: Path, keywords: tuple[str, ...] | None = None) -> tuple[Dataset, int]:
    """Return the elements before the pixels, or only those named, and the offset at which they end."""
    if not is_dicom(path):
        raise InputError("it is not a DICOM file. Check its format, or export it again.")
    with path.open("rb") as file, _Stream(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
        if stream.find(DeflatedExplicitVRLittleEndian.encode(), 0, 1024) >= 0:
            _check_inflation(stream)
        wanted: Any = keywords and [tag(keyword) for keyword in keywords]
        dataset = dcmread(stream, stop_before_pixels=True, force=True, specific_tags=wanted)  # type: ignore[arg-type]
        end = stream.tell()
    for element in dataset.values():
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < UNDEFINED_LENGTH:
            raise InputError(CUT_OFF)
    return dataset, end


@cache
def tag(keyword: str) -> BaseTag:
    return Tag(keyword)


def ascii_text(dataset: Dataset, keyword: str) -> str:
    """Return a value that is always ASCII, such as a UID, a code string or a decimal. It is empty if absent."""
    element = dataset.get_item(tag(keyword), keep_deferred=True)
    value = element.value if element is not None else None
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip(" \0")


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """Return the values of a decimal or integer string, or none if it is absent."""
    value = _with_decimal_points(ascii_text(dataset, keyword))
    found = tuple(map(float, value.split("\\"))) if value else ()
    if not math.isfinite(sum(found)):
        raise InputError(f"its {keyword} is not a number. Export it again.")
    return found


def number(dataset: Dataset, keyword: str, default: float = 0) -> float:
    """Return the first value of an element that can be done without. A malformed one counts as absent."""
    try:
        value = float(_with_decimal_points(ascii_text(dataset, keyword)).split("\\")[0] or default)
    except ValueError:
        return default
    return value if math.isfinite(value) else default


def _with_decimal_points(decimals: str) -> str:
    """Programs in some locales write decimal commas. A comma means nothing else, as backslashes separate values."""
    return decimals.replace(",", ".")


def text(dataset: Dataset, keyword: str) -> str:
    """Return a value decoded from the file's character set, without spaces around it. It is empty if absent."""
    return exact_text(dataset, keyword).strip()


def exact_text(dataset: Dataset, keyword: str) -> str:
    """Return a value as `text` does, but with every space that is not padding."""
    if not dataset.get(keyword):
        return ""
    element = dataset[keyword]
    return "\\".join(map(str, element.value if element.VM > 1 else [element.value]))


def items(dataset: Dataset, *keywords: str) -> Sequence[Dataset]:
    """Return the items of a sequence, or of the sequences nested in it."""
    found = [dataset]
    for key in map(tag, keywords):
        found = [item for parent in found if key in parent for item in parent[key].value or ()]
    return found


def _check_inflation(stream: mmap.mmap) -> None:
    """Refuse a deflated file that would fill the memory, by inflating it in pieces that are thrown away."""
    # The first element of the meta header ends at byte 144, and gives the length of the rest of that header.
    start = 144 + int.from_bytes(stream[140:144], "little")
    inflater, size, step = zlib.decompressobj(-zlib.MAX_WBITS), 0, 2**14
    for offset in range(start, len(stream), step):
        size += len(inflater.decompress(stream[offset : offset + step]))
        if size > MAX_INFLATED:
            raise InputError(f"it inflates to more than {MAX_INFLATED:,} bytes. Save it without deflation.")
