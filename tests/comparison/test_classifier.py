import pytest

from curate.comparison import CompareOptions, classifier, compare_methods
from curate.tasks import in_turn
from tests.comparison.cohorts import cohort, compare


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(classifier, "SAMPLES", 1500)
    monkeypatch.setattr(classifier, "TREES", 8)


def test_each_case_is_tested_once_and_the_result_says_that_it_is_circular():
    result = compare(cohort(6), protocol="classifier")
    assert len(result.scores) == 12
    assert result.scores.dice.min() > 0.75
    assert "circular" in result.notes[0]


def test_no_case_trains_the_forest_that_segments_it():
    tested = []

    def spying(task, items, label):
        for fold in items if label == "Validating" else ():
            trained = {row.tobytes() for row in fold.features}
            assert not any(row.tobytes() in trained for example in fold.tests for row in example.features)
            tested.extend(example.handle.name for example in fold.tests)
        return in_turn(task, items, label)

    cases = cohort(7)
    compare_methods(cases, lambda case: case, spying, CompareOptions(["vote"], protocol="classifier"))
    assert sorted(tested) == [case.name for case in cases]


def test_a_large_region_is_scored_on_its_middle_slices(monkeypatch):
    monkeypatch.setattr(classifier, "MOST_VOXELS", 4000)
    scores = compare(cohort(5, slices=8), ["vote"], protocol="classifier").scores
    assert scores.dice.min() > 0.75
