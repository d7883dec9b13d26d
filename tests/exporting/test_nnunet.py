import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import curate
from tests.cohorts import AFFINE, PATTERNS, ball, load, save, write_cohort
from tests.nnunet import verified

WHOLE, MIDDLE, CORE = (ball((16, 16, 4), radius) for radius in (9, 6, 3))
STRAY, APART = ball((23, 16, 4), 4), ball((31, 4, 4), 3)
PIXELS = WHOLE.astype(np.int16) * 1000 - 1000


def write(root, **cases):
    for case, masks in cases.items():
        for name, voxels in ({"image": PIXELS} | {f"{name}_a": mask for name, mask in masks.items()}).items():
            save(root / "data" / case / f"{name}.nii.gz", voxels)


def export(root, ending="nii.gz", **options):
    patterns = {"masks": "{case}/{structure}_{rater}." + ending, "images": "{case}/image." + ending}
    curate.ingest(root / "data", root / "m.parquet", jobs=1, **patterns)
    return curate.export(root / "m.parquet", root / "set", format="nnunet", not_annotated="*", jobs=1, **options)


def labels(root, case):
    return load(root / "set" / "labelsTr" / f"{case}.nii.gz")


def test_nested_structures_become_regions_and_what_nobody_annotated_is_ignored(tmp_path):
    write(tmp_path, one={"whole": WHOLE, "core": CORE}, two={"whole": WHOLE}, three={"core": CORE})
    notes = " ".join(export(tmp_path).notes)
    assert verified(tmp_path / "set") == {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3},
        "numTraining": 3,
        "file_ending": ".nii.gz",
        "regions_class_order": [1, 2],
    }
    assert np.array_equal(labels(tmp_path, "one"), WHOLE * 1 + CORE)
    assert np.array_equal(labels(tmp_path, "two"), WHOLE * 3)
    assert np.array_equal(labels(tmp_path, "three"), np.where(CORE, 2, 3))
    assert "whole in 1, core in 1 of 3 cases" in notes and "Dataset001_" in notes
    image = nib.load(tmp_path / "set/imagesTr/one_0000.nii.gz")
    assert np.array_equal(image.dataobj, PIXELS) and np.allclose(image.affine, AFFINE)


def test_nesting_holds_across_cases(tmp_path):
    write(tmp_path, one={"a": CORE, "b": MIDDLE}, two={"b": MIDDLE, "c": WHOLE})
    export(tmp_path)
    assert verified(tmp_path / "set")["labels"] == {"background": 0, "c": [1, 2, 3], "b": [2, 3], "a": 3, "ignore": 4}
    assert np.array_equal(labels(tmp_path, "one"), np.select([CORE, MIDDLE], [3, 2], 4))


def test_partial_overlaps_need_a_priority_and_a_missing_winner_may_lie_in_the_loser(tmp_path):
    write(tmp_path, one={"whole": WHOLE, "core": STRAY}, two={"whole": WHOLE})
    with pytest.raises(curate.ExportError, match=r"in case one.*priority="):
        export(tmp_path)
    export(tmp_path, priority="core")
    assert verified(tmp_path / "set")["labels"] == {"background": 0, "core": 1, "whole": 2, "ignore": 3}
    assert np.array_equal(labels(tmp_path, "one"), np.select([STRAY, WHOLE], [1, 2]))
    assert (labels(tmp_path, "two") == 3).all()


def test_a_set_without_any_background_is_refused(tmp_path):
    write(tmp_path, one={"whole": WHOLE}, two={"apart": APART})
    with pytest.raises(curate.ExportError, match="known to be background"):
        export(tmp_path)


def test_scans_stored_in_different_orientations_get_the_reader_that_reorients(tmp_path):
    write(tmp_path, one={"stray": STRAY}, two={"stray": STRAY})
    flipped = AFFINE @ np.array([[-1, 0, 0, 35], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    save(tmp_path / "data/two/image.nii.gz", PIXELS[::-1], flipped)
    export(tmp_path)
    assert verified(tmp_path / "set")["overwrite_image_reader_writer"] == "NibabelIOWithReorient"
    assert np.array_equal(labels(tmp_path, "two"), STRAY[::-1])


def test_an_image_with_nan_costs_its_case_and_a_foreign_one_is_named(tmp_path):
    write(tmp_path, one={"whole": WHOLE}, two={"whole": WHOLE})
    save(tmp_path / "data/two/image.nii.gz", np.where(APART, np.nan, PIXELS).astype(np.float32))
    (failure,) = export(tmp_path).failed
    assert "NaN" in failure.message and verified(tmp_path / "set")["numTraining"] == 1
    save(tmp_path / "set/imagesTr/theirs_0000.nii.gz", PIXELS)
    assert "theirs_0000" in " ".join(export(tmp_path).notes)


def test_a_colour_picture_becomes_three_channels(tmp_path):
    (folder := tmp_path / "data" / "one").mkdir(parents=True)
    colours = np.random.default_rng(0).integers(0, 256, (36, 32, 3), np.uint8)
    Image.fromarray(colours).save(folder / "image.png")
    Image.fromarray(STRAY[..., 4]).save(folder / "disc_a.png")
    export(tmp_path, "png")
    assert verified(tmp_path / "set")["channel_names"] == {"0": "R", "1": "G", "2": "B"}
    assert np.array_equal(load(tmp_path / "set/imagesTr/one_0001.nii.gz")[..., 0].T, colours[..., 1])
    assert np.array_equal(labels(tmp_path, "one")[..., 0].T, STRAY[..., 4])


def test_several_raters_must_be_fused_first(tmp_path):
    curate.ingest(write_cohort(tmp_path / "data", 1), tmp_path / "m.parquet", **PATTERNS)
    with pytest.raises(curate.UsageError, match=r"curate\.fuse\(\)"):
        curate.export(tmp_path / "m.parquet", tmp_path / "set", format="nnunet")


def test_a_structure_that_its_inner_one_fills_costs_no_case(tmp_path):
    write(tmp_path, one={"whole": WHOLE, "core": CORE}, two={"whole": CORE, "core": CORE})
    assert not export(tmp_path, priority="core,whole").failed
    assert np.array_equal(labels(tmp_path, "two"), CORE * verified(tmp_path / "set")["labels"]["core"])
    assert not curate.export(tmp_path / "m.parquet", tmp_path / "maps", priority="core,whole", jobs=1).failed


def test_a_priority_may_not_erase_a_structure(tmp_path):
    write(tmp_path, one={"whole": WHOLE, "core": CORE})
    with pytest.raises(curate.ExportError, match=r"would erase core.*before whole"):
        export(tmp_path, priority="whole,core")
    [failure] = curate.export(tmp_path / "m.parquet", tmp_path / "maps", priority="whole,core", jobs=1).failed
    assert "would erase core" in failure.message
