"""The intervals hold in simulation, and are not wide for nothing. benchmarks/intervals.py tries whole audits."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.rates import confint_poisson

from curate.auditing.candidates import Verdict, verdict_on
from curate.metrics.registry import MEASURES
from curate.metrics.statistics import (
    Estimate,
    Unseen,
    cases_to_decide,
    icc_of,
    mean_intervals,
    mean_of,
    measure_intervals,
    share_of,
    unseen_losses,
)

VISITS = np.repeat(np.arange(10), [1, 1, 1, 1, 2, 2, 2, 3, 4, 6])
POPULATIONS = {
    "dice": stats.beta(9, 1.5),
    "sensitivity": stats.beta(20, 1),
    "hausdorff": stats.lognorm(1),
    "centroid_shift": stats.expon(),
    "boundary_bias": stats.t(3),
    "missed_objects": stats.nbinom(0.5, 0.5),
    "object_f1": stats.bernoulli(0.9),
}


@pytest.mark.parametrize("patients", [np.arange(10), np.arange(40), VISITS], ids=["ten", "forty", "visits"])
@pytest.mark.parametrize("name", POPULATIONS)
def test_the_interval_of_a_mean_covers(name, patients):
    population = POPULATIONS[name]
    values = population.rvs((3000, patients.max() + 1), random_state=0)[:, patients].astype(float)
    _, lows, highs = measure_intervals(values, MEASURES[name], patients)
    assert np.mean((lows <= population.mean()) & (population.mean() <= highs)) >= 0.93


@pytest.mark.parametrize("spread", [0.3, 1])
def test_the_interval_of_the_icc_covers(spread):
    random = np.random.default_rng(0)
    sizes, errors = stats.lognorm(spread), stats.lognorm(0.15)
    between = sizes.var() * errors.mean() ** 2
    truth = between / (between + sizes.moment(2) * errors.var())
    cohorts = random.lognormal(0, spread, (300, 10, 1)) * random.lognormal(0, 0.15, (300, 10, 3))
    assert np.mean([low <= truth <= high for _, low, high in map(icc_of, cohorts)]) >= 0.93


def test_the_interval_of_a_share_of_objects_covers_although_patients_differ():
    random = np.random.default_rng(0)
    lesions = random.poisson(random.lognormal(2, 0.8, (500, 10)))
    found = random.binomial(lesions, random.beta(4, 1, lesions.shape))
    assert np.mean([low <= 0.8 <= high for _, low, high in map(share_of, found, lesions)]) >= 0.93


def test_the_interval_of_a_difference_between_groups_covers():
    first, second = stats.beta(9, 1.5), stats.beta(4, 2)
    groups = [
        measure_intervals(one.rvs((1000, 10), random_state=seed), MEASURES["dice"])
        for seed, one in enumerate((first, second))
    ]
    differences = [Estimate(*own).minus(Estimate(*other)) for own, other in zip(groups[0].T, groups[1].T)]
    assert np.mean([low <= first.mean() - second.mean() <= high for _, low, high in differences]) >= 0.93


@pytest.mark.parametrize("cases", [5, 10, 50])
@pytest.mark.parametrize("losses", [stats.norm(0.05, 0.03), stats.expon(0, 0.05), stats.laplace(0.05, 0.02)])
def test_a_candidate_at_the_margin_is_seldom_called_non_inferior(losses, cases):
    ends = mean_intervals(losses.rvs((3000, cases), random_state=0), unseen_losses(MEASURES["dice"], []))
    verdicts = [verdict_on(Estimate(*own), 0.05) for own in ends.T]
    assert verdicts.count(Verdict.NON_INFERIOR) <= 0.05 * len(verdicts)


def test_the_cases_that_are_said_to_decide_mostly_do():
    random = np.random.default_rng(0)
    pilot = 0.035 + 0.04 * stats.zscore(random.normal(size=12), ddof=1)
    needed = cases_to_decide(pilot, None, Unseen(), 0.05)
    _, _, highs = mean_intervals(random.normal(0.035, 0.04, (2000, needed)), Unseen())
    assert np.mean(highs < 0.05) == pytest.approx(0.8, abs=0.07)
    assert cases_to_decide(pilot + 0.015, None, Unseen(), 0.05) is None


@pytest.mark.parametrize(("cases", "most"), [(10, 1.5), (100, 1.35), (10_000, 1.01)])
def test_an_interval_tends_to_students(cases, most):
    values = np.random.default_rng(0).normal(size=(200, cases))
    _, lows, highs = mean_intervals(values, Unseen())
    low, high = stats.ttest_1samp(values, 0, axis=1).confidence_interval()
    assert 1 < np.mean((highs - lows) / (high - low)) < most


def test_two_patients_give_no_interval():
    assert mean_of([0.25, np.nan, 0.75], Unseen()) == (0.5, None, None)
    assert mean_of([1, 2, 3, 6], Unseen(), patients=[0, 0, 1, 1]) == (3, None, None)


def test_what_never_happened_may_still_happen():
    exact = confint_poisson(0, 20, method="exact-c")
    assert mean_of(np.zeros(20), MEASURES["missed_objects"]) == pytest.approx((0, *exact))
    assert share_of([3] * 10, [3] * 10) == pytest.approx((1, *proportion_confint(30, 30, method="beta")))
    assert mean_of(np.ones(10), MEASURES["object_f1"]).low == pytest.approx(
        proportion_confint(10, 10, method="beta")[0]
    )
