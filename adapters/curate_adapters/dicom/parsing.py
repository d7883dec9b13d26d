"""Opening DICOM files, and taking values from them without pydicom's costly conversions."""

import math
import mmap
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar

from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian

from curate.errors import InputError
from curate_adapters.dicom.signature import is_dicom

MAX_INFLATED = 2**30
"""The bytes that a deflated file may hold, since it can only be inflated whole."""

UNDEFINED_LENGTH = 0xFFFFFFFF
CUT_OFF = "it is cut off. Copy or export it again."

_Parsed = TypeVar("_Parsed")


@contextmanager
def quietly() -> Iterator[None]:
    """pydicom warns of every breach of the standard, and de-identified files are full of them."""
    with warnings.catch_warnings(action="ignore"):
        yield


class _Stream(mmap.mmap):
    """Unlike a file, a map never reserves the memory that a damaged length asks for."""

    blanks = 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = mmap.mmap.read(self, size)
        # pydicom would take each eight zeros of an interrupted download for an element, and keep them all.
        if data == b"\0\0\0\0\0\0\0\0":
            self.blanks = self.blanks + 1 if self[self.tell() : self.tell() + 8] == data else 0
            if self.blanks > 1000:
                raise InputError("part of it is only zeros. Copy or export it again.")
        return data


def parse(path: Path, keywords: tuple[str, ...] | None = None) -> tuple[Dataset, int]:
    """The elements before the pixels, or only those named, and where in the file they end."""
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


def remembered(count: int) -> Callable[[Callable[[Path], _Parsed]], Callable[[Path], _Parsed]]:
    """Keep what a function made of the last `count` files, for as long as they are unchanged."""

    def decorate(function: Callable[[Path], _Parsed]) -> Callable[[Path], _Parsed]:
        cached = lru_cache(count)(lambda path, *state: function(path))

        @wraps(function)
        def current(path: Path) -> _Parsed:
            state = path.stat()
            return cached(path, state.st_ino, state.st_mtime_ns, state.st_ctime_ns, state.st_size)

        return current

    return decorate


@cache
def tag(keyword: str) -> BaseTag:
    return Tag(keyword)


def plain(dataset: Dataset, keyword: str) -> str:
    """A value that is always ASCII, such as a UID, a code string or a decimal."""
    element = dataset.get_item(tag(keyword), keep_deferred=True)
    value = element.value if element is not None else None
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip(" \0")


def numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    value = plain(dataset, keyword)
    found = tuple(map(float, value.split("\\"))) if value else ()
    if not math.isfinite(sum(found)):
        raise InputError(f"its {keyword} is not a number. Export it again.")
    return found


def number(dataset: Dataset, keyword: str, default: float = 0) -> float:
    """For values that can be done without: one that is malformed counts as absent."""
    try:
        value = float(plain(dataset, keyword).split("\\")[0] or default)
    except ValueError:
        return default
    return value if math.isfinite(value) else default


def text(dataset: Dataset, keyword: str) -> str:
    """A value in the file's character set."""
    if not dataset.get(keyword):
        return ""
    element = dataset[keyword]
    return "\\".join(map(str, element.value if element.VM > 1 else [element.value])).strip()


def items(dataset: Dataset, *keywords: str) -> Sequence[Dataset]:
    """The items of a sequence, or of the sequences nested in it."""
    found = [dataset]
    for key in map(tag, keywords):
        found = [item for parent in found if key in parent for item in parent[key].value or ()]
    return found


def _check_inflation(stream: mmap.mmap) -> None:
    start = 144 + int.from_bytes(stream[140:144], "little")
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    for offset in range(start, len(stream), 2**14):
        size += len(inflater.decompress(stream[offset : offset + 2**14]))
        if size > MAX_INFLATED:
            raise InputError(f"it inflates to more than {MAX_INFLATED:,} bytes. Save it without deflation.")
