"""What users can tell `ingest`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from curate.errors import UsageError

PATTERNS = ("masks", "images", "references", "ignore")
READING = ("invert", "outlines", "threshold", "resample")


@dataclass(frozen=True)
class IngestOptions:
    masks: Sequence[str] = ()
    """Patterns, such as `{case}/{rater}.nii.gz`. With none and no table, the layout is inferred."""
    images: Sequence[str] = ()
    references: Sequence[str] = ()
    """Patterns of gold masks, which score methods and never vote."""
    ignore: Sequence[str] = ()
    """Patterns of files and folders to leave out."""
    table: Path | None = None
    config: Path | None = None
    invert: bool | None = None
    """Whether pictures show black objects on white. None decides for each rater."""
    outlines: Literal["fill", "keep"] | None = None
    threshold: float | None = None
    """Reads probability maps as masks."""
    resample: bool = False
    """Moves masks that lie on other voxels than their image's, by nearest neighbour."""

    def patterns(self, kind: str) -> list[str]:
        given = getattr(self, kind) or ()
        return [given] if isinstance(given, str) else [str(pattern) for pattern in given]

    def reading(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in READING} | {"resample": self.resample or None}
        return checked_reading({name: value for name, value in given.items() if value is not None})


def checked_reading(options: dict[str, Any]) -> dict[str, Any]:
    for name in ("invert", "resample"):
        if not isinstance(options.get(name, False), bool):
            raise UsageError(f"{name} must be true or false, without quotes, not {options[name]!r}.")
    if "outlines" in options:
        options["outlines"] = str(options["outlines"]).lower()
        if options["outlines"] not in ("fill", "keep"):
            raise UsageError(f'outlines must be "fill" or "keep", not "{options["outlines"]}".')
    threshold = options.get("threshold", 1)
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 < threshold < float("inf"):
        raise UsageError(f"threshold must be a number above 0, such as 0.5, not {threshold!r}.")
    return options
