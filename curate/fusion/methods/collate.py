"""After COLLATE (Asman and Landman 2011), which judges raters only where the image is confusing."""

from dataclasses import dataclass

import numpy as np

from curate.errors import UsageError
from curate.fusion.methods.vote import TableMethod
from curate.fusion.vote_table.confusion import TINY, ConfusionModel, proportions, sensitivities
from curate.fusion.vote_table.table import VoteTable
from curate.grid import Array, Box
from curate.model import Consensus

TOLERANCE = 1e-5
"""The estimate has converged when no entry of a confusion matrix changes by more than this."""
MAX_ROUNDS = 1000


@dataclass(frozen=True)
class Collate(TableMethod):
    """Each voxel is either obvious, so that nobody errs, or confusing, so that the confusion matrices apply."""

    margin: int = 20
    """How many rows and columns of background around the masks are counted."""

    def __post_init__(self) -> None:
        if self.margin < 0:
            raise UsageError(f"collate's margin cannot be negative, as {self.margin} is.")

    def fuse_table(self, table: VoteTable) -> dict[str, Consensus]:
        posterior, theta = collate(table, self.margin)
        return table.decide(posterior, sensitivities(theta))


def collate(table: VoteTable, margin: int) -> tuple[Array, Array]:
    """Return the posterior of each of the table's hypotheses, and the raters' confusion matrices."""
    confusion, hypotheses = ConfusionModel(table), table.hypotheses
    voxels = table.counts(Box.around(table.boxes).grown((0, margin, margin)))[hypotheses.row]
    is_disputed = hypotheses.row >= table.first_disputed_row
    may_be_obvious = ~is_disputed & (hypotheses.label == hypotheses.row % table.label_count)

    def voxels_by_label(probabilities: Array) -> Array:
        return np.bincount(hypotheses.label, voxels * probabilities, table.label_count)

    # `confusing` is the probability that a hypothesis holds and that its voxels are confusing.
    confusing = table.shares()
    # Few voxels are confusing, and on so few a label can take on another's meaning. So only a voted label may win.
    log_allowed = np.where(is_disputed & (confusing == 0), -np.inf, 0)
    confusing_prior = obvious_prior = voxels_by_label(confusing) / 2
    previous = np.full(confusion.shape, np.inf)
    for _ in range(MAX_ROUNDS):
        theta = proportions(confusion.counts(voxels * confusing))
        log_if_confusing = confusion.log_joint(theta, confusing_prior)
        log_if_obvious = np.where(may_be_obvious, np.log(np.maximum(obvious_prior, TINY))[hypotheses.label], -np.inf)
        log_either = np.logaddexp(log_if_confusing, log_if_obvious)
        posterior = hypotheses.softmax(log_either + log_allowed)
        confusing = posterior * np.exp(log_if_confusing - log_either)
        confusing_prior, obvious_prior = voxels_by_label(confusing), voxels_by_label(posterior - confusing)
        if np.abs(theta - previous).max() <= TOLERANCE:
            break
        previous = theta
    return posterior, theta
