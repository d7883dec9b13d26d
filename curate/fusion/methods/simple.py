"""After SIMPLE (Langerak et al. 2010), which votes again and again without the raters who agree least."""

from dataclasses import dataclass

import numpy as np

from curate.fusion.methods.vote import TableMethod
from curate.fusion.vote_table.hypotheses import TIE
from curate.fusion.vote_table.table import VoteTable
from curate.grid import Array
from curate.metrics.overlap import dice_of_counts
from curate.model import Consensus

FEWEST_RATERS = 3
"""This many raters are always kept, so that there is still a majority."""
RECONSIDERING_ROUNDS = 3
"""For this many rounds after the first, a dropped rater may return. After that they may not, so that the vote ends."""
MAX_ROUNDS = 100
DROPPED_WEIGHT = 1e-12
"""A dropped rater keeps this weight, which decides only the slices that no other rater annotated."""


@dataclass(frozen=True)
class Simple(TableMethod):
    """Raters are scored, dropped and weighted for each structure on its own."""

    def fuse_table(self, table: VoteTable) -> dict[str, Consensus]:
        # These arrays are all indexed (rater, label).
        annotated = kept = table.annotated.any(axis=0)
        weights = np.ones(annotated.shape)
        for round_number in range(MAX_ROUNDS):
            winners = table.hypotheses.likeliest_labels(table.shares(weights + DROPPED_WEIGHT))
            scores = _agreement(table, winners)
            eligible = annotated if round_number <= RECONSIDERING_ROUNDS else kept
            kept = np.column_stack([_raters_to_keep(*for_label) for for_label in zip(scores.T, kept.T, eligible.T)])
            previous, weights = weights, np.where(kept, scores, 0)
            if np.array_equal(weights, previous):
                break
        return table.decide(table.shares(weights + DROPPED_WEIGHT), weights)


def _agreement(table: VoteTable, winners: Array) -> Array:
    """Return, by (rater, label), the Dice with the rows' winning labels on the slices that the rater annotated."""
    group_count, label_count, voxels = len(table.annotated), table.label_count, table.marked_counts
    won_by_group = np.bincount(table.group_of_row * label_count + winners, voxels, group_count * label_count)
    won = (won_by_group.reshape(group_count, 1, label_count) * table.annotated).sum(axis=0)
    drawn = np.stack([np.bincount(votes, voxels, label_count) for votes in table.votes])
    shared = np.stack([np.bincount(votes, voxels * (votes == winners), label_count) for votes in table.votes])
    # A rater who drew nothing agrees fully with an empty result.
    return np.nan_to_num(dice_of_counts(shared, drawn, won), nan=1.0)


def _raters_to_keep(scores: Array, kept: Array, eligible: Array) -> Array:
    """Return the eligible raters who are among the best few, or within a standard deviation of the kept ones' mean."""
    near_the_mean = scores[kept].mean() - scores[kept].std()
    among_the_best = np.sort(scores[eligible])[-FEWEST_RATERS:][0]
    chosen: Array = eligible & (scores >= min(near_the_mean, among_the_best) - TIE)
    return chosen
