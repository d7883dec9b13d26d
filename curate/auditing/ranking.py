"""Comparing raters who drew different cases: each Dice is taken as the case's ease plus the rater's skill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curate.findings import Names
from curate.grid import Array
from curate.metrics.effects import teams
from curate.metrics.statistics import (
    FEWEST_PATIENTS,
    UNSEEN_SHARES,
    Estimate,
    Unseen,
    effective_number,
    margins_of_error,
    standard_errors,
    student,
    totals_by_patient,
)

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
    patients: int
    differences: dict[str, Difference]
    """The difference from each of the other raters."""

    @property
    def rank(self) -> int | None:
        """One plus the number of raters who are clearly better, or None if there are too few cases to tell."""
        return 1 + len(self._clearly(ahead=False)) if self.patients >= FEWEST_PATIENTS else None

    def describe(self, names: Names) -> str:
        """Return the verdict in words, with raters spelled as `names` says."""
        if self.patients < FEWEST_PATIENTS:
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


def standings(cases: Sequence[str], raters: Sequence[str], dice: Array, patients: Array) -> dict[str, Standing]:
    """Return each rater's standing, from the case, rater, Dice and patient of every rating of one structure.

    Raters are compared only if shared cases link them, directly or through other raters.
    """
    found: dict[str, Standing] = {}
    for team in teams(cases, raters, dice):
        found |= _team_standings(team.raters, team.values, patients[team.firsts])
    return found


def _team_standings(names: list[str], scores: Array, patients: Array) -> Iterator[tuple[str, Standing]]:
    """Yield the standings of linked raters, from (case, rater) scores that are NaN where there is no rating."""
    adjusted, case_influences = _fit(scores)
    # Both arrays have a row for each rater and a column for each patient.
    cases = totals_by_patient(np.isfinite(scores).T.astype(int), patients)[0]
    influences = totals_by_patient(case_influences.T, patients)[0] * cases.shape[1] / len(scores)
    counts = np.count_nonzero(cases, axis=1)
    # The fit leans towards a patient with many of a rater's cases, which hides part of that patient's influence.
    shares = cases / cases.sum(axis=1, keepdims=True)
    influences *= np.where(shares < 1, (1 - 1 / counts[:, None]) / np.maximum(1 - shares, 1e-9), 1).clip(min=1)
    effective = np.array([effective_number(own) for own in cases])
    # Among many pairs of equal raters some would differ by chance, so the bar rises with the number of pairs.
    pairs = max(len(names) * (len(names) - 1) // 2, 1)

    for i, name in enumerate(names):
        if counts[i] < FEWEST_PATIENTS:
            gaps = {other: Difference(Estimate(adjusted[i] - adjusted[j])) for j, other in enumerate(names) if j != i}
            yield name, Standing(Estimate(adjusted[i]), int(counts[i]), gaps)
            continue
        between, fewer = influences[i] - influences, np.maximum(np.minimum(effective[i], effective), 2)
        below, above = margins_of_error(between, fewer, Unseen())
        bars = student(fewer, pairs) * standard_errors(between) + 1e-9
        differences = {}
        for j, other in enumerate(names):
            gap = adjusted[i] - adjusted[j]
            estimate = Estimate(gap, gap - below[j], gap + above[j]) if counts[j] >= FEWEST_PATIENTS else Estimate(gap)
            if j != i:
                differences[other] = Difference(estimate, bool(estimate.excludes_zero and abs(gap) > bars[j]))
        below, above = margins_of_error(influences[i], effective[i], UNSEEN_SHARES)
        estimate = Estimate(adjusted[i], adjusted[i] - below, adjusted[i] + above)
        yield name, Standing(estimate, int(counts[i]), differences)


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
