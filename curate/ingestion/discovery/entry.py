"""What is known of a mask file before it is opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from curate.formats import Source
from curate.manifest.row import ChannelFile
from curate.model import Role


@dataclass(frozen=True, slots=True)
class Entry:
    """One mask file, or stack of slices, with what its path or its row in a table says of it."""

    case: str
    rater: str
    mask: Source
    image: Source | None = None
    role: Role = Role.RATER
    read: str = "1"
    structure: str = ""
    """The structure's name. It is empty if only the file's content can tell."""
    part: str = ""
    """Tells apart the files that together make one rater's mask of the structure."""
    segments: tuple[str, ...] = ()
    """The label values or names that make the structure. Without any, the whole file is used."""
    slices: tuple[int, ...] = ()
    """The numbers in the names of a stack's files."""
    problem: str = ""
    """Why the file cannot be used, if that is already known."""
    line: str = ""
    """The row of the table that lists the file, as messages cite it."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The table's other columns, and a pattern's {split} and {patient}, which pass into the manifest."""
    channels: tuple[ChannelFile, ...] = ()
    """The named images of the case, of which `image` is one. There are none if it has only one, without a name."""

    @property
    def images(self) -> tuple[ChannelFile, ...]:
        """All images of its case, also if there is only one, without a name."""
        return self.channels or ((ChannelFile("", self.image),) if self.image else ())

    def with_options(self, options: Mapping[str, Any]) -> Entry:
        """Return the entry with further options for reading its mask."""
        return replace(self, mask=replace(self.mask, options={**self.mask.options, **options})) if options else self


def identity(source: Source) -> tuple[object, ...]:
    """Return a dictionary key that is the same for equal sources, without hashing every file of a long series."""
    return source.format, source.files[0], len(source.files), source.files[-1], repr(sorted(source.options.items()))
