from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from curate.fusion.methods.staple import staple
from curate.fusion.vote_table import table
from curate.fusion.vote_table.table import VoteTable
from tests.fusion.raters import case_of, confused, fuse, fuse_voxels, label_map, matrices, panel_of, regions


def images(maps):
    return [sitk.GetImageFromArray(own.astype("u1")) for own in maps]


def assert_matches_simpleitk(maps):
    case, peer = case_of(maps), sitk.GetArrayFromImage(sitk.STAPLE(images(maps), 1.0))
    fused = fuse("staple", case)["s001"]
    assert np.abs(fused.probability().dense(case.grid.box) - peer).max() < 1e-4
    clear = np.abs(peer - 0.5) > 1e-4
    assert np.array_equal(fused.mask.dense(case.grid.box)[clear], peer[clear] > 0.5)


@pytest.mark.parametrize("raters", [2, 3, 7, 30])
@pytest.mark.parametrize("shape", [(1, 40, 50), (6, 15, 20)])
def test_it_matches_simpleitk_with_the_background_beyond_the_masks(raters, shape):
    rng = np.random.default_rng(raters)
    maps = confused(rng, regions(rng, shape, 2), matrices(rng, raters, 2))
    assert_matches_simpleitk(np.pad(maps, [(0, 0), (0, shape[0] // 2), (3, 9), (11, 2)]))


def test_it_matches_simpleitk_on_real_panels(real_data):
    panels = [path for path in (real_data / "panels").iterdir() if path.is_dir()]
    assert panels
    for panel in panels:
        case = min(path for path in panel.iterdir() if path.is_dir())
        maps = np.stack([sitk.GetArrayFromImage(sitk.ReadImage(path)) > 0 for path in sorted(case.glob("rater-*"))])
        for raters in 2, 3, None:
            assert_matches_simpleitk(maps[:raters] if maps.ndim == 4 else maps[:raters, None])


@pytest.mark.parametrize(("raters", "labels"), [(2, 4), (3, 3), (4, 6), (7, 4), (5, 12)])
def test_several_labels_match_simpleitk_away_from_ties(raters, labels):
    rng = np.random.default_rng(labels)
    maps = confused(rng, regions(rng, (6, 40, 40), labels), matrices(rng, raters, labels))
    case, peer = case_of(maps), sitk.GetArrayFromImage(sitk.MultiLabelSTAPLE(images(maps)))
    fused = fuse("staple", case) if raters * labels < 10 else fuse_voxels("staple", case)
    chances = np.stack([own.probability().dense(case.grid.box) for own in fused.values()])
    second, best = np.sort([1 - chances.sum(axis=0), *chances], axis=0)[-2:]
    clear = best - second > 0.05
    assert clear.mean() > 0.7
    assert np.array_equal(label_map(fused, case)[clear], peer[clear])


@pytest.mark.parametrize("labels", [2, 4])
def test_it_recovers_planted_matrices_although_slices_are_missing(labels):
    rng = np.random.default_rng(labels)
    theta, annotated_slices = matrices(rng, 5, labels), rng.random((5, 20)) < 0.7
    case = case_of(confused(rng, rng.integers(0, labels, (20, 80, 80)), theta) * annotated_slices[:, :, None, None])
    case = replace(
        case,
        annotations=tuple(replace(a, annotated_slices=annotated_slices[int(a.rater[1:])]) for a in case.annotations),
    )
    assert np.abs(staple(VoteTable.of(panel_of(case)))[1] - theta).max() < 0.015


def test_a_large_table_weighs_only_the_labels_that_were_given_to_much_the_same_end(monkeypatch):
    rng = np.random.default_rng(0)
    case = case_of(confused(rng, regions(rng, (6, 40, 40), 12), matrices(rng, 7, 12)))
    exact = label_map(fuse_voxels("staple", case), case)
    monkeypatch.setattr(table, "SMALL_TABLE", 0)
    assert (label_map(fuse_voxels("staple", case), case) == exact).mean() > 0.999
