"""Whether a mask can be computed from the other masks of its case, as a majority, a union or STAPLE can."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from curate.grid import Array, Box
from curate.mask import Mask, count_bits
from curate.metrics import bits

_MAX_VOXELS = 2**21
"""A larger box is judged by evenly spaced rows."""

_MAX_SOURCES = 60
"""Each other mask takes one bit of a 64-bit vote pattern."""

_VOXELS_A_PATTERN = 4
"""With fewer disputed voxels for each vote pattern, any mask would seem to follow from the patterns."""

_MAX_PATTERNS = 1024

_SAME_EDGE = 0.95
"""Masks that have this share of their edge in the very same place were not drawn independently."""

_EXACT = 0.1, 0.03
_NEARLY = 0.6, 0.25
"""Bounds on the voxels that no vote explains: as a share of the difference from the most similar other mask, and of
the mask's edge. On public panels of three and of six, about one real mask in twenty leaves 0.6 of the first or less."""

_SIMILAR = 0.35
"""Beside a mask that differs by less than this share of its size, the first bound is enough."""


class Derivation(StrEnum):
    """How far a mask follows from the others."""

    UNKNOWN = "unknown"
    """Too few other masks overlap it, or all are edits of one start, of which an unedited copy is their vote too."""
    INDEPENDENT = "independent"
    NEARLY = "nearly"
    """It is closer to a vote of the others than a person would be, as a smoothed consensus is."""
    EXACT = "exact"


def derivation(mask: Mask, others: Sequence[Mask]) -> Derivation:
    """Return how far some vote among `others` gives `mask`. Copies of it, and masks that miss it, have no say."""
    sources = [other for other in dict.fromkeys(others) if other != mask and other.overlap(mask)][:_MAX_SOURCES]
    if len(sources) < 2:
        return Derivation.UNKNOWN
    box = Box.around(one.box for one in (mask, *sources))
    rows = np.stack([_rows(one, box) for one in (mask, *sources)])
    crossings, *others_crossings = rows ^ bits.moved_right(rows)
    # Rows cross about half of an edge.
    edge = 2 * count_bits(crossings)
    nearest = min(count_bits(rows[0] ^ other) for other in rows[1:])
    share_a_start = all(_share_an_edge(crossings, other) for other in others_crossings)
    if not edge or not nearest or share_a_start:
        return Derivation.UNKNOWN

    patterns, inside, outside = _vote_patterns(rows)
    unexplained = _missed_by_counting(patterns, inside, outside)
    disputed = int((inside + outside).sum() - (inside + outside).max())
    if len(patterns) <= min(_MAX_PATTERNS, disputed / _VOXELS_A_PATTERN):
        unexplained = min(unexplained, _missed_by_patterns(patterns, inside, outside))
    if unexplained <= _EXACT[0] * nearest and unexplained <= _EXACT[1] * edge:
        return Derivation.EXACT
    has_a_similar_source = nearest <= _SIMILAR * count_bits(rows[0])
    if unexplained <= _NEARLY[0] * nearest and (has_a_similar_source or unexplained <= _NEARLY[1] * edge):
        return Derivation.NEARLY
    return Derivation.INDEPENDENT


def _rows(mask: Mask, box: Box) -> Array:
    """Return evenly spaced rows of the mask on a box, as one two-dimensional array of packed bits."""
    # A spare column holds the place where a row leaves a mask at the edge of the box.
    packed = mask.packed(Box(box.start, (*box.stop[:2], box.stop[2] + 1)))
    step = -(-box.size // _MAX_VOXELS)
    return packed.reshape(-1, packed.shape[2])[::step]


def _share_an_edge(first: Array, second: Array) -> bool:
    return count_bits(first & second) >= _SAME_EDGE * min(count_bits(first), count_bits(second))


def _vote_patterns(rows: Array) -> tuple[Array, Array, Array]:
    """Return each pattern of the later masks' votes, and its marked voxels inside and outside the first mask."""
    by_all = np.bitwise_and.reduce(rows)
    disputed = np.bitwise_or.reduce(rows) ^ by_all
    # Only the thin band of disputed voxels is unpacked.
    bytes_ = np.flatnonzero(disputed)
    votes = np.zeros(8 * len(bytes_), np.min_scalar_type(2 ** len(rows) - 1))
    for one in rows[::-1]:
        votes += votes + np.unpackbits(one.take(bytes_) & disputed.take(bytes_))
    # The lowest bit is the first mask's. Undisputed voxels have no bit here, and those of all masks are added.
    found, counts = np.unique_counts(votes[votes > 0])
    found, counts = np.append(found.astype(np.int64), 2 ** len(rows) - 1), np.append(counts, count_bits(by_all))
    patterns, pattern_of = np.unique(found >> 1, return_inverse=True)
    inside, outside = (np.bincount(pattern_of, counts * (found & 1 == side)).astype(int) for side in (1, 0))
    seen = inside + outside > 0
    return patterns[seen], inside[seen], outside[seen]


def _missed_by_counting(patterns: Array, inside: Array, outside: Array) -> int:
    """Return the voxels that the best rule of the form "at least k masks" gets wrong."""
    counts = np.bitwise_count(patterns)
    least = range(1, int(counts.max()) + 2)
    return min(int(inside[counts < k].sum() + outside[counts >= k].sum()) for k in least)


def _missed_by_patterns(patterns: Array, inside: Array, outside: Array) -> int:
    """Return the voxels that a rule gets wrong which may weigh the masks, but in which no vote ever counts against.

    Without that limit a rater would follow from the others together with their union and their intersection.
    """
    is_taken = (inside > outside) & (patterns != 0)
    taken = patterns[is_taken]
    holds_a_taken_one = ((patterns[:, None] & taken) == taken).any(axis=1)
    return int(outside[holds_a_taken_one].sum() + inside[~holds_a_taken_one].sum())
