"""The two steps of expectation maximisation over the raters' confusion matrices.

The matrices are called `theta`, as in the STAPLE paper: `theta[rater, true, voted]` is the probability that a rater
votes for one label when another is true.
"""

from collections.abc import Iterator

import numpy as np

from curate.fusion.vote_table.table import VoteTable
from curate.grid import Array

TINY = 1e-300
"""This stands in for zero where a logarithm or a quotient is taken."""

_BATCH_CELLS = 2**18
"""About this many cells are looked up at once. More would cost memory, and fewer would cost calls."""


class ConfusionModel:
    """Knows, for each hypothesis of a table, which cell of each rater's matrix it falls into.

    To a rater who did not annotate a structure it is background, so their silence is no evidence against it.
    """

    def __init__(self, table: VoteTable) -> None:
        hypotheses, label_count = table.hypotheses, table.label_count
        self.shape = (len(table.raters), label_count, label_count)
        self._labels = hypotheses.label
        # Each rater's matrix is flattened, and has a spare last cell for the slices on which they annotated nothing.
        spare_cell = label_count**2
        self._cell_count = spare_cell + 1
        self._cells = np.empty((len(table.raters), len(hypotheses.row)), np.min_scalar_type(self._cell_count))
        group = table.group_of_row[hypotheses.row]
        for rater, votes in enumerate(table.votes):
            annotated = table.annotated[:, rater]
            true_label = np.where(annotated[group, hypotheses.label], hypotheses.label, 0)
            cells = true_label * label_count + votes[hypotheses.row]
            self._cells[rater] = np.where(annotated[group, 0], cells, spare_cell)

    def counts(self, voxels: Array) -> Array:
        """Return voxel counts by (rater, true, voted), from the number of voxels for which each hypothesis holds."""
        counts = np.empty((self.shape[0], self._cell_count))
        for raters, cells in self._batches():
            flat = np.bincount(cells.reshape(-1), np.tile(voxels, len(cells)), len(cells) * self._cell_count)
            counts[raters] = flat.reshape(-1, self._cell_count)
        return counts[:, :-1].reshape(self.shape)

    def log_joint(self, theta: Array, prior: Array) -> Array:
        """Return, for each hypothesis, the logarithm of its label's prior times the probability of its row's votes."""
        log_theta = np.zeros((self.shape[0], self._cell_count))
        log_theta[:, :-1] = np.log(np.maximum(theta, TINY)).reshape(self.shape[0], -1)
        total: Array = np.log(np.maximum(prior, TINY))[self._labels]
        for raters, cells in self._batches():
            total += log_theta[raters].take(cells).sum(axis=0)
        return total

    def _batches(self) -> Iterator[tuple[slice, Array]]:
        """Yield some raters at a time, with their cells numbered as if their matrices were laid end to end."""
        size = max(_BATCH_CELLS // self._cells.shape[1], 1)
        for first in range(0, self.shape[0], size):
            cells = self._cells[first : first + size]
            yield slice(first, first + size), cells + self._cell_count * np.arange(len(cells))[:, None]


def proportions(counts: Array, axis: int = 2) -> Array:
    """Return the counts divided by their sums along an axis. Counts that are all zero stay zero."""
    result: Array = counts / np.maximum(counts.sum(axis=axis, keepdims=True), TINY)
    return result


def sensitivities(theta: Array) -> Array:
    """Return, by (rater, label), the probability of voting for a label when it is true."""
    return np.diagonal(theta, axis1=1, axis2=2)
