"""What raters did not draw: what a table says they skipped, and what it means that they gave no mask.

For an organ that is "not annotated", and for a lesion "I saw none".
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from curate.errors import InputError
from curate.ingestion.assembly import FileRow
from curate.ingestion.config import NO_ROLE, Config
from curate.ingestion.discovery.table import Line
from curate.ingestion.groups import sets_by_key
from curate.ingestion.survey import SegmentSummary, SurveyedFile
from curate.manifest.no_mask import NoMask, declared_meanings
from curate.manifest.row import Row
from curate.settled import Settled
from curate.text import counted, listed, plain


def without_omissions(
    rows: Sequence[FileRow], lines: Sequence[Line], config: Config, notes: list[str]
) -> list[FileRow]:
    """Return the rows without those that the table declares as not annotated, and with their skipped slices."""
    statements: defaultdict[tuple[str, str], list[Line]] = defaultdict(list)
    for line in lines:
        if (line.skipped or line.slices or not line.mask) and config.of(line.rater).role != NO_ROLE:
            statements[line.case, config.renamed(line.rater)].append(line)
    if not statements:
        return list(rows)

    kept: list[FileRow] = []
    applied: set[str] = set()
    contradicting: list[SurveyedFile] = []
    for file, row in rows:
        own_lines = [line for line in statements.get((row.case, row.rater), ()) if _applies(line, file, row)]
        applied.update(line.where for line in own_lines)
        if any(line.skipped for line in own_lines):
            continue
        slice_numbers = {number for line in own_lines for number in line.slices}
        if slice_numbers:
            row = _with_unannotated(file, row, slice_numbers, own_lines[0].where)
            if any(segment.is_drawn_on(index) for segment in _segments(file, row) for index in row.unannotated):
                contradicting.append(file)
        extra = {name: value for line in own_lines if not line.mask for name, value in line.extra.items()}
        kept.append((file, replace(row, extra={**extra, **row.extra}) if extra else row))

    unapplied = [line for own_lines in statements.values() for line in own_lines if line.where not in applied]
    _check_unapplied(unapplied, rows, lists_files=any(line.mask for line in lines))
    if len(kept) < len(rows):
        notes.append(
            f"Left out {counted(len(rows) - len(kept), 'annotation')} that the table declares as not annotated."
        )
    if contradicting:
        notes.append(
            f"{counted(len(contradicting), 'mask')}, such as {contradicting[0].entry.mask.path}, hold foreground on "
            "slices that the table declares as not annotated; it is left out. Slices count from 0, or as a stack's "
            "files do."
        )
    return kept


def _segments(file: SurveyedFile, row: Row) -> list[SegmentSummary]:
    return [segment for segment in file.content.segments if segment.key in row.keys]


def _applies(line: Line, file: SurveyedFile, row: Row) -> bool:
    """Return whether a line about this case and rater is about this row.

    A line is about all of their structures and reads, unless it names one or has a file of its own.
    """
    is_listed = bool(file.entry.line)
    if is_listed and line.mask and line.slices:
        return line.where == file.entry.line
    if is_listed and line.skipped and (line.mask or not line.structure):
        # Such a line only leaves itself out, and does not cancel a file that another line lists.
        return False
    if line.read not in (None, row.read):
        return False
    names = (row.structure.name, file.entry.structure, *(segment.structure.name for segment in _segments(file, row)))
    return not line.structure or plain(line.structure) in map(plain, names)


def _with_unannotated(file: SurveyedFile, row: Row, slice_numbers: set[int], where: str) -> Row:
    """Return the row with its skipped slices, which the table numbers from 0, or as a stack's file names do."""
    if row.problem:
        return row
    known = file.entry.slices or range(file.content.slice_count)
    unknown = slice_numbers - set(known)
    if unknown:
        problem = f"{row.mask.path}: its slices are {known[0]} to {known[-1]}, but {where} names {listed(unknown)}."
        return replace(row, problem=problem)
    return replace(row, unannotated=tuple(index for index, number in enumerate(known) if number in slice_numbers))


def _check_unapplied(lines: Sequence[Line], rows: Sequence[FileRow], lists_files: bool) -> None:
    """Refuse a line that applied to nothing through a mistyped name, which would leave an empty mask as a vote."""
    known = {
        "case": {row.case for _, row in rows},
        "rater": {name for file, row in rows for name in (row.rater, file.entry.rater)},
        "structure": {row.structure.name for _, row in rows},
    }
    for line in lines:
        column = _unknown_column(line, known)
        # In a table that lists the files, a case, rater or file that was skipped altogether leaves no mask.
        if line.skipped and lists_files and (column != "structure" or line.mask):
            continue
        if column:
            raise InputError(
                f"{line.where}: no mask has the {column} '{getattr(line, column)}'. Write it as the files do: "
                f"{listed(known[column], 8)}."
            )
        if line.slices:
            raise InputError(f"{line.where}: it names slices of a mask that was not found. Correct or remove it.")


def _unknown_column(line: Line, known: Mapping[str, Collection[str]]) -> str | None:
    """Return the first column in which the line has a name that no mask has."""
    if line.case and line.case not in known["case"]:
        return "case"
    if line.rater and line.rater not in known["rater"]:
        return "rater"
    if line.structure and plain(line.structure) not in map(plain, known["structure"]):
        return "structure"
    return None


def with_absences(
    rows: Sequence[Row], lines: Sequence[Line], config: Config, settled: Settled, notes: list[str]
) -> list[Row]:
    """Return the rows, each saying what its rater's lack of other structures means, as far as that is known."""
    skipped = {(line.case, config.renamed(line.rater), plain(line.structure or "")) for line in lines if line.skipped}
    declared = declared_meanings(config.absent, config.not_annotated, {row.structure.name for row in rows})
    # What the user declared once holds for the folder, so that a later run without the option changes nothing.
    settled.topic("no mask").update(declared)
    declared = {structure: NoMask(meaning) for structure, meaning in settled.topic("no mask").items()}
    votes = [row for row in rows if row.role.is_rater and not row.problem]
    raters = sets_by_key((row.case, row.rater) for row in votes)
    gave: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in votes:
        gave[row.structure.name][row.case].add(row.rater)

    meanings: defaultdict[tuple[str, str], dict[str, NoMask]] = defaultdict(dict)
    inferred = set()
    lesions = {structure for structure, meaning in declared.items() if meaning == NoMask.ABSENT}
    for structure, by_case in sorted(gave.items()):
        asked = set().union(*by_case.values())
        comes_and_goes = _comes_and_goes(by_case, raters, asked)
        if structure not in declared and settled.topic("absences").get(structure, comes_and_goes):
            lesions.add(structure)
        for case, own in raters.items():
            for rater in own - by_case.get(case, set()):
                if (case, rater, plain(structure)) in skipped:
                    meanings[case, rater][structure] = NoMask.NOT_ANNOTATED
                elif structure in declared:
                    meanings[case, rater][structure] = declared[structure]
                elif not settled.decide("asked", f"{structure} by {rater}", rater in asked):
                    meanings[case, rater][structure] = NoMask.NOT_ANNOTATED
                elif case in by_case and settled.decide("absences", structure, comes_and_goes):
                    meanings[case, rater][structure] = NoMask.ABSENT
                    inferred.add(structure)
    if inferred:
        notes.append(
            f"Some cases have {listed(map(repr, inferred))} from most raters and others from none. So a rater who "
            "draws it elsewhere, and gave no mask where a colleague did, counts as having seen none. --not-annotated "
            "overrides that."
        )
    rows = [
        replace(row, no_mask=meanings[row.case, row.rater])
        if row.role.is_rater and (row.case, row.rater) in meanings
        else row
        for row in rows
    ]
    return _with_candidates_absences(rows, lesions, skipped)


def _with_candidates_absences(
    rows: Sequence[Row], lesions: Collection[str], skipped: Collection[tuple[str, str, str]]
) -> list[Row]:
    """Take a candidate who gives such a structure in other cases, and not in this one, to have found none.

    A missed lesion then counts against it, as it does against a rater.
    """
    given = {(row.case, row.rater, row.structure.name) for row in rows if row.role.is_candidate}
    drawn = {(name, structure) for _, name, structure in given}

    def absent(row: Row) -> dict[str, NoMask]:
        return {
            structure: NoMask.ABSENT
            for structure in sorted(lesions)
            if (row.rater, structure) in drawn and (row.case, row.rater, structure) not in given
            if (row.case, row.rater, plain(structure)) not in skipped
        }

    return [replace(row, no_mask=absent(row)) if row.role.is_candidate else row for row in rows]


def _comes_and_goes(by_case: Mapping[str, set[str]], raters: Mapping[str, set[str]], asked: set[str]) -> bool:
    """Whether the raters draw the structure together in some cases and not at all in others, as they do a lesion."""
    panels = {case: own & asked for case, own in raters.items() if len(own & asked) > 1}
    together = [2 * len(by_case[case]) > len(panel) for case, panel in panels.items() if case in by_case]
    return 0 < len(together) < len(panels) and 2 * sum(together) >= len(together)
