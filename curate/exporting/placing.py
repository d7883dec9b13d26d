"""Putting files where the user named them, whole and without harm to what is there."""

import filecmp
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from curate.errors import ExportError
from curate.formats import SIDECAR


@contextmanager
def placing(folder: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a staging folder whose files move into `folder` when the block succeeds.

    Nothing moves if any of them would replace one of the `inputs`, or a different file without `overwrite`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(suffix=".partial", prefix=".", dir=folder) as name:
        stage = Path(name)
        yield stage
        moves = {path: folder / path.relative_to(stage) for path in sorted(stage.rglob("*")) if path.is_file()}
        protected = {path.resolve() for path in inputs}
        for staged, target in moves.items():
            if target.resolve() in protected:
                raise ExportError(f"{target} is an input, and inputs are never changed. Choose another name.")
            if target.exists() and not overwrite and not filecmp.cmp(staged, target, shallow=False):
                raise ExportError(f"{target} exists. Choose another name, or pass --overwrite.")
        # The sidecar of an earlier file of that name would lend the new one its names.
        old_sidecars = {Path(f"{target}{SIDECAR}") for target in moves.values()} - set(moves.values())
        for sidecar in old_sidecars:
            if sidecar.exists() and not overwrite:
                raise ExportError(f"{sidecar} exists. Choose another name, or pass --overwrite.")
            sidecar.unlink(missing_ok=True)
        for staged, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(target)
