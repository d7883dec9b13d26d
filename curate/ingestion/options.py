"""What users can tell `ingest`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from curate.errors import UsageError

PATTERNS = ("masks", "images", "references", "candidates", "ignore")
"""The options that hold patterns. A config file has settings of the same names."""

OBJECTS = ("instances", "absent", "not_annotated")
"""The options that say what a numbered mask, and the lack of one, mean."""

READING = ("invert", "outlines", "threshold", "resample", "voxel_order")
"""The options that say how to read a mask file."""


@dataclass(frozen=True)
class IngestOptions:
    """Where the masks and images of a data folder are, and how to read them."""

    masks: Sequence[str] = ()
    """Patterns, such as `{case}/{rater}.nii.gz`. With none and no table, the layout is inferred."""
    images: Sequence[str] = ()
    references: Sequence[str] = ()
    """Patterns of gold masks, which score methods and never vote."""
    candidates: Sequence[str] = ()
    """Patterns of models' or trainees' masks, which are scored and change nothing else."""
    ignore: Sequence[str] = ()
    """Patterns of files and folders to leave out."""
    table: Path | None = None
    config: Path | None = None
    plan: str | None = None
    """The plan of an earlier ingest of this folder. Its patterns and roles are used in place of new guesses."""
    is_final: bool = False
    """Whether the masks are fused at once, so that names which seem to mean one structure must be settled now."""
    invert: bool | None = None
    """Whether pictures show black objects on white. None decides for each rater."""
    outlines: Literal["fill", "keep"] | None = None
    threshold: float | None = None
    """Reads probability maps as masks."""
    resample: bool = False
    """Moves masks that lie on other voxels than their image's, by nearest neighbour."""
    instances: bool | None = None
    """Whether the numbers in label maps only count each rater's objects. None decides from the masks."""
    absent: Sequence[str] = ()
    """The structures of which no mask means that the rater saw none."""
    not_annotated: Sequence[str] = ()
    """The structures of which no mask means that the rater was not asked."""
    voxel_order: bool = False
    """Places masks that have their image's shape, but not its geometry, voxel for voxel."""
    hold_out: float | None = None
    """The share of the patients whose cases become test cases."""
    seed: int = 0

    def patterns(self, kind: str) -> list[str]:
        """Return the patterns of one of the kinds in PATTERNS, also if the caller gave a lone text."""
        given = getattr(self, kind) or ()
        return [given] if isinstance(given, str) else [str(pattern) for pattern in given]

    def objects(self) -> dict[str, Any]:
        """Return the options of OBJECTS that were given, as a config file has them."""
        given = {"instances": self.instances, "absent": [*self.absent], "not_annotated": [*self.not_annotated]}
        return {name: value for name, value in given.items() if value not in (None, [])}

    def reading(self) -> dict[str, Any]:
        """Return the reading options that were given."""
        given = {name: getattr(self, name) for name in READING}
        given |= {"resample": self.resample or None, "voxel_order": self.voxel_order or None}
        return checked_reading({name: value for name, value in given.items() if value is not None})


def checked_reading(options: dict[str, Any]) -> dict[str, Any]:
    """Return reading options as the adapters take them, or say which value is wrong."""
    for name in ("invert", "resample", "voxel_order"):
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
