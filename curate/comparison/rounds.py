"""Planning whose masks are fused and whose are held out to score the result.

A comparison runs in rounds. A rater who is held out to score in a round trains no model in it, on any case.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from curate.comparison.options import CompareOptions
from curate.comparison.trial import CaseContents, shuffling_key

MOST_ROUNDS = 8
"""Each round fits every method anew. If a case has more raters than this, they are held out in groups."""
DRAWS = 3
"""How often a given number of raters is drawn."""


@dataclass(frozen=True)
class Split:
    """What a round does with one case."""

    withheld: frozenset[str]
    """The raters whose masks are not fused."""
    structures: frozenset[str]
    """The structures that are scored: against the reference if there is one, else against the withheld raters."""


@dataclass(frozen=True)
class Round:
    splits: Mapping[str, Split]
    """The split of every case, by its name."""
    held_out: frozenset[str]
    """The raters against whom anything is scored."""


def plan_rounds(cases: Sequence[CaseContents], options: CompareOptions) -> list[Round]:
    """Return the distinct rounds that score anything."""
    if options.raters is not None:
        rounds = [_random_raters(cases, options.raters, f"{options.seed}/{draw}") for draw in range(DRAWS)]
    else:
        rounds = [_against_references(cases), *(_holding_out(cases, group) for group in _groups(cases))]
    distinct = (own for index, own in enumerate(rounds) if own not in rounds[:index])
    return [own for own in distinct if any(split.structures for split in own.splits.values())]


def why_unscored(case: CaseContents, structure: str, raters: int | None) -> str:
    """Return what a structure has that keeps every round from scoring it, as the end of a sentence."""
    if structure in case.pooled and raters:
        return "pooled votes, from which no rater can be drawn"
    if structure in case.pooled:
        return "pooled votes, from which no rater can be left out, and no reference"
    if raters and structure in case.referenced:
        return f"too few raters to fuse {raters}"
    if raters:
        return f"too few raters to fuse {raters} and keep one to judge"
    if len(case.voters[structure]) < 2:
        return "one rater, whose mask every method returns as it is"
    if len(case.voters[structure]) == 2:
        return "two raters and no reference, and with one left out every method returns the other's mask"
    return "raters who could only be left out together, and no reference"


def _against_references(cases: Sequence[CaseContents]) -> Round:
    """Return the round that fuses all raters wherever a reference can score the result."""
    splits = {}
    for case in cases:
        scored = frozenset(structure for structure in case.referenced if len(case.voters[structure]) > 1)
        splits[case.name] = Split(frozenset(), scored)
    return Round(splits, frozenset())


def _holding_out(cases: Sequence[CaseContents], group: frozenset[str]) -> Round:
    """Return the round that scores against this group of raters wherever two others remain to be fused."""
    splits = {}
    for case in cases:
        scored = (name for name, raters in _unreferenced(case).items() if raters & group and len(raters - group) > 1)
        splits[case.name] = Split(case.raters & group, frozenset(scored))
    return Round(splits, group)


def _random_raters(cases: Sequence[CaseContents], count: int, seed: str) -> Round:
    """Return a round that fuses `count` raters of each case.

    One random order of the raters serves all cases, so that the same ones are drawn wherever they can be.
    """
    splits, held_out = {}, set[str]()
    for case in cases:
        order = sorted(case.raters, key=lambda rater: shuffling_key(f"{seed}/{rater}"))
        withheld = frozenset(order[count:])
        complete = {name for name, raters in case.voters.items() if len(raters - withheld) == count} - case.pooled
        against_raters = {name for name in complete - case.referenced if case.voters[name] & withheld}
        splits[case.name] = Split(withheld, frozenset(against_raters | (complete & case.referenced)))
        held_out.update(*(case.voters[name] & withheld for name in against_raters))
    return Round(splits, frozenset(held_out))


def _groups(cases: Sequence[CaseContents]) -> list[frozenset[str]]:
    """Group the raters who never share a case, so that a crowd needs no more rounds than a panel."""
    colleagues: dict[str, set[str]] = {}
    for case in cases:
        for raters in _unreferenced(case).values():
            for rater in raters:
                colleagues.setdefault(rater, set()).update(case.raters)
    # This is a greedy colouring of the graph of colleagues.
    numbers: dict[str, int] = {}
    for rater in sorted(colleagues):
        taken = {numbers[other] for other in colleagues[rater] if other in numbers}
        numbers[rater] = min(set(range(len(taken) + 1)) - taken)
    groups = [frozenset(one for one in numbers if numbers[one] % MOST_ROUNDS == index) for index in range(MOST_ROUNDS)]
    return [group for group in groups if group]


def _unreferenced(case: CaseContents) -> dict[str, frozenset[str]]:
    """Return the raters of each structure that only raters can score."""
    return {name: raters for name, raters in case.voters.items() if name not in case.pooled | case.referenced}
