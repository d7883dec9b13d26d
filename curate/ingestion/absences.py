"""What it means that a rater gave no mask of a structure: for an organ "not annotated", for a lesion "I saw none"."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from curate.manifest.no_mask import NoMask
from curate.manifest.row import Row
from curate.settled import Settled
from curate.text import listed, plain


def with_absences(
    rows: Sequence[Row],
    declared: Mapping[str, NoMask],
    skipped: Collection[tuple[str, str, str]],
    settled: Settled,
    notes: list[str],
) -> list[Row]:
    """Return the rows, each saying what its rater's lack of other structures means, as far as that is known.

    `skipped` holds the case, rater and plain structure name of what a table says was not annotated.
    """
    # What the user declared once holds for the folder, so that a later run without the option changes nothing.
    settled.topic("no mask").update(declared)
    declared = {structure: NoMask(meaning) for structure, meaning in settled.topic("no mask").items()}
    votes = [row for row in rows if row.role.is_rater and not row.problem]
    raters: defaultdict[str, set[str]] = defaultdict(set)
    gave: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in votes:
        raters[row.case].add(row.rater)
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
