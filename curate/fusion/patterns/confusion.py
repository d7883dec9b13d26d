"""The two steps of expectation maximisation over raters' confusion matrices, on the table of vote tuples."""

from collections.abc import Iterator

import numpy as np

from curate.fusion.patterns.table import Table
from curate.grid import Array

MAX_ROUNDS = 20_000
TINY = 1e-300


class Confusion:
    """`theta[rater, true, said]` is the chance that a rater says one label when another is true.

    To a rater who did not annotate a structure, it is background, so their silence is no evidence against it.
    """

    def __init__(self, table: Table) -> None:
        options, labels = table.options, table.labels
        self.shape = (len(table.raters), labels, labels)
        # Each rater's matrix is flat, with a spare last cell for the slices on which they annotated nothing.
        self._width = labels**2 + 1
        self._cells = np.empty((len(table.raters), len(options.row)), np.min_scalar_type(self._width))
        coverage = table.coverage[options.row]
        for rater, said in enumerate(table.said):
            annotated_slices = table.annotated_slices[:, rater]
            cells = options.label * annotated_slices[coverage, options.label] * labels + said[options.row]
            self._cells[rater] = np.where(annotated_slices[coverage, 0], cells, labels**2)
        self._options = options

    def tallies(self, mass: Array) -> Array:
        """Voxels by (rater, true, said), from the number of voxels for which each option is true."""
        found = np.empty((self.shape[0], self._width))
        for group, cells in self._groups():
            own = np.bincount(cells.reshape(-1), np.tile(mass, len(cells)), len(cells) * self._width)
            found[group] = own.reshape(-1, self._width)
        return found[:, :-1].reshape(self.shape)

    def evidence(self, theta: Array, prior: Array) -> Array:
        """The logarithm of each option's prior times the chance of its row's votes."""
        logs = np.zeros((self.shape[0], self._width))
        logs[:, :-1] = np.log(np.maximum(theta, TINY)).reshape(self.shape[0], -1)
        total: Array = np.log(np.maximum(prior, TINY))[self._options.label]
        for group, cells in self._groups():
            total += logs[group].take(cells).sum(axis=0)
        return total

    def _groups(self) -> Iterator[tuple[slice, Array]]:
        """All raters at once if the table is small, which saves calls; a few at a time if not, which saves memory."""
        size = max(2**18 // self._cells.shape[1], 1)
        for first in range(0, self.shape[0], size):
            cells = self._cells[first : first + size]
            yield slice(first, first + size), cells + self._width * np.arange(len(cells))[:, None]


def proportions(tallies: Array, axis: int = 2) -> Array:
    """Zero where there is nothing to divide."""
    result: Array = tallies / np.maximum(tallies.sum(axis=axis, keepdims=True), TINY)
    return result


def sensitivities(theta: Array) -> Array:
    """(rater, label)."""
    return np.diagonal(theta, axis1=1, axis2=2)
