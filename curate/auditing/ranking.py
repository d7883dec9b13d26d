"""Comparing raters who drew different cases: each Dice is taken as the case's ease plus the rater's skill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curate.findings import Names
from curate.grid import Array
from curate.metrics.objects import components
from curate.metrics.statistics import FEWEST_CASES, Estimate, mean_of, student

MOST_NAMED = 6
"""A verdict counts the raters of a longer list instead of naming them."""


class Difference(NamedTuple):
    """One rater's adjusted Dice minus another's."""

    estimate: Estimate = Estimate()
    separable: bool = False
    """Whether the data shows which of the two agrees better with the others."""


@dataclass(frozen=True)
class Standing:
    """Where a rater stands among those with whom shared cases link them."""

    adjusted: Estimate
    """The Dice to expect if the rater had drawn every case."""
    cases: int
    differences: dict[str, Difference]
    """The difference from each of the other raters."""

    @property
    def rank(self) -> int | None:
        """One plus the number of raters who are clearly better, or None if there are too few cases to tell."""
        return 1 + len(self._clearly(ahead=False)) if self.cases >= FEWEST_CASES else None

    def describe(self, names: Names) -> str:
        """Return the verdict in words, with raters spelled as `names` says."""
        if self.cases < FEWEST_CASES:
            return "Too few cases to compare with the other raters."
        groups = {
            "Agrees with the others better than": self._clearly(ahead=True),
            "Agrees with the others less well than": self._clearly(ahead=False),
            "Cannot be separated from": [other for other, own in self.differences.items() if not own.separable],
        }
        sentences = []
        for opening, raters in groups.items():
            if len(raters) > MOST_NAMED:
                sentences.append(f"{opening} {len(raters)} raters.")
            elif raters:
                sentences.append(f"{opening} {names.raters(*raters)}.")
        return " ".join(sentences)

    def _clearly(self, ahead: bool) -> list[str]:
        """Return the raters whom this one is clearly ahead of, or else clearly behind."""
        return [
            other
            for other, (estimate, separable) in self.differences.items()
            if separable and ((estimate.value or 0) > 0) == ahead
        ]


def standings(cases: Sequence[str], raters: Sequence[str], dice: Array, seed: int) -> dict[str, Standing]:
    """Return each rater's standing, from the case, the rater and the Dice of every rating of one structure.

    Raters are compared only if shared cases link them, directly or through other raters.
    """
    names, rater_index = np.unique(raters, return_inverse=True)
    case_index = np.unique(cases, return_inverse=True)[1]
    # In this graph both raters and cases are nodes, and each rating is an edge.
    teams = components(len(names) + len(case_index), rater_index, len(names) + case_index)[: len(names)]
    found: dict[str, Standing] = {}
    for team in np.unique(teams):
        in_team = teams[rater_index] == team
        members, column = np.unique(rater_index[in_team], return_inverse=True)
        row = np.unique(case_index[in_team], return_inverse=True)[1]
        scores = np.full((row.max() + 1, len(members)), np.nan)
        scores[row, column] = dice[in_team]
        found |= _team_standings(names[members].tolist(), scores, seed)
    return found


def _team_standings(names: list[str], scores: Array, seed: int) -> Iterator[tuple[str, Standing]]:
    """Yield the standings of linked raters, from (case, rater) scores that are NaN where there is no rating."""
    adjusted, influence = _fit(scores)
    cases = np.isfinite(scores).sum(axis=0)
    covariance = influence.T @ influence / max(len(scores) * (len(scores) - 1), 1)

    # The arrays from here on have an entry for every two raters.
    errors = np.sqrt(np.maximum(np.add.outer(covariance.diagonal(), covariance.diagonal()) - 2 * covariance, 0))
    gaps = np.subtract.outer(adjusted, adjusted)
    fewer_cases = np.minimum.outer(cases, cases)
    enough = fewer_cases >= FEWEST_CASES
    half_widths = student(fewer_cases) * errors
    # Among many pairs of equal raters some would differ by chance, so the bar rises with the number of pairs.
    pairs = max(len(names) * (len(names) - 1) // 2, 1)
    separable = enough & (np.abs(gaps) > np.nan_to_num(student(fewer_cases, pairs)) * errors + 1e-9)

    for i, name in enumerate(names):
        differences = {}
        for j, other in enumerate(names):
            if j != i:
                gap, half_width = gaps[i, j], half_widths[i, j]
                estimate = Estimate(gap, gap - half_width, gap + half_width) if enough[i, j] else Estimate(gap)
                differences[other] = Difference(estimate, bool(separable[i, j]))
        yield name, Standing(mean_of(adjusted[i] + influence[:, i], seed, int(cases[i])), int(cases[i]), differences)


def _fit(scores: Array) -> tuple[Array, Array]:
    """Fit ease and skill to (case, rater) scores with gaps, by least squares.

    Returns each rater's expected mean over all cases, and the (case, rater) influence of each case on that mean.
    """
    rated = np.isfinite(scores)
    shares, values = rated / rated.sum(axis=1, keepdims=True), np.nan_to_num(scores)
    case_means = (shares * values).sum(axis=1)
    # These are the normal equations of skill, after ease has been eliminated.
    solver = np.linalg.pinv(np.diag(rated.sum(axis=0)) - rated.T @ shares, 1e-10, hermitian=True)
    skill = solver @ (rated * (values - case_means[:, None])).sum(axis=0)
    ease = case_means - shares @ skill
    residuals = rated * (values - ease[:, None] - skill)
    # A rater's residuals understate the noise, and the more so the fewer cases they come from.
    own_cases, all_cases = rated.sum(axis=0), len(scores)
    residuals *= np.sqrt(own_cases / np.maximum(own_cases - 1, 1) * (all_cases - 1) / all_cases)
    on_skill = all_cases * residuals @ solver
    on_ease = ease - ease.mean() - on_skill @ shares.mean(axis=0)
    return ease.mean() + skill, on_ease[:, None] + on_skill
