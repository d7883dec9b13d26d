import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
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


def nested_cohort(root, missing=(), stray=False):
    for case in ("one", "two"):
        save(root / case / "image.nii.gz", ball((16, 16, 4), 9).astype(np.int16) * 1000 - 1000)
        for structure, mask in {"whole": ball((16, 16, 4), 9), "core": ball((23 if stray else 16, 16, 4), 4)}.items():
            if (case, structure) not in missing:
                save(root / case / f"{structure}_a.nii.gz", mask)
    curate.ingest(root, root / "m.parquet", **NAMED)
    return root / "m.parquet"


def test_the_consensus_has_the_sources_header_and_values(tmp_path):
    data = write_cohort(tmp_path / "data", 2, values=(3, 7))
    curate.ingest(data, tmp_path / "m.parquet", **PATTERNS)
    curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote", probabilities=True)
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
    curate.ingest(tmp_path / "data", tmp_path / "m.parquet", masks="{case}/{rater}.png")
    assert "no image" in " ".join(curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote").notes)
    raters = [np.asarray(Image.open(tmp_path / "data" / "0" / f"{rater}.png")) for rater in range(3)]
    assert np.array_equal(Image.open(tmp_path / "out" / "masks" / "0" / "mask.png"), np.median(raters, axis=0))


@pytest.mark.parametrize("format", ["dicom-seg", "rtstruct", "nifti", "nrrd", "seg-nrrd", "metaimage", "png", "tiff"])
def test_an_exported_cohort_holds_the_same_masks(tmp_path, format):
    curate.ingest(write_cohort(tmp_path / "data", 1, values=(1, 2)), tmp_path / "m.parquet", **PATTERNS)
    assert not curate.export(tmp_path / "m.parquet", tmp_path / "out", format=format).failed
    assert masks_of(tmp_path / "out" / "exported.parquet") == masks_of(tmp_path / "m.parquet")


def test_overlaps_into_one_label_map_need_a_decision(tmp_path):
    curate.export(nested_cohort(tmp_path / "data"), tmp_path / "seg", format="dicom-seg")
    segs = tmp_path / "seg" / "exported.parquet"
    (failure, _) = curate.export(segs, tmp_path / "out", format="nifti").failed
    assert "--split" in failure.message and "--priority" in failure.message
    curate.export(segs, tmp_path / "out", format="nifti", split=True)
    assert masks_of(tmp_path / "out" / "exported.parquet") == masks_of(segs)
    curate.export(segs, tmp_path / "out", format="nifti", priority="Core")
    flat = load(tmp_path / "out" / "one" / "a" / "labels.nii.gz")
    assert np.array_equal(flat, np.where(ball((16, 16, 4), 4), 1, 2 * ball((16, 16, 4), 9)))
    assert not (tmp_path / "out" / "one" / "a" / "core.nii.gz").exists()
    with pytest.raises(curate.UsageError, match="core, whole"):
        curate.export(segs, tmp_path / "out", format="nifti", priority="croe")


def test_a_training_set_has_regions_and_ignores_what_nobody_annotated(tmp_path):
    curate.export(nested_cohort(tmp_path / "data", missing=[("two", "core")]), tmp_path / "set", format="nnunet")
    assert json.loads((tmp_path / "set" / "dataset.json").read_text()) == {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3},
        "numTraining": 2,
        "file_ending": ".nii.gz",
        "regions_class_order": [1, 2],
    }
    labels = tmp_path / "set" / "labelsTr"
    assert sorted(path.name for path in labels.iterdir()) == ["one.nii.gz", "two.nii.gz"]
    assert np.array_equal(load(labels / "one.nii.gz"), ball((16, 16, 4), 9) * 1 + ball((16, 16, 4), 4))
    assert 3 in load(labels / "two.nii.gz")[ball((16, 16, 4), 4)]
    image, label = sitk.ReadImage(tmp_path / "set/imagesTr/one_0000.nii.gz"), sitk.ReadImage(labels / "one.nii.gz")
    assert image.IsSameImageGeometryAs(label)
    assert np.array_equal(sitk.GetArrayFromImage(image).T, load(tmp_path / "data/one/image.nii.gz"))


def test_a_training_set_refuses_partial_overlaps_and_several_raters(tmp_path):
    manifest = nested_cohort(tmp_path / "data", stray=True)
    with pytest.raises(curate.ExportError, match="--priority"):
        curate.export(manifest, tmp_path / "set", format="nnunet")
    assert not curate.export(manifest, tmp_path / "set", format="nnunet", priority="core").failed
    curate.ingest(write_cohort(tmp_path / "raters", 1), tmp_path / "m.parquet", **PATTERNS)
    with pytest.raises(curate.UsageError, match="curate fuse"):
        curate.export(tmp_path / "m.parquet", tmp_path / "other", format="nnunet")
