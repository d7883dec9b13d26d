"""Choosing among table, patterns and inference, and accounting for every file."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from curate.errors import CurateError, UsageError
from curate.findings import Finding, failure
from curate.formats import Source, blaming, format_of, stored_files
from curate.ingestion.config import Config
from curate.ingestion.discovery.catalogue import ANY_DICOM, Catalogue, ignores, list_files, needs_discovery
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.listed import Listed
from curate.ingestion.discovery.matching import Layout, match
from curate.ingestion.discovery.patterns import FIELDS, Pattern
from curate.ingestion.discovery.table import Line, locator, read_table
from curate.ingestion.options import PATTERNS, IngestOptions
from curate.tasks import Mapper
from curate.text import counted, listed


@dataclass(frozen=True)
class Search:
    entries: list[Entry]
    image_cases: list[str]
    lines: list[Line]
    unmatched: list[Path]
    problems: list[Finding]


def search(root: Path, options: IngestOptions, config: Config, run: Mapper, notes: list[str]) -> Search:
    layout = Layout(*(_patterns(kind, root, options, config) for kind in PATTERNS))
    lines = read_table(Path(options.table), notes) if options.table else []
    paths = locator(root, Path(options.table), lines) if options.table else {}
    has_masks = any(line.mask for line in lines)
    if paths and not has_masks:
        raise UsageError(f"{options.table}: it lists images but no masks. Add a column mask, or use --images.")
    if has_masks and layout.masks:
        raise UsageError("The table lists masks, and so do the mask patterns. Give only one of the two.")

    outside = {Path(os.path.normpath(root / one.folder)) for one in layout.patterns if one.text.startswith("../")}
    files = list_files(root, [root, *sorted(outside)], layout.ignore, notes)
    named = list(_named_files(root, set(paths.values())))
    suffixes = [pattern.suffix for pattern in layout.patterns] + [_suffix(file) for file in named]
    catalogue = Catalogue(root)
    opened = not (has_masks or layout.masks) or any(map(needs_discovery, set(suffixes)))
    catalogue.add(list(dict.fromkeys(files + named)), run if opened else None)
    everything = list(catalogue.items)

    if not has_masks and not layout.masks:
        layout = _inferred(catalogue, layout, run, notes)
    entries, images = match(catalogue, layout, notes)
    if has_masks:
        entries += Listed(catalogue, paths).entries(lines, images)
    entries, problems = _with_unreadable(entries, catalogue) if not has_masks else (entries, [])

    used = _used_files([*(source for entry in entries for source in (entry.mask, entry.image) if source)])
    used |= {Path(path).resolve() for path in (options.table, options.config) if path}
    rest = [file for item in everything for file in item.source.files] + catalogue.others
    unmatched = sorted({file for file in rest if file not in used})
    if left := [item for item in everything if item.found and item.source.files[0] not in used and layout.masks]:
        notes.append(f"No pattern took {counted(len(left), 'segmentation')}: {listed((one.name for one in left), 3)}.")
    return Search(entries, images.cases, lines, unmatched, problems)


def _patterns(kind: str, root: Path, options: IngestOptions, config: Config) -> list[Pattern]:
    allowed = ("case", "slice") if kind == "images" else FIELDS
    return [Pattern.parse(text, root, allowed) for text in options.patterns(kind) or config.patterns.get(kind, ())]


def _suffix(file: Path) -> str:
    return known[1] if (known := format_of(file)) else ""


def _named_files(root: Path, paths: set[Path]) -> Iterator[Path]:
    """What a table names is read wherever it lies, even in an output folder or outside the data."""
    for path in sorted(paths):
        if path.is_dir():
            yield from (file for file in list_files(root, [path], (), []) if file.parent == path)
        elif path.is_file():
            yield path


def _inferred(catalogue: Catalogue, given: Layout, run: Mapper, notes: list[str]) -> Layout:
    from curate.ingestion.inference.layout import infer

    layout = infer(catalogue, given, run)
    if list(layout.masks) != [ANY_DICOM]:
        notes.append(f"Inferred the patterns: {layout}")
    else:
        notes.append("Found the masks by their format's own layout, without patterns.")
    if left := [item for item in catalogue.items if any(ignores(one, item.name) for one in layout.ignore)]:
        notes.append(
            f"Left out {counted(len(left), 'file')} such as {left[0].name}, which seem to be other images, or fused or "
            "predicted masks."
        )
        catalogue.items = sorted(set(catalogue.items) - set(left), key=lambda item: item.name)
    return layout


def _with_unreadable(entries: list[Entry], catalogue: Catalogue) -> tuple[list[Entry], list[Finding]]:
    """A file too damaged to name its case may be a mask or a slice, so it fails the one case that lies beside it."""
    taken = {entry.mask.files[0] for entry in entries}
    beside: defaultdict[Path, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        for source in filter(None, (entry.mask, entry.image)):
            beside[source.files[0].parent][entry.case] = entry
    problems = []
    for item in catalogue.items:
        if item.problem and item.source.files[0] not in taken:
            neighbours = list(beside[item.source.files[0].parent].values())
            if len(neighbours) == 1:
                case, image, rater = neighbours[0].case, neighbours[0].image, item.stem.rpartition("/")[2]
                entries.append(Entry(case, rater, item.source, image, problem=item.problem))
            else:
                problems.append(failure(None, item.problem, kind="unreadable"))
    return entries, problems


def _used_files(sources: Sequence[Source]) -> set[Path]:
    used: set[Path] = set()
    for source in {id(source): source for source in sources}.values():
        used.update(source.files)
        with suppress(CurateError), blaming(source):
            used.update(stored_files(source))
    return used
