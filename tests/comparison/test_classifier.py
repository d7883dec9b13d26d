from dataclasses import replace

import numpy as np
import pytest

from curate.comparison import classifier
from curate.mask import Mask
from curate.tasks import in_turn
from tests.comparison.cohorts import cohort, compare


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(classifier, "SAMPLES", 1500)
    monkeypatch.setattr(classifier, "TREES", 8)


def test_each_case_is_tested_once_and_the_result_says_that_it_is_circular():
    result = compare(cohort(6), protocol="classifier")
    assert len(result.scores) == 12
    assert result.scores.dice.median() > 0.85
    assert "circular" in result.notes[0]


def test_no_case_trains_the_forest_that_segments_it():
    tested = []

    def spying(task, items, label):
        for fold in items if label == "Validating" else ():
            trained = {row.tobytes() for row in fold.features}
            assert not any(row.tobytes() in trained for example in fold.tests for row in example.features)
            tested.extend(example.case.name for example in fold.tests)
        return in_turn(task, items, label)

    cases = cohort(7)
    compare(cases, ["vote"], run=spying, protocol="classifier")
    assert sorted(tested) == [case.name for case in cases]


def test_a_large_region_is_scored_on_its_middle_slices(monkeypatch):
    monkeypatch.setattr(classifier, "MOST_VOXELS", 4000)
    scores = compare(cohort(5, slices=8), ["vote"], protocol="classifier").scores
    assert scores.dice.min() > 0.75


def test_slices_that_nobody_annotated_are_not_taken_for_background():
    annotated_slices = np.arange(7) % 3 == 0

    def sparse(case):
        kept = [
            replace(own, mask=own.mask.on_slices(annotated_slices), annotated_slices=annotated_slices)
            for own in case.annotations
        ]
        return replace(case, annotations=tuple(kept))

    scores = compare([sparse(case) for case in cohort(5, slices=7)], ["vote"], protocol="classifier").scores
    assert scores.dice.min() > 0.75


def test_a_method_scores_the_same_whichever_others_share_its_forest():
    cases = cohort(5, raters="ab")
    together = compare(cases, ["staple", "shape", "vote"], protocol="classifier").scores
    for method in "shape", "vote":
        alone = compare(cases, [method], protocol="classifier").scores
        assert list(together.dice[together.method == method]) == list(alone.dice)


def test_a_small_structure_is_sampled_often_enough_to_be_learned():
    shares = []

    def spying(task, items, label):
        shares.extend(fold.labels["vote"].mean() for fold in (items if label == "Validating" else ()))
        return in_turn(task, items, label)

    speck = Mask.of(np.ones((1, 3, 3), bool), (0, 20, 20))
    cases = [replace(case, annotations=tuple(replace(a, mask=speck) for a in case.annotations)) for case in cohort(5)]
    compare(cases, ["vote"], run=spying, protocol="classifier")
    assert min(shares) > 0.2
