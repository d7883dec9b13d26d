"""Applying what a table says that raters did not annotate."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from curate.errors import InputError
from curate.ingestion.config import Config
from curate.ingestion.discovery.table import Line
from curate.ingestion.survey import Surveyed
from curate.manifest.row import Row
from curate.text import counted, listed, plain


def without_omissions(
    rows: Sequence[tuple[Surveyed, Row]], lines: Sequence[Line], config: Config, notes: list[str]
) -> list[tuple[Surveyed, Row]]:
    """A line covers all structures and reads of its rater and case, unless it names one or has a file of its own."""
    declared: defaultdict[tuple[str, str], list[Line]] = defaultdict(list)
    for line in lines:
        if line.skipped or line.slices or not line.mask:
            declared[line.case, config.renamed(line.rater)].append(line)
    if not declared:
        return list(rows)
    kept, used, drawn_on = [], set(), []
    for file, row in rows:
        own = [line for line in declared.get((row.case, row.rater), ()) if _covers(line, file, row)]
        used |= {line.where for line in own}
        if any(line.skipped for line in own):
            continue
        if numbers := {number for line in own for number in line.slices}:
            row = _unannotated(file, row, numbers, own[0].where)
            drawn = [int(part["drawn"], 16) for part in file.file.get("segments", ()) if part["key"] in row.keys]
            if any(bits >> index & 1 for bits in drawn for index in row.unannotated):
                drawn_on.append(file)
        extra = {name: value for line in own if not line.mask for name, value in line.extra.items()}
        kept.append((file, replace(row, extra={**extra, **row.extra}) if extra else row))
    _check_used([line for own in declared.values() for line in own if line.where not in used], rows, lines)
    if dropped := len(rows) - len(kept):
        notes.append(f"Left out {counted(dropped, 'annotation')} that the table declares as not annotated.")
    if drawn_on:
        notes.append(
            f"{counted(len(drawn_on), 'mask')}, such as {drawn_on[0].entry.mask.path}, hold foreground on slices that "
            "the table declares as not annotated; it is left out. Slices count from 0, or as a stack's files do."
        )
    return kept


def _covers(line: Line, file: Surveyed, row: Row) -> bool:
    if file.entry.line:
        if line.mask and line.slices:
            return line.where == file.entry.line
        if line.skipped and (line.mask or not line.structure):
            return False
    names = {plain(row.structure.name), plain(file.entry.structure)}
    names |= {plain(part["structure"][0]) for part in file.file.get("segments", ()) if part["key"] in row.keys}
    return line.read in (None, row.read) and (not line.structure or plain(line.structure) in names)


def _unannotated(file: Surveyed, row: Row, numbers: set[int], where: str) -> Row:
    if row.problem:
        return row
    known = file.entry.slices or range(file.file["depth"])
    if beyond := numbers - set(known):
        problem = f"{row.mask.path}: its slices are {known[0]} to {known[-1]}, but {where} names {listed(beyond)}."
        return replace(row, problem=problem)
    return replace(row, unannotated=tuple(index for index, number in enumerate(known) if number in numbers))


def _check_used(idle: Sequence[Line], rows: Sequence[tuple[Surveyed, Row]], lines: Sequence[Line]) -> None:
    """A mistyped name would leave an empty mask counted as a vote."""
    known = {
        "case": {row.case for _, row in rows},
        "rater": {name for file, row in rows for name in (row.rater, file.entry.rater)},
        "structure": {row.structure.name for _, row in rows},
    }
    has_files = any(line.mask for line in lines)
    for line in idle:
        if line.skipped and has_files and not line.structure:
            continue
        for column, names in known.items():
            value = getattr(line, column)
            if value and (plain(value) not in map(plain, names) if column == "structure" else value not in names):
                if line.skipped and has_files and (column != "structure" or line.mask):
                    break
                raise InputError(
                    f"{line.where}: no mask has the {column} '{value}'. Write it as the files do: {listed(names, 8)}."
                )
        else:
            if line.slices:
                raise InputError(f"{line.where}: it names slices of a mask that was not found. Correct or remove it.")
