from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from curate.fusion.vote_table import counting
from tests.fusion.raters import case_of, confused, fuse, fuse_voxels, label_map, matrices, regions


@pytest.mark.parametrize(("raters", "labels"), [(2, 2), (4, 2), (5, 6), (70, 2), (31, 12), (3, 300)])
def test_it_matches_label_voting_and_a_plain_count(raters, labels, monkeypatch):
    monkeypatch.setattr(counting, "SLAB_VOTES", 1500 * raters)
    rng = np.random.default_rng(raters)
    truth = regions(rng, (5, 21, 35), min(labels, 12))
    maps = np.where(rng.random((raters, *truth.shape)) < 0.4, rng.integers(0, labels, (raters, *truth.shape)), truth)
    case = case_of(maps)
    fused = fuse("vote", case) if raters * labels < 30 else fuse_voxels("vote", case)
    peer = sitk.GetArrayFromImage(sitk.LabelVoting([sitk.GetImageFromArray(own.astype("u2")) for own in maps], 999))
    assert np.array_equal(label_map(fused, case)[peer != 999], peer[peer != 999])
    counts = np.stack([(maps == label).sum(axis=0) for label in range(labels)])
    assert np.array_equal(label_map(fused, case), counts.argmax(axis=0))
    assert np.allclose(fused["s001"].probability().dense(case.grid.box), counts[1] / raters)


def test_ties_go_to_background_or_if_kept_to_the_first_structure():
    case = case_of([[[[1, 1, 2, 0, 2]]], [[[1, 0, 1, 2, 2]]]])
    assert label_map(fuse("vote", case), case).ravel().tolist() == [1, 0, 1, 0, 2]
    assert label_map(fuse("vote", case, keep_ties=True), case).ravel().tolist() == [1, 1, 1, 2, 2]


def test_each_slice_is_decided_by_those_who_annotated_it():
    rng = np.random.default_rng(0)
    annotated_slices = rng.random((5, 12)) < 0.6
    maps = confused(rng, regions(rng, (12, 9, 20), 2), matrices(rng, 5, 2)) * annotated_slices[:, :, None, None]
    case = case_of(maps)
    case = replace(
        case, annotations=tuple(replace(a, annotated_slices=own) for a, own in zip(case.annotations, annotated_slices))
    )
    share = maps.sum(axis=0) / np.maximum(annotated_slices.sum(axis=0), 1)[:, None, None]
    fused = fuse("vote", case)
    assert np.array_equal(label_map(fused, case), share > 0.5)
    assert np.allclose(fused["s001"].probability().dense(case.grid.box), share)


@pytest.mark.parametrize("method", ["vote", "simple", "shape"])
def test_a_consensus_that_is_empty_although_everybody_drew_says_why(method):
    maps = np.zeros((3, 1, 9, 60), int)
    for rater, own in enumerate(maps):
        own[:, 2:7, 20 * rater : 20 * rater + 5] = 1
    fused = fuse(method, case_of(maps))["s001"]
    assert not fused.mask
    assert "agree too little" in fused.notes[0]
