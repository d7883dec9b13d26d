"""Results by pair and case, by structure's tolerance, by size, by class and by the user's columns."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

from curate import UsageError, metrics
from curate.auditing.grouping import grouping_by
from curate.auditing.options import Study
from curate.formats import Source
from curate.manifest.row import CaseRows, Row
from curate.model import Structure
from tests.auditing.panels import DEEP, FLAT, audit, case_of, cohort, drawing, drawings, joined, with_candidates


def test_every_pair_in_every_case_has_a_row_and_the_panel_sums_them_up():
    panels = [drawings("abc", DEEP, seed, wobble=2, margin=seed) for seed in range(3)]
    tables = audit(*(case_of(drawn, DEEP, f"{index}") for index, drawn in enumerate(panels)))
    pairs, spacing = tables["case_pairs"].set_index(["case", "rater", "other_rater"]), DEEP.spacing
    for index, drawn in enumerate(panels):
        case = tables["cases"].set_index("case").loc[f"{index}"]
        shifts = [metrics.centroid_shift(drawn[a], drawn[b], spacing=spacing) for a, b in combinations("abc", 2)]
        assert list(pairs.loc[f"{index}"].centroid_shift) == pytest.approx(shifts)
        assert case.centroid_shift == pytest.approx(np.mean(shifts))
        assert case.conformity_index == pytest.approx(metrics.conformity_index(list(drawn.values())))
        assert case.volume_cv == pytest.approx(metrics.volume_cv(list(drawn.values())))
    a, b = (np.array([metrics.volume(drawn[rater], spacing=spacing) for drawn in panels]) for rater in "ab")
    row = tables["pairs"].iloc[0]
    assert (row.volume_difference, row.volume_lower_limit, row.volume_upper_limit) == pytest.approx(
        metrics.bland_altman(a, b)
    )
    assert row.relative_difference == pytest.approx(np.mean(2 * (a - b) / (a + b)))


def test_each_structure_has_its_own_tolerance():
    drawn = drawings("ab", wobble=3)
    case = joined(case_of(drawn, structure="Spinal-Cord"), case_of(drawn, structure="lens"))
    study = Study(tolerance={"*": 1, "spinal cord": 3})
    tables = audit(case, study=study)
    for structure, tolerance in ("Spinal-Cord", 3), ("lens", 1):
        row = tables["ratings"].set_index(["structure", "rater"]).loc[structure, "a"]
        assert row.surface_dice == pytest.approx(metrics.surface_dice(*drawn.values(), tolerance=tolerance))
        assert row.added_path_length == metrics.added_path_length(*drawn.values(), tolerance=tolerance)
        assert tables["agreement"].set_index("structure").tolerance[structure] == tolerance
    with pytest.raises(UsageError, match=r"no structure 'spinal cord'.*lens"):
        study.check_structures(["lens"])


def spots(random, *places):
    """Ragged discs, given as (row, column, radius)."""
    rows, columns = np.indices(FLAT.shape)[1:]
    edge = random.uniform(-0.5, 0.5, FLAT.shape)
    discs = [np.hypot(rows - row, columns - column) < radius + edge for row, column, radius in places]
    return np.any([np.zeros(FLAT.shape, bool), *discs], axis=0)


def test_detection_shows_who_misses_small_lesions():
    random, large, small = np.random.default_rng(0), [(20, 20, 8), (60, 60, 8)], [(20, 70, 2.2), (80, 20, 2.2)]
    cases = []
    for index in range(3):
        case = case_of({rater: spots(random, *large, *small) for rater in "abc"}, name=f"{index}")
        cases.append(with_candidates(case, model=spots(random, *large, small[0], (45, 10, 2.2), (5, 45, 2.2))))
    tables = audit(*cases, study=Study(sizes=[10]))
    rows = tables["detection"].set_index(["name", "size"])
    counts = ["in_reference", "found", "in_mask", "confirmed"]
    assert rows.loc["model"][counts].to_numpy().tolist() == [[12, 9, 15, 9], [6, 3, 9, 3], [6, 6, 6, 6]]
    assert list(rows.loc["model"].index) == ["all", "under 10", "10 or more"]
    assert list(rows.loc["model", "under 10"][["sensitivity", "precision", "f1"]]) == pytest.approx([1 / 2, 1 / 3, 0.4])
    assert rows.sensitivity_low["a", "all"] < rows.sensitivity["a", "all"] == 1
    assert tables["candidates"].set_index("measure")["mean"]["object_f1"] == pytest.approx(2 * 3 / 9)


def test_agreement_on_class_is_fleiss_kappa_of_the_matched_objects():
    random = np.random.default_rng(0)
    places = [(row, column, 5) for row in (15, 45, 75) for column in (15, 45, 75)]
    truth = random.random(len(places)) < 0.5
    grades = {rater: truth ^ (random.random(len(places)) < 0.2) for rater in "abcm"}

    def drawn(rater, grade):
        return spots(random, *(place for place, own in zip(places, grades[rater]) if own == grade))

    low, high = ({rater: drawn(rater, grade) for rater in "abc"} for grade in (False, True))
    case = joined(case_of(low, structure="low"), case_of(high, structure="high"))
    tables = audit(with_candidates(with_candidates(case, "low", m=drawn("m", False)), "high", m=drawn("m", True)))
    labels = np.array([grades[rater] for rater in "abc"], int).T
    assert list(tables["agreement"].class_kappa) == pytest.approx([fleiss_kappa(aggregate_raters(labels)[0])] * 2)
    confused = tables["classes"].query("rater == 'a' and other_rater == 'b' and structure != other_structure")
    assert confused.objects.sum() == (grades["a"] != grades["b"]).sum() > 0
    rating = tables["ratings"].set_index(["structure", "rater"]).class_agreement["high", "a"]
    assert rating == pytest.approx(labels[grades["a"], 1:].mean())
    turn = tables["candidate_ratings"].set_index(["structure", "rater"]).loc["high", "a"]
    assert (turn.class_agreement, turn.rater_class_agreement) == pytest.approx((labels[grades["m"], 1:].mean(), rating))


def rows_of(cases, columns):
    """The manifest's rows of the cases, with the columns that `columns(case, rater)` gives."""
    file = Source("png", (Path("mask.png"),))

    def row(case, rater):
        return Row(case.name, Structure("organ"), rater, file, extra=columns(case.name, rater))

    return [CaseRows(case.name, tuple(row(case, one.rater) for one in case.annotations)) for case in cases]


def test_results_by_a_column_show_a_rater_who_drifts():
    random = np.random.default_rng(0)
    cases = [
        case_of({rater: drawing(random, margin=3 * (rater == "a" and index > 5)) for rater in "abc"}, name=f"{index}")
        for index in range(12)
    ]
    rows = rows_of(cases, lambda case, rater: {"Batch": 1.0 + (int(case) > 5), "grade": "junior" * (rater == "a")})
    tables = audit(*cases, groupings=[grouping_by("batch", rows)])
    groups = tables["groups"].fillna({"name": ""}).set_index(["role", "name", "measure", "value"]).sort_index()
    late = tables["ratings"].query("rater == 'a'").loc[lambda rows: rows.case.astype(int) > 5]
    assert groups["mean"]["rater", "a", "dice", "2"] == pytest.approx(late.dice.mean())
    assert groups.difference_low["rater", "a", "volume_bias", "2"] > 0
    assert groups.difference_high["panel", "", "dice", "2"] < 0
    assert set(groups.column) == {"Batch"}


def test_a_column_may_describe_raters_and_not_cases():
    cases = cohort({"a": {"wobble": 3}, "b": {"wobble": 3}, "c": {}, "d": {}}, 3)
    rows = rows_of(cases, lambda case, rater: {"grade": "junior" if rater in "ab" else "senior"})
    tables = audit(*cases, groupings=[grouping_by("grade", rows)])
    means = tables["groups"].query("role == 'raters' and measure == 'dice'").set_index("value")
    assert means["mean"]["junior"] == pytest.approx(tables["ratings"].query("rater < 'c'").dice.mean())
    assert (means.cases["junior"], "panel" in set(tables["groups"].role)) == (3, False)
    with pytest.raises(UsageError, match=r"no column 'site'.*grade"):
        grouping_by("site", rows)


def test_a_size_bias_is_one_number_in_the_finding_and_the_table():
    tables = audit(*cohort({"a": {"margin": 3}, "b": {}, "c": {"margin": 0.7}, "d": {"margin": -0.5}}, 8))
    row, (message,) = tables["raters"].iloc[0], tables["findings"].query("rater == 'a'").message
    assert f"by {row.volume_bias:.0%} on average (95% interval {row.volume_bias_low:.0%} to " in message
