import random
from collections import defaultdict

import pytest

from curate.formats import Source
from curate.manifest.patients import folds, held_out, patients, patients_from_names
from curate.manifest.row import CaseRows, Row
from curate.manifest.splits import split_named
from curate.model import Structure


def groups(patient_of):
    found = defaultdict(set)
    for case, patient in patient_of.items():
        found[patient].add(case)
    return sorted(map(sorted, found.values()))


@pytest.mark.parametrize(
    "expected",
    [
        "sub-01_ses-1 sub-01_ses-2 | sub-02_ses-1",
        "sub-01/ses-1 sub-01/ses-2",
        "training01_01 training01_02 | training02_01 training02_02",
        "BraTS-GLI-00000-000 BraTS-GLI-00000-001 | BraTS-GLI-00002-000",
        "Center_01/Patient_01 | Center_01/Patient_02 | Center_07/Patient_01",
        "site1_001 | site1_002 | site2_001",
        "p1_baseline p1_followup | p2_baseline",
        "visit1/p01 visit2/p01 | visit1/p02",
        "baseline_7 follow-up_7 | baseline_8",
        "01_L 01_R | 02_L 02_R",
        "case01a case01b | case02a",
        "ab_20200101 ab_20210304 | cd_20200101",
        "ab_pre ab_post | cd_pre cd_post",
        "ab_1 ab_2 | cd_1 | ef_1 | gh_1 | ij_1",
        "train/001 | train/002 | validation/001",
        "benign_01 | benign_02 | malignant_01",
        "LIDC-IDRI-0001 | LIDC-IDRI-0002",
        "case_2001 | case_2002 | case_2003",
        "study7_001 | study7_002",
        "0522c0014 | 0522c0017",
        "007 | 7 | one | two",
    ],
)
def test_names_show_which_cases_are_one_patients(expected):
    people = [part.split() for part in expected.split("|")]
    assert groups(patients_from_names([name for names in people for name in names])) == sorted(map(sorted, people))


def case(name, **extra):
    return CaseRows(name, (Row(name, Structure("x"), "a", Source("nifti", ()), extra=extra),))


def test_the_column_decides_and_identifiers_join_the_rest():
    cases = [case("p1_v1", patient="x"), case("p1_v2", patient="y"), case("a"), case("b"), case("c")]
    assert groups(patients(cases, {"a": "1", "b": "2", "c": "1"})) == [["a", "c"], ["b"], ["p1_v1"], ["p1_v2"]]
    assert len(groups(patients(cases, dict.fromkeys("abc", "anonymous")))) == 5


def test_a_visit_whose_patient_is_left_blank_joins_the_one_that_has_it():
    cases = [case("p1_v1", patient="x"), case("p1_v2"), case("p2_v1", patient="y"), case("other"), case("p3_v1")]
    found = patients(cases, {"p2_v1": "2", "other": "2", "p3_v1": "3"})
    assert groups(found) == [["other", "p2_v1"], ["p1_v1", "p1_v2"], ["p3_v1"]]


@pytest.mark.parametrize("seed", range(20))
def test_no_patient_is_on_both_sides(seed):
    generator = random.Random(seed)
    count = generator.randint(2, 30)
    patient_of = {f"{p}-{visit}": str(p) for p in range(count) for visit in range(generator.randint(1, 4))}
    dealt = folds(patient_of, seed)
    assert len(dealt) == min(5, count) and sorted(case for fold in dealt for case in fold) == sorted(patient_of)
    assert max(map(len, dealt)) - min(map(len, dealt)) <= 4
    test = held_out(patient_of, 0.25, seed)
    assert abs(len({patient_of[case] for case in test}) - count / 4) <= 0.5
    for side in (*dealt, test):
        assert not {patient_of[case] for case in side} & {patient_of[case] for case in patient_of.keys() - side}


@pytest.mark.parametrize(
    ("split", "texts"),
    [
        ("test", ["Test-400", "imagesTs", " TESTING ", "hold-out", "testA", "test_data_v2"]),
        ("validation", ["Validation-400", "val", "Validierung"]),
        ("train", ["training_set", "labelsTr", "Train Imgs"]),
        (None, ["", "testis", "contest", "interval", "3"]),
    ],
)
def test_the_words_for_a_split(split, texts):
    assert {split_named(text) for text in texts} == {split}
