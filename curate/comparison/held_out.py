"""The usual protocol: score each consensus against a reference, or against raters whom the method never saw."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from curate.comparison.contest import Contestant, contestants, without
from curate.comparison.measures import Results, score
from curate.comparison.options import CompareOptions
from curate.comparison.rounds import Round, Trial, obstacle, plan
from curate.comparison.survey import Entry, failed
from curate.fusion.cohort import Named
from curate.fusion.engine import reading_once
from curate.mask import Mask
from curate.model import Annotation, Case
from curate.screening.screen import screen
from curate.tasks import Failure, Mapper
from curate.text import counted
from curate.votes.rules import Rules

MOST_JUDGES = 5
"""Of one consensus. Each case draws its own, so more would cost time and add little."""


def held_out[Handle: Named](
    entries: Sequence[Entry[Handle]], load: Callable[[Handle], Case], run: Mapper, options: CompareOptions
) -> Results:
    rounds = plan(entries, options)
    results = Results(notes=list(_notes(entries, rounds, options.raters)))
    fields = [
        contestants(entries, load, run, options, {name: t.withheld | own.judges for name, t in own.trials.items()})
        for own in rounds
    ]
    work = [(entry.handle, [own.trials[entry.name] for own in rounds]) for entry in entries]
    work = [(handle, trials) for handle, trials in work if any(trial.structures for trial in trials)]
    unfit = 0
    for (handle, _), outcome in zip(work, run(partial(_score_case, load, options.rules, fields), work, "Comparing")):
        if isinstance(outcome, Failure):
            results.failures.append(failed(handle.name, outcome))
        else:
            results.rows += outcome[0]
            unfit += outcome[1]
    if unfit:
        results.notes.append(f"{counted(unfit, 'mask')} did not judge, being copied or plainly faulty: see the audit.")
    return results


def _score_case[Handle: Named](
    load: Callable[[Handle], Case],
    rules: Rules,
    fields: Sequence[Sequence[Contestant]],
    work: tuple[Handle, Sequence[Trial]],
) -> tuple[list[dict[str, Any]], int]:
    """The rows of all rounds, and how many masks were unfit to judge."""
    handle, trials = work
    case, rows = reading_once(load(handle)), []
    judged = {structure for trial in trials for structure in trial.structures} - case.references.keys()
    findings = [found for found in screen(case, rules) if found.structure in judged] if judged else []
    unfit = {(found.structure, found.rater) for found in findings if found.left_out or found.kind == "copied"}
    for trial, field in zip(trials, fields):
        if not trial.structures:
            continue
        given = without(case, trial.withheld)
        fused = {contestant.name: contestant.masks(given) for contestant in field}
        for structure in sorted(trial.structures):
            annotated = np.any([own.coverage(case.grid) for own in given.of(structure)], axis=0)
            against = "reference" if structure in case.references else "raters"
            for judge in _judges(case, structure, trial, rules):
                slices = annotated & judge.coverage(case.grid)
                if slices.any() and (structure, judge.rater) not in unfit:
                    target = judge.mask.on_slices(slices)
                    pairs = {
                        name: (own.get(structure, Mask()).on_slices(slices), target) for name, own in fused.items()
                    }
                    rows += score(pairs, case.grid, case=handle.name, structure=structure, against=against)
    return rows, len(unfit)


def _judges(case: Case, structure: str, trial: Trial, rules: Rules) -> list[Annotation]:
    if structure in case.references:
        return [Annotation(structure, "", case.references[structure])]
    judges = [vote for vote in rules.votes(case.of(structure), case.grid) if vote.rater in trial.withheld]
    return sorted(judges, key=lambda vote: hashlib.sha256(f"{case.name}/{vote.rater}".encode()).digest())[:MOST_JUDGES]


def _notes(entries: Sequence[Entry[Any]], rounds: Sequence[Round], raters: int | None) -> Iterator[str]:
    obstacles: Counter[str] = Counter()
    pairs = 0
    for entry in entries:
        scored = frozenset[str]().union(*(own.trials[entry.name].structures for own in rounds))
        obstacles.update({obstacle(entry, structure, raters) for structure in entry.voters.keys() - scored})
        pairs += any(len(entry.voters[structure]) == 3 for structure in scored - entry.referenced)
    for reason, cases in sorted(obstacles.items()):
        yield f"In {counted(cases, 'case')}, a structure cannot be scored: it has {reason}."
    if pairs and raters is None:
        yield (
            f"{counted(pairs, 'case')} had three raters, so only two were fused at a time. "
            "Two raters tie wherever they differ; with all three, the methods usually lie closer together."
        )
