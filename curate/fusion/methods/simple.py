"""After SIMPLE (Langerak et al. 2010): vote again and again, without the raters who agree least with the result."""

from dataclasses import dataclass

import numpy as np

from curate.fusion.methods.vote import TableMethod
from curate.fusion.patterns.options import TIE
from curate.fusion.patterns.table import Table
from curate.grid import Array
from curate.model import Consensus

FEWEST_RATERS = 3
ROUNDS_OF_RETURN = 3
MAX_ROUNDS = 100
LAST_RESORT = 1e-12
"""A dropped rater's weight, which decides only slices that no other rater annotated."""


@dataclass(frozen=True)
class Simple(TableMethod):
    """Raters are scored, dropped and weighted for each structure on its own."""

    def fuse_table(self, table: Table) -> dict[str, Consensus]:
        annotated = kept = table.annotated_slices.max(axis=0)
        weights = np.ones(annotated.shape)
        for turn in range(MAX_ROUNDS):
            scores = _dice(table, table.options.best(table.shares(weights + LAST_RESORT)))
            pool = annotated if turn <= ROUNDS_OF_RETURN else kept
            kept = np.column_stack([_keep(*own) for own in zip(scores.T, kept.T, pool.T)])
            before, weights = weights, scores * kept
            if np.array_equal(weights, before):
                break
        return table.decide(table.shares(weights + LAST_RESORT), weights)


def _dice(table: Table, winners: Array) -> Array:
    """(rater, label): against the winning labels, on the slices that the rater annotated."""
    coverages, labels = len(table.annotated_slices), table.labels
    won = np.bincount(table.coverage * labels + winners, table.marked, coverages * labels).reshape(-1, 1, labels)
    drawn = np.stack([np.bincount(said, table.marked, labels) for said in table.said])
    shared = np.stack([np.bincount(said, table.marked * (said == winners), labels) for said in table.said])
    sizes = drawn + (won * table.annotated_slices).sum(axis=0)
    scores: Array = np.divide(2 * shared, sizes, out=np.ones(sizes.shape), where=sizes > 0)
    return scores


def _keep(scores: Array, kept: Array, pool: Array) -> Array:
    """Those of the pool who are within a standard deviation of the mean of the kept, or among the best few."""
    bar = min(scores[kept].mean() - scores[kept].std(), np.sort(scores[pool])[-FEWEST_RATERS:][0])
    chosen: Array = pool & (scores >= bar - TIE)
    return chosen
