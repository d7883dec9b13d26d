"""One row of a manifest, and the rows of one case, as Python sees them: with absolute paths."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from curate.formats import Source
from curate.grid import Spacing, Triple
from curate.manifest.no_mask import NoMask
from curate.manifest.splits import Split, split_named
from curate.model import Role, Structure


@dataclass(frozen=True)
class ChannelFile:
    """The file, or series of files, that holds one of a case's named images."""

    name: str
    source: Source
    hash: str = ""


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
    """The columns that users added, and `split` and `patient`."""
    instances: bool = False
    """Whether each key is one object of the structure, and not merely a part of its mask."""
    no_mask: Mapping[str, NoMask] = field(default_factory=dict)
    """What it means that this rater gave no mask of other structures in this case, where that is known."""
    channels: tuple[ChannelFile, ...] = ()
    """All named images of the case, of which `image` is one. There are none if it has only an image without a name."""

    @property
    def image_files(self) -> tuple[ChannelFile, ...]:
        """Every image of the case, named or not."""
        if self.channels or self.image is None:
            return self.channels
        return (ChannelFile("", self.image, self.image_hash),)


@dataclass(frozen=True)
class CaseRows:
    """The rows of one case, which are all that a worker needs to load it."""

    name: str
    rows: tuple[Row, ...]

    def absences(self) -> list[tuple[str, str]]:
        """Return the structure and the rater wherever the lack of a mask is a vote that there is none.

        Of a structure that nobody gave there is nothing to vote on, unless these are the case's only labels.
        """
        votes = [row for row in self.rows if row.role.votes]
        given = {(row.structure.name, row.rater) for row in votes}
        meanings = {row.rater: row.no_mask for row in votes}
        structures = {structure for structure, _ in given}
        return sorted(
            (structure, rater)
            for rater, own in meanings.items()
            for structure, meaning in own.items()
            if meaning == NoMask.ABSENT and (structure, rater) not in given
            if structure in structures or len(meanings) == 1
        )

    def candidates_absences(self) -> list[tuple[str, str]]:
        """Return the structure and the candidate wherever the lack of a mask says that the candidate found none."""
        rows = (row for row in self.rows if row.role.is_candidate)
        return sorted({(name, row.rater) for row in rows for name, one in row.no_mask.items() if one == NoMask.ABSENT})

    @property
    def image(self) -> Source | None:
        """The image that gives the case its grid."""
        return self.image_files[0].source if self.image_files else None

    @property
    def image_files(self) -> tuple[ChannelFile, ...]:
        """Every image of the case, beginning with the one that gives it its grid."""
        return next((row.image_files for row in self.rows if row.image), ())

    @property
    def columns(self) -> dict[str, Any]:
        """The users' columns that describe the case as a whole: all rows that fill them in agree.

        `split` and `patient` are among them. If the rows give different splits, one that says test wins.
        """
        filled: dict[str, list[Any]] = {}
        for row in self.rows:
            for name, cell in row.extra.items():
                if cell not in (None, ""):
                    filled.setdefault(name, []).append(cell)
        agreed = {name: first for name, (first, *others) in filled.items() if all(cell == first for cell in others)}
        if "split" in filled:
            agreed["split"] = max(filled["split"], key=lambda cell: split_named(str(cell)) is Split.TEST)
        return agreed

    def without_candidates(self) -> CaseRows:
        return CaseRows(self.name, tuple(row for row in self.rows if not row.role.is_candidate))

    @property
    def is_test(self) -> bool:
        """Whether the case is held out for testing, so that no model may learn from it."""
        return split_named(str(self.columns.get("split", ""))) is Split.TEST


def without_candidates(cases: Iterable[CaseRows]) -> list[CaseRows]:
    """Return the cohort as it would be if it had no candidates, which is all that fusion and training may see."""
    remaining = (case.without_candidates() for case in cases)
    return [case for case in remaining if case.rows]
