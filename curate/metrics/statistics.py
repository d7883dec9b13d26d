"""Every interval and test that curate reports.

An interval is a 95% interval over patients. It starts from Student's, which is too narrow for ten cases: agreement has
a long tail of bad cases, and a small cohort has often met none of them. So each end also allows for cases that lie
further out than any seen, in as large a share as the cohort could have missed. That share is 31% with ten patients and
3.6% with a hundred, so the interval tends to Student's. `benchmarks/intervals.py` measures how often it holds.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from curate.grid import Array
from curate.metrics.registry import Direction, Measure, Unit

LEVEL = 0.05
"""How often an interval may miss, or a test find a difference that is not there."""
FEWEST_PATIENTS = 3
"""Fewer give no interval. A case that names no patient counts as one."""
POWER = 0.8
"""The chance of a decision with which `cases_to_decide` plans."""
MOST_PLANNED_CASES = 10_000
LIMIT_OF_AGREEMENT = 1.96
"""Bland and Altman's limits lie this many standard deviations from the mean difference."""
LARGEST_EXPONENT = 50
"""An interval on a logarithmic scale is cut here on its way back, so that it stays finite."""


class Estimate(NamedTuple):
    """A value and the ends of its interval. What the data cannot give is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def columns(self, name: str, least: float = -math.inf, most: float = math.inf) -> dict[str, float | None]:
        """Return the columns `name`, `name_low` and `name_high` of a table, kept within the given bounds."""
        clipped = (None if end is None else min(max(end, least), most) for end in self)
        return dict(zip((name, f"{name}_low", f"{name}_high"), clipped))

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)

    def minus(self, other: Estimate) -> Estimate:
        """Return the difference from an independent estimate, whose uncertainty adds on the opposite side."""
        if self.value is None or other.value is None:
            return Estimate()
        difference = self.value - other.value
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return Estimate(difference)
        below = math.hypot(self.value - self.low, other.high - other.value)
        above = math.hypot(self.high - self.value, other.value - other.low)
        return Estimate(difference, difference - below, difference + above)


class Unseen(NamedTuple):
    """How far from the mean the cases may lie that a cohort has not met. The defaults suit a difference or a bias."""

    below: float = 1.5
    """As a multiple of the distance to the lowest case that was seen."""
    above: float = 1.5
    """As a multiple of the distance to the highest."""
    of_mean: float = 0
    """This multiple of the mean is added above."""
    further: float = 0
    """This distance is added on both sides."""
    jump: float = 0
    """This is added on both sides if all cases have one value, and part of it if some do.

    Ten cases in which no lesion was missed have no spread, and yet the next case may miss one.
    """


ERROR_GROWTH = 2
"""An error without an upper bound, such as a distance, may exceed the worst seen by this many times its mean."""
LARGER_CASE = 2
"""An unseen case may be this many times as large as the largest that was seen."""
UNSEEN_SHARES = Unseen(below=2, above=1)
"""For agreement from 0 to 1, where the bad cases lie below and the good ones have little room."""
UNSEEN_COUNTS = Unseen(below=3, above=1.5)
"""For a share of objects, where one unseen patient may have many of them and so weigh more."""


def unseen_values(measure: Measure) -> Unseen:
    """Return how far out a measure's unseen cases may lie: further on the side where masks are worse."""
    if measure.direction is Direction.HIGHER:
        return _with_jumps(UNSEEN_SHARES, measure)
    if measure.direction is Direction.LOWER:
        return Unseen(below=1, above=2, of_mean=ERROR_GROWTH)
    return Unseen()


def _with_jumps(unseen: Unseen, measure: Measure) -> Unseen:
    """Return `unseen` with an allowance for a measure that is ideal in most cases, and falls far in the rest."""
    if measure.by_object:
        return unseen._replace(jump=1)
    if measure.uses_tolerance and measure.unit is Unit.SHARE:
        # Within the tolerance all outlines score alike, so their spread says little about one that lies outside it.
        return unseen._replace(further=0.1, jump=0.1)
    return unseen


def student(cases: ArrayLike, comparisons: int = 1) -> Array:
    """Return how many standard errors give 95% confidence, in all of that many comparisons at once."""
    from scipy.special import stdtrit

    errors: Array = stdtrit(np.subtract(cases, 1), 1 - LEVEL / 2 / comparisons)
    return errors


def missable_share(cases: ArrayLike) -> Array:
    """Return the largest share of a population of which that many cases may, by chance, include none."""
    share: Array = 1 - (LEVEL / 2) ** (1 / np.asarray(cases))
    return share


def patient_numbers(cases: Iterable[str], patients: Mapping[str, str]) -> Array:
    """Return a number for each case that the cases of one patient share. A case that names none is its own patient."""
    numbers: dict[tuple[bool, str], int] = {}
    keys = ((case in patients, patients.get(case, case)) for case in cases)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def by_patient(values: Array, patients: ArrayLike | None) -> tuple[Array, float]:
    """Return each patient's influence on the mean of values along their last axis, and the effective patients.

    Influences are independent, and their mean varies as the values' does. They come from leaving out each patient in
    turn. The effective number is smaller than the real one if a few patients have most of the cases.
    """
    deviations = values - values.mean(axis=-1, keepdims=True)
    if patients is None:
        return deviations, values.shape[-1]
    totals, cases = totals_by_patient(deviations, patients)
    return totals * (len(cases) - 1) / np.maximum(cases.sum() - cases, 1), effective_number(cases)


def standard_errors(influences: Array) -> Array:
    """Return the standard error of an estimate, from the patients' influences on it along the last axis."""
    count = influences.shape[-1]
    errors: Array = np.sqrt((influences**2).sum(axis=-1) / (count * (count - 1)))
    return errors


def margins_of_error(influences: Array, patients: ArrayLike, unseen: Unseen, extra: ArrayLike = 0) -> Array:
    """Return how far an interval reaches below and above its estimate, from the influences along the last axis.

    `patients` is the effective number of them, and `extra` a distance that unseen cases add, below and above.
    """
    count = influences.shape[-1]
    patients = np.maximum(patients, 2)
    usual = student(patients) * standard_errors(influences)
    furthest = np.array([-unseen.below * influences.min(axis=-1), unseen.above * influences.max(axis=-1)])
    # Where few of the patients bear on an estimate, their influences are that many times larger than their values.
    margins: Array = np.hypot(usual, missable_share(patients) * (furthest * patients / count + extra))
    return margins


def mean_intervals(values: Array, unseen: Unseen, patients: ArrayLike | None = None) -> Array:
    """Return the means along the last axis and the two ends of their intervals, which are NaN for too few patients."""
    means = values.mean(axis=-1)
    influences, effective = by_patient(values, patients)
    if influences.shape[-1] < FEWEST_PATIENTS:
        return np.array([means, means * np.nan, means * np.nan])
    further = np.zeros_like(means) + unseen.further
    if unseen.jump:
        further += unseen.jump * (np.diff(np.sort(values)) == 0).mean(axis=-1)
    below, above = margins_of_error(influences, effective, unseen, [further, further + unseen.of_mean * means])
    return np.array([means, means - below, means + above])


def measure_intervals(values: Array, measure: Measure, patients: ArrayLike | None = None) -> Array:
    """Return `mean_intervals` of a measure, in the way that suits its unit."""
    from scipy.special import gammaincinv

    if measure.unit is Unit.RELATIVE:
        logarithms = mean_intervals(np.log1p(values), unseen_values(measure), patients)
        ratios: Array = np.expm1(np.minimum(logarithms, LARGEST_EXPONENT))
        return ratios
    means, lows, highs = mean_intervals(values, unseen_values(measure), patients)
    if measure.unit is Unit.COUNT:
        # A rare event may not have happened yet, so a count's interval is at least Poisson's exact one.
        _, effective = by_patient(values, patients)
        lows = np.minimum(lows, np.nan_to_num(gammaincinv(means * effective, LEVEL / 2)) / effective)
        highs = np.maximum(highs, gammaincinv(means * effective + 1, 1 - LEVEL / 2) / effective)
    return np.array([means, lows, highs])


def mean_of(values: ArrayLike, kind: Unseen | Measure, patients: ArrayLike | None = None) -> Estimate:
    """Return the mean of the values that are not NaN, which are those of a measure or else have the given tails.

    `patients` names the patient of each value, if some share one.
    """
    values = np.asarray(values, float)
    known = ~np.isnan(values)
    if isinstance(kind, Measure) and kind.unit is Unit.RELATIVE:
        # A change of -1 is an empty mask, which has no size to compare.
        known &= values > -1
    if not known.any():
        return Estimate()
    patients = None if patients is None else np.asarray(patients)[known]
    if isinstance(kind, Measure):
        ends = measure_intervals(values[known], kind, patients)
    else:
        ends = mean_intervals(values[known], kind, patients)
    return Estimate(*(None if math.isnan(end) else end for end in ends.tolist()))


def unseen_differences(measure: Measure, values: ArrayLike) -> Unseen:
    """Return how far out the unseen paired differences may lie, given the measure's values on both sides.

    Either side may have the bad case.
    """
    if measure.direction is Direction.HIGHER or not np.size(values):
        return _with_jumps(Unseen(), measure)
    return _with_jumps(Unseen(further=ERROR_GROWTH * float(np.abs(values).mean())), measure)


def unseen_losses(measure: Measure, values: ArrayLike) -> Unseen:
    """Return `unseen_differences` for how much worse a candidate is, whose rare failures must not pass unnoticed."""
    return unseen_differences(measure, values)._replace(above=2.5)


def share_of(successes: ArrayLike, trials: ArrayLike, patients: ArrayLike | None = None) -> Estimate:
    """Return the share of all trials that succeeded, such as lesions that were found, from counts for each case.

    The trials of one patient are not independent, so the interval is over patients. It is at least Clopper and
    Pearson's exact one, which holds where no trial has failed yet.
    """
    from scipy.special import betaincinv

    counts = np.array([successes, trials], float)
    if patients is not None:
        counts, _ = totals_by_patient(counts, patients)
    successes, trials = counts[:, counts[1] > 0]
    if not len(trials):
        return Estimate()
    total, count = trials.sum(), len(trials)
    share = float(successes.sum() / total)
    if count < FEWEST_PATIENTS:
        return Estimate(share)
    influences = (count - 1) * (successes - share * trials) / (total - trials)
    below, above = margins_of_error(influences, effective_number(trials), UNSEEN_COUNTS)
    hits, misses = successes.sum(), total - successes.sum()
    least = betaincinv(hits, misses + 1, LEVEL / 2) if hits > 0 else 0
    most = betaincinv(hits + 1, misses, 1 - LEVEL / 2) if misses > 0 else 1
    return Estimate(share, float(min(share - below, least)), float(max(share + above, most)))


def coefficient_of_variation(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation over the mean, or None if there is one value or the mean is zero."""
    if len(values) < 2 or not any(values):
        return None
    return float(np.std(values, ddof=1) / np.mean(values))


def limits_of_agreement(differences: Array) -> tuple[float, float]:
    """Return Bland and Altman's lower and upper limit, from two or more differences."""
    mean, reach = float(differences.mean()), LIMIT_OF_AGREEMENT * float(differences.std(ddof=1))
    return mean - reach, mean + reach


def volume_sums(cases: Sequence[Sequence[float]]) -> Array:
    """Return a row for each case with what its raters' volumes add to the analysis of variance behind `icc`."""
    centre = np.mean([np.mean(case) for case in cases])
    rows = []
    for case in cases:
        volumes, raters = np.subtract(case, centre), len(case)
        rows.append((1, raters, raters**2, volumes.sum(), volumes.sum() ** 2 / raters, volumes.var() * raters))
    return np.array(rows)


def icc(sums: Array) -> Array:
    """Return ICC(1) from `volume_sums` added over cases, along the last axis. Cases may have different raters."""
    cases, ratings, squared_raters, total, between, within = np.moveaxis(sums, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean_square_between = (between - total**2 / ratings) / (cases - 1)
        mean_square_within = within / (ratings - cases)
        raters = (ratings - squared_raters / ratings) / (cases - 1)
        value: Array = (mean_square_between - mean_square_within) / (
            mean_square_between + (raters - 1) * mean_square_within
        )
    return value


def icc_of(cases: Sequence[Sequence[float]], patients: ArrayLike | None = None) -> Estimate:
    """Return the ICC of each case's volumes. Its interval is made on Fisher's scale, by leaving out each patient."""
    sums = volume_sums(cases)
    total = sums.sum(axis=0)
    value = float(icc(total))
    if math.isnan(value):
        return Estimate()
    raters = total[1] / total[0]
    if patients is not None:
        sums = totals_by_patient(sums.T, patients)[0].T
    if len(sums) < FEWEST_PATIENTS:
        return Estimate(value)

    def to_fisher(correlation: ArrayLike) -> Array:
        # Cases that all have one volume have no correlation to show.
        bounded = np.clip(np.nan_to_num(correlation), 1e-9 - 1 / (raters - 1), 1 - 1e-9)
        scaled: Array = np.log((1 + (raters - 1) * bounded) / (1 - bounded))
        return scaled

    def from_fisher(scaled: Array) -> float:
        return float(1 - raters / (math.exp(min(float(scaled), LARGEST_EXPONENT)) + raters - 1))

    without_each = to_fisher(icc(total - sums))
    influences = (len(sums) - 1) * (without_each.mean() - without_each)
    effective = effective_number(sums[:, 0])
    below, above = margins_of_error(influences, effective, Unseen())
    least, most = _icc_with_larger_cases(cases, float(missable_share(effective)))
    low, high = from_fisher(to_fisher(value) - below), from_fisher(to_fisher(value) + above)
    return Estimate(value, min(low, least), max(high, most))


def _icc_with_larger_cases(cases: Sequence[Sequence[float]], share: float) -> tuple[float, float]:
    """Return the least and the greatest ICC if this share of the cases were larger than any that was seen.

    The largest cases decide an ICC, and lesions vary so much in size that a small cohort has seldom met them. At worst,
    raters differ on them by as large a fraction as on any case, and that is all that they add. At best, they differ by
    the usual fraction, and the cases add their size to the variance between cases.
    """
    means = np.array([np.mean(case) for case in cases])
    variances = np.array([np.var(case, ddof=1) for case in cases])
    larger = LARGER_CASE * means.max()
    if larger <= 0:
        return 1, -1
    scaled = variances[means > 0] * (larger / means[means > 0]) ** 2
    between = max(means.var(ddof=1) - np.mean(variances / [len(case) for case in cases]), 0)
    widened = (1 - share) * (between + share * (larger - means.mean()) ** 2)
    worst, usual = (1 - share) * variances.mean() + share * np.array([scaled.max(), np.median(scaled)])
    return float(between / (between + worst)), float(widened / (widened + usual))


def paired_tests(values: Array, patients: ArrayLike | None = None) -> Array:
    """Return the p of the paired t-test between every two columns of (case, method) values, with Holm's correction.

    All pairs count in the correction, though only the best method's are shown, because the same scores chose the best.
    """
    from scipy.special import stdtr

    methods = values.shape[1]
    first, second = np.triu_indices(methods, 1)
    differences = (values[:, first] - values[:, second]).T
    influences, effective = by_patient(differences, patients)
    errors = np.maximum(standard_errors(influences), 1e-12)
    uncorrected = 2 * stdtr(max(effective - 1, 1), -np.abs(differences.mean(axis=-1)) / errors)
    order = uncorrected.argsort()
    corrected = np.maximum.accumulate(uncorrected[order] * np.arange(len(order), 0, -1)).clip(max=1)
    result = np.full((methods, methods), np.nan)
    result[first[order], second[order]] = result[second[order], first[order]] = corrected
    return result


def cases_to_decide(differences: Array, patients: ArrayLike | None, unseen: Unseen, threshold: float) -> int | None:
    """Return how many cases in all would probably put the interval of the mean on one side of the threshold.

    This assumes that further cases are like these, and so is rough while they are few. The result is None if there is
    no interval yet, or if it would take more than `MOST_PLANNED_CASES`.
    """
    mean, low, high = mean_intervals(differences, unseen, patients)
    if math.isnan(low):
        return None
    influences, effective = by_patient(differences, patients)
    effective, error = max(effective, 2), float(standard_errors(influences))
    reach = mean - low if mean > threshold else high - mean
    for_unseen = math.sqrt(max(reach**2 - (student(effective) * error) ** 2, 0))

    # About fifty sizes for each doubling are fine enough for a rough figure.
    cases = np.unique(np.geomspace(len(differences) + 1, max(MOST_PLANNED_CASES, len(differences) + 1), 500).round())
    growth = cases / len(differences)
    errors = error / np.sqrt(growth)
    shrinkage = missable_share(effective * growth) / missable_share(effective)
    reaches = np.hypot(student(effective * growth) * errors, for_unseen * shrinkage)
    enough = cases[reaches + NormalDist().inv_cdf(POWER) * errors < abs(mean - threshold)]
    return int(enough[0]) if len(enough) else None


def totals_by_patient(values: Array, patients: ArrayLike) -> tuple[Array, Array]:
    """Return the sum of each patient's values along the last axis, and each patient's number of cases."""
    order = np.argsort(patients, kind="stable")
    _, starts, cases = np.unique(np.asarray(patients)[order], return_index=True, return_counts=True)
    return np.add.reduceat(values[..., order], starts, axis=-1), cases


def effective_number(weights: Array) -> float:
    """Return the number of equal patients who would tell as much as patients with these weights."""
    return float(weights.sum() ** 2 / (weights**2).sum())
