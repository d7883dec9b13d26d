"""Matching objects across raters: which marks show one thing, whatever its class and however it was split."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.objects import connected_objects, count_objects, groups, overlapping
from curate.model import Annotation
from curate.tasks import in_threads

LINK = 0.2
"""Two raters' marks of one structure show the same object if they share this much of the smaller."""
CLASS_LINK = 0.3
"""The Dice from which objects of two structures, drawn by different raters, are one object of disputed class."""
MOST_OBJECTS = 20_000
"""A mask with more objects than this is speckle, and its structure is fused voxel by voxel."""

type Votes = Mapping[str, Sequence[Annotation]]
"""Each structure's votes, at most one a rater."""


class Mark(NamedTuple):
    """One rater's drawing of one object."""

    vote: Annotation
    mask: Mask


@dataclass(frozen=True, eq=False)
class MatchedObject:
    marks: tuple[Mark, ...]
    """One for each rater who found it."""
    misses: tuple[Annotation, ...] = ()
    """A vote of each rater who annotated such objects there, and did not mark it."""

    @cached_property
    def extent(self) -> Mask:
        """The voxels that any rater gave it."""
        return Mask.union(mark.mask for mark in self.marks)

    @property
    def classes(self) -> dict[str, str]:
        """The structure as which each rater drew it."""
        return {mark.vote.rater: mark.vote.structure for mark in self.marks}

    @property
    def is_present(self) -> bool | None:
        """Whether more raters found it than missed it, or None if they are tied. A shared start counts once."""
        if not self.misses:
            return True
        found = sum(bool(mark.mask - mark.vote.abstains) for mark in self.marks)
        missed = sum(bool(self.extent - vote.abstains) for vote in self.misses)
        if found != missed:
            return found > missed
        # One empty mask among several raters may be a slip, so it makes no tie.
        return True if found > 1 and sum(not vote.mask for vote in self.misses) == 1 else None


def match_objects(votes: Votes, grid: Grid) -> list[MatchedObject]:
    """The objects of a case, in the order of their places. Pooled votes are nobody's marks, and have none."""
    found = [matched for own in in_threads(_within_structure, votes.values()) for matched in own]
    by_rater = {structure: {vote.rater: vote for vote in own} for structure, own in votes.items()}
    found = [_with_misses(matched, by_rater, grid) for matched in _across_structures(found, by_rater)]
    return sorted(found, key=lambda one: (one.extent.box.start, one.extent.bits, min(one.classes.values())))


def objects_of(vote: Annotation) -> list[Mask]:
    """One rater's objects: the numbered instances, or else the connected parts, which no skipped slice cuts."""
    if vote.instances is not None:
        return [instance for instance in vote.instances if instance]
    if vote.annotated_slices is None or not vote.mask:
        return connected_objects(vote.mask)
    box = vote.mask.box
    slices = np.flatnonzero(vote.annotated_slices[box.slices[0]])
    objects = []
    for part in connected_objects(Mask.of_packed(vote.mask.packed(box)[slices], (0, *box.start[1:]))):
        places = slices[part.box.slices[0]]
        stacked = part.packed(part.box)
        rows = np.zeros((places[-1] - places[0] + 1, *stacked.shape[1:]), np.uint8)
        rows[places - places[0]] = stacked
        objects.append(Mask.of_packed(rows, (box.start[0] + int(places[0]), *part.box.start[1:])))
    return objects


def _is_speckle(mask: Mask) -> bool:
    return mask.count > MOST_OBJECTS and mask.box.size > 2 * mask.count and count_objects(mask) > MOST_OBJECTS


def _within_structure(votes: Sequence[Annotation]) -> list[MatchedObject]:
    if any(vote.pooled or _is_speckle(vote.mask) for vote in votes):
        return []
    marks = [Mark(vote, mask) for vote in votes for mask in objects_of(vote)]
    links: list[set[int]] = [set() for _ in marks]
    for first, second, shared in overlapping([mark.mask for mark in marks]):
        if shared >= LINK * min(marks[first].mask.count, marks[second].mask.count):
            links[first].add(second)
            links[second].add(first)

    merges = {index for index in range(len(marks)) if _is_outvoted_merge(index, marks, links)}
    # A merge is shared out among the objects that it touches, so one that touches only merges must stand.
    merges = {index for index in merges if links[index] - merges}
    edges = [(index, other) for index, own in enumerate(links) if index not in merges for other in own - merges]
    objects = []
    for members in groups(len(marks), edges):
        if members[0] not in merges:
            own = [marks[index] for index in members]
            extent = Mask.union(mark.mask for mark in own)
            covering = sorted({other for index in members for other in links[index] & merges})
            own += [Mark(marks[index].vote, marks[index].mask & extent) for index in covering]
            objects.append(MatchedObject(_one_for_each_rater(own)))
    return objects


def _is_outvoted_merge(index: int, marks: Sequence[Mark], links: Sequence[set[int]]) -> bool:
    """Whether this mark joins what more raters keep apart. Of numbered instances, a tie keeps them apart too."""
    parts: defaultdict[str, list[int]] = defaultdict(list)
    for other in links[index]:
        parts[marks[other].vote.rater].append(other)
    joiners = set()
    for own in parts.values():
        covered = Counter(cover for part in own for cover in links[part])
        joiners |= {marks[cover].vote.rater for cover, count in covered.items() if count > 1}
    separators = len(parts.keys() - joiners)
    if marks[index].vote.instances is not None:
        return 0 < len(joiners) <= separators
    return 0 < len(joiners) < separators


def _one_for_each_rater(marks: Sequence[Mark]) -> tuple[Mark, ...]:
    fragments: defaultdict[Annotation, list[Mask]] = defaultdict(list)
    for mark in marks:
        fragments[mark.vote].append(mark.mask)
    return tuple(Mark(vote, Mask.union(masks)) for vote, masks in fragments.items())


def _across_structures(
    objects: Sequence[MatchedObject], by_rater: Mapping[str, Mapping[str, Annotation]]
) -> list[MatchedObject]:
    """Join the objects that raters drew in one place, each choosing one structure over the other."""
    rivals = []
    for first, second, shared in overlapping([one.extent for one in objects] if len(by_rater) > 1 else []):
        dice = 2 * shared / (objects[first].extent.count + objects[second].extent.count)
        if dice >= CLASS_LINK and _chose_otherwise(objects[first], objects[second], by_rater):
            rivals.append((-dice, first, second))

    joined = {index: [index] for index in range(len(objects))}
    for _, first, second in sorted(rivals):
        members = sorted({*joined[first], *joined[second]})
        raters = [rater for index in members for rater in objects[index].classes]
        # A rater who drew both sees two things there, such as a cup in a disc.
        if len(raters) == len(set(raters)):
            joined |= dict.fromkeys(members, members)
    return [
        MatchedObject(tuple(mark for member in members for mark in objects[member].marks))
        if len(members) > 1
        else objects[index]
        for index, members in joined.items()
        if index == members[0]
    ]


def _chose_otherwise(
    first: MatchedObject, second: MatchedObject, by_rater: Mapping[str, Mapping[str, Annotation]]
) -> bool:
    """Whether the raters of either object also annotated the other's structure, and so could have chosen it."""
    ours, theirs = first.marks[0].vote.structure, second.marks[0].vote.structure
    return ours != theirs and bool(
        first.classes.keys() & by_rater[theirs].keys() or second.classes.keys() & by_rater[ours].keys()
    )


def _with_misses(matched: MatchedObject, by_rater: Mapping[str, Mapping[str, Annotation]], grid: Grid) -> MatchedObject:
    """A rater missed an object only if they annotated at least half of its slices."""
    classes = matched.classes
    others = [
        vote for name in sorted(set(classes.values())) for vote in by_rater[name].values() if vote.rater not in classes
    ]
    if not others:
        return matched
    slices = matched.extent.drawn_slices()
    misses = {vote.rater: vote for vote in others if vote.coverage(grid)[slices].mean() >= 0.5}
    return replace(matched, misses=tuple(misses.values()))
