"""Each rater's effect on a quantity, such as the logarithm of a volume, from the cases that raters share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtri

from curate.grid import Array
from curate.metrics.objects import components

_CONFIDENCE = 0.99
"""An F test must show with this confidence that the raters differ, or all their effects count as nothing."""
_WILD = 3.0
"""A value this many deviations from its fit is a slip or another object, and is pulled in to that distance."""


class Effect(NamedTuple):
    """How a rater differs from the median one of their group."""

    shrunk: float
    """The best guess, which is nearer to 0 the less the shared cases show."""
    estimate: float
    """By least squares."""
    error: float
    """The standard error of `estimate`; NaN if there are too few shared cases to tell."""
    freedom: int
    """The degrees of freedom of `error`."""
    cases: int
    group: int
    """Raters are compared only within a group, whose members shared cases link directly or through others."""


class Team(NamedTuple):
    """Raters whom shared cases link, directly or through other raters."""

    raters: list[str]
    values: Array
    """Their values as a (case, rater) table, with NaN where there is none."""
    firsts: Array
    """For each of those cases, the index of its first value in the input."""


def teams(cases: ArrayLike, raters: ArrayLike, values: Array) -> Iterator[Team]:
    """Yield the teams among values that each have a case and a rater."""
    case = np.unique(np.asarray(cases), return_inverse=True)[1]
    names, rater = np.unique(np.asarray(raters), return_inverse=True)
    # In this graph both raters and cases are nodes, and each value is an edge.
    team_of = components(len(names) + len(case), rater, len(names) + case)[rater]
    for team in np.unique(team_of):
        own = np.flatnonzero(team_of == team)
        members, column = np.unique(rater[own], return_inverse=True)
        _, firsts, row = np.unique(case[own], return_index=True, return_inverse=True)
        table = np.full((len(firsts), len(members)), np.nan)
        table[row, column] = values[own]
        yield Team(names[members].tolist(), table, own[firsts])


def rater_effects(cases: ArrayLike, raters: ArrayLike, values: Array) -> dict[str, Effect]:
    """Fit each value as its case's level plus its rater's effect. A case with one rater shows nothing."""
    _, case, per_case = np.unique(np.asarray(cases), return_inverse=True, return_counts=True)
    shared = per_case[case] > 1
    effects: dict[str, Effect] = {}
    for group, team in enumerate(teams(case[shared], np.asarray(raters)[shared], values[shared])):
        effects.update(zip(team.raters, _fit(team.values, group)))
    return effects


def _fit(table: Array, group: int) -> list[Effect]:
    """The effects in a (case, rater) table with gaps, whose raters are all linked."""
    rated = np.isfinite(table)
    shares, raters = rated / rated.sum(axis=1, keepdims=True), table.shape[1]
    information = np.diag(rated.sum(axis=0)) - rated.T @ shares
    covariance = np.linalg.pinv(information, 1e-10, hermitian=True)
    freedom = int(rated.sum()) - len(table) - (raters - 1)

    def solve(values: Array) -> tuple[Array, Array]:
        """The least-squares effects, and the residuals."""
        centred = rated * (values - (shares * values).sum(axis=1, keepdims=True))
        effects = covariance @ centred.sum(axis=0)
        return effects, centred - rated * (effects - (shares @ effects)[:, None])

    values = np.nan_to_num(table)
    _, residuals = solve(values)
    bound = _WILD * np.sqrt(np.square(residuals[rated]).mean())
    effects, residuals = solve(values - residuals + residuals.clip(-bound, bound))
    noise = np.square(residuals).sum() / freedom if freedom > 1 else np.nan

    # Empirical Bayes: the spread of true effects is what they explain beyond chance.
    explained = effects @ information @ effects
    shrunk = np.zeros(raters)
    if explained > fdtri(raters - 1, freedom, _CONFIDENCE) * (raters - 1) * noise:
        spread = (explained - (raters - 1) * noise) / np.trace(information)
        shrunk = np.linalg.solve(information + np.eye(raters) * max(noise / spread, 1e-9), information @ effects)

    # The median is the mean of the middle one or two, so each difference from it is a linear contrast.
    middle = np.argsort(effects)[(raters - 1) // 2 : raters // 2 + 1]
    contrasts = np.eye(raters) - np.isin(np.arange(raters), middle) / len(middle)
    errors = np.sqrt(
        noise * np.maximum(np.einsum("ij,jk,ik->i", contrasts, covariance, contrasts), covariance.diagonal())
    )
    columns = (shrunk - np.median(shrunk), contrasts @ effects, errors, rated.sum(axis=0))
    return [
        Effect(guess, estimate, error, freedom, cases, group)
        for guess, estimate, error, cases in zip(*(column.tolist() for column in columns))
    ]
