"""Comparing raters who drew different cases: each Dice is taken as the case's ease plus the rater's skill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from curate.grid import Array
from curate.metrics.objects import components
from curate.metrics.statistics import FEWEST_CASES, Estimate, mean_of, student
from curate.text import named


@dataclass(frozen=True)
class Standing:
    adjusted: Estimate
    rank: int | None
    verdict: str
    differences: dict[str, tuple[Estimate, bool]]
    """From each comparable rater, and whether the data separates the two."""


def standings(cases: Sequence[str], raters: Sequence[str], dice: Array, seed: int) -> dict[str, Standing]:
    """From one structure's ratings. Raters are compared only if shared cases link them, directly or through others."""
    names, rater = np.unique(raters, return_inverse=True)
    case = np.unique(cases, return_inverse=True)[1]
    groups = components(len(names) + len(case), rater, len(names) + case)[: len(names)]
    found: dict[str, Standing] = {}
    for group in np.unique(groups):
        own = groups[rater] == group
        members, member = np.unique(rater[own], return_inverse=True)
        row = np.unique(case[own], return_inverse=True)[1]
        scores = np.full((row.max() + 1, len(members)), np.nan)
        scores[row, member] = dice[own]
        found |= _standings(names[members].tolist(), scores, seed)
    return found


def _standings(names: list[str], scores: Array, seed: int) -> Iterator[tuple[str, Standing]]:
    adjusted, influence = _fitted(scores)
    cases = np.isfinite(scores).sum(axis=0)
    covariance = influence.T @ influence / max(len(scores) * (len(scores) - 1), 1)
    errors = np.sqrt(np.maximum(np.add.outer(covariance.diagonal(), covariance.diagonal()) - 2 * covariance, 0))
    gaps, support = np.subtract.outer(adjusted, adjusted), np.minimum.outer(cases, cases)
    enough = support >= FEWEST_CASES
    # Of many pairs of equal raters some would differ by chance, so the bar rises with their number.
    pairs = max(len(names) * (len(names) - 1) // 2, 1)
    separable = enough & (np.abs(gaps) > np.nan_to_num(student(support, pairs)) * errors + 1e-9)
    reach = student(support) * errors
    for i, name in enumerate(names):
        differences = {
            other: (
                Estimate(gaps[i, j], *(gaps[i, j] + sign * reach[i, j] for sign in (-1, 1) if enough[i, j])),
                separable[i, j],
            )
            for j, other in enumerate(names)
            if j != i
        }
        better, worse = ([names[j] for j in np.flatnonzero(separable[i] & (sign * gaps[i] > 0))] for sign in (-1, 1))
        tied = [other for other, (_, apart) in differences.items() if not apart]
        estimate = mean_of(adjusted[i] + influence[:, i], seed, int(cases[i]))
        if cases[i] < FEWEST_CASES:
            yield name, Standing(estimate, None, "Too few cases to compare with the other raters.", differences)
        else:
            yield name, Standing(estimate, 1 + len(better), _verdict(better, worse, tied), differences)


def _fitted(scores: Array) -> tuple[Array, Array]:
    """Least squares on (case, rater) scores with gaps: each rater's mean over all cases, and each case's pull on it."""
    rated = np.isfinite(scores)
    shares, values = rated / rated.sum(axis=1, keepdims=True), np.nan_to_num(scores)
    means = (shares * values).sum(axis=1)
    solver = np.linalg.pinv(np.diag(rated.sum(axis=0)) - rated.T @ shares, 1e-10, hermitian=True)
    skill = solver @ (rated * (values - means[:, None])).sum(axis=0)
    ease = means - shares @ skill
    residuals = rated * (values - ease[:, None] - skill)
    # A rater's residuals understate the noise, and the more so the fewer cases they come from.
    cases, total = rated.sum(axis=0), len(scores)
    residuals *= np.sqrt(cases / np.maximum(cases - 1, 1) * (total - 1) / total)
    pull = total * residuals @ solver
    return ease.mean() + skill, (ease - ease.mean() - pull @ shares.mean(axis=0))[:, None] + pull


def _verdict(better: list[str], worse: list[str], tied: list[str]) -> str:
    parts = {
        "Agrees with the others better than {}.": worse,
        "Agrees with the others less well than {}.": better,
        "Cannot be separated from {}.": tied,
    }
    return " ".join(
        text.format(named(*raters) if len(raters) <= 6 else f"{len(raters)} raters")
        for text, raters in parts.items()
        if raters
    )
