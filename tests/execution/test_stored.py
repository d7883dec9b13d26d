"""What users stored in format version 1 stays usable, and a later version is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import curate
from tests.cohorts import load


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
