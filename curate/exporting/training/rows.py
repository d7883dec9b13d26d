"""Which rows of a manifest become the labels of a training set, and what it means that a case lacks one."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from curate.errors import UsageError
from curate.manifest.no_mask import NoMask, declared_meanings
from curate.manifest.row import CaseRows
from curate.model import Role
from curate.text import counted, joined


def labelling_rows(cases: Sequence[CaseRows]) -> list[CaseRows]:
    """Return each case that has labels, with one mask a structure. Gold masks serve only where it has no others."""
    labelled = []
    for case in cases:
        usable = [row for row in case.rows if row.role.is_truth]
        rows = [row for row in usable if row.role.votes] or [replace(row, role=Role.RATER) for row in usable]
        if len({(row.structure.name, row.rater, row.read) for row in rows}) > len({row.structure.name for row in rows}):
            raise UsageError(
                f"A training set has one mask a structure, but case {case.name} has several raters'. "
                "Run `curate fuse`, and export its consensus.parquet."
            )
        if rows:
            labelled.append(replace(case, rows=tuple(rows)))
    return labelled


def raters_values(cases: Sequence[CaseRows]) -> dict[str, int | None]:
    """Return the commonest label value of each structure. One that unites several values has none of its own."""
    counts: defaultdict[str, Counter[int | None]] = defaultdict(Counter)
    for case in cases:
        for row in case.rows:
            counts[row.structure.name][row.structure.label if len(row.keys) <= 1 else None] += 1
    return {name: values.most_common(1)[0][0] for name, values in counts.items()}


def with_absences_settled(
    cases: Sequence[CaseRows], absent: Sequence[str], not_annotated: Sequence[str]
) -> list[CaseRows]:
    """Return the cases with a meaning for every structure that they lack, or ask for those that nothing settles."""
    structures = {row.structure.name for case in cases for row in case.rows}
    declared = declared_meanings(absent, not_annotated, structures)
    open_questions: Counter[str] = Counter()
    settled = []
    for case in cases:
        given = {row.structure.name for row in case.rows}
        stored = {name: meaning for row in case.rows for name, meaning in row.no_mask.items()}
        meanings: dict[str, NoMask] = {}
        for structure in structures:
            known = stored.get(structure)
            if structure not in given and known in (NoMask.ABSENT, NoMask.NOT_ANNOTATED):
                meanings[structure] = known
            elif structure not in given or known == NoMask.DECISIVE:
                if structure in declared:
                    meanings[structure] = declared[structure]
                else:
                    open_questions[structure] += 1
        # What a minority drew is outvoted if the others' silence is a vote. Its row stays, for the case's image.
        rows = tuple(
            replace(row, no_mask=meanings, keys=() if meanings.get(row.structure.name) == NoMask.ABSENT else row.keys)
            for row in case.rows
        )
        settled.append(replace(case, rows=rows))
    if open_questions:
        lacking = [f"{name} in {counted(count, 'case')}" for name, count in sorted(open_questions.items())]
        names = shlex.quote(",".join(sorted(open_questions)))
        raise UsageError(
            f"Most or all raters gave no mask of {joined(lacking)}, and the files do not say why. If they saw none, as "
            f"with a lesion, pass `--absent {names}`, and it becomes background. If they were not asked, as with an "
            f"organ, pass `--not-annotated {names}`, and training ignores where it could lie."
        )
    return settled
