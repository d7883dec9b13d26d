import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import curate
from curate.manifest.loading import load_case
from tests.cohorts import AFFINE, PATTERNS, ball, load, save, write_cohort

NAMED = {"masks": "{case}/{structure}_{rater}.nii.gz", "images": "{case}/image.nii.gz"}


def masks_of(manifest):
    """Each mask's voxels as sorted world points."""
    found = {}
    for case in map(load_case, curate.read_manifest(manifest).cases()):
        for note in case.annotations:
            points = case.grid.to_world(np.argwhere(note.mask.dense(case.grid.box)))
            found[case.name, note.structure, note.rater] = sorted(map(tuple, points.round(2).tolist()))
    return found


def nested_cohort(root):
    for case in ("one", "two"):
        save(root / case / "image.nii.gz", ball((16, 16, 4), 9).astype(np.int16) * 1000 - 1000)
        for structure, mask in {"whole": ball((16, 16, 4), 9), "core": ball((16, 16, 4), 4)}.items():
            save(root / case / f"{structure}_a.nii.gz", mask)
    curate.ingest(root, root / "m.parquet", **NAMED, jobs=1)
    return root / "m.parquet"


def test_the_consensus_has_the_sources_header_and_values(tmp_path):
    data = write_cohort(tmp_path / "data", 2, values=(3, 7))
    curate.ingest(data, tmp_path / "m.parquet", **PATTERNS, jobs=1)
    curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote", probabilities=True, jobs=1)
    table = pd.read_parquet(tmp_path / "out" / "consensus.parquet").query("case == '001'")
    (path,) = set(table.mask_path)
    votes = np.stack([load(data / "001" / f"rater-{rater}.nii.gz") for rater in "abc"])
    assert np.array_equal(load(tmp_path / "out" / path), np.median(votes, axis=0))
    assert np.allclose(nib.load(tmp_path / "out" / path).affine, AFFINE)
    for row in table.itertuples():
        assert np.allclose(load(tmp_path / "out" / row.probability_path), (votes == row.label).mean(axis=0))


def test_pictures_come_back_in_their_own_convention(tmp_path):
    for case, rater in np.ndindex(2, 3):
        (tmp_path / "data" / str(case)).mkdir(parents=True, exist_ok=True)
        black_on_white = ~ball((15 + rater, 15, 0), 7, (36, 32, 1))[..., 0]
        Image.fromarray(black_on_white.astype(np.uint8) * 255).save(tmp_path / "data" / str(case) / f"{rater}.png")
    curate.ingest(tmp_path / "data", tmp_path / "m.parquet", masks="{case}/{rater}.png", jobs=1)
    assert "no image" in " ".join(curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote", jobs=1).notes)
    raters = [np.asarray(Image.open(tmp_path / "data" / "0" / f"{rater}.png")) for rater in range(3)]
    assert np.array_equal(Image.open(tmp_path / "out" / "masks" / "0" / "mask.png"), np.median(raters, axis=0))


@pytest.mark.parametrize("format", ["dicom-seg", "rtstruct", "nifti", "nrrd", "seg-nrrd", "metaimage", "png", "tiff"])
def test_an_exported_cohort_holds_the_same_masks(tmp_path, format):
    curate.ingest(write_cohort(tmp_path / "data", 1, values=(1, 2)), tmp_path / "m.parquet", **PATTERNS, jobs=1)
    assert not curate.export(tmp_path / "m.parquet", tmp_path / "out", format=format, jobs=1).failed
    assert masks_of(tmp_path / "out" / "exported.parquet") == masks_of(tmp_path / "m.parquet")


def test_overlapping_segments_get_a_file_each_unless_one_has_priority(tmp_path):
    curate.export(nested_cohort(tmp_path / "data"), tmp_path / "seg", format="dicom-seg", jobs=1)
    segs = tmp_path / "seg" / "exported.parquet"
    outcome = curate.export(segs, tmp_path / "out", format="nifti")
    assert not outcome.failed and "each has a file of its own" in " ".join(outcome.notes)
    assert masks_of(tmp_path / "out" / "exported.parquet") == masks_of(segs)
    curate.export(segs, tmp_path / "out", format="nifti", priority="Core", jobs=1)
    flat = load(tmp_path / "out" / "one" / "a" / "labels.nii.gz")
    assert np.array_equal(flat, np.where(ball((16, 16, 4), 4), 1, 2 * ball((16, 16, 4), 9)))
    assert not (tmp_path / "out" / "one" / "a" / "core.nii.gz").exists()
    with pytest.raises(curate.UsageError, match="core, whole"):
        curate.export(segs, tmp_path / "out", format="nifti", priority="croe")
