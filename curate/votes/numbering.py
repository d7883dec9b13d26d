"""Whether the numbers in label maps name classes, which all raters share, or only count each rater's objects."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import combinations
from typing import NamedTuple

from curate.mask import Mask
from curate.metrics.objects import count_objects, groups, overlapping
from curate.metrics.overlap import Overlap

SAME_OBJECT = 0.5
"""The Dice from which two raters' numbered masks show the same thing."""
RENUMBERED = 0.25
"""Numbers are classes unless two raters give the same thing different ones this often. Chance would give over half."""
AS_A_RULE = 0.8
"""The share of masks or files that must show a habit, which leaves room for slips."""
MANY_NUMBERS = 6
"""Raters who dispute the class of single objects do not use so many classes in one image."""


class Numbering(StrEnum):
    CLASSES = "classes"
    INSTANCES = "instances"
    UNCLEAR = "unclear"


class Identity(NamedTuple):
    """What a numbered mask shows, as far as the masks of its case can tell."""

    thing: int
    """Masks that show the same thing have the same value here."""
    is_one_object: bool


class Numbered(NamedTuple):
    """One number in one rater's label map of one case."""

    case: str
    rater: str
    number: str
    identity: Identity


def identify(masks: Sequence[Mask], numbers: Sequence[str]) -> list[Identity]:
    """The identity of each of a case's numbered masks, from all raters."""
    edges = [
        (first, second)
        for first, second, shared in overlapping(masks)
        if (Overlap(masks[first].count, masks[second].count, shared).dice or 0) >= SAME_OBJECT
    ]
    things = {index: thing for thing, members in enumerate(groups(len(masks), edges)) for index in members}
    # Counting objects takes time, and a case in which all agree on the numbers says nothing against instances.
    renumbered = any(numbers[first] != numbers[second] for first, second in edges)
    return [Identity(things[index], not renumbered or count_objects(mask) == 1) for index, mask in enumerate(masks)]


def numbering_of(masks: Sequence[Numbered]) -> Numbering:
    """What a cohort's numbers mean."""
    maps: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    things: defaultdict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for mask in masks:
        maps[mask.case, mask.rater].add(mask.number)
        things[mask.case, mask.identity.thing][mask.rater] = mask.number
    shared = [numbers for numbers in things.values() if len(numbers) > 1]
    differing = [first != second for numbers in shared for first, second in combinations(numbers.values(), 2)]
    most = max(map(len, maps.values()), default=0)
    single_objects = _share([mask.identity.is_one_object for mask in masks]) >= AS_A_RULE
    if most < 2 or _share(differing) < RENUMBERED or not single_objects:
        return Numbering.CLASSES

    counts_from_one = [own == {str(number + 1) for number in range(len(own))} for own in maps.values()]
    if _share(counts_from_one) < AS_A_RULE and most < MANY_NUMBERS and not all(differing):
        return Numbering.CLASSES
    without_majority = (
        _share([2 * max(Counter(numbers.values()).values()) <= len(numbers) for numbers in shared]) >= 0.5
    )
    counts_vary = len({len(own) for own in maps.values()}) > 1
    all_differ = without_majority and max(map(len, shared)) > 2
    if most > 2 and (counts_vary or all_differ) and not _follow_conventions(things):
        return Numbering.INSTANCES
    # Where most raters agree on each number, the vote on classes gives the right map whatever the numbers mean.
    return Numbering.UNCLEAR if without_majority else Numbering.CLASSES


def _follow_conventions(things: dict[tuple[str, int], dict[str, str]]) -> bool:
    """Whether each rater's numbers translate to another's in the same way from case to case."""
    translations: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for numbers in things.values():
        for first, second in combinations(sorted(numbers), 2):
            translations[first, second, numbers[first]].append(numbers[second])
    return _share(list(_repeats(list(translations.values())))) >= AS_A_RULE


def _repeats(translations: Sequence[Sequence[str]]) -> Iterator[bool]:
    """For each translation after the first of its kind, whether it is the same as the first."""
    for first, *later in translations:
        yield from (number == first for number in later)


def _share(flags: Sequence[bool]) -> float:
    return sum(flags) / max(len(flags), 1)
