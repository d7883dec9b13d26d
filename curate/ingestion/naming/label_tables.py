"""The names of label values and colours, from the tables that ITK-SNAP, 3D Slicer and CVAT save."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from curate.errors import InputError, UsageError
from curate.ingestion.config import Config, Section, Selector
from curate.ingestion.discovery.catalogue import Catalogue
from curate.ingestion.discovery.patterns import Pattern
from curate.ingestion.naming.contents import value_of
from curate.ingestion.survey import SurveyedFile
from curate.ingestion.text_files import read_text
from curate.model import Structure
from curate.text import composed, counted, plain

_SUFFIXES = (".txt", ".label", ".ctbl", ".csv")
_MAX_BYTES = 2**20

_MAX_FILES = 200
"""How many text files of an unknown folder are opened in search of a table."""

_ITK_SNAP = re.compile(r'(?P<value>\d+)(?:\s+[\d.]+){6}\s+"(?P<name>.*)"')
"""The value, red, green, blue, opacity and two switches, and then the name in quotes."""

_SLICER = re.compile(r"(?P<value>\d+)\s+(?P<name>[^\s\d]\S*)(?:\s+\d{1,3}){4}")
"""The value, the name, and then red, green, blue and opacity."""

_CVAT = re.compile(r"(?P<name>[^:]+):\s*(?P<colour>\d{1,3}\s*,\s*\d{1,3}\s*,\s*\d{1,3})\s*:[^:]*:[^:]*")
"""The name, the colour, and two lists that concern no mask."""

_UNNAMED = re.compile(r"(label|segment)[ _]?\d+|clear label|background", re.IGNORECASE)
"""What these programs call a label that nobody has named."""


@dataclass(frozen=True)
class LabelTable:
    """The names that one table gives."""

    by_value: Mapping[int, str] = field(default_factory=dict)
    by_colour: Mapping[tuple[int, ...], str] = field(default_factory=dict)

    def name_of(self, structure: Structure) -> str | None:
        """Return the name of an unnamed segment. A grey is read as a value, and is looked up as a colour too."""
        colour = structure.colour or (structure.label or 0,) * 3
        return self.by_value.get(structure.label or 0) or self.by_colour.get(colour)


def read_label_table(path: Path) -> LabelTable:
    """Read a table, in whichever of the programs' formats all of its lines are."""
    text = read_text(path, "Save it with the encoding UTF-8.")
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    rows: Sequence[Mapping[str, str]] = []
    if lines and {"LabelValue", "Name"} <= set(next(csv.reader(lines[:1]))):
        rows = [{"value": row["LabelValue"], "name": row["Name"] or ""} for row in csv.DictReader(io.StringIO(text))]
    for line_format in (_ITK_SNAP, _SLICER, _CVAT):
        matches = [match.groupdict() for line in lines if (match := line_format.fullmatch(line))]
        if len(matches) == len(lines):
            rows = rows or matches
    if not rows or not all((row.get("value", "0") or "").isdecimal() for row in rows):
        raise InputError(
            f"{path}: it is not a label table of ITK-SNAP, 3D Slicer or CVAT. Export it from that program again, or "
            "name the values under [structures] in a --config."
        )
    named = [(composed(row["name"].strip()), row) for row in rows]
    named = [(name, row) for name, row in named if name and not _UNNAMED.fullmatch(name)]
    return LabelTable(
        by_value={int(row["value"]): name for name, row in named if "value" in row},
        by_colour={tuple(map(int, row["colour"].split(","))): name for name, row in named if "colour" in row},
    )


def find_label_tables(catalogue: Catalogue) -> dict[Path, LabelTable]:
    """Return the label tables among a folder's small text files."""
    possible = [path for path in catalogue.others if path.suffix.lower() in _SUFFIXES]
    tables = {}
    for path in sorted(possible, key=lambda one: len(one.parts))[:_MAX_FILES]:
        with suppress(InputError, OSError, csv.Error):
            if path.stat().st_size <= _MAX_BYTES:
                tables[path] = read_label_table(path)
    return {path: table for path, table in tables.items() if table.by_value or table.by_colour}


def with_label_names(config: Config, catalogue: Catalogue, files: Sequence[SurveyedFile], notes: list[str]) -> Config:
    """Return the config with the names that its `labels` give, as if they stood under [structures].

    Each mask is named by the table that is nearest to it in the folder tree.
    """
    tables = {path: read_label_table(path) for path in _table_paths(config, catalogue)}
    if not tables:
        return config
    in_folder: dict[Path, Path] = {}
    for path in tables:
        for folder in path.parents:
            in_folder.setdefault(folder, path)
    in_folder |= {path.parent: path for path in tables}
    names: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        path = next(in_folder[folder] for folder in file.entry.mask.files[0].parents if folder in in_folder)
        for segment in file.content.segments:
            name = tables[path].name_of(segment.structure)
            if name and not segment.structure.name and not segment.is_empty and not file.entry.structure:
                known = names[file.entry.rater].setdefault(value_of(segment), name)
                if plain(known) != plain(name):
                    raise UsageError(
                        f"{path}: it calls {value_of(segment)} '{name}', but another table of rater "
                        f"{file.entry.rater} calls it '{known}'. Keep one table for each rater."
                    )
    if not names:
        return config
    notes.append(f"Named the label values by {counted(len(tables), 'table')}, such as {min(tables)}.")
    pairs = {pair for own in names.values() for pair in own.items()}
    if len(pairs) == len(dict(pairs)):
        return config.changed(**_settings(config.everyone, dict(sorted(pairs))))
    raters = dict(config.settings.get("raters", {}))
    for rater, own in names.items():
        raters[rater] = raters.get(rater, {}) | _settings(config.of(rater), own)
    return config.changed(raters=raters)


def _table_paths(config: Config, catalogue: Catalogue) -> list[Path]:
    paths = []
    for text in config.labels:
        pattern = Pattern.parse(text, catalogue.root, ())
        found = [path for path in catalogue.others if pattern.fits(catalogue.name(path))]
        # A table without stars is read wherever it lies, and is missed if it is not there.
        paths += found if "*" in text else [catalogue.root / pattern.text]
    return paths


def _settings(section: Section, names: Mapping[str, str]) -> dict[str, Any]:
    """Return a section's `structures` and `drop` with the named values. The section's own rules may use the names."""

    def resolved(selectors: Collection[Selector]) -> list[str]:
        values = {one: [value for value, name in names.items() if one.picks({plain(name)})] for one in selectors}
        return [text for one, own in values.items() for text in own or [one.text]]

    structures = {name: resolved(selectors) for name, selectors in section.structures.items()}
    drop = resolved(section.drop)
    taken = [Selector(text) for texts in (drop, *structures.values()) for text in texts]
    for value, name in names.items():
        if not name.isdecimal() and not any(one.picks({value}) for one in taken):
            structures.setdefault(name, []).append(value)
    return {"structures": structures, "drop": drop}
