"""What a file format must offer, and the registry that finds formats through the `curate.formats` entry points."""

import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol, cast

from curate.errors import CurateError, GeometryError, InputError, UsageError
from curate.files import content_hash
from curate.grid import Grid
from curate.mask import Mask, Patch
from curate.model import Image, Role, Structure
from curate.tasks import Mapper

SIDECAR = ".curate.json"
"""This is added to a file's name to name its sidecar, which holds what the file's format has no room for."""


class ChangedError(InputError):
    """A file is no longer what was ingested."""


@dataclass(frozen=True)
class Source:
    """The file, or the files in slice order, of one image or segmentation, and how to read them."""

    format: str
    files: tuple[Path, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    """These are the decisions that the file cannot make, as JSON values. docs/reference/output.md lists them."""

    @property
    def path(self) -> Path:
        """The file, or the folder of the files."""
        return self.files[0] if len(self.files) == 1 else Path(os.path.commonpath(self.files))


@dataclass(frozen=True, eq=False)
class Segment:
    """One structure's mask in a file."""

    structure: Structure
    mask: Mask
    key: str = ""
    """It picks this segment from its file on every read. A binary mask's is "1", whatever value the file stores."""
    fraction: Patch | None = None
    """These values from 0 to 1 are the share of pooled votes when read, and a probability when written."""
    problem: str = ""
    """If it cannot be placed on the image, this says why and its mask is empty. That costs the others nothing."""

    @property
    def title(self) -> str:
        """What users call it, in --priority and in the names of split files."""
        return self.structure.name or str(self.structure.label or self.key)

    def check(self) -> None:
        """Raise the segment's problem as an error, if it has one."""
        if self.problem:
            raise GeometryError(self.problem)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The content of one mask file, on the grid that the file describes."""

    grid: Grid
    segments: tuple[Segment, ...]
    """An empty binary file has one empty segment."""
    creator: str = ""
    pooled: int = 0
    """This many raters' votes are pooled in each segment's `fraction`."""
    notes: tuple[str, ...] = ()
    """These sentences tell users how the file was read."""
    traits: Mapping[str, Any] = field(default_factory=dict)
    """These JSON values are what the adapter's `settle` needs to know of this file."""


@dataclass(frozen=True)
class Written:
    """What an adapter wrote, and how to read it back."""

    source: Source
    keys: tuple[str, ...]
    """The key of each segment, in the order given."""


@dataclass(frozen=True)
class Found:
    """A segmentation that a self-describing layout holds."""

    case: str
    mask: Source
    image: Source | None
    rater: str = ""
    role: Role = Role.RATER
    read: str = "1"

    def __post_init__(self) -> None:
        # An adapter may give the role by its name.
        object.__setattr__(self, "role", Role(self.role))


@dataclass(frozen=True)
class Discovery:
    """What an adapter recognised in a folder."""

    found: tuple[Found, ...] = ()
    images: tuple[Source, ...] = ()
    """Every image in the layout, whether or not a segmentation refers to it."""
    claimed: frozenset[Path] = frozenset()
    """All files that the layout accounts for."""
    problems: Mapping[Path, str] = field(default_factory=dict)
    channels: tuple[Mapping[str, Source], ...] = ()
    """Each names one of the `images`, and after it the others that were taken with it and may be its channels."""


class Adapter(Protocol):
    """The functions of an adapter module; it needs only those that its `Format` lists under `can`."""

    def read_image(self, source: Source) -> Image:
        """Read the header now and the pixels when asked."""

    def read(self, source: Source, image: Source | None) -> Segmentation:
        """Read a mask file. `image` is for formats that refer to their image's slices or have no grid of their own."""

    def write(self, segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
        """Write at `stem` plus a suffix, exactly or not at all.

        `like` is a file whose conventions to follow. It is in this format, or in one that the format `follows`.
        """

    def write_image(self, image: Image, stem: Path) -> Source:
        """Write an image at `stem` plus a suffix."""

    def data_files(self, source: Source) -> list[Path]:
        """Return the files that a header without voxels points to."""

    def has_channels(self, source: Source) -> bool:
        """Return whether a mask file keeps its structures in channels. A file written like it lets them overlap."""

    def discover(self, root: Path, files: Sequence[Path], run: Mapper) -> Discovery:
        """Recognise this format's own layout among `files`, without patterns."""

    def settle(self, traits: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Complete the user's reading options from the traits of all of one rater's files, or ask for one."""


@dataclass(frozen=True)
class Format:
    """What is known of a format without importing its libraries."""

    name: str
    module: str
    suffixes: tuple[str, ...]
    can: frozenset[str]
    """These are the names of the adapter's functions, and those of the following words that apply.

    `overlap`: one file holds segments that overlap. `fraction`: a file holds probabilities. `stack`: a file may be one
    slice of a volume. `series`: an image is written as a folder. `upright`: an image of one slice is stored as viewers
    show it, so that a picture of the same size lies on it pixel for pixel.
    """
    headers: tuple[str, ...] = ()
    """Files with these suffixes need `data_files`."""
    substitute: str = "nifti"
    """Masks and probabilities that this format cannot write are written in the format of this name."""
    follows: tuple[str, ...] = ()
    """Besides its own, `write` accepts files of these formats as its `like`."""

    @property
    def adapter(self) -> Adapter:
        return cast(Adapter, importlib.import_module(self.module))

    def for_masks(self) -> Format:
        """Return the format in which to write masks that came, or were asked for, in this one."""
        return self if "write" in self.can else format_named(self.substitute, "write")

    def for_probabilities(self) -> Format:
        """Return the format in which to write the probability maps that go with masks in this one."""
        return self if "fraction" in self.can else format_named(self.substitute, "fraction")

    def can_follow(self, source: Source) -> bool:
        """Return whether this format's `write` accepts the source as its `like`."""
        return source.format == self.name or source.format in self.follows

    def holds_overlap_like(self, source: Source) -> bool:
        """Return whether a file of this format that is written like the source lets its structures overlap."""
        return "has_channels" in self.can and source.format == self.name and self.adapter.has_channels(source)


@cache
def formats() -> dict[str, Format]:
    """Return every installed format by its name."""
    return {point.name: point.load() for point in entry_points(group="curate.formats")}


def format_named(name: str, need: str | None = None) -> Format:
    """Return the format of this name. It is an error if there is none, or if it cannot do what is needed."""
    found = formats().get(name.lower())
    if found is None or (need and need not in found.can):
        able = sorted(key for key, other in formats().items() if not need or need in other.can)
        raise UsageError(f"'{name}' is not a format that can be used here. Choose from: {', '.join(able)}.")
    return found


def format_of(path: Path) -> tuple[Format, str] | None:
    """Return the format with the longest suffix that ends this name, and that suffix."""
    name = path.name.lower()
    fits = [(found, suffix) for found in formats().values() for suffix in found.suffixes if name.endswith(suffix)]
    return max(fits, key=lambda fit: len(fit[1]), default=None)


def stored_files(source: Source) -> list[Path]:
    """Return every file that decides what the source holds: its own, their detached voxels, and a sidecar."""
    files, source_format = list(source.files), format_named(source.format)
    if source.files[0].suffix.lower() in source_format.headers:
        files += source_format.adapter.data_files(source)
    sidecar = f"{source.files[0]}{SIDECAR}"
    if os.path.exists(sidecar):  # noqa: PTH110 (making a Path takes longer than the look-up)
        files.append(Path(sidecar))
    return files


def source_hash(source: Source) -> str:
    """Return a hash of the content of all of the source's stored files."""
    with blaming(source):
        return content_hash(stored_files(source))


def verify(source: Source, expected_hash: str) -> None:
    """Raise `ChangedError` if the source's content has changed. An empty hash is not checked."""
    with blaming(source):
        if expected_hash and source_hash(source) != expected_hash:
            raise ChangedError("it has changed since it was ingested. Ingest again, or restore it.")


def read_segmentation(source: Source, image: Source | None = None, *, keep_problems: bool = False) -> Segmentation:
    """Read a mask file through its adapter. Errors start with the file's name.

    A segment with a `problem` is an error, unless the caller will use only some segments and check those itself.
    """
    with blaming(source):
        content = format_named(source.format, "read").adapter.read(source, image)
        if not keep_problems:
            for segment in content.segments:
                segment.check()
        return content


def read_image(source: Source) -> Image:
    """Read an image's header through its adapter. Errors, now or when pixels are read, start with the file's name."""
    with blaming(source):
        image = format_named(source.format, "read_image").adapter.read_image(source)
    return replace(image, read=blaming(source)(image.read))


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Start every error with the file's name, so that adapters need only say what is wrong with "it"."""
    try:
        yield
    except CurateError as error:
        if str(error).startswith(str(source.path)):
            raise
        raise type(error)(f"{source.path}: {error}") from error
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or source.path}: it is missing. Restore it, or ingest again.") from error
    except MemoryError:
        raise
    except Exception as error:
        # Parsers meet damaged files with every kind of exception.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1][:200]
        raise InputError(
            f"{source.path}: it cannot be read as {source.format} ({cause}). "
            "If it is cut off or damaged, copy or export it again."
        ) from error
