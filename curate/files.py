"""Writing files whole, and telling whether they changed."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import xxhash

STATE = ".curate"
"""The folder that marks an output folder as curate's own, and holds what resuming needs."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def content_hash(files: Sequence[Path]) -> str:
    """The XXH128 of one file, or of several files' digests in order. SHA-256 takes five times as long."""
    digests = []
    for path in files:
        digest = xxhash.xxh3_128()
        with path.open("rb", buffering=0) as stream:
            # Most masks are small, and for them the buffer of `hashlib.file_digest` costs more than the hash.
            while block := stream.read(2**16):
                digest.update(block)
        digests.append(digest.digest())
    return (digests[0] if len(digests) == 1 else xxhash.xxh3_128_digest(b"".join(digests))).hex()
