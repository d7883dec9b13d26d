"""Candidates, references and groups, from files to tables."""

import shutil

import numpy as np
import pandas as pd
import PIL.Image
import pytest

import curate
from tests.auditing.panels import drawing
from tests.cohorts import contents, invoke

QUICK = {"method": "vote", "pictures": False, "jobs": 1}
OF_RATERS = ("ratings", "raters", "pairs", "cases", "findings", "agreement", "case_pairs")


def save(path, voxels):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(voxels[0].astype(np.uint8) * (255 if voxels.dtype == bool else 1)).save(path)


@pytest.fixture
def data(tmp_path):
    random = np.random.default_rng(0)
    for index in range(5):
        folder = tmp_path / "data" / f"case{index}"
        save(folder / "image.png", drawing(random, wobble=0) * 120 + random.integers(0, 100, (1, 96, 96)))
        for rater in "abc":
            save(folder / f"rater-{rater}.png", drawing(random))
    return tmp_path / "data"


def add_masks(data, name, **habits):
    random = np.random.default_rng(1)
    for index in range(5):
        save(data / name.format(case=f"case{index}"), drawing(random, **habits))


def table(folder, name):
    return pd.read_parquet(folder / f"{name}.parquet")


def results(folder):
    """The digests of all that candidates must not change."""
    wanted = ("masks/", "model.npz", "consensus.parquet", *(f"csv/{name}.csv" for name in OF_RATERS))
    return {name: digest for name, digest in contents(folder).items() if name.startswith(wanted)}


def test_candidates_change_no_mask_no_model_and_no_table_of_the_raters(data, tmp_path):
    options = QUICK | {"method": "learned"}
    curate.run(data, tmp_path / "out", **options)
    before = results(tmp_path / "out")
    assert "model.npz" in before and not (tmp_path / "out" / "candidates.parquet").exists()
    add_masks(data, "{case}/new-unet.png", margin=-5)
    (data / "case0/new-unet.png").write_bytes(b"cut off")
    save(data / "case1/new-unet.png", np.ones((1, 50, 50), bool))
    save(data / "case9/new-unet.png", np.ones((1, 96, 96), bool))
    for folder, computed in (tmp_path / "out", 0), (tmp_path / "fresh", 5):
        outcome = curate.run(data, folder, candidates="{case}/new-{rater}.png", **options)
        assert results(folder) == before
        assert (outcome.computed, outcome.cases, outcome.succeeded) == (computed, 5, 5)
        assert sorted(one.message.partition(":")[0] for one in outcome.failed) == [
            "case case0, candidate unet",
            "case case1, candidate unet",
        ]
        row = table(folder, "candidates").iloc[0]
        assert (row.candidate, row.measure, row.cases, row.missing_cases) == ("unet", "dice", 3, 2)
        assert row.verdict == "inferior"


def test_predictions_that_an_earlier_run_left_out_become_candidates(data, tmp_path):
    add_masks(data, "{case}/prediction.png")
    curate.run(data, tmp_path / "out", **QUICK)
    assert curate.run(data, tmp_path / "out", candidates="{case}/prediction.png", **QUICK).computed == 0
    # The folder remembers which masks are candidates, so that they never vote by oversight.
    assert curate.run(data, tmp_path / "out", **QUICK).computed == 0
    assert table(tmp_path / "out", "candidates").cases[0] == 5
    assert table(tmp_path / "out", "raters").rater.nunique() == 3


def test_a_candidates_labels_are_read_by_the_raters_and_change_nothing_of_theirs(tmp_path):
    random = np.random.default_rng(0)
    for case in range(3):
        for name in "a", "b", "net":
            labels = drawing(random) * 1 + drawing(random, centre=(75, 70), margin=-5) * 2
            if name == "net":
                labels = np.where(labels == 2, 3 * (case == 0), labels)
            save(tmp_path / "data" / name / f"{case}.png", labels)
    curate.run(tmp_path / "data", tmp_path / "out", masks="{rater}/{case}.png", candidates="net/{case}.png", **QUICK)
    assert list(table(tmp_path / "out", "agreement").structure) == ["label-1", "label-2"]
    dice = table(tmp_path / "out", "candidates").query("measure == 'dice'").set_index("structure")
    assert (dice["mean"]["label-1"] > 0.8, dice["mean"]["label-2"], dice.cases["label-2"]) == (True, 0, 3)


def test_a_lesion_that_a_candidate_leaves_out_is_missed_as_it_is_by_a_rater(tmp_path):
    random = np.random.default_rng(0)
    for case in range(3):
        for name in "a", "b", "net":
            save(tmp_path / f"data/{name}/{case}/organ.png", drawing(random))
            if case or name != "net":
                save(tmp_path / f"data/{name}/{case}/cyst.png", drawing(random, centre=(75, 70), margin=-8))
    patterns = {"masks": "{rater}/{case}/{structure}.png", "candidates": "net/{case}/{structure}.png"}
    for meaning, cases, missing in ("not_annotated", 2, 1), ("absent", 3, 0):
        curate.run(tmp_path / "data", tmp_path / "out", **patterns, **QUICK, **{meaning: "cyst"})
        row = table(tmp_path / "out", "candidates").query("structure == 'cyst'").iloc[0]
        assert (row.cases, row.missing_cases) == (cases, missing)


def test_a_table_gives_roles_patients_and_groups(data, tmp_path):
    add_masks(data, "{case}/trainee.png")
    add_masks(data, "{case}/gold.png", wobble=0)
    roles = {"rater-a": "", "rater-b": "rater", "trainee": "Candidate", "gold": "reference"}
    rows = [
        (f"case{index}", name, f"case{index}/{name}.png", role, f"P{min(index, 3)}", "north" if index < 3 else "south")
        for index in range(5)
        for name, role in roles.items()
    ]
    listed, out = tmp_path / "list.csv", tmp_path / "out"
    pd.DataFrame(rows, columns=["case", "rater", "mask", "role", "patient", "site"]).to_csv(listed, index=False)
    flags = ["--method", "staple", "--no-pictures", "--jobs", 1, "--by", "site", "--margin", "0.2"]
    result = invoke("run", data, "-o", out, "--table", listed, *flags, "--margin", "hausdorff=9", "--tolerance", "1")
    assert "Candidate 'trainee' is non-inferior" in result.stderr
    assert "5 cases to be of 4 patients" in result.stderr
    candidates = table(out, "candidates").set_index("measure")
    assert list(candidates.margin[["dice", "hausdorff", "hausdorff_95"]]) == [0.2, 9, 1]
    assert list(table(out, "references").name) == ["trainee", "staple", "rater-a", "rater-b"]
    assert set(table(out, "groups").value) == {"north", "south"}

    # Another margin measures no case again, and tables that no longer apply are gone.
    assert curate.audit(out / "manifest.parquet", out, tolerance=1, margin=0.1, pictures=False, jobs=1).computed == 0
    assert not (out / "groups.parquet").exists()


def test_a_pattern_that_finds_no_candidate_of_a_rated_case_is_refused(data, tmp_path):
    with pytest.raises(curate.UsageError, match="No file"):
        curate.ingest(data, tmp_path / "a.parquet", candidates="predictions/{case}.png", jobs=1)
    (tmp_path / "predictions").mkdir()
    shutil.copy(data / "case0/rater-a.png", tmp_path / "predictions/scan0.png")
    with pytest.raises(curate.UsageError, match=r"scan0.*case0"):
        curate.ingest(data, tmp_path / "a.parquet", candidates="../predictions/{case}.png", jobs=1)
