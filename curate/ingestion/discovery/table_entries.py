"""From the rows of a table to entries."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from curate.errors import InputError
from curate.formats import Found, Source, format_named
from curate.ingestion.discovery.case_images import CaseImages, slice_mismatch
from curate.ingestion.discovery.catalogue import Catalogue, DataFile
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.discovery.table import Line
from curate.manifest.row import ChannelFile
from curate.text import composed, natural


@dataclass(frozen=True)
class _Target:
    """What lies at a path that a table names."""

    source: Source
    found: tuple[Found, ...] = ()
    """What the file says of itself, if it is a segmentation that describes itself."""
    slices: tuple[int, ...] = ()
    problem: str = ""
    exists: bool = True
    channels: tuple[ChannelFile, ...] = ()
    """The images of a folder that holds several series or time points of one study."""


class _Targets:
    """Looks up the files and folders that a table names, each only once."""

    def __init__(self, catalogue: Catalogue, paths: Mapping[str, Path]) -> None:
        self._paths = paths
        self._files_at: defaultdict[str, list[DataFile]] = defaultdict(list)
        for file in catalogue.files:
            for place in {*file.source.files, file.source.files[0].parent, file.source.path}:
                self._files_at[composed(str(place))].append(file)
        self._known: dict[tuple[str, str], _Target] = {}

    def find(self, text: str, kind: str) -> _Target:
        """Return the "mask" or the "image" at the path that a cell gives."""
        if (text, kind) not in self._known:
            self._known[text, kind] = self._look_up(self._paths[text], kind)
        return self._known[text, kind]

    def _look_up(self, path: Path, kind: str) -> _Target:
        here = self._files_at.get(composed(str(path)), [])
        files = [file for file in here if (file.may_be_mask if kind == "mask" else file.may_be_image)]
        files = [file for file in files if file.discovered and not file.problem] or files
        if len(files) == 1:
            return _Target(files[0].source, files[0].found, problem=files[0].problem)
        held = {identity(file.source) for file in files}
        for file in files:
            channels = tuple(channel for channel in file.channels if identity(channel.source) in held)
            if len(channels) == len(files):
                return _Target(file.source, channels=channels)
        formats = {file.source.format for file in files}
        if len(formats) == 1 and "stack" in format_named(min(formats)).can:
            slices = tuple(file.source.files[0] for file in sorted(files, key=lambda file: natural(file.name)))
            numbers = tuple(int(number) for picture in slices for number in re.findall(r"\d+", picture.stem)[-1:])
            if len(set(numbers)) == len(slices):
                return _Target(Source(min(formats), slices), slices=numbers)
        if files:
            cause = f"it holds several {kind}s, which are not the numbered slices of one. Name the file."
        elif path.exists():
            cause = f"it holds no {kind} that curate can read; docs/reference/formats.md lists the formats."
        else:
            cause = "there is no such file. Paths start from the data folder, and letter case counts."
        return _Target(Source("unknown", (path,)), problem=f"{path}: {cause}", exists=False)


def table_entries(
    lines: Sequence[Line], paths: Mapping[str, Path], catalogue: Catalogue, images: CaseImages
) -> Iterator[Entry]:
    """Yield an entry for each mask that the table lists. `paths` says where the text of each cell leads."""
    if not paths:
        return
    targets = _Targets(catalogue, paths)
    masks = [(line, targets.find(line.mask, "mask")) for line in lines if line.mask and not line.skipped]
    if masks and not any(mask.exists for _, mask in masks):
        line, mask = masks[0]
        raise InputError(f"{line.where}: {mask.problem} No other mask was found.")
    first_image = {line.case: line.image for line in reversed(lines) if line.image}
    for line, mask in masks:
        image_text = line.image or first_image.get(line.case)
        for found in mask.found or [Found("", mask.source, None)]:
            entry = Entry(
                case=line.case,
                rater=line.rater,
                mask=found.mask,
                image=found.image,
                role=found.role if found.role.is_pooled else line.role,
                read=line.read or "1",
                structure=line.structure or "",
                segments=line.segments,
                slices=mask.slices,
                problem=mask.problem,
                extra=line.extra,
                line=line.where,
            )
            if image_text:
                entry = _with_image(entry, targets.find(image_text, "image"))
            if line.channels:
                named = {name: targets.find(text, "image") for name, text in line.channels.items()}
                entry = _with_channels(entry, named)
            yield images.attached(entry)


def _with_image(entry: Entry, image: _Target) -> Entry:
    """Return the entry with the table's image. Where the mask refers to those very files, it knows them better."""
    problem = entry.problem or image.problem
    if not problem and entry.slices and image.slices:
        problem = slice_mismatch(entry, image.source, image.slices)
    refers_to_it = entry.image is not None and not set(entry.image.files).isdisjoint(image.source.files)
    refers_to_it |= any(entry.image == channel.source for channel in image.channels)
    return replace(entry, image=entry.image if refers_to_it else image.source, channels=image.channels, problem=problem)


def _with_channels(entry: Entry, named: Mapping[str, _Target]) -> Entry:
    """Return the entry with the table's channels. An image that it has besides becomes the channel `image`."""
    channels, problem = [], entry.problem
    for name, target in named.items():
        problem = problem or _with_image(entry, target).problem
        parts = [ChannelFile(f"{name} {part.name}", part.source) for part in target.channels]
        channels += parts or [ChannelFile(name, target.source)]
    if entry.image and all(channel.source != entry.image for channel in channels):
        channels.insert(0, ChannelFile("image", entry.image))
    return replace(entry, image=entry.image or channels[0].source, channels=tuple(channels), problem=problem)
