"""Masks that share too much of their outline, voxel for voxel, to have been drawn apart."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from curate.grid import Array, Grid
from curate.mask import Mask, count_bits
from curate.metrics import bits
from curate.metrics.objects import connected_objects
from curate.model import Annotation
from curate.screening import thresholds as limit
from curate.tasks import in_threads
from curate.votes.counts import VoteCounts


class Copies(NamedTuple):
    """Raters who copied one another, or who edited one starting contour."""

    members: list[int]
    """Their indices, with the one that stands for the start first."""
    share: float
    """How much of their outline they have in common."""
    chance: float | None
    """The most that any of them shares with another rater."""


class _Evidence(NamedTuple):
    """How alike two outlines are."""

    share: float
    turns: int
    """How often the part that coincides changes direction."""
    gap: float
    """How many voxels apart they run, on average, where they do not coincide."""


def find_copies(structures: Mapping[str, VoteCounts]) -> dict[str, list[Copies]]:
    """The copies among the votes on each structure of one case.

    A lens is too small to show that it was copied. But where raters copied another structure of the case, their
    identical masks are no chance either.
    """
    found = dict(zip(structures, in_threads(_by_outline, structures.values())))
    copiers = [
        {structures[structure].votes[index].rater for index in copies.members}
        for structure, own in found.items()
        for copies in own
    ]
    for structure, counts in structures.items():
        for raters in sorted(copiers, key=len, reverse=True):
            taken = {index for copies in found[structure] for index in copies.members}
            identical = defaultdict(list)
            for index, vote in enumerate(counts.votes):
                if vote.mask and vote.rater in raters and index not in taken:
                    identical[vote.mask, counts.annotated_slices[index].tobytes()].append(index)
            found[structure] += [Copies(members, 1.0, None) for members in identical.values() if len(members) > 1]
    return found


def _by_outline(counts: VoteCounts) -> list[Copies]:
    smaller = np.minimum(counts.sizes, counts.sizes.T)
    alike = np.triu((smaller > 0) & (counts.shared >= limit.ALIKE * smaller), 1)
    if not alike.any():
        return []
    box = counts.box.grown((0, 1, 1)) & counts.grid.box
    edges = [bits.edges(vote.mask, box) for vote in counts.votes]
    lengths = counts.counts(edges)
    shorter = np.minimum(lengths, lengths.T)
    shares = np.eye(len(edges))
    for i, j in np.argwhere(alike | np.triu(counts.dice >= limit.RELATED, 1)):
        shares[i, j] = shares[j, i] = count_bits(edges[i] & edges[j]) / max(shorter[i, j], 1)

    # The closest pairs are joined first, and each group is judged as it forms.
    group_of = {index: frozenset([index]) for index in range(len(edges))}
    found: dict[frozenset[int], Copies] = {}
    candidates = np.argwhere(alike & (shares >= limit.LEAST_SHARE)).tolist()
    for i, j in sorted(candidates, key=lambda pair: -shares[pair[0], pair[1]]):
        if j in group_of[i]:
            continue
        group = group_of[i] | group_of[j]
        group_of |= dict.fromkeys(group, group)
        differing = counts.sizes[i, j] + counts.sizes[j, i] - 2 * counts.shared[i, j]
        gap = differing / max((1 - shares[i, j]) * shorter[i, j], 1)
        evidence = _Evidence(float(shares[i, j]), _turns(edges[i] & edges[j]), gap)
        if copies := _judge(counts, sorted(group), shares, evidence):
            found = {members: own for members, own in found.items() if not members < group} | {group: copies}
    return list(found.values())


def repeated_voxels(members: Sequence[Annotation], drawn: Mask, grid: Grid) -> Iterator[Mask]:
    """For each member of a shared start, the part of `drawn` on which they only repeat an earlier member.

    Where the members differ, they are compared patch by patch. One who differs from all earlier ones somewhere in a
    patch has edited it, and has a vote of their own on all of it.
    """
    first = members[0]
    differing = Mask.union(_difference(first.mask, other.mask) for other in members[1:])
    patches = connected_objects(differing) if len(members) > 2 else [differing]
    yield Mask()
    for place, member in enumerate(members[1:], 1):
        differences = [_difference(member.mask, earlier.mask) for earlier in members[:place]]
        edits = Mask.union(patch for patch in patches if all(map(patch.overlap, differences)))
        yield (drawn - edits).on_slices(first.coverage(grid))


def _difference(first: Mask, second: Mask) -> Mask:
    return (first - second) | (second - first)


def _judge(counts: VoteCounts, members: list[int], shares: Array, evidence: _Evidence) -> Copies | None:
    share, turns, gap = evidence
    related = (counts.dice[:, members] >= limit.RELATED).any(axis=1)
    rest = [index for index in np.flatnonzero(related).tolist() if index not in members]
    chance = float(shares[np.ix_(members, rest)].max()) if rest else None
    if chance is not None and chance >= share:
        return None
    masks = [counts.votes[index].mask for index in members]
    lightly_edited = chance is not None and share >= limit.EDITED_SHARE and 1 - share <= (1 - chance) / 2
    if chance is None or len(members) > max(len(rest), 2):
        # Most raters agree, which an easy structure or a shape tool explains too, unless several others differ.
        identical = all(first == second for first, second in combinations(masks, 2))
        close = identical or (len(members) == 2 and share >= limit.PAIR_SHARE) or (lightly_edited and len(rest) > 1)
        copied = close and turns >= limit.MANY_TURNS and not _symmetric(masks[0])
    else:
        beyond_chance = share >= limit.TIMES_CHANCE * chance and turns >= limit.MANY_TURNS
        partly_redrawn = beyond_chance and (share >= limit.REDRAWN_SHARE or gap >= limit.REDRAWN_GAP)
        copied = (lightly_edited and turns >= limit.TURNS) or partly_redrawn
    if not copied:
        return None
    ranked = sorted(members, key=lambda i: (-counts.annotated_slices[i].sum(), -np.nansum(counts.dice[i, rest])))
    return Copies(ranked, share, chance)


def _turns(edges: Array) -> int:
    """The number of voxel corners at which an upright edge meets a level one."""
    upright, level = edges[:, 0], edges[:, 1]
    return count_bits((upright[:, 1:] | upright[:, :-1]) & (level | bits.moved_right(level))[:, 1:])


def _symmetric(mask: Mask) -> bool:
    voxels = mask.dense()
    return np.array_equal(voxels, voxels[:, ::-1, ::-1])
