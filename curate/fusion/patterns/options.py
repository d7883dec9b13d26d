"""The labels that each row of the vote table could have. Methods work on arrays with an entry for each option."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curate.grid import Array

TIE = 1e-9
"""Probabilities this close are equal."""


@dataclass(frozen=True, eq=False)
class Options:
    """Sorted by row and then label. Background is an option of every row."""

    row: Array
    label: Array

    @staticmethod
    def every(rows: int, labels: int) -> Options:
        return Options(np.repeat(np.arange(rows), labels), np.tile(np.arange(labels), rows))

    @staticmethod
    def given(said: Array) -> Options:
        """Only the labels in each row's votes, which are (rater, row)."""
        labels = np.sort(np.pad(said.T, [(0, 0), (1, 0)]), axis=1, kind="stable")
        new = np.ones(labels.shape, bool)
        new[:, 1:] = labels[:, 1:] != labels[:, :-1]
        return Options(np.repeat(np.arange(len(labels)), new.sum(axis=1)), labels[new].astype(np.intp))

    @cached_property
    def starts(self) -> Array:
        return np.flatnonzero(self.label == 0)

    def totals(self, values: Array) -> Array:
        """By row."""
        return np.bincount(self.row, values)

    def normalised(self, values: Array) -> Array:
        result: Array = values / self.totals(values)[self.row]
        return result

    def softmax(self, logarithms: Array) -> Array:
        return self.normalised(np.exp(logarithms - self._largest(logarithms)))

    def best(self, chances: Array, keep_ties: bool = False) -> Array:
        """Each row's likeliest label. Of tied labels the first wins; background comes last if ties are kept."""
        last = self.label.max() + 1
        top = (chances >= self._largest(chances) - TIE) & ((self.label > 0) | (not keep_ties))
        best: Array = np.minimum.reduceat(np.where(top, self.label, last), self.starts) % last
        return best

    def won(self, chances: Array) -> Array:
        """Whether each option is its row's likeliest, with every tie going to background."""
        top = chances >= self._largest(chances) - TIE
        return np.where((self.totals(top) > 1)[self.row], self.label == 0, top)

    def _largest(self, values: Array) -> Array:
        largest: Array = np.maximum.reduceat(values, self.starts)[self.row]
        return largest
