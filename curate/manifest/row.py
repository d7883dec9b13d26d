"""One row of a manifest, and the rows of one case, as Python sees them: with absolute paths."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from curate.formats import Source
from curate.grid import Spacing, Triple
from curate.model import Role, Structure


@dataclass(frozen=True)
class Row:
    """Where one rater's mask of one structure is stored, and the image that it was drawn on."""

    case: str
    structure: Structure
    rater: str
    mask: Source
    keys: tuple[str, ...] = ("1",)
    """The segments of the file that together make the structure. There are none if the rater found it absent."""
    read: str = "1"
    role: Role = Role.RATER
    mask_hash: str = ""
    image: Source | None = None
    image_hash: str = ""
    shape: Triple | None = None
    spacing: Spacing | None = None
    unit: str | None = None
    unannotated: tuple[int, ...] = ()
    """The slices of the mask file that the rater did not annotate."""
    problem: str = ""
    """Why the file could not be used when it was ingested. A row with a problem fails its case."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The columns that users added."""


@dataclass(frozen=True)
class CaseRows:
    """The rows of one case, which are all that a worker needs to load it."""

    name: str
    rows: tuple[Row, ...]

    @property
    def image(self) -> Source | None:
        return next((row.image for row in self.rows if row.image), None)
