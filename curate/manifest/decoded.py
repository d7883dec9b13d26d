"""Decoding each mask file once in a command: the first task to read it leaves its cropped masks for the others."""

import io
import json
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash
from zlib_ng import zlib_ng

from curate.files import atomic
from curate.formats import Segment, Segmentation, Source, read_segmentation
from curate.grid import Box, Grid, triple
from curate.mask import Mask
from curate.model import Structure

WORTH_KEEPING = 0.003
"""A file that is decoded in fewer seconds than this is simply decoded again."""

_folder: ContextVar[Path | None] = ContextVar("folder of decoded masks", default=None)


def sharing_decoded[Item, Result](folder: Path, task: Callable[[Item], Result], item: Item) -> Result:
    """Run a task that shares the masks it decodes with all others that are given the same folder."""
    with _folder.set(folder):
        return task(item)


def read_once(source: Source, content_hash: str, image: Source | None) -> Segmentation:
    """Return the segments of a file that has just been seen to have this hash, with their problems.

    What is kept of a file is never larger than the file, so the folder is bounded by the size of the masks.
    """
    folder = _folder.get()
    if folder is None or not content_hash:
        return read_segmentation(source, image, keep_problems=True)
    kept = folder / xxhash.xxh3_128_hexdigest(ascii((source, content_hash, image)).encode())
    if kept.exists():
        return _unpacked(kept.read_bytes())
    start = time.thread_time()
    content = read_segmentation(source, image, keep_problems=True)
    if time.thread_time() - start >= WORTH_KEEPING and not any(segment.fraction for segment in content.segments):
        packed = _packed(content)
        if len(packed) <= sum(file.stat().st_size for file in source.files):
            with atomic(kept) as partial:
                partial.write_bytes(packed)
    return content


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
