"""Decoding each file once. Workers leave cropped masks and image regions on disk, for the steps that follow.

All of it can be decoded again, so a copy that cannot be read or written is passed over.
"""

import io
import json
import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from zlib_ng import zlib_ng

from curate import __version__
from curate.files import atomic
from curate.formats import Segment, Segmentation, Source, blaming, read_segmentation, stored_files
from curate.grid import Array, Box, Grid, triple
from curate.mask import Mask
from curate.model import Image, Structure
from curate.tasks import Failure, Mapper

WORTH_KEEPING = 0.003
"""What is decoded in fewer seconds than this is simply decoded again."""
MOST_BYTES = 2**30
"""Each of the two folders is held to about this size."""
_TINY_BYTES = 2**11
"""A smaller file is decoded sooner than it is looked up."""
_COPIED_BYTES_A_SECOND = 5e8
"""Pixels that arrive faster than this were not compressed, and a copy of them would gain nothing."""
_UNREADABLE: tuple[Any, ...] = (OSError, EOFError, ValueError, zlib_ng.error)


class Folders(NamedTuple):
    """Where decoded files are kept."""

    masks: Path
    """This one may serve later commands too."""
    pixels: Path
    """This one must end with the command, since it holds copies of the images."""


_folders: ContextVar[Folders | None] = ContextVar("folders of decoded files", default=None)


def sharing_decoded(run: Mapper, folders: Folders) -> Mapper:
    """Return a mapper whose tasks share the files that they decode."""

    def run_sharing[Item, Result](
        task: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> Iterator[Result | Failure]:
        return run(partial(_with_folders, folders, task), items, label)

    return run_sharing


def _with_folders[Item, Result](folders: Folders, task: Callable[[Item], Result], item: Item) -> Result:
    with _folders.set(folders):
        return task(item)


def read_once(source: Source, content_hash: str, image: Source | None) -> Segmentation:
    """Return the segments of a file that has just been seen to have this hash, with their problems.

    What is kept of a file is never larger than the file.
    """
    folders = _folders.get()
    if folders is None or not content_hash or _size(source) < _TINY_BYTES:
        return read_segmentation(source, image, keep_problems=True)
    kept = folders.masks / _name(source.format, source.options, content_hash, *map(str, source.files), _state(image))
    with suppress(*_UNREADABLE):
        return _unpacked(kept.read_bytes())
    start, state = time.thread_time(), _state(source)
    content = read_segmentation(source, image, keep_problems=True)
    if time.thread_time() - start >= WORTH_KEEPING and not any(segment.fraction for segment in content.segments):
        packed = _packed(content)
        # A file that was saved while it was read no longer has this hash, and may be restored to it later.
        if len(packed) <= _size(source) and _state(source) == state:
            with suppress(OSError), atomic(kept) as partial_file:
                partial_file.write_bytes(packed)
    return content


def open_once(source: Source, content_hash: str, verified: Callable[[], Image]) -> Image:
    """Return the image that `verified` hashes and opens. After one task has, others do so only if they need new pixels.

    That spares each step from hashing a large scan, and from parsing the header of every slice of a series.
    """
    folders = _folders.get()
    if folders is None or not content_hash:
        return verified()
    name, opened = _name(source.format, content_hash, _state(source)), cache(verified)
    header = folders.pixels / name
    try:
        record = json.loads(header.read_bytes())
        image = Image(**record | {"grid": Grid.from_record(record["grid"]), "read": lambda box: opened().read(box)})
    except _UNREADABLE:
        start = time.thread_time()
        image = opened()
        if time.thread_time() - start >= WORTH_KEEPING:
            facts = {"modality": image.modality, "volumes": image.volumes, "value_unit": image.value_unit}
            with suppress(OSError), atomic(header) as partial_file:
                partial_file.write_text(json.dumps(facts | {"grid": image.grid.to_record()}))
    return replace(image, read=partial(_pixels_once, image, header))


def _pixels_once(image: Image, header: Path, box: Box) -> Array:
    """Return the pixels on a box. Learning, fusing, auditing and drawing all ask for the same one."""
    kept = header.with_name(_name(header.name, box.start, box.stop))
    with suppress(*_UNREADABLE):
        return np.asarray(np.load(kept, mmap_mode="r", allow_pickle=False))
    start = time.thread_time()
    pixels = image.read(box)
    is_slow = time.thread_time() - start >= WORTH_KEEPING + pixels.nbytes / _COPIED_BYTES_A_SECOND
    with suppress(OSError):
        if is_slow and _reserve(header.with_name("tally"), pixels.nbytes):
            with atomic(kept) as partial_file, partial_file.open("wb") as stream:
                np.save(stream, pixels)
    return pixels


def _reserve(tally: Path, size: int) -> bool:
    """Return whether there is room for so many bytes more. All workers add a byte to the tally for each mebibyte."""
    tally.parent.mkdir(parents=True, exist_ok=True)
    with tally.open("ab") as stream:
        has_room = stream.tell() * 2**20 + size <= min(MOST_BYTES, shutil.disk_usage(tally).free / 4)
        stream.write(bytes(math.ceil(size / 2**20) if has_room else 0))
    return has_room


def trim(folder: Path) -> None:
    """Delete the oldest files of a folder of decoded masks, until the rest take at most `MOST_BYTES`."""
    total = 0
    with suppress(OSError):
        statuses = [(path.stat(), path) for path in folder.glob("*")]
        for status, path in sorted(statuses, key=lambda pair: -pair[0].st_mtime):
            total += status.st_size
            if total > MOST_BYTES:
                path.unlink()


def _size(source: Source) -> int:
    with blaming(source):
        return sum(file.stat().st_size for file in stored_files(source))


def _state(source: Source | None) -> object:
    """Return what shows whether files have changed, such as the image from which a mask may take its grid."""
    if source is None:
        return None
    with blaming(source):
        statuses = [(str(file), file.stat()) for file in stored_files(source)]
    return source.options, [(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for file, status in statuses]


def _name(*facts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii((__version__, *facts)).encode())


def _packed(content: Segmentation) -> bytes:
    """Return a line of JSON followed by the bits of each mask, compressed."""
    segments = [
        vars(one) | {"structure": one.structure.to_record(), "mask": (one.mask.box.start, one.mask.box.stop)}
        for one in content.segments
    ]
    record = vars(content) | {"grid": content.grid.to_record(), "segments": segments, "traits": dict(content.traits)}
    line = json.dumps([record, [len(one.mask.bits) for one in content.segments]]).encode() + b"\n"
    return zlib_ng.compress(b"".join([line, *(one.mask.bits for one in content.segments)]), 2)


def _unpacked(packed: bytes) -> Segmentation:
    stream = io.BytesIO(zlib_ng.decompress(packed))
    record, lengths = json.loads(stream.readline())

    def segment(fields: dict[str, Any], length: int) -> Segment:
        mask = Mask(Box(*map(triple, fields["mask"])), stream.read(length))
        return replace(Segment(**fields), structure=Structure.from_record(fields["structure"]), mask=mask)

    segments = tuple(map(segment, record["segments"], lengths))
    return replace(
        Segmentation(**record), grid=Grid.from_record(record["grid"]), segments=segments, notes=tuple(record["notes"])
    )
