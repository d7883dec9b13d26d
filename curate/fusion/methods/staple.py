"""STAPLE (Warfield, Zou and Wells 2004), with the start, prior and stopping rule of ITK's filters."""

from dataclasses import dataclass

import numpy as np

from curate.fusion.methods.vote import TableMethod
from curate.fusion.vote_table.confusion import ConfusionModel, proportions, sensitivities
from curate.fusion.vote_table.table import VoteTable
from curate.grid import Array
from curate.model import Consensus

BINARY_TOLERANCE, MULTI_LABEL_TOLERANCE = 1e-7, 1e-5
"""The estimate has converged when no entry of a confusion matrix changes by more, as in ITK's two filters."""
MAX_ROUNDS = 20_000


@dataclass(frozen=True)
class Staple(TableMethod):
    """Estimates the labels and each rater's confusion matrix in turn, over the whole image."""

    def fuse_table(self, table: VoteTable) -> dict[str, Consensus]:
        posterior, theta = staple(table)
        return table.decide(posterior, sensitivities(theta))


def staple(table: VoteTable) -> tuple[Array, Array]:
    """Return the posterior of each of the table's hypotheses, and the raters' confusion matrices."""
    confusion, hypotheses = ConfusionModel(table), table.hypotheses
    voxels = table.counts(table.panel.grid.box)[hypotheses.row]
    posterior = table.shares()
    prior = np.bincount(hypotheses.label, voxels * posterior, table.label_count)
    tolerance = BINARY_TOLERANCE
    if table.label_count > 2:
        # ITK's multi-label filter starts from how often each label has the majority where a rater voted for another.
        majorities = confusion.counts(voxels * hypotheses.wins(posterior))
        posterior = hypotheses.softmax(confusion.log_joint(proportions(majorities, axis=1), prior))
        tolerance = MULTI_LABEL_TOLERANCE
    previous = np.full(confusion.shape, np.inf)
    for _ in range(MAX_ROUNDS):
        theta = proportions(confusion.counts(voxels * posterior))
        posterior = hypotheses.softmax(confusion.log_joint(theta, prior))
        if np.abs(theta - previous).max() <= tolerance:
            break
        previous = theta
    return posterior, theta
