"""The usual protocol: score each consensus against a reference, or against raters whom the method never saw."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from curate.comparison.fitting import FittedMethod, fit_methods, without
from curate.comparison.inventory import CaseContents
from curate.comparison.options import CompareOptions
from curate.comparison.rounds import Cohort, Round, Split, plan_rounds, why_unscored
from curate.comparison.scoring import Scores, score
from curate.findings import failure
from curate.fusion.cohort import Named
from curate.fusion.engine import reading_once
from curate.mask import Mask
from curate.model import Annotation, Case
from curate.screening.screen import screen
from curate.tasks import Failure, Mapper
from curate.text import counted
from curate.votes.rules import Rules

MOST_TARGETS = 5
"""A consensus is scored against at most this many raters. Each case draws its own, so more would add little."""


class _CaseScores(NamedTuple):
    rows: list[dict[str, Any]]
    faulty_masks: int
    """How many raters' masks were copied or faulty, so that nothing was scored against them."""


def score_held_out[Handle: Named](
    cases: Sequence[CaseContents[Handle]], load: Callable[[Handle], Case], run: Mapper, options: CompareOptions
) -> Scores:
    """Fit the methods once for each round, and score them on every case that a round can score."""
    rounds = plan_rounds(cases, options)
    scores = Scores(notes=list(_notes(cases, rounds, options.raters)))
    methods_by_round = []
    for own in rounds:
        hidden = {name: split.withheld | own.held_out for name, split in own.splits.items()}
        methods_by_round.append(fit_methods(cases, load, run, options, hidden))

    work = [(case.handle, [own.splits[case.name] for own in rounds]) for case in cases]
    work = [(handle, splits) for handle, splits in work if any(split.structures for split in splits)]
    outcomes = run(partial(_score_case, load, options.rules, methods_by_round), work, "Comparing")
    faulty = 0
    for (handle, _), outcome in zip(work, outcomes):
        if isinstance(outcome, Failure):
            scores.failures.append(failure(handle.name, outcome.message))
        else:
            scores.rows += outcome.rows
            faulty += outcome.faulty_masks
    if faulty:
        scores.notes.append(f"{counted(faulty, 'mask')} did not judge, being copied or plainly faulty: see the audit.")
    return scores


def _score_case[Handle: Named](
    load: Callable[[Handle], Case],
    rules: Rules,
    methods_by_round: Sequence[Sequence[FittedMethod]],
    work: tuple[Handle, Sequence[Split]],
) -> _CaseScores:
    handle, splits = work
    case = reading_once(load(handle))
    against_raters = {structure for split in splits for structure in split.structures} - case.references.keys()
    findings = screen(case, rules) if against_raters else []
    faulty = {
        (finding.structure, finding.rater)
        for finding in findings
        if finding.structure in against_raters and (finding.left_out or finding.kind == "copied")
    }
    rows = []
    for split, methods in zip(splits, methods_by_round):
        if not split.structures:
            continue
        shown = without(case, split.withheld)
        fused = {method.name: method.fuse(shown) for method in methods}
        for structure in sorted(split.structures):
            masks = {name: own.get(structure, Mask()) for name, own in fused.items()}
            against = "reference" if structure in case.references else "raters"
            for target in _targets(case, structure, split, rules):
                if (structure, target.rater) not in faulty:
                    rows += _score_against(target, masks, shown, against)
    return _CaseScores(rows, len(faulty))


def _targets(case: Case, structure: str, split: Split, rules: Rules) -> list[Annotation]:
    """Return the masks that a consensus is scored against: the reference, or else some of the withheld raters'."""
    if structure in case.references:
        return [Annotation(structure, "", case.references[structure])]
    withheld = [vote for vote in rules.votes(case.of(structure), case.grid) if vote.rater in split.withheld]
    withheld.sort(key=lambda vote: hashlib.sha256(f"{case.name}/{vote.rater}".encode()).digest())
    return withheld[:MOST_TARGETS]


def _score_against(target: Annotation, masks: Mapping[str, Mask], shown: Case, against: str) -> list[dict[str, Any]]:
    """Score each method's mask on the slices that both the target and one of the fused raters annotated."""
    fused_slices = np.any([own.coverage(shown.grid) for own in shown.of(target.structure)], axis=0)
    slices = fused_slices & target.coverage(shown.grid)
    if not slices.any():
        return []
    expected = target.mask.on_slices(slices)
    pairs = {name: (mask.on_slices(slices), expected) for name, mask in masks.items()}
    return score(pairs, shown.grid, case=shown.name, structure=target.structure, against=against)


def _notes(cases: Cohort, rounds: Sequence[Round], raters: int | None) -> Iterator[str]:
    """Yield sentences on the cases that cannot be scored, or only with a caveat."""
    reasons: Counter[str] = Counter()
    with_three_raters = 0
    for case in cases:
        scored = frozenset[str]().union(*(own.splits[case.name].structures for own in rounds))
        reasons.update({why_unscored(case, structure, raters) for structure in case.voters.keys() - scored})
        if any(len(case.voters[structure]) == 3 for structure in scored - case.referenced):
            with_three_raters += 1
    for reason, count in sorted(reasons.items()):
        yield f"In {counted(count, 'case')}, a structure cannot be scored: it has {reason}."
    if with_three_raters and raters is None:
        yield (
            f"{counted(with_three_raters, 'case')} had three raters, so only two were fused at a time. "
            "Two raters tie wherever they differ; with all three, the methods usually lie closer together."
        )
