"""Putting files where the user named them, whole and without harm to what is there."""

from __future__ import annotations

import filecmp
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from curate.errors import ExportError


@contextmanager
def placing(folder: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a staging folder whose files move into `folder` if the block succeeds and all of them may."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", folder) as name:
        stage = Path(name)
        yield stage
        moves = {path: folder / path.relative_to(stage) for path in sorted(stage.rglob("*")) if path.is_file()}
        protected = {path.resolve() for path in inputs}
        for staged, target in moves.items():
            if target.resolve() in protected:
                raise ExportError(f"{target} is an input, and inputs are never changed. Choose another name.")
            if target.exists() and not overwrite and not filecmp.cmp(staged, target, shallow=False):
                raise ExportError(f"{target} exists. Choose another name, or pass --overwrite.")
        for staged, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(target)
