"""Probability maps, the paper's ablations and `compare`, from files to files."""

import highdicom as hd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from curate.cli.commands import curate
from curate.fusion.method import METHODS
from tests.cohorts import FLAGS, load, write_cohort


def run(*arguments):
    done = CliRunner().invoke(curate, [*map(str, arguments), "--jobs", "1"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def fused(manifest, out, *arguments):
    run("fuse", manifest, "-o", out, *arguments)
    return pd.read_parquet(out / "consensus.parquet")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Case 001 lacks rater c."""
    root = tmp_path_factory.mktemp("cohort")
    (write_cohort(root / "data", 2) / "001" / "rater-c.nii.gz").unlink()
    run("ingest", root / "data", "-o", root / "m.parquet", *FLAGS)
    return root / "m.parquet"


def vote_share(manifest):
    return np.mean([load(path) for path in (manifest.parent / "data" / "000").glob("rater-*")], axis=0)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_writes_soft_float_nifti_that_agrees_with_its_mask(manifest, tmp_path, method):
    row = fused(manifest, tmp_path, "--method", method, "--probabilities").iloc[0]
    chances, mask = load(tmp_path / row.probability_path), load(tmp_path / row.mask_path) > 0
    assert chances.dtype == np.float32
    assert ((chances > 0.01) & (chances < 0.99)).any()
    assert 0 <= chances.min() < chances.max() <= 1
    if method != "learned":  # Its map is what its graph cut is given.
        assert chances[~mask].max() <= 0.5 <= chances[mask].min()


def test_probabilities_as_a_fractional_seg(manifest, tmp_path):
    row = fused(manifest, tmp_path, "--method", "vote", "--probabilities", "--format", "dicom-seg").iloc[0]
    seg, expected = hd.seg.segread(tmp_path / row.probability_path), vote_share(manifest)
    assert (seg.SegmentationType, seg.SegmentationFractionalType) == ("FRACTIONAL", "PROBABILITY")
    chances = seg.pixel_array / seg.MaximumFractionalValue
    assert np.sort(chances[chances > 0]) == pytest.approx(np.sort(expected[expected > 0]), abs=0.002)


def test_probabilities_as_a_grey_png(tmp_path):
    masks = [np.hypot(*np.mgrid[-16:16, -20:20]) < radius for radius in (8, 9, 11)]
    (folder := tmp_path / "data" / "one").mkdir(parents=True)
    for rater, mask in enumerate(masks):
        Image.fromarray(mask).save(folder / f"{rater}.png")
    run("ingest", folder.parent, "-o", tmp_path / "m.parquet", "--masks", "{case}/{rater}.png")
    row = fused(tmp_path / "m.parquet", tmp_path / "out", "--method", "vote", "--probabilities").iloc[0]
    with Image.open(tmp_path / "out" / row.probability_path) as picture:
        assert (picture.format, picture.mode) == ("PNG", "L")
        assert np.array_equal(picture, 85 * np.sum(masks, axis=0))


@pytest.mark.parametrize("off", [None, "fill_in", "self_consistency"])
def test_each_ablation_switches_off_its_own_step(manifest, tmp_path, off):
    table = fused(manifest, tmp_path, "--method", "gcme", *(["--set", f"{off}=false"] if off else []))
    assert [list(own) for own in table.filled_in] == [[], [] if off == "fill_in" else ["c"]]
    assert (np.concatenate(table.weights) == 1).all() == (off == "self_consistency")


def test_compare_prints_and_writes_the_dice_against_each_rater_left_out(manifest, tmp_path):
    printed = run("compare", manifest, "-o", tmp_path, "--methods", "vote,shape")
    a, b, c = (load(path) > 0 for path in (manifest.parent / "data" / "000").glob("rater-*"))
    pairs = (a & b, c), (a & c, b), (b & c, a)
    expected = np.mean([2 * (both & judge).sum() / (both.sum() + judge.sum()) for both, judge in pairs])
    assert pd.read_csv(tmp_path / "scores.csv").set_index("method").dice["vote"] == pytest.approx(expected)
    assert f"{100 * expected:.1f}" in printed
    assert "two raters and no reference" in printed
    with Image.open(tmp_path / "comparison.png") as picture:
        assert picture.format == "PNG"
