"""Settling whether a structure without a mask is background in a training set, or is to be ignored."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from curate.errors import UsageError
from curate.manifest.no_mask import NoMask, declared_meanings
from curate.manifest.row import CaseRows
from curate.text import counted, joined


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
