"""Public data sets as they are published."""

import numpy as np
import pytest

from curate.ingestion.check import check
from curate.manifest.loading import load_case
from curate.tasks import in_turn
from tests.ingestion.folders import ingested, said

LAYOUTS = {
    "cfos": (2, 4, ["mask"], "labels/{rater}/{case}_cFOS.png", "images/{case}.png"),
    "lidc-slices": (
        9,
        4,
        ["mask"],
        "{patient}/{case}/{rater}/slice-{slice}.png",
        "{patient}/{case}/images/slice-{slice}.png",
    ),
    "liver-dicom-seg": (1, 3, ["Tumor"], "**/*.dcm", None),
    "liver-mha": (1, 3, ["mask"], "{case}_{rater}.mha", "{case}.mha"),
    "qubiq": (3, 3, ["mask"], "*/*/{case}/task01_{rater}.nii.gz", "*/*/{case}/image.nii.gz"),
    "riga-cup-disc": (10, 6, ["cup", "disc"], "{case}/{structure}_{rater}.png", "{case}/image.png"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_cases_raters_and_structures_with_and_without_patterns(real_data, name):
    cases, raters, structures, masks, images = LAYOUTS[name]
    result = ingested(real_data / "layouts" / name)
    rows = result.manifest.rows
    assert (len(result.manifest.cases()), len({row.rater for row in rows})) == (cases, raters)
    assert sorted({row.structure.name for row in rows}) == structures
    assert len(rows) == cases * raters * len(structures)
    assert all(row.image and row.role == "rater" for row in rows)
    assert not check(result.manifest, in_turn)
    assert ingested(real_data / "layouts" / name, masks=[masks], images=images).manifest.rows == rows


@pytest.mark.parametrize("name", ["liver-dicom-seg", "liver-mha"])
def test_the_liver_has_the_published_votes(real_data, name):
    case = load_case(ingested(real_data / "layouts" / name).manifest.cases()[0])
    votes = sum(one.mask.dense(case.grid.box).astype(np.uint8) for one in case.annotations)
    assert [(votes >= least).sum() for least in (1, 2, 3)] == [1729, 1355, 1054]


def test_bu_bil_keeps_the_experts_cells_and_refuses_the_crowds_crops(real_data):
    result = ingested(real_data / "layouts/bu-bil")
    assert [(one.kind, one.rater[:5]) for one in result.problems] == [("refused", "mturk")] * 7
    experts = list((real_data / "layouts/bu-bil/ExpertsAnnotations").rglob("*.png"))
    cases = [load_case(rows) for rows in result.manifest.cases()]
    assert sum(len(case.annotations) for case in cases) == len(experts)
    for case in cases:
        gold = case.references["mask"]
        assert not gold.contains(np.zeros((1, 3), int)).any()
        assert all(2 * one.mask.overlap(gold) > 0.5 * (one.mask.count + gold.count) for one in case.annotations)
    assert said(result, "black objects on white")


def test_drishti_is_pooled_votes_and_a_reference(real_data):
    result = ingested(real_data / "layouts/drishti-gs")
    assert len(result.manifest.cases()) == 4 and not result.unmatched
    case = load_case(result.manifest.cases()[0])
    assert case.image and set(case.references) == {"cup", "disc"}
    assert [one.pooled for one in case.annotations] == [True] * 8


@pytest.mark.parametrize("name", ["bubil-4", "kidney", "lidc", "synthetic"])
def test_a_panel_has_a_row_for_each_mask(real_data, name):
    folder = real_data / "panels" / name
    rows = ingested(folder).manifest.rows
    for role, pattern in {"rater": "*/rater-*", "reference": "*/gold.*"}.items():
        assert sorted(row.mask.path for row in rows if row.role == role) == sorted(folder.glob(pattern))
    assert all(row.image.path.parent.name == row.case and not row.problem for row in rows)
