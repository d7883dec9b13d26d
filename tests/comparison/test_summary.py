from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from curate.comparison.result import summarise
from curate.metrics.registry import COMPARED
from curate.metrics.statistics import paired_tests


def scores_of(values, structure="a"):
    rows = [
        (str(case), structure, "xyz"[method], "mm", *[value] * 5) for (case, method), value in np.ndenumerate(values)
    ]
    return pd.DataFrame(rows, columns=["case", "structure", "method", "unit", *COMPARED])


def test_p_is_the_paired_t_test_with_holms_correction():
    values = np.random.default_rng(0).normal([0, 0.3, 0.8, 1.2], 1, (20, 4))
    pairs = list(combinations(range(4), 2))
    expected = multipletests([stats.ttest_rel(values[:, a], values[:, b]).pvalue for a, b in pairs], method="holm")[1]
    assert [paired_tests(values)[pair] for pair in pairs] == pytest.approx(expected)
    assert paired_tests(values[:, [0, 0]])[0, 1] == 1


def test_intervals_are_a_little_wider_than_students_and_the_best_is_nearest_the_ideal():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 0.1, (60, 1)) + rng.normal([0.3, 0.1, 0.5], 0.02, (60, 3))
    summary = summarise(scores_of(values), "xyz", {}).set_index(["measure", "method"])
    assert list(summary[summary.best].loc[["dice", "volume_bias"]].index) == [("dice", "z"), ("volume_bias", "y")]
    row = summary.loc["dice", "x"]
    for ours, sample in [
        ((row.low, row.high), values[:, 0]),
        ((row.difference_low, row.difference_high), values[:, 0] - values[:, 2]),
    ]:
        student = stats.ttest_1samp(sample, 0).confidence_interval()
        assert ours[0] < student.low < student.high < ours[1]
        assert ours[1] - ours[0] < 1.5 * (student.high - student.low)


def test_more_visits_of_the_same_patients_add_no_certainty():
    values = np.random.default_rng(0).beta(9, 2, (6, 3))
    patients = {str(case): f"p{case // 4}" for case in range(24)}
    once, often = summarise(scores_of(values), "xyz", {}), summarise(scores_of(values.repeat(4, 0)), "xyz", patients)
    pd.testing.assert_frame_equal(once.drop(columns="cases"), often.drop(columns="cases"))


def test_a_case_counts_once_however_many_structures_it_has():
    scores = pd.concat([scores_of(np.array([[0.2] * 3, [1.0] * 3])), scores_of(np.array([[0.6] * 3]), "b")])
    summary = summarise(scores, "xyz", {}).query("measure == 'dice' and method == 'x'")
    assert list(summary["mean"]) == pytest.approx([0.7, 0.6, 0.6])
    assert list(summary.cases) == [2, 2, 1]
    assert summary[["low", "high", "p"]].isna().all(axis=None)
