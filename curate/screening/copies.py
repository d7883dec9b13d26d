"""Masks that share too much of their outline, voxel for voxel, to have been drawn apart.

Dice cannot tell: careful raters reach 0.98 on a large organ, and a copy with one lobe redrawn falls below that.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from curate.grid import Array
from curate.mask import Mask
from curate.metrics import bits
from curate.votes.counts import VoteCounts

ALIKE = 0.6
"""The Dice below which outlines are not even compared."""
RELATED = 0.3
"""The Dice from which another rater's mask shows how much outline is shared by chance."""
TURNS, MANY_TURNS = 20, 40
"""Shared turns of the outline, without which it is too tiny or too plain to be evidence."""


class Copies(NamedTuple):
    members: list[int]
    """The one that counts comes first."""
    share: float
    """How much of their outline they have in common."""
    chance: float | None
    """The most that any of them shares with another rater."""


def find_copies(vote_counts: VoteCounts) -> list[Copies]:
    alike = np.triu(vote_counts.dice >= ALIKE, 1)
    if not alike.any():
        return []
    box = vote_counts.box.grown((0, 1, 1)) & vote_counts.grid.box
    edges = [bits.edges(vote.mask, box) for vote in vote_counts.votes]
    lengths = vote_counts.counts(edges)
    share = np.eye(len(edges))
    for i, j in np.argwhere(np.triu(vote_counts.dice >= RELATED, 1)):
        share[i, j] = share[j, i] = bits.count(edges[i] & edges[j]) / max(min(lengths[i, j], lengths[j, i]), 1)

    # Join the closest pairs first, and judge each group as it forms.
    group_of = {index: frozenset([index]) for index in range(len(edges))}
    found: dict[frozenset[int], Copies] = {}
    for i, j in sorted(np.argwhere(alike & (share >= 0.5)).tolist(), key=lambda pair: -share[pair[0], pair[1]]):
        if j in group_of[i]:
            continue
        group = group_of[i] | group_of[j]
        group_of |= dict.fromkeys(group, group)
        differing = vote_counts.sizes[i, j] + vote_counts.sizes[j, i] - 2 * vote_counts.shared[i, j]
        gap = differing / max((1 - share[i, j]) * min(lengths[i, j], lengths[j, i]), 1)
        if copies := _judged(vote_counts, sorted(group), share, float(share[i, j]), _turns(edges[i] & edges[j]), gap):
            found = {members: own for members, own in found.items() if not members < group} | {group: copies}
    return list(found.values())


def _judged(
    vote_counts: VoteCounts, members: list[int], shares: Array, share: float, turns: int, gap: float
) -> Copies | None:
    """`gap` is how many voxels apart the outlines run, on average, where they do not coincide."""
    rest = [i for i in range(len(shares)) if i not in members and (vote_counts.dice[i, members] >= RELATED).any()]
    chance = float(shares[np.ix_(members, rest)].max()) if rest else None
    if chance is not None and chance >= share:
        return None
    if chance is None or len(members) > max(len(rest), 2):
        # Most raters agree, which an easy structure or a shape tool explains as well.
        masks = [vote_counts.votes[i].mask for i in members]
        close = all(a == b for a, b in combinations(masks, 2)) or (len(members) == 2 and share >= 0.85)
        copied = close and turns >= MANY_TURNS and not _symmetric(masks[0])
    else:
        lightly_edited = share >= 0.82 and 1 - share <= (1 - chance) / 2 and turns >= TURNS
        # Two careful raters may coincide on half of a sharp edge, but then the other half is only a voxel apart.
        partly_redrawn = share >= 4 * chance and turns >= MANY_TURNS and (share >= 0.75 or gap >= 2)
        copied = lightly_edited or partly_redrawn
    if not copied:
        return None
    ranked = sorted(
        members, key=lambda i: (-vote_counts.annotated_slices[i].sum(), -np.nansum(vote_counts.dice[i, rest]))
    )
    return Copies(ranked, share, chance)


def _turns(edges: Array) -> int:
    """The voxel corners at which an upright edge meets a level one."""
    upright, level = edges[:, 0], edges[:, 1]
    return bits.count((upright[:, 1:] | upright[:, :-1]) & (level | bits.moved_right(level))[:, 1:])


def _symmetric(mask: Mask) -> bool:
    voxels = mask.dense()
    return np.array_equal(voxels, voxels[:, ::-1, ::-1])
