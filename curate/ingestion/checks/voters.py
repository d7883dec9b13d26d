"""Which of the masks that recur from case to case are somebody's own opinion.

A voter is whatever recurs: a rater that a pattern found, or a path with {case} in it whose meaning is still open.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

from curate.ingestion.checks.derivation import Derivation
from curate.ingestion.checks.evidence import Drawing
from curate.ingestion.discovery.vocabulary import PROGRAM, names_nobody, words_in
from curate.text import without_numbers

type Drawings[Voter] = Mapping[Any, Sequence[tuple[Voter, Drawing]]]
"""The drawings of each sampled case that are not empty, each with its voter."""

SAME_THING = 0.5
"""The Dice from which two masks are taken to show one thing. Experts reach 0.7 even on small lesions."""

APART = 0.1
"""The Dice below which two masks show different things."""

NEARLY_ALL = 0.8
"""The share of a voter's sampled masks that must agree on a verdict, so that one odd case does not decide."""

ONE_PANEL = 0.65
"""Raters of one structure reach this share of the Dice that the closest of their colleagues have."""

_CLOSE, _FAR = 0.75, 4
"""Below this Dice, a mask stands alone if it differs this many times as much as the others do among themselves."""

_REGION_SIZE = 3
"""A region, such as a brain mask, is this many times as large as any mask inside it."""

_INSIDE = 0.85

_NESTED, _SMALLER = 0.97, 0.75
"""A nested structure has this share of its voxels inside the outer one, and at most that share of its size."""


class Verdict(Enum):
    """Why a voter may be no rater. The value completes the sentence "Its masks are ..."."""

    DERIVED = "computed from the others"
    COPIED = "copies of other masks"
    REGION = "a region that holds all the others"
    NEARLY_DERIVED = "closer to a vote of the others than a person's would be"
    LONE = "far less like the others than those are like each other"

    @property
    def is_certain(self) -> bool:
        """Whether the content alone is reason enough to leave the voter out."""
        return self in (Verdict.DERIVED, Verdict.COPIED, Verdict.REGION)


def verdicts[Voter](cases: Drawings[Voter]) -> dict[Voter, Verdict]:
    """Return what the content says against each voter. Most voters have no verdict."""
    seen: defaultdict[Voter, list[Verdict | None]] = defaultdict(list)
    for drawings in cases.values():
        for voter, drawing in drawings:
            others = [other for owner, other in drawings if owner != voter]
            if others:
                seen[voter].append(_verdict(drawing, others))
    twins = {voter for pair in twin_voters(cases) for voter in pair}
    found = {}
    for voter, own in seen.items():
        counts = Counter(own)
        enough = NEARLY_ALL * len(own)
        if counts[Verdict.DERIVED] and counts[Verdict.DERIVED] + counts[Verdict.COPIED] >= enough:
            found[voter] = Verdict.DERIVED
        elif counts[Verdict.COPIED] == len(own) > 1 and voter not in twins and not _is_copied_by_one(voter, cases):
            found[voter] = Verdict.COPIED
        elif counts[Verdict.NEARLY_DERIVED] and counts[Verdict.NEARLY_DERIVED] + counts[Verdict.DERIVED] >= enough:
            found[voter] = Verdict.NEARLY_DERIVED
        elif counts[Verdict.REGION] >= enough:
            found[voter] = Verdict.REGION
        elif counts[Verdict.LONE] + counts[Verdict.REGION] == len(own):
            found[voter] = Verdict.LONE
    nearly = [voter for voter, verdict in found.items() if verdict == Verdict.NEARLY_DERIVED]
    if len(seen) - len(nearly) < 2:
        # Nobody is left whose vote they could be. They are close because they edited one start.
        return {voter: verdict for voter, verdict in found.items() if voter not in nearly}
    return found


def _verdict(drawing: Drawing, others: Sequence[Drawing]) -> Verdict | None:
    """Return what one case says against a drawing."""
    if drawing.derivation == Derivation.EXACT or drawing.is_assembled_from(others):
        return Verdict.DERIVED
    if any(drawing.repeats(other) for other in others):
        return Verdict.COPIED
    if drawing.derivation == Derivation.NEARLY:
        return Verdict.NEARLY_DERIVED
    best = max(drawing.dice(other) for other in others)
    if best >= _CLOSE:
        return None
    among_others = max((first.dice(second) for first, second in itertools.combinations(others, 2)), default=0)
    if among_others < SAME_THING:
        # With nobody to compare with, a cup and its disc would look the same.
        return None
    holds_all = all(other.share_inside(drawing) >= _INSIDE for other in others)
    if holds_all and drawing.size >= _REGION_SIZE * max(other.size for other in others):
        return Verdict.REGION
    is_far = best < ONE_PANEL * among_others or 1 - best > _FAR * (1 - among_others)
    return Verdict.LONE if is_far else None


def _copies[Voter](cases: Drawings[Voter]) -> Iterator[tuple[Voter, Voter, bool]]:
    """Yield, for each drawing and each other voter of its case, both voters and whether the other has the same."""
    for drawings in cases.values():
        for voter, drawing in drawings:
            repeated: defaultdict[Voter, bool] = defaultdict(bool)
            for owner, other in drawings:
                if owner != voter:
                    repeated[owner] |= drawing.repeats(other)
            yield from ((voter, owner, is_repeated) for owner, is_repeated in repeated.items())


def _is_copied_by_one[Voter](voter: Voter, cases: Drawings[Voter]) -> bool:
    """Whether all copies of a voter's masks are one other voter's. Then it is open who copied whom."""
    return len({other for one, other, is_repeated in _copies(cases) if one == voter and is_repeated}) == 1


def twin_voters[Voter](cases: Drawings[Voter]) -> set[frozenset[Voter]]:
    """Return the pairs of voters whose masks are the same in every sampled case that both have."""
    always: dict[frozenset[Voter], bool] = {}
    for voter, other, is_repeated in _copies(cases):
        pair = frozenset((voter, other))
        always[pair] = always.get(pair, True) and is_repeated
    return {pair for pair, is_always in always.items() if is_always}


def odd_names(names: Collection[str]) -> set[str]:
    """Return the few names that break the others' series, as `Konsens` does beside `Leser1` to `Leser3` or initials.

    No content tells a consensus that was drawn by hand from a rater, but people are seldom filed in two ways.
    """
    series = in_series(names)
    odd = {name for name in names if name not in series}
    numbers = {int(number) for name in series for number in re.findall(r"\d{1,9}", name)[-1:]}
    if numbers and min(numbers) == 2:
        # `mask`, `mask_2` and `mask_3` are a series whose first member has no number.
        odd = {name for name in odd if not any(other.startswith(name) for other in series)}
    if len(odd) <= len(series):
        return odd
    nameless = set(filter(names_nobody, odd))
    return nameless if len(names) - len(nameless) >= 2 else set()


def programs_among(names: Collection[str]) -> set[str]:
    """Return the names that seem to be a program's, unless all do. `AI` among other initials is a person."""
    initials = {name for name in in_series(names) if name.isalpha()}
    programs = {name for name in names if words_in(name) & PROGRAM} - initials
    return programs if len(programs) < len(names) else set()


def second_versions(cases: Drawings[str]) -> dict[str, str]:
    """Return the raters whose name extends another's in the same case, as `ana_revised` does, each with that other.

    A short number is no such sign, since `mask` and `mask_2` are a series.
    """
    return {
        longer: shorter
        for drawings in cases.values()
        for shorter, longer in itertools.permutations(sorted({rater for rater, _ in drawings}), 2)
        if longer.startswith(shorter) and re.fullmatch(r"[\W_]+(?!\d{1,2}$)[^\W_].*", longer[len(shorter) :])
    }


def in_series(names: Collection[str]) -> set[str]:
    """Return the names that differ from another only in a number, or that are initials as another is."""
    forms = {name: "initials" if re.fullmatch(r"[A-Z]{1,3}", name) else without_numbers(name) for name in names}
    counts = Counter(forms.values())
    return {name for name, form in forms.items() if counts[form] > 1}


def are_nested(pairs: Sequence[tuple[Drawing, Drawing]]) -> bool:
    """Whether as a rule one of each pair lies within the other and is clearly smaller, as a cup does in its disc."""
    ordered = [sorted(pair, key=lambda drawing: drawing.size) for pair in pairs]
    nested = [small.share_inside(large) >= _NESTED and small.size <= _SMALLER * large.size for small, large in ordered]
    return bool(nested) and sum(nested) > len(nested) / 2
