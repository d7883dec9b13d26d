"""STAPLE (Warfield, Zou and Wells 2004), with the start, prior and stopping rule of ITK's filters."""

from dataclasses import dataclass

import numpy as np

from curate.fusion.methods.vote import TableMethod
from curate.fusion.patterns.confusion import MAX_ROUNDS, Confusion, proportions, sensitivities
from curate.fusion.patterns.table import Table
from curate.grid import Array
from curate.model import Consensus


@dataclass(frozen=True)
class Staple(TableMethod):
    """Estimates the labels and each rater's confusion matrix in turn, over the whole image."""

    def fuse_table(self, table: Table) -> dict[str, Consensus]:
        chances, theta = staple(table)
        return table.decide(chances, sensitivities(theta))


def staple(table: Table) -> tuple[Array, Array]:
    """The posterior of each of the table's options, and the confusion matrices."""
    confusion, options = Confusion(table), table.options
    counts = table.counts(table.panel.grid.box)[options.row]
    chances = table.shares()
    prior = np.bincount(options.label, counts * chances, table.labels)
    tolerance = 1e-7
    if table.labels > 2:
        # ITK's multi-label filter starts from how often each label has the majority where a rater said another.
        wins = confusion.tallies(counts * options.won(chances))
        chances, tolerance = options.softmax(confusion.evidence(proportions(wins, axis=1), prior)), 1e-5
    theta = np.full(confusion.shape, np.inf)
    for _ in range(MAX_ROUNDS):
        before, theta = theta, proportions(confusion.tallies(counts * chances))
        chances = options.softmax(confusion.evidence(theta, prior))
        if np.abs(theta - before).max() <= tolerance:
            break
    return chances, theta
