"""The files of a data folder, each with what its suffix or its format's own layout says of it."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from curate.files import STATE
from curate.findings import Finding, failure
from curate.formats import SIDECAR, Discovery, Found, Source, format_named, format_of, formats
from curate.ingestion.discovery.entry import identity
from curate.ingestion.discovery.patterns import ANY_DICOM, Fields, Pattern
from curate.ingestion.groups import lists_by_key
from curate.manifest.row import ChannelFile
from curate.tasks import Mapper
from curate.text import composed, counted, listed

_CLUTTER = frozenset(
    {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "lost+found", "system volume information"}
)
"""What operating systems and file servers leave in folders."""


@dataclass(frozen=True, eq=False, slots=True)
class DataFile:
    """A file that curate can read, or a DICOM series."""

    name: str
    """The path of its first file from the data folder."""
    suffix: str
    source: Source
    found: tuple[Found, ...] = ()
    """The case, image and rater that its format gives it, if it is a segmentation that describes itself."""
    folder: str | None = None
    """The folder that holds it, if its format says that it is an image."""
    problem: str = ""
    channels: tuple[ChannelFile, ...] = ()
    """This image under its name, and the others that were taken with it, if its format can tell."""

    @property
    def stem(self) -> str:
        """Its name without the suffix."""
        return self.name[: len(self.name) - len(self.suffix)]

    @property
    def discovered(self) -> bool:
        """Whether an adapter opened it to see what it is, as for DICOM, where the name does not tell."""
        return bool(self.found or self.problem) or self.folder is not None

    @property
    def may_be_mask(self) -> bool:
        """Whether its format allows it to be a mask. A damaged file may be a mask or an image."""
        if self.discovered:
            return bool(self.problem or self.found)
        return "read" in format_named(self.source.format).can

    @property
    def may_be_image(self) -> bool:
        """Whether its format allows it to be an image."""
        if self.discovered:
            return bool(self.problem) or not self.found
        return "read_image" in format_named(self.source.format).can

    def parses(self, pattern: Pattern, cases: Collection[str] = ()) -> list[Fields]:
        """Return the ways in which the pattern splits this file's name, the likeliest first."""
        if pattern == ANY_DICOM:
            return [{}] if self.discovered else []
        for name in self._names_for(pattern):
            if parses := pattern.parses(name, cases):
                return parses
        return []

    def _names_for(self, pattern: Pattern) -> list[str]:
        """Return the texts to try the pattern on. `.dcm` stands for any DICOM file, and a series has its folder's."""
        if not pattern.suffix:
            return [self.stem, self.name, self.folder] if self.folder else [self.stem, self.name]
        if self.name.lower().endswith(pattern.suffix):
            return list(dict.fromkeys([self.stem, self.name[: -len(pattern.suffix)]]))
        is_dicom = self.discovered and needs_discovery(self.suffix)
        return [self.stem] if pattern.suffix == ".dcm" and is_dicom else []


@dataclass
class Catalogue:
    """All files of a data folder."""

    root: Path
    files: list[DataFile] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    """The files of no known format."""

    def name(self, path: Path) -> str:
        """Return the path as patterns spell it: from the data folder, and with forward slashes."""
        text, start = str(path), f"{self.root}{os.sep}"
        relative = text[len(start) :] if text.startswith(start) else os.path.relpath(path, self.root)
        return composed(relative.replace(os.sep, "/"))

    def add(self, paths: Sequence[Path], run: Mapper | None) -> None:
        """Add files by their suffixes. With `run`, the formats that have a layout of their own look for it first."""
        claimed: set[Path] = set()
        for format in formats().values():
            if run and "discover" in format.can:
                discovery = format.adapter.discover(self.root, [path for path in paths if path not in claimed], run)
                claimed |= discovery.claimed | set(discovery.problems)
                self.files += self._discovered(format.name, discovery)
        for path in paths:
            if path in claimed:
                continue
            if known := format_of(path):
                format, suffix = known
                self.files.append(DataFile(self.name(path), suffix, Source(format.name, (path,))))
            else:
                self.others.append(path)
        self.files.sort(key=lambda file: file.name)

    def without(self, ignore: Sequence[Pattern]) -> Catalogue:
        """Return a catalogue without the files that `ignore` names."""
        kept = [file for file in self.files if not is_ignored(file.name, ignore)]
        return Catalogue(self.root, kept, self.others)

    def _discovered(self, format: str, discovery: Discovery) -> Iterator[DataFile]:
        def named(source: Source) -> tuple[str, str, Source]:
            return self.name(source.files[0]), suffix_of(source.files[0]), source

        masks = lists_by_key((found.mask.files[0], found) for found in discovery.found)
        for own in masks.values():
            yield DataFile(*named(own[0].mask), found=tuple(own))
        channels = {
            identity(next(iter(group.values()))): tuple(ChannelFile(name, source) for name, source in group.items())
            for group in discovery.channels
        }
        for image in discovery.images:
            folder = image.path if len(image.files) > 1 else image.path.parent
            yield DataFile(*named(image), folder=self.name(folder), channels=channels.get(identity(image), ()))
        for path, problem in discovery.problems.items():
            cause = problem.removeprefix(f"{path}: ")
            yield DataFile(*named(Source(format, (path,))), problem=f"{path}: {cause}")


def suffix_of(path: Path) -> str:
    """Return the suffix of the format that the name ends in, or nothing if it names no format."""
    known = format_of(path)
    return known[1] if known else ""


@cache
def needs_discovery(suffix: str) -> bool:
    """Whether such a file must be opened to tell what it is: `.dcm` may be a slice, a SEG or an RTSTRUCT."""
    open_ended = tuple(own for format in formats().values() if "discover" in format.can for own in format.suffixes)
    return not suffix or suffix.endswith(open_ended)


def list_files(
    root: Path, folders: Sequence[Path], ignore: Sequence[Pattern], notes: list[str], problems: list[Finding]
) -> list[Path]:
    """Return every file under `folders`, but for hidden ones, systems' clutter and curate's earlier outputs.

    What cannot be listed is a problem and no mere note, since a rater's masks may be among it.
    """
    names = Catalogue(root)
    skipped: defaultdict[str, list[str]] = defaultdict(list)

    def report(path: Path, cause: str) -> None:
        problems.append(failure(None, f"{path}: {cause}", kind="unreadable"))

    def walk(folder: Path, ancestors: frozenset[str]) -> Iterator[Path]:
        real_path = os.path.realpath(folder)
        if real_path in ancestors:
            return
        try:
            children = sorted(os.scandir(folder), key=lambda child: child.name)
        except OSError as error:
            report(folder, f"it cannot be opened ({error.strerror}). Mend that, or leave it out with --ignore.")
            return
        if any(child.name == STATE for child in children):
            if ancestors:
                skipped["curate wrote"].append(names.name(folder))
                return
            notes.append(f"{folder} is an output folder of curate's: its masks may be a consensus, not a rater's.")
        for child in children:
            if child.name.startswith((".", "~$")) or child.name.lower() in _CLUTTER or child.name.endswith(SIDECAR):
                continue
            path = folder / child.name
            readable_name = child.name.encode(errors="replace").decode()
            if ignore and any(_fits(pattern, names.name(path)) for pattern in ignore):
                continue
            if child.name != readable_name:
                if child.is_dir() or format_of(path):
                    report(folder / readable_name, "its name is not in UTF-8. Rename it.")
                else:
                    skipped["need a name in UTF-8"].append(names.name(folder / readable_name))
            elif child.is_symlink() and not path.exists():
                # A broken link is listed, so that its case fails instead of losing a rater. One that leads to itself
                # has never been data, and is passed over unless its name says otherwise.
                if path.resolve() == Path(real_path, child.name) and not format_of(path):
                    skipped["lead to themselves"].append(names.name(path))
                else:
                    yield path
            elif child.is_dir():
                yield from walk(path, ancestors | {real_path})
            elif child.is_file():
                yield path

    files = list(dict.fromkeys(file for folder in folders for file in walk(folder, frozenset())))
    notes += [f"Skipped {counted(len(paths), 'path')} that {why}: {listed(paths)}." for why, paths in skipped.items()]
    return files


def is_ignored(name: str, ignore: Sequence[Pattern]) -> bool:
    """Whether one of the patterns names this file, or a folder above it."""
    if not ignore:
        return False
    parts = name.split("/")
    paths = ["/".join(parts[:end]) for end in range(len(parts), 0, -1)]
    return any(_fits(pattern, path) for path in paths for pattern in ignore)


def _fits(pattern: Pattern, path: str) -> bool:
    """Whether a pattern of things to ignore names this path. As in .gitignore, one without a slash applies anywhere."""
    name = path if "/" in pattern.text else path.rpartition("/")[2]
    return name.lower().endswith(pattern.suffix) and pattern.fits(name[: len(name) - len(pattern.suffix)])
