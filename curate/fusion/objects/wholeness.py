"""Holding the fused voxels to the decisions: an object is kept or dropped whole, and what all marked is never lost."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_

import numpy as np

from curate.fusion.objects.decisions import Decision
from curate.grid import Array, Grid
from curate.mask import Mask
from curate.metrics.objects import connected_objects, meeting, overlapping
from curate.votes.matching import MatchedObject, Votes

REMNANT = 0.5
"""A kept object is restored if its outline holds less than this share of the smallest drawing of it."""
CRUMB = 12
"""A loose part of an object with fewer voxels than this is an accident of crossing outlines, whoever marked it."""


def with_kept_objects(mask: Mask, kept: Sequence[Decision]) -> Mask:
    """One structure's mask, in which every kept object that the outline lost has the voxels of half its finders."""
    lost = [
        decision.matched
        for decision in kept
        if mask.overlap(decision.matched.extent) < REMNANT * min(mark.mask.count for mark in decision.matched.marks)
    ]
    return Mask.union([mask, *(marked_by(matched, (len(matched.marks) + 1) // 2) for matched in lost)])


def without_crumbs(mask: Mask, kept: Sequence[Decision]) -> Mask:
    """One structure's mask without the loose parts that are tiny, or that no majority marked."""
    parts = connected_objects(mask)
    if len(parts) < 2:
        return mask
    touching: dict[int, list[tuple[int, int]]] = {}
    for part, other, shared in overlapping([*parts, *(decision.matched.extent for decision in kept)]):
        if part < len(parts) <= other:
            touching.setdefault(other - len(parts), []).append((shared, part))
    sound = {max(own)[1] for own in touching.values()}
    for index, own in touching.items():
        if loose := [part for _, part in own if part not in sound and parts[part].count >= CRUMB]:
            matched = kept[index].matched
            majority = marked_by(matched, len(matched.marks) // 2 + 1)
            sound.update(part for part in loose if parts[part].overlap(majority))
    return mask - Mask.union(part for index, part in enumerate(parts) if index not in sound)


def kept_apart(mask: Mask, kept: Sequence[Decision], grid: Grid) -> Mask:
    """One structure's mask with a gap wherever two objects touch that most raters drew apart."""
    if len(kept) < 2:
        return mask
    parts = [part for part in share_out(mask, [decision.matched for decision in kept], grid) if part]
    gaps = []
    for first, second in meeting([part.box.grown((1, 1, 1)) for part in parts]):
        smaller, larger = sorted((parts[first], parts[second]), key=lambda part: (part.count, part.bits))
        gaps.append(_next_to(larger, smaller))
    return mask - Mask.union(gaps)


def _next_to(mask: Mask, other: Mask) -> Mask:
    """The voxels of the mask that touch the other."""
    near = other.cropped(mask.box.grown((1, 1, 1)))
    for step in np.eye(3, dtype=int):
        near = Mask.union(near.shifted((sign * step).tolist()) for sign in (-1, 0, 1))
    return near & mask


def marked_by(matched: MatchedObject, raters: int) -> Mask:
    """The voxels that at least so many of an object's finders marked. Who skipped a slice is not missed on it."""
    box = matched.extent.box
    against = np.zeros(box.shape, np.min_scalar_type(len(matched.marks)))
    for vote, mask in matched.marks:
        left_out = matched.extent - mask
        against += (left_out if vote.annotated_slices is None else left_out.on_slices(vote.annotated_slices)).dense(box)
    return Mask.of(matched.extent.dense() & (against <= len(matched.marks) - raters), box.start)


def without_holes(masks: Mapping[str, Mask], votes: Votes, grid: Grid, refused: Mask) -> dict[str, Mask]:
    """The masks, with each voxel that every rater marked as something given to its commonest structure.

    The exception is `refused`, which the user asked to drop.
    """
    by_rater: dict[str, list[Mask]] = {}
    annotated: dict[str, Array] = {}
    for vote in (vote for own in votes.values() for vote in own):
        by_rater.setdefault(vote.rater, []).append(vote.mask)
        annotated[vote.rater] = annotated.get(vote.rater, False) | vote.coverage(grid)
    drawn = {rater: Mask.union(own) for rater, own in by_rater.items()}
    unclaimed = Mask.union(drawn.values()) - Mask.union([refused, *masks.values()])
    if not unclaimed or len(drawn) < 2:
        return dict(masks)
    holes = reduce(and_, (own | unclaimed.on_slices(~annotated[rater]) for rater, own in drawn.items()), unclaimed)
    if not holes:
        return dict(masks)
    voxels = holes.indices()
    # Of structures with as many votes, one that is in the consensus already comes first.
    names = sorted(masks, key=lambda name: (not masks[name], name))
    counts = [sum((vote.mask.contains(voxels) for vote in votes[name]), np.zeros(len(voxels))) for name in names]
    winners = np.argmax(counts, axis=0)
    return {name: masks[name] | holes.chosen(winners == index) for index, name in enumerate(names)}


def share_out(mask: Mask, objects: Sequence[MatchedObject], grid: Grid) -> list[Mask]:
    """Each object's part of one structure's mask. Where objects overlap, a voxel goes to the one with more votes."""
    if len(objects) == 1:
        return [mask]
    parts = [matched.extent & mask for matched in objects]
    for first, second, _ in sorted(overlapping(parts)):
        if contested := parts[first] & parts[second]:
            voxels = contested.indices()
            ours, theirs = (sum(mark.mask.contains(voxels) for mark in objects[i].marks) for i in (first, second))
            won = contested.chosen(np.greater_equal(ours, theirs))
            parts[first], parts[second] = parts[first] - (contested - won), parts[second] - won
    for rest in connected_objects(mask - Mask.union(parts)):
        _give_to_nearest(rest, parts, grid)
    return parts


def _give_to_nearest(rest: Mask, parts: list[Mask], grid: Grid) -> None:
    """Share out voxels that lie in no object's extent, such as the bridge of a rater who merged two."""
    from scipy.spatial import KDTree

    around = rest.box.grown((1, 1, 1))
    near = {index: part.cropped(around).indices() for index, part in enumerate(parts) if (part.box & around).size}
    if not any(len(voxels) for voxels in near.values()):
        return
    owners = np.repeat(list(near), [len(voxels) for voxels in near.values()])
    tree = KDTree(np.concatenate(list(near.values())) * grid.spacing)
    nearest = owners[tree.query(rest.indices() * grid.spacing)[1]]
    for index in near:
        parts[index] |= rest.chosen(nearest == index)
