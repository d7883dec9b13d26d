"""What users stored in format version 1 stays usable, and a later version is refused."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import curate
from curate.files import content_hash
from tests.cohorts import PATTERNS, contents, load, stamps, write_case


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "manifests" / "v1", tmp_path / "v1"))


def test_the_manifest_and_the_result_open():
    for manifest in ("manifest.parquet", "results/consensus.parquet"):
        outcome = curate.check(manifest)
        assert (outcome.cases, outcome.failed) == (3, ())
    for row in curate.read_manifest("results/consensus.parquet").to_pandas().itertuples():
        assert load(row.mask_path).sum() == row.voxels > 0


def test_the_model_is_used_and_gives_much_the_same_masks():
    assert curate.fuse("manifest.parquet", "again", model="results/model.npz").computed == 3
    used, made = (json.loads(Path(out, "run.json").read_text())["fuse"]["model"] for out in ("again", "results"))
    assert used == made is not None
    for path in pd.read_parquet("results/consensus.parquet").mask_path:
        now, then = load(f"again/{path}"), load(f"results/{path}")
        assert 2 * (now & then).sum() > 0.9 * (now.sum() + then.sum())  # Methods may improve.


def test_the_folder_is_still_known_as_curates_own():
    outcome = curate.fuse("manifest.parquet", "results", method="vote")
    assert (outcome.computed, outcome.failed) == (3, ()) and not Path("results/model.npz").exists()


def test_a_newer_manifest_is_refused():
    pd.read_parquet("manifest.parquet").assign(version=99).to_parquet("manifest.parquet")
    with pytest.raises(curate.InputError, match=r"version 99.*Upgrade"):
        curate.fuse("manifest.parquet", "again")


def test_a_newer_result_is_refused():
    run = Path("results/run.json")
    run.write_text(json.dumps(json.loads(run.read_text()) | {"format_version": 99}))
    with pytest.raises(curate.CurateError, match=r"version 99.*Upgrade"):
        curate.fuse("manifest.parquet", "results")


@pytest.mark.parametrize("field", ["_format_version", "_method_version"])
def test_a_newer_model_is_refused(field):
    with np.load("results/model.npz") as model:
        np.savez("newer.npz", **{**model, field: 99})
    with pytest.raises(curate.InputError, match=r"version 99.*Upgrade"):
        curate.fuse("manifest.parquet", "again", model="newer.npz")


def issued():
    return stamps(Path("results/masks")) | {"model": Path("results/model.npz").read_bytes()}


@pytest.mark.parametrize("first", ["fuse", "audit", "lose the ledger"])
def test_the_folder_resumes_without_a_change_to_any_mask(first):
    before = issued()
    if first == "audit":
        curate.audit("manifest.parquet", "results", pictures=False, jobs=1)
    elif first == "lose the ledger":
        shutil.rmtree("results/.curate")
    for _ in range(2):
        outcome = curate.fuse("manifest.parquet", "results", jobs=1)
        assert (outcome.computed, outcome.failed, outcome.changes) == (0, (), ()) and issued() == before
    assert set(pd.read_parquet("results/consensus.parquet").method_version) == {1}
    assert not curate.check("results/consensus.parquet", jobs=1).failed


def test_newcomers_are_fused_with_the_folders_model_and_read_as_its_cases_were():
    before = issued()
    for case in ("003", "004"):
        write_case(Path("data", case), seed=int(case), values=(1,) if case == "003" else (1, 2))
    curate.ingest("data", "manifest.parquet", jobs=1, **PATTERNS)
    outcome = curate.fuse("manifest.parquet", "results", jobs=1)
    assert (outcome.computed, [finding.case for finding in outcome.failed]) == (1, ["004"])
    assert before.items() < issued().items()


@pytest.mark.parametrize("options", [{"decide_anew": True}, {"seed": 1}, {"format": "nrrd"}, {"keep_gaps": True}])
def test_its_masks_are_replaced_when_the_user_asks_and_are_not_lost(options):
    before = contents(Path("results/masks"))
    assert curate.fuse("manifest.parquet", "results", jobs=1, **options).computed == 3
    assert set(before.values()) <= set(contents(Path("results")).values())


def test_a_case_that_changed_before_the_upgrade_is_fused_again():
    write_case(Path("data/001"), seed=50)
    curate.ingest("data", "manifest.parquet", jobs=1, **PATTERNS)
    assert [change.case for change in curate.fuse("manifest.parquet", "results", jobs=1).changes] == ["001"]


def test_a_file_that_a_format_wrote_beside_its_masks_is_taken_over_too():
    # DRISHTI-GS has boundary files that no row of consensus.parquet names.
    beside = Path("results/masks/000/boundary.txt")
    beside.write_text("1 2")
    with closing(sqlite3.connect("results/.curate/ledger.sqlite")) as ledger, ledger:
        ledger.execute("INSERT INTO files VALUES ('masks/000/boundary.txt', ?, 'masks')", [content_hash([beside])])
    assert curate.fuse("manifest.parquet", "results", jobs=1).computed == 0 and beside.exists()


def test_files_that_are_now_read_as_other_structures_stop_the_first_run():
    before = issued()
    table = curate.read_manifest("manifest.parquet").to_pandas().assign(structure="liver")
    with pytest.raises(curate.InputError, match="now read as other structures"):
        curate.fuse(table, "results", jobs=1)
    assert issued() == before
