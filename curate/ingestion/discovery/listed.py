"""From the lines of a table to entries."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from curate.errors import InputError
from curate.formats import Found, Source, format_named
from curate.ingestion.discovery.catalogue import Catalogue, Item
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.images import CaseImages, slice_mismatch
from curate.ingestion.discovery.table import Line
from curate.model import Role
from curate.text import composed, natural


class Listed:
    """Looks up the files and folders that a table names."""

    def __init__(self, catalogue: Catalogue, paths: Mapping[str, Path]) -> None:
        self._paths = paths
        self._items: defaultdict[str, list[Item]] = defaultdict(list)
        for item in catalogue.items:
            for place in {*item.source.files, item.source.files[0].parent, item.source.path}:
                self._items[composed(str(place))].append(item)
        self._known: dict[tuple[str, bool], tuple[list[Found], tuple[int, ...], str]] = {}

    def entries(self, lines: Sequence[Line], images: CaseImages) -> Iterator[Entry]:
        listed = [line for line in lines if line.mask and not line.skipped]
        if listed and not any(self._find(line.mask or "", True)[0][0].case for line in listed):
            raise InputError(f"{listed[0].where}: {self._find(listed[0].mask or '', True)[2]} No other mask was found.")
        named = {line.case: line.image for line in reversed(lines) if line.image}
        for line in listed:
            masks, slices, problem = self._find(line.mask or "", True)
            for found in masks:
                entry = Entry(
                    *(line.case, line.rater, found.mask, found.image),
                    role=Role.POOLED if found.role == Role.POOLED else line.role,
                    read=line.read or "1",
                    structure=line.structure or "",
                    segments=line.segments,
                    slices=slices,
                    problem=problem,
                    extra=line.extra,
                    line=line.where,
                )
                if text := line.image or named.get(line.case):
                    (image, *_), numbers, fault = self._find(text, False)
                    mismatch = slice_mismatch(entry, image.mask, numbers) if slices and numbers else ""
                    same = found.image and set(found.image.files) & set(image.mask.files)
                    entry = replace(
                        entry, image=found.image if same else image.mask, problem=problem or fault or mismatch
                    )
                yield images.attached(entry)

    def _find(self, text: str, is_mask: bool) -> tuple[list[Found], tuple[int, ...], str]:
        """The sources at a path, each with a case if it was found; the numbers of its slices; and any problem."""
        if (text, is_mask) not in self._known:
            self._known[text, is_mask] = self._look(self._paths[text], is_mask)
        return self._known[text, is_mask]

    def _look(self, path: Path, is_mask: bool) -> tuple[list[Found], tuple[int, ...], str]:
        here = self._items.get(composed(str(path)), [])
        items = [item for item in here if item.can("read" if is_mask else "read_image")]
        items = [item for item in items if item.discovered and not item.problem] or items
        if len(items) == 1:
            return list(items[0].found) or [Found("found", items[0].source, None)], (), items[0].problem
        formats = {item.source.format for item in items}
        if len(formats) == 1 and "stack" in format_named(min(formats)).can:
            files = tuple(item.source.files[0] for item in sorted(items, key=lambda item: natural(item.name)))
            numbers = tuple(int(number) for file in files for number in re.findall(r"\d+", file.stem)[-1:])
            if len(set(numbers)) == len(files):
                return [Found("found", Source(min(formats), files), None)], numbers, ""
        kind = "mask" if is_mask else "image"
        if items:
            cause = f"it holds several {kind}s, which are not the numbered slices of one. Name the file."
        elif path.exists():
            cause = f"it holds no {kind} that curate can read; docs/formats.md lists the formats."
        else:
            cause = "there is no such file. Paths start from the data folder, and letter case counts."
        return [Found("", Source("unknown", (path,)), None)], (), f"{path}: {cause}"
