"""The labels that each row of the vote table could truly have.

A hypothesis is a row together with one such label. The methods work on arrays with one entry for each hypothesis.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curate.grid import Array

TIE = 1e-9
"""Probabilities that differ by less than this are equal."""


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """The row and the label of each hypothesis, sorted by row and then by label. Every row may be background."""

    row: Array
    label: Array

    @staticmethod
    def of_all_labels(row_count: int, label_count: int) -> Hypotheses:
        """Let every row have any label."""
        return Hypotheses(np.repeat(np.arange(row_count), label_count), np.tile(np.arange(label_count), row_count))

    @staticmethod
    def of_voted_labels(votes: Array) -> Hypotheses:
        """Let each row have only background, or a label that somebody voted for. `votes` is indexed (rater, row)."""
        with_background = np.pad(votes.T, [(0, 0), (1, 0)])
        labels = np.sort(with_background, axis=1, kind="stable")
        is_new = np.ones(labels.shape, bool)
        is_new[:, 1:] = labels[:, 1:] != labels[:, :-1]
        return Hypotheses(np.repeat(np.arange(len(labels)), is_new.sum(axis=1)), labels[is_new].astype(np.intp))

    @cached_property
    def starts(self) -> Array:
        """The position of each row's first hypothesis, which is that of background."""
        return np.flatnonzero(self.label == 0)

    def row_sums(self, values: Array) -> Array:
        return np.bincount(self.row, values)

    def normalised(self, values: Array) -> Array:
        """Return the values, scaled so that those of each row add up to 1."""
        result: Array = values / self.row_sums(values)[self.row]
        return result

    def softmax(self, logarithms: Array) -> Array:
        """Return probabilities, from logarithms that may be off by a constant in each row."""
        return self.normalised(np.exp(logarithms - self._row_maxima(logarithms)))

    def likeliest_labels(self, probabilities: Array, keep_ties: bool = False) -> Array:
        """Return each row's likeliest label. A tie goes to the lowest, but with `keep_ties` background comes last."""
        eligible = self._is_likeliest(probabilities)
        if keep_ties:
            eligible &= self.label > 0
        no_label = self.label.max() + 1
        lowest = np.minimum.reduceat(np.where(eligible, self.label, no_label), self.starts)
        return np.where(lowest == no_label, 0, lowest)

    def wins(self, probabilities: Array) -> Array:
        """Return whether each hypothesis wins its row. Every tie goes to background, even one between structures."""
        likeliest = self._is_likeliest(probabilities)
        is_tied = self.row_sums(likeliest) > 1
        return np.where(is_tied[self.row], self.label == 0, likeliest)

    def _is_likeliest(self, probabilities: Array) -> Array:
        return probabilities >= self._row_maxima(probabilities) - TIE

    def _row_maxima(self, values: Array) -> Array:
        """Return, for each hypothesis, the largest value in its row."""
        maxima: Array = np.maximum.reduceat(values, self.starts)[self.row]
        return maxima
