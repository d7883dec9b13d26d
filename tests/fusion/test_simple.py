from dataclasses import replace

import numpy as np

from tests.fusion.raters import case_of, confused, dice, fuse, label_map, regions


def raters_with(rng, truth, accuracies):
    return confused(rng, truth, np.array([[[right, 1 - right], [1 - right, right]] for right in accuracies]))


def test_it_drops_the_careless_and_beats_the_vote():
    rng = np.random.default_rng(0)
    truth = regions(rng, (3, 50, 50), 2)
    case = case_of(raters_with(rng, truth, [0.95, 0.95, 0.95, 0.95, 0.55, 0.5, 0.45]))
    fused = fuse("simple", case)
    weights = fused["s001"].weights
    assert [weights[rater] for rater in ("r4", "r5", "r6")] == [0, 0, 0]
    assert sum(weight > 0.9 for weight in weights.values()) >= 3
    assert dice(label_map(fused, case), truth) > dice(label_map(fuse("vote", case), case), truth) + 0.005


def test_the_result_is_the_vote_weighted_by_dice_against_itself():
    rng = np.random.default_rng(1)
    maps = raters_with(rng, regions(rng, (3, 30, 30), 2), [0.95, 0.9, 0.85, 0.8, 0.8, 0.6])
    case = case_of(maps)
    fused = fuse("simple", case)
    result, weights = label_map(fused, case), np.array([fused["s001"].weights[f"r{rater}"] for rater in range(6)])
    assert np.allclose(weights[weights > 0], [dice(own, result) for own in maps[weights > 0]])
    assert np.array_equal(result, np.tensordot(weights, maps, 1) > weights.sum() / 2)


def test_a_dropped_rater_still_decides_a_slice_that_nobody_else_annotated():
    rng = np.random.default_rng(2)
    maps = raters_with(rng, regions(rng, (6, 30, 30), 2), [0.95, 0.95, 0.95, 0.95, 0.6, 0.6])
    maps[:4, 0] = 0
    case = case_of(maps)
    partly = [replace(annotation, annotated_slices=np.arange(6) > 0) for annotation in case.annotations[:4]]
    fused = fuse("simple", replace(case, annotations=(*partly, *case.annotations[4:])))
    assert fused["s001"].weights["r4"] == 0
    assert (label_map(fused, case)[0] >= maps[4, 0] & maps[5, 0]).all()
