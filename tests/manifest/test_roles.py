"""Every role, also one that is added later, does only what its properties say, and loses no mask."""

from dataclasses import replace

import numpy as np
import pytest

import curate
from curate.manifest.loading import load_case
from curate.manifest.schema import Manifest
from curate.model import Role
from tests.cohorts import load
from tests.ingestion.folders import blob, ingested, panel, save


@pytest.mark.parametrize("role", [role for role in Role if not role.votes])
def test_a_mask_that_does_not_vote_is_kept_and_exported_but_is_no_label(tmp_path, role):
    patterns = panel(tmp_path / "data", cases=("01",), raters="a")
    save(tmp_path / "data/01/other.nii.gz", blob(0, 2))
    rater, other = ingested(tmp_path / "data", **patterns).manifest.rows
    manifest = Manifest([rater, replace(other, role=role, rater=rater.rater)])

    case = load_case(manifest.cases()[0])
    assert np.array_equal([one.mask.dense(case.grid.box) for one in case.annotations], [blob()])
    assert np.array_equal([one.mask.dense(case.grid.box) for one in case.others[role]], [blob(0, 2)])

    curate.export(manifest, tmp_path / "masks", jobs=1)
    written = {row.role: load(row.mask.path).T for row in Manifest.read(tmp_path / "masks/exported.parquet").rows}
    assert np.array_equal([written[Role.RATER], written[role]], [blob(), blob(0, 2)])
    curate.export(manifest, tmp_path / "set", format="nnunet", jobs=1)
    assert np.array_equal(load(tmp_path / "set/labelsTr/01.nii.gz").T, blob())
