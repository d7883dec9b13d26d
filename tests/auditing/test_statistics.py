import krippendorff
import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

from curate.auditing.agreement import voxel_agreement
from curate.auditing.ranking import standings
from curate.mask import Mask
from curate.metrics.statistics import Unseen, icc, mean_of, volume_sums
from curate.model import Annotation
from curate.votes.counts import VoteCounts
from tests.auditing.panels import DEEP, audit, case_of, drawings


def with_background(labels):
    """(rater, voxel): the voxels that anybody marked, and as many that nobody did."""
    marked = labels[:, np.nansum(labels, axis=0) > 0]
    return np.hstack([marked, 0 * marked])


def test_alpha_matches_krippendorff_with_missing_slices():
    drawn, annotated_slices = np.array(list(drawings(grid=DEEP, wobble=2).values())), np.ones((4, 16), bool)
    annotated_slices[0, ::2] = annotated_slices[1, :7] = False
    votes = [
        Annotation(
            "organ",
            f"{i}",
            Mask.of(drawn[i] & annotated_slices[i, :, None, None]),
            annotated_slices=annotated_slices[i],
        )
        for i in range(4)
    ]
    labels = np.where(annotated_slices[:, :, None, None], drawn, np.nan).reshape(4, -1)
    expected = krippendorff.alpha(with_background(labels), level_of_measurement="nominal")
    assert voxel_agreement(VoteCounts(votes, DEEP), range(4))["alpha"] == pytest.approx(expected)


def test_a_case_agrees_as_fleiss_kappa_and_the_pairs_say():
    drawn = drawings(wobble=2)
    labels = np.array([voxels.ravel() for voxels in drawn.values()], int)
    row, shared = audit(case_of(drawn))["cases"].iloc[0], labels @ labels.T
    assert row.alpha == pytest.approx(fleiss_kappa(aggregate_raters(with_background(labels).T)[0]), abs=1e-4)
    assert row.dice == pytest.approx((shared.sum() - shared.trace()) / (3 * shared.trace()))
    assert row.disputed == pytest.approx(1 - labels.all(axis=0).sum() / labels.any(axis=0).sum())


def test_icc_matches_the_analysis_of_variance_with_unequal_panels():
    random = np.random.default_rng(0)
    sizes = random.integers(2, 6, 12)
    cases = [random.normal(random.normal(1e6, 30), 15, size) for size in sizes]
    frame = pd.DataFrame({"case": np.repeat(range(12), sizes), "volume": np.concatenate(cases)})
    between, within = anova_lm(ols("volume ~ C(case)", frame).fit()).mean_sq
    per_case = (sizes.sum() - (sizes**2).sum() / sizes.sum()) / 11
    expected = (between - within) / (between + (per_case - 1) * within)
    assert icc(volume_sums(cases).sum(axis=0)) == pytest.approx(expected)


def test_the_cohorts_icc_is_that_of_shrout_and_fleiss():
    """Their six targets and four judges (Psychol Bull 1979), as volumes: ICC(1, 1) is 0.17."""
    judged = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    columns = np.indices((1, 96, 96))[2]
    cases = [case_of(dict(zip("abcd", (columns < n for n in row))), name=f"{i}") for i, row in enumerate(judged)]
    assert audit(*cases)["agreement"].icc[0] == pytest.approx(0.17, abs=0.005)


def test_adjusted_dice_matches_least_squares():
    random = np.random.default_rng(0)
    rows = [(f"{case}", rater, random.random()) for case in range(15) for rater in random.permutation([*"abcde"])[:3]]
    frame = pd.DataFrame(rows, columns=["case", "rater", "dice"])
    model = ols("dice ~ C(case) + C(rater)", frame).fit()
    for rater, standing in standings(frame.case, frame.rater, frame.dice.to_numpy(), frame.case.to_numpy()).items():
        expected = model.predict(pd.DataFrame({"case": frame.case.unique(), "rater": rater})).mean()
        assert standing.adjusted.value == pytest.approx(expected)


def test_a_difference_on_shared_cases_has_the_interval_of_the_paired_differences():
    scores = np.random.default_rng(0).random((9, 3))
    found = standings(np.repeat(range(9), 3), [*"abc"] * 9, scores.ravel(), np.repeat(range(9), 3))
    assert found["a"].differences["b"].estimate == pytest.approx(mean_of(scores[:, 0] - scores[:, 1], Unseen()))


def test_raters_who_share_no_case_are_not_compared():
    cases = np.repeat(range(8), 3)
    found = standings(cases, [*"abc"] * 4 + [*"xyz"] * 4, np.random.default_rng(0).random(24), cases)
    assert (set(found["a"].differences), set(found["x"].differences)) == ({"b", "c"}, {"y", "z"})
