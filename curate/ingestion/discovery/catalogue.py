"""The files of a data folder, each with what its suffix or its format's own layout says of it."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePath

from curate.files import STATE
from curate.formats import SIDECAR, Found, Source, format_named, format_of, formats
from curate.ingestion.discovery.patterns import Fields, Pattern
from curate.tasks import Mapper
from curate.text import composed, counted, listed

ANY_DICOM = Pattern("**/*.dcm")
"""Takes every segmentation that its format's own layout describes."""

_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "system volume information"})


@dataclass(frozen=True, eq=False, slots=True)
class Item:
    """A file that curate can read, or a DICOM series."""

    name: str
    """The path of its first file from the data folder."""
    suffix: str
    source: Source
    found: tuple[Found, ...] = ()
    """What its layout says of it, if it is a segmentation."""
    folder: str | None = None
    """Set if its layout says that it is an image."""
    problem: str = ""

    @property
    def stem(self) -> str:
        return self.name[: len(self.name) - len(self.suffix)]

    @property
    def discovered(self) -> bool:
        return bool(self.found or self.problem) or self.folder is not None

    def can(self, ability: str) -> bool:
        """Whether it can be `read` as a mask, or by `read_image`. A damaged file might be either."""
        if self.discovered:
            return bool(self.problem) or bool(self.found) == (ability == "read")
        return ability in format_named(self.source.format).can

    def readings(self, pattern: Pattern, cases: Collection[str] = ()) -> list[Fields]:
        """`.dcm` stands for any DICOM file, and a series answers to its folder's name too."""
        if pattern.text == ANY_DICOM.text:
            return [{}] if self.discovered else []
        if not pattern.suffix:
            names = [self.stem, self.name] + ([self.folder] if self.folder else [])
        elif self.name.lower().endswith(pattern.suffix):
            names = list(dict.fromkeys([self.stem, self.name[: -len(pattern.suffix)]]))
        else:
            dicom = pattern.suffix == ".dcm" and self.discovered and (not self.suffix or needs_discovery(self.suffix))
            names = [self.stem] if dicom else []
        return next(filter(None, (pattern.readings(name, cases) for name in names)), [])


@dataclass
class Catalogue:
    root: Path
    items: list[Item] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    """Files of no known format."""

    def name(self, path: Path) -> str:
        text, start = str(path), f"{self.root}{os.sep}"
        relative = text[len(start) :] if text.startswith(start) else os.path.relpath(path, self.root)
        return composed(relative.replace(os.sep, "/"))

    def add(self, files: Sequence[Path], run: Mapper | None) -> None:
        """With `run`, each format that has a layout of its own looks for it."""
        claimed: set[Path] = set()
        for format in formats().values():
            if run and "discover" in format.can:
                discovery = format.adapter.discover(self.root, [file for file in files if file not in claimed], run)
                claimed |= discovery.claimed | set(discovery.problems)
                masks: defaultdict[Path, list[Found]] = defaultdict(list)
                for found in discovery.found:
                    masks[found.mask.files[0]].append(found)
                self.items += [self._item(found[0].mask, found=tuple(found)) for found in masks.values()]
                self.items += [self._item(image, folder=self._folder(image)) for image in discovery.images]
                for file, problem in discovery.problems.items():
                    message = f"{file}: {problem.removeprefix(f'{file}: ')}"
                    self.items.append(self._item(Source(format.name, (file,)), problem=message))
        for file in files:
            if file in claimed:
                continue
            if known := format_of(file):
                self.items.append(Item(self.name(file), known[1], Source(known[0].name, (file,))))
            else:
                self.others.append(file)
        self.items.sort(key=lambda item: item.name)

    def _folder(self, image: Source) -> str:
        return self.name(image.path if len(image.files) > 1 else image.path.parent)

    def _item(
        self, source: Source, found: tuple[Found, ...] = (), folder: str | None = None, problem: str = ""
    ) -> Item:
        known = format_of(source.files[0])
        return Item(self.name(source.files[0]), known[1] if known else "", source, found, folder, problem)


@cache
def needs_discovery(suffix: str) -> bool:
    """Whether such a file must be opened to tell what it is: `.dcm` may be a slice, a SEG or an RTSTRUCT."""
    open_ended = tuple(own for format in formats().values() if "discover" in format.can for own in format.suffixes)
    return not suffix or suffix.endswith(open_ended)


def list_files(root: Path, folders: Sequence[Path], ignore: Sequence[Pattern], notes: list[str]) -> list[Path]:
    """Every file under `folders`, but for hidden ones, systems' clutter and curate's earlier outputs."""
    names = Catalogue(root)
    skipped: defaultdict[str, list[str]] = defaultdict(list)

    def walk(folder: Path, above: frozenset[str]) -> Iterator[Path]:
        if (real := os.path.realpath(folder)) in above:
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            skipped["cannot be opened"].append(names.name(folder))
            return
        if any(entry.name == STATE for entry in entries):
            if above:
                skipped["curate wrote"].append(names.name(folder))
                return
            notes.append(f"{folder} is an output folder of curate's: its masks may be a consensus, not a rater's.")
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name.lower() in _CLUTTER or entry.name.endswith(SIDECAR):
                continue
            path = folder / entry.name
            if entry.name != (readable := entry.name.encode(errors="replace").decode()):
                skipped["need a name in UTF-8"].append(names.name(folder / readable))
            elif ignore and any(ignores(pattern, names.name(path)) for pattern in ignore):
                continue
            elif entry.is_dir():
                yield from walk(path, above | {real})
            elif entry.is_file() or not path.exists():
                yield path

    files = list(dict.fromkeys(file for folder in folders for file in walk(folder, frozenset())))
    notes += [f"Skipped {counted(len(paths), 'path')} that {why}: {listed(paths)}." for why, paths in skipped.items()]
    return files


def ignores(pattern: Pattern, name: str) -> bool:
    """As in .gitignore, a pattern without a slash applies in every folder."""
    name = name if "/" in pattern.text else PurePath(name).name
    if not name.lower().endswith(pattern.suffix):
        return False
    return bool(pattern.readings(name[: len(name) - len(pattern.suffix)]))
