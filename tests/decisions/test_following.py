import json
import shutil

import numpy as np
import pandas as pd
import pytest

import curate
from curate.decisions.following import fuse_as_decided
from curate.decisions.rulings import Action, Decision
from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case
from tests.cohorts import PATTERNS, ball, load, save, write_cohort

HEADER = "case,structure,decision,rater,note,object\n"
VOTE = {"method": "vote", "jobs": 1}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Three cases by the raters a, b and c, whose label maps hold the structures 1 and 2, fused once."""
    monkeypatch.chdir(tmp_path)
    write_cohort(tmp_path / "data", 3, values=(1, 2))
    fuse(tmp_path)
    return tmp_path


def fuse(project, rows=None):
    if rows is not None:
        (project / "out/decisions.csv").write_text(HEADER + rows)
    curate.ingest("data", "cohort.parquet", **PATTERNS, jobs=1)
    return curate.fuse("cohort.parquet", "out", **VOTE)


def table(project):
    return pd.read_parquet(project / "out/consensus.parquet")


def names(project):
    return sorted(set(table(project)["structure"]))


def states(project, case):
    return table(project).query("case == @case").sort_values("structure")["review"].tolist()


def consensus(project, case):
    (path,) = (project / "out/masks" / case).glob("*.nii.gz")
    return load(path)


def drawn(project, case, rater):
    return load(project / "data" / case / f"rater-{rater}.nii.gz")


def test_each_decision_does_what_it_says_and_is_undone_with_its_row(project):
    before = {case: consensus(project, case) for case in ("000", "001", "002")}
    first, _ = names(project)
    outcome = fuse(project, f"000,{first},use,b\n001,,accept\n002,,exclude\n")
    assert ((consensus(project, "000") == 1) == (drawn(project, "000", "b") == 1)).all()
    assert ((consensus(project, "000") == 2) == (before["000"] == 2)).all()
    assert [states(project, case) for case in before] == [["overridden", "open"], ["accepted"] * 2, []]
    assert (outcome.computed, outcome.failed) == (1, ())
    assert not (project / "out/masks/002").exists()
    assert list((project / "out/history").glob("*/masks/002/*.nii.gz"))

    fuse(project, "001,,send-back,a,Too large\n")
    assert all((consensus(project, case) == voxels).all() for case, voxels in before.items())
    assert states(project, "001") == ["sent-back"] * 2
    assert (project / "out/decisions.csv").read_text().endswith("Too large\n")


def test_leaving_a_rater_out_is_like_not_having_their_file(project):
    before = consensus(project, "001")
    fuse(project, "001,,leave-out,a\n")
    decided = consensus(project, "001")
    (project / "data/001/rater-a.nii.gz").unlink()
    fuse(project, "")
    assert (decided == consensus(project, "001")).all()
    assert (decided != before).any()


def test_a_used_mask_takes_its_voxels_from_a_neighbour_in_the_label_map(project):
    voxels = drawn(project, "000", "b")
    voxels[ball((22, 18, 4), 4)] = 1
    save(project / "data/000/rater-b.nii.gz", voxels)
    assert not fuse(project, f"000,{names(project)[0]},use,b\n").failed
    assert ((consensus(project, "000") == 1) == (voxels == 1)).all()


def test_an_object_is_kept_or_dropped_whole(project):
    extra = ball((30, 5, 4), 3)
    voxels = drawn(project, "000", "a")
    save(project / "data/000/rater-a.nii.gz", np.where(extra, 1, voxels).astype(np.uint8))
    fuse(project)
    assert not consensus(project, "000")[extra].any()
    # The case's grid is (slice, row, column), with rows running towards the back.
    first = names(project)[0]
    fuse(project, f"000,{first},keep,,,slice 4 row 26 column 30\n000,{first},drop,,,4 19 10\n")
    assert ((consensus(project, "000") == 1) == extra).all()


def test_excluding_most_cases_is_no_loss_and_a_broken_case_stops_failing(project):
    (project / "data/002/rater-a.nii.gz").write_bytes(b"broken")
    assert not fuse(project, "001,,exclude\n002,,exclude\n").failed
    assert set(table(project)["case"]) == {"000"}
    fuse(project, "000,,exclude\n001,,exclude\n002,,exclude\n")
    assert table(project).empty


def test_decisions_follow_a_renamed_case_and_outlast_one_that_leaves(project):
    fuse(project, "0,,use,c\n2,,exclude\n")
    (project / "data/000").rename(project / "data/renamed")
    shutil.rmtree(project / "data/002")
    fuse(project)
    assert (consensus(project, "renamed") == drawn(project, "renamed", "c")).all()


def test_a_typed_acceptance_does_not_cover_masks_that_arrive_later(project):
    fuse(project, "000,,accept\n001,,send-back,a\n002,,use,b\n")
    for case in ("000", "001", "002"):
        save(project / "data" / case / "rater-a.nii.gz", np.roll(drawn(project, case, "a"), 1, axis=0))
    for _ in range(2):
        assert "2 cases (000, 001) have changed since they were reviewed" in " ".join(fuse(project).notes)
    assert [states(project, case)[0] for case in ("000", "001", "002")] == ["ask-again", "ask-again", "overridden"]
    fuse(project, "000,,accept,,Seen again\n")
    assert states(project, "000") == ["accepted"] * 2


def test_export_refuses_masks_that_have_not_followed_the_decisions(project):
    (project / "out/decisions.csv").write_text(HEADER + "001,,exclude\n")
    with pytest.raises(curate.UsageError, match="has changed since the masks were fused"):
        curate.export("out/consensus.parquet", "exported", jobs=1)
    fuse(project)
    assert curate.export("out/consensus.parquet", "exported", jobs=1).cases == 2


def test_a_row_that_cannot_be_followed_changes_nothing(project):
    before = (project / "out/consensus.parquet").read_bytes()
    with pytest.raises(curate.InputError, match=r"row 3: the cohort has no case '02O'"):
        fuse(project, "000,,exclude\n02O,,exclude\n")
    assert (project / "out/consensus.parquet").read_bytes() == before


def test_a_training_set_keeps_what_a_reviewer_chose_and_ignores_what_was_excluded(tmp_path):
    """Only rater a drew the cyst. Without a decision, the others' silence would make it background."""
    organ, cyst = ball((10, 12, 4), 6), ball((27, 20, 4), 3)
    for case in ("used", "excluded", "undecided"):
        save(tmp_path / "data" / case / "image.nii.gz", (100 * organ + len(case)).astype(np.int16))
        for rater in "abc":
            save(tmp_path / "data" / case / rater / "organ.nii.gz", organ)
        save(tmp_path / "data" / case / "a/cyst.nii.gz", cyst)
    save(tmp_path / "data/excluded/b/cyst.nii.gz", cyst)
    save(tmp_path / "data/excluded/c/cyst.nii.gz", cyst)
    patterns = {"masks": "{case}/{rater}/{structure}.nii.gz", "images": "{case}/image.nii.gz"}
    manifest = curate.ingest(tmp_path / "data", tmp_path / "cohort.parquet", **patterns, jobs=1).output
    (tmp_path / "out").mkdir()
    (tmp_path / "out/decisions.csv").write_text(HEADER + "used,cyst,use,a\nexcluded,cyst,exclude\n")
    curate.fuse(manifest, tmp_path / "out", **VOTE)
    dataset = tmp_path / "Dataset001_Cysts"
    curate.export(tmp_path / "out/consensus.parquet", dataset, format="nnunet", absent="cyst", jobs=1)
    labels = json.loads((dataset / "dataset.json").read_text())["labels"]
    found = {path.name.partition(".")[0]: set(load(path)[cyst]) for path in (dataset / "labelsTr").iterdir()}
    assert found == {"used": {labels["cyst"]}, "excluded": {labels["ignore"]}, "undecided": {0}}


def test_a_used_instance_map_keeps_its_instances():
    grid = Grid.plain((1, 20, 20))
    left, right = (Mask.of(np.ones((1, 8, 4)), (0, 5, column)) for column in (5, 9))
    annotations = tuple(
        Annotation("cell", rater, left | right, instances=instances)
        for rater, instances in (("a", (left, right)), ("b", (left | right,)), ("c", (left | right,)))
    )
    decision = Decision("one", "", Action.USE, "a")
    _, fused = fuse_as_decided(Engine(method_named("vote")), {}, Case("one", grid, annotations), None, [decision])
    assert {one.number: one.mask for one in fused["cell"].objects} == {1: left, 2: right}
