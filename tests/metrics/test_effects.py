"""Raters' effects, against statsmodels and against simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t
from statsmodels.formula.api import ols

from curate.metrics.effects import rater_effects


def shared_out(random, effects, cases, noise=0.1):
    rows = [(case, rater) for case in range(cases) for rater in random.permutation(list(effects))[:2]]
    frame = pd.DataFrame(rows, columns=["case", "rater"])
    levels = random.normal(0, 3, cases)[frame.case]
    return frame.assign(value=levels + frame.rater.map(effects) + random.uniform(-noise, noise, len(frame)))


def effects_of(frame):
    return rater_effects(frame.case, frame.rater, frame.value.to_numpy())


def test_the_estimates_are_least_squares_around_the_median_rater():
    frame = shared_out(np.random.default_rng(0), {"a": -0.3, "b": 0, "c": 0.5}, 20)
    expected = ols("value ~ C(case) + C(rater, Treatment('b'))", frame).fit()
    found = effects_of(frame)
    assert [found[rater].estimate for rater in "abc"] == pytest.approx(
        [expected.params.iloc[-2], 0, expected.params.iloc[-1]]
    )
    assert [found[rater].error for rater in "ac"] == pytest.approx(expected.bse.iloc[-2:].tolist())
    assert 0.45 < found["c"].shrunk < found["c"].estimate


def test_intervals_hold_the_true_effects():
    random, truth, held = np.random.default_rng(0), dict(zip("abcde", (-0.2, -0.03, 0, 0.02, 0.3))), []
    for _ in range(100):
        for rater, effect in effects_of(shared_out(random, truth, 20)).items():
            held.append(abs(effect.estimate - truth[rater]) <= t.ppf(0.975, effect.freedom) * effect.error)
    assert np.mean(held) > 0.93


def test_raters_who_share_no_case_are_in_different_groups():
    random = np.random.default_rng(0)
    first, second = shared_out(random, {"a": 0, "b": 1}, 5), shared_out(random, {"c": 5, "d": 5}, 5)
    found = effects_of(pd.concat([first, second.assign(case=second.case + 5)]))
    assert found["a"].group == found["b"].group != found["c"].group == found["d"].group
    assert found["c"].shrunk == 0
