"""After COLLATE (Asman and Landman 2011): raters are judged only where the image is confusing."""

from dataclasses import dataclass

import numpy as np

from curate.errors import UsageError
from curate.fusion.methods.vote import TableMethod
from curate.fusion.patterns.confusion import TINY, Confusion, proportions, sensitivities
from curate.fusion.patterns.table import Table
from curate.grid import Array, Box
from curate.model import Consensus

TOLERANCE = 1e-5
MAX_ROUNDS = 1000


@dataclass(frozen=True)
class Collate(TableMethod):
    """Each voxel is either one of consensus, where nobody errs, or one of confusion, where the matrices apply."""

    margin: int = 20
    """The rows and columns of background around the masks that count."""

    def __post_init__(self) -> None:
        if self.margin < 0:
            raise UsageError(f"collate's margin cannot be negative, as {self.margin} is.")

    def fuse_table(self, table: Table) -> dict[str, Consensus]:
        chances, theta = collate(table, self.margin)
        return table.decide(chances, sensitivities(theta))


def collate(table: Table, margin: int) -> tuple[Array, Array]:
    """The posterior of each of the table's options, and the confusion matrices."""
    confusion, options = Confusion(table), table.options
    counts = table.counts(Box.around(table.boxes).grown((0, margin, margin)))[options.row]
    all_said = (options.row < table.unanimous) & (options.label == options.row % table.labels)

    def by_label(chances: Array) -> Array:
        return np.bincount(options.label, counts * chances, table.labels)

    confused = table.shares()
    # Few voxels are confusing, and on few a label can take on another's meaning. So it must have been given.
    barred = np.where((confused == 0) & (options.row >= table.unanimous), -np.inf, 0)
    confusion_prior = consensus_prior = by_label(confused) / 2
    theta = np.full(confusion.shape, np.inf)
    for _ in range(MAX_ROUNDS):
        before, theta = theta, proportions(confusion.tallies(counts * confused))
        if_confused = confusion.evidence(theta, confusion_prior)
        if_agreed = np.where(all_said, np.log(np.maximum(consensus_prior, TINY))[options.label], -np.inf)
        either = np.logaddexp(if_confused, if_agreed)
        chances = options.softmax(either + barred)
        confused = chances * np.exp(if_confused - either)
        confusion_prior, consensus_prior = by_label(confused), by_label(chances - confused)
        if np.abs(theta - before).max() <= TOLERANCE:
            break
    return chances, theta
