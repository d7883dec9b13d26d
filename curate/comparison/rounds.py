"""Who is fused and who judges. Those who judge in a round teach no model in it, on any case."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from curate.comparison.options import CompareOptions
from curate.comparison.survey import Entry

MOST_TURNS = 8
"""More raters of one case than this are left out in groups."""


@dataclass(frozen=True)
class Trial:
    """What a round does with one case."""

    withheld: frozenset[str]
    structures: frozenset[str]
    """Those that are scored: against the reference if there is one, else against the withheld raters."""


@dataclass(frozen=True)
class Round:
    trials: Mapping[str, Trial]
    """For every case, by name."""
    judges: frozenset[str]


def plan(entries: Sequence[Entry[Any]], options: CompareOptions) -> list[Round]:
    if options.raters is not None:
        rounds = [_drawn(entries, options.raters, f"{options.seed}/{draw}") for draw in range(options.draws)]
    else:
        rounds = [_whole(entries), *(_without(entries, group) for group in _groups(entries))]
    distinct = (own for index, own in enumerate(rounds) if own not in rounds[:index])
    return [own for own in distinct if any(trial.structures for trial in own.trials.values())]


def obstacle(entry: Entry[Any], structure: str, raters: int | None) -> str:
    """Why no round scores a structure."""
    if structure in entry.pooled:
        return "pooled votes, from which no rater can be " + ("drawn" if raters else "left out, and no reference")
    if raters:
        return f"too few raters to fuse {raters}" + " and keep one to judge" * (structure not in entry.referenced)
    if len(entry.voters[structure]) < 2:
        return "one rater, whose mask every method returns as it is"
    if len(entry.voters[structure]) == 2:
        return "two raters and no reference, and with one left out every method returns the other's mask"
    return "raters who could only be left out together, and no reference"


def _whole(entries: Sequence[Entry[Any]]) -> Round:
    scored = [frozenset(name for name in entry.referenced if len(entry.voters[name]) > 1) for entry in entries]
    return Round({entry.name: Trial(frozenset(), own) for entry, own in zip(entries, scored)}, frozenset())


def _without(entries: Sequence[Entry[Any]], group: frozenset[str]) -> Round:
    trials = {}
    for entry in entries:
        judged = (name for name, own in _unreferenced(entry).items() if own & group and len(own - group) > 1)
        trials[entry.name] = Trial(entry.people & group, frozenset(judged))
    return Round(trials, group)


def _drawn(entries: Sequence[Entry[Any]], raters: int, seed: str) -> Round:
    """One order of the raters serves all cases, so that the same ones are drawn wherever they can be."""
    trials, judges = {}, set[str]()
    for entry in entries:
        order = sorted(entry.people, key=lambda rater: hashlib.sha256(f"{seed}/{rater}".encode()).digest())
        withheld = frozenset(order[raters:])
        full = {name for name, own in entry.voters.items() if len(own - withheld) == raters} - entry.pooled
        judged = {name for name in full - entry.referenced if entry.voters[name] & withheld}
        trials[entry.name] = Trial(withheld, frozenset(judged | (full & entry.referenced)))
        judges.update(*(entry.voters[name] & withheld for name in judged))
    return Round(trials, frozenset(judges))


def _groups(entries: Sequence[Entry[Any]]) -> list[frozenset[str]]:
    """Raters who never share a case are left out together, so that a crowd needs no more rounds than a panel."""
    colleagues: dict[str, set[str]] = {}
    for entry in entries:
        for own in _unreferenced(entry).values():
            for rater in own:
                colleagues.setdefault(rater, set()).update(entry.people)
    turns: dict[str, int] = {}
    for rater in sorted(colleagues):
        taken = {turns.get(other) for other in colleagues[rater]}
        turns[rater] = next(turn for turn in count() if turn not in taken)
    groups = (frozenset(rater for rater in turns if turns[rater] % MOST_TURNS == turn) for turn in range(MOST_TURNS))
    return [group for group in groups if group]


def _unreferenced(entry: Entry[Any]) -> dict[str, frozenset[str]]:
    return {name: own for name, own in entry.voters.items() if name not in entry.pooled | entry.referenced}
