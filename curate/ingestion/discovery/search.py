"""Searching a data folder: list its files, make entries of its masks, and account for every other file."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from curate.errors import CurateError, UsageError
from curate.findings import Finding, failure
from curate.formats import blaming, stored_files
from curate.ingestion.config import Config
from curate.ingestion.discovery.catalogue import Catalogue, list_files, needs_discovery, suffix_of
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.matching import Layout, check_patterns_used, match
from curate.ingestion.discovery.roles import with_roles
from curate.ingestion.discovery.table import Line, locate_paths, read_table
from curate.ingestion.discovery.table_entries import table_entries
from curate.ingestion.discovery.vocabulary import origin_by_name
from curate.tasks import Mapper
from curate.text import counted, listed


@dataclass(frozen=True)
class Inventory:
    """The files of a data folder, and the user's table of them."""

    catalogue: Catalogue
    lines: list[Line]
    paths: dict[str, Path]
    """Where each path in the table leads."""
    problems: list[Finding] = field(default_factory=list)
    """The files and folders that may hold masks, and could not be listed."""

    @property
    def lists_masks(self) -> bool:
        """Whether a table lists the masks, so that no pattern is needed for them."""
        return any(line.mask for line in self.lines)


@dataclass(frozen=True)
class Search:
    """The masks that a config finds in a folder."""

    entries: list[Entry]
    image_cases: list[str]
    """The cases that have an image, with or without masks."""
    roles: dict[str, str]
    """The role of each rater that was found, as a config file spells it."""
    problems: list[Finding]
    """The damaged files that belong to no case."""
    left_out: list[tuple[list[Entry], str]]
    """The masks that a pattern found and that have no role, with the reason."""


def take_inventory(root: Path, config: Config, table: Path | None, run: Mapper, notes: list[str]) -> Inventory:
    """List the files under `root`, and those elsewhere that a pattern or the table points to."""
    layout = Layout.of(config, root)
    lines = read_table(table, root, notes) if table else []
    inventory = Inventory(Catalogue(root), lines, locate_paths(root, table, lines) if table else {})
    if inventory.paths and not inventory.lists_masks:
        raise UsageError(f"{table}: it lists images but no masks. Add a column mask, or use --images.")
    if inventory.lists_masks and layout.masks:
        raise UsageError("The table lists masks, and so do the mask patterns. Give only one of the two.")

    outside = {Path(os.path.normpath(root / one.folder)) for one in layout.patterns if one.text.startswith("../")}
    files = list_files(root, [root, *sorted(outside)], layout.ignore, notes, inventory.problems)
    in_table = list(_files_in_table(root, set(inventory.paths.values())))
    # Opening every file that may be DICOM is slow, so it is left out where nothing could use one.
    suffixes = {pattern.suffix for pattern in layout.patterns} | {suffix_of(file) for file in in_table}
    masks_are_known = inventory.lists_masks or bool(layout.masks)
    may_use_dicom = not masks_are_known or any(map(needs_discovery, suffixes))
    inventory.catalogue.add(list(dict.fromkeys(files + in_table)), run if may_use_dicom else None)
    return inventory


def search(inventory: Inventory, config: Config, notes: list[str], *, strict: bool) -> Search:
    """Make an entry of each mask. If `strict`, it is an error that the patterns of some kind fit no file."""
    layout = Layout.of(config, inventory.catalogue.root)
    # What a table names is read even where it is to be ignored.
    catalogue = inventory.catalogue if inventory.lists_masks else inventory.catalogue.without(layout.ignore)
    matched = match(catalogue, layout, notes)
    if strict:
        check_patterns_used(catalogue, replace(layout, candidates=()), matched.used, notes)
    in_table = list(table_entries(inventory.lines, inventory.paths, catalogue, matched.images))
    # A table means its raters, whatever their names suggest. Only the config can give them another role.
    table_raters = {entry.rater for entry in in_table if entry.role.is_rater}
    cast = with_roles([*matched.entries, *in_table], config, layout.named_raters | table_raters, notes)
    if doubtful := [rater for rater in table_raters if origin_by_name(rater) and not config.of(rater).role]:
        notes.append(f"These vote, as the table says, despite their names: {listed(doubtful)}. See its column role.")
    entries = cast.entries
    problems: list[Finding] = []
    if not inventory.lists_masks:
        taken = {entry.mask.files[0] for entry in matched.entries}
        if untaken := [file.name for file in catalogue.files if file.found and file.source.files[0] not in taken]:
            notes.append(f"No pattern took {counted(len(untaken), 'segmentation')}: {listed(untaken, 3)}.")
        entries, problems = _with_damaged_files(entries, catalogue)
    entries = [entry.with_options(config.reading_of(entry.rater)) for entry in entries]
    return Search(entries, matched.images.cases, cast.roles, problems, cast.left_out)


def unused_files(catalogue: Catalogue, entries: Sequence[Entry], also_used: Collection[Path]) -> list[Path]:
    """Return the files that are no part of any entry's mask or image."""
    used = set(also_used)
    sources = {id(source): source for entry in entries for source in (entry.mask, entry.image) if source}
    sources |= {id(file.source): file.source for entry in entries for file in entry.channels}
    for source in sources.values():
        used.update(source.files)
        with suppress(CurateError), blaming(source):
            used.update(stored_files(source))
    every_file = [path for file in catalogue.files for path in file.source.files] + catalogue.others
    return sorted(set(every_file) - used)


def _files_in_table(root: Path, paths: set[Path]) -> Iterator[Path]:
    """Yield the files that a table names, wherever they lie: even in an output folder, or outside the data."""
    for path in sorted(paths):
        if path.is_dir():
            yield from (file for file in list_files(root, [path], (), [], []) if file.parent == path)
        elif path.is_file():
            yield path


def _with_damaged_files(entries: Sequence[Entry], catalogue: Catalogue) -> tuple[list[Entry], list[Finding]]:
    """Add the files that are too damaged to name their case.

    Such a file may be a mask or a slice, so it fails the one case that lies beside it. Any other becomes a finding.
    """
    taken = {entry.mask.files[0] for entry in entries}
    cases_in: defaultdict[Path, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        for source in filter(None, (entry.mask, entry.image)):
            cases_in[source.files[0].parent][entry.case] = entry
    added, problems = [], []
    for file in catalogue.files:
        if file.problem and file.source.files[0] not in taken:
            neighbours = list(cases_in[file.source.files[0].parent].values())
            if len(neighbours) == 1:
                rater = file.stem.rpartition("/")[2]
                added.append(Entry(neighbours[0].case, rater, file.source, neighbours[0].image, problem=file.problem))
            else:
                problems.append(failure(None, file.problem, kind="unreadable"))
    return [*entries, *added], problems
