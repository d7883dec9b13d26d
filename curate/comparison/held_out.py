"""The usual protocol: score each consensus against a reference, or against raters whom the method never saw."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from curate.comparison.rounds import Round, Split, plan_rounds, why_unscored
from curate.comparison.trial import CaseContents, FittedMethod, Loader, Rows, Trial, score, shuffling_key, without
from curate.fusion.engine import reading_once
from curate.mask import Mask
from curate.model import Annotation, Case
from curate.screening.screen import screen
from curate.text import counted
from curate.votes.rules import Rules

MOST_TARGETS = 5
"""A consensus is scored against at most this many raters. Each case draws its own, so more would add little."""


def score_held_out(trial: Trial) -> None:
    """Fit the methods once for each round, and score them on every case that a round can score."""
    rounds = plan_rounds(trial.cases, trial.options)
    trial.notes += _notes(trial.cases, rounds, trial.options.raters)
    methods_by_round = [
        trial.fit_methods({name: split.withheld | own.held_out for name, split in own.splits.items()}) for own in rounds
    ]
    cases = [case for case in trial.cases if any(own.splits[case.name].structures for own in rounds)]
    work = [(case.load, [own.splits[case.name] for own in rounds]) for case in cases]
    outcomes = trial.run(partial(_score_case, trial.options.rules, methods_by_round), work, "Comparing")
    faulty = 0
    for rows, faulty_masks in trial.successes([case.name for case in cases], outcomes):
        trial.rows += rows
        faulty += faulty_masks
    if faulty:
        trial.notes.append(f"{counted(faulty, 'mask')} did not judge, being copied or plainly faulty: see the audit.")


def _score_case(
    rules: Rules, methods_by_round: Sequence[Sequence[FittedMethod]], work: tuple[Loader, Sequence[Split]]
) -> tuple[Rows, int]:
    """Return a case's scores, and how many masks nothing was scored against because they are copied or faulty."""
    load, splits = work
    case = reading_once(load())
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
    return rows, len(faulty)


def _targets(case: Case, structure: str, split: Split, rules: Rules) -> list[Annotation]:
    """Return the masks that a consensus is scored against: the reference, or else some of the withheld raters'."""
    if structure in case.references:
        return [Annotation(structure, "", case.references[structure])]
    withheld = [vote for vote in rules.votes(case.of(structure), case.grid) if vote.rater in split.withheld]
    withheld.sort(key=lambda vote: shuffling_key(f"{case.name}/{vote.rater}"))
    return withheld[:MOST_TARGETS]


def _score_against(target: Annotation, masks: Mapping[str, Mask], shown: Case, against: str) -> Rows:
    """Score each method's mask on the slices that both the target and one of the fused raters annotated."""
    fused_slices = np.any([own.coverage(shown.grid) for own in shown.of(target.structure)], axis=0)
    slices = fused_slices & target.coverage(shown.grid)
    if not slices.any():
        return []
    expected = target.mask.on_slices(slices)
    pairs = {name: (mask.on_slices(slices), expected) for name, mask in masks.items()}
    return score(pairs, shown.grid, case=shown.name, structure=target.structure, against=against)


def _notes(cases: Sequence[CaseContents], rounds: Sequence[Round], raters: int | None) -> Iterator[str]:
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
