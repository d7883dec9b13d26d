"""What users can tell `ingest`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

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

    def settings(self) -> dict[str, Any]:
        """Return those of the given options that a config file can hold too, as it would hold them."""
        given = {name: getattr(self, name) for name in (*PATTERNS, *OBJECTS, *READING)}
        # These two are off unless asked for, so False does not overrule the config file.
        given |= {"resample": self.resample or None, "voxel_order": self.voxel_order or None}
        given |= {name: list(map(str, value)) for name, value in given.items() if isinstance(value, list | tuple)}
        return {name: value for name, value in given.items() if value not in (None, [], "")}
