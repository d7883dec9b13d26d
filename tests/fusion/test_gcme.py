import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.synthetic import STRUCTURE, synthetic_cases
from curate.errors import UsageError
from curate.fusion.engine import Engine
from curate.fusion.methods.gcme.consistency import self_consistency
from curate.fusion.methods.gcme.method import Gcme
from curate.fusion.panel import Panel
from curate.grid import Box, Grid
from curate.mask import Mask
from curate.metrics import dice
from curate.model import Annotation, Case, Image
from tests.fusion import gcme_definitions as plain

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def case_of(masks, pixels=None):
    """`masks` maps each rater to a label map, whose values name the structures."""
    grid = Grid.plain(next(iter(masks.values())).shape)
    labels = range(1, int(max(mask.max() for mask in masks.values())) + 1)
    annotations = [Annotation(str(n), rater, Mask.of(mask == n)) for n in labels for rater, mask in masks.items()]
    return Case("case", grid, tuple(annotations), None if pixels is None else Image.of(pixels, grid))


def fuse(case, absent=(), **parameters):
    return Engine(Gcme(**parameters), roster=dict.fromkeys(case.structures, absent)).fuse(case)


def ball(radius, shape=(1, 64, 64), shift=0):
    index, row, column = np.indices(shape) - np.reshape(shape, (3, 1, 1, 1)) // 2
    return np.sqrt((2 * index) ** 2 + row**2 + (column - shift) ** 2) <= radius


def noisy(truth):
    return truth + np.random.default_rng(0).normal(0, 0.1, truth.shape)


def consistencies(case):
    (structure,) = case.structures
    return self_consistency(Panel(case.grid, case.image, {structure: case.annotations}, 0), structure)


@pytest.mark.parametrize("smoothness", [0.06, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_the_consensus_has_the_least_energy_of_any_labelling(seed, smoothness):
    random = np.random.default_rng(seed)
    votes = np.pad(random.random((2 + seed, 3, 3)) < 0.6, ((0, 0), (2, 2), (2, 2)))
    grey = random.random((7, 7))
    fused = fuse(case_of(dict(zip("abcd", votes[:, None])), grey[None]), smoothness=smoothness)["1"]
    disputed = votes.any(axis=0) & ~votes.all(axis=0)
    variance = np.mean([(grey - np.roll(grey, step, axis))[disputed] ** 2 for step in (-1, 1) for axis in (0, 1)])
    terms = votes, [fused.weights[rater] for rater in "abcd"[: len(votes)]], grey, variance, smoothness
    labellings = (np.pad(np.reshape(bits, (3, 3)), 2) for bits in itertools.product((False, True), repeat=9))
    least = min(plain.energy(labels, *terms) for labels in labellings)
    assert plain.energy(fused.mask.dense(Box((0, 0, 0), (1, 7, 7)))[0], *terms) == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("shape", [(1, 64, 64), (19, 48, 48)])
@pytest.mark.parametrize("colour", [False, True])
def test_two_raters_are_reconciled_along_the_edge_in_the_image(shape, colour):
    truth = ball(12, shape)
    pixels = np.stack([noisy(truth), 1.0 - truth, 0.0 * truth], axis=3) if colour else noisy(truth)
    fused = fuse(case_of({"a": ball(12, shape, -3), "b": ball(12, shape, 3)}, pixels))["1"]
    assert dice(Mask.of(ball(12, shape, 3)), Mask.of(truth)) < 0.86
    assert dice(fused.mask, Mask.of(truth)) > 0.95


def test_the_synthetic_images_reach_the_papers_dice():
    cases = synthetic_cases(12)
    for kept, target in (2, 0.912), (3, 0.923):
        fused = [fuse(replace(case, annotations=case.annotations[:kept]), ["rater-3"]) for case in cases]
        scores = [dice(own[STRUCTURE].mask, case.references[STRUCTURE]) for own, case in zip(fused, cases)]
        assert np.mean(scores) > target


def test_synthetic_images_and_raters_follow_section_7_4():
    for case, again in zip(synthetic_cases(8, (0, 1)), synthetic_cases(8, (0, 1))):
        truth, pixels = case.references[STRUCTURE].dense(case.grid.box), case.image.read(case.grid.box)
        assert 0.59 < pixels[truth].mean() < 0.81
        assert 0.09 < pixels[~truth].mean() < 0.32
        perfect, slipping = (annotation.mask for annotation in case.annotations)
        assert perfect == case.references[STRUCTURE]
        assert slipping == again.annotations[1].mask
        distance = ndimage.distance_transform_edt(truth) + ndimage.distance_transform_edt(~truth)
        assert 7 < distance[slipping.dense(case.grid.box) != truth].max() < 21


def test_mean_self_consistency_ranks_graded_raters():
    scores = [list(consistencies(case).values()) for case in synthetic_cases(16, (0, 0.4, 0.8, 1.3))]
    assert (np.diff(np.mean(scores, axis=0)) < 0).all()


@pytest.mark.parametrize("resize", [ndimage.binary_dilation, ndimage.binary_erosion])
def test_drawing_too_much_or_too_little_is_not_rewarded(resize):
    scores = []
    for case in synthetic_cases(8, ()):
        truth = case.references[STRUCTURE].dense(case.grid.box)[0]
        masks = {"exact": truth[None], **{str(by): resize(truth, iterations=by)[None] for by in (4, 8)}}
        scores.append(list(consistencies(case_of(masks, case.image.read(case.grid.box))).values()))
    assert (np.diff(np.mean(scores, axis=0)) < 0).all()


def test_self_consistency_skips_what_it_cannot_score():
    case = case_of({"a": ball(9), "twin": ball(9), "none": ball(-1), "all": ball(99)}, noisy(ball(9)))
    scores = consistencies(case)
    assert scores.keys() == {"a", "twin", "all"}
    assert scores["a"] == scores["twin"] > scores["all"] == 0
    assert consistencies(replace(case, image=None)) == {}


def test_self_consistency_sides_with_the_rater_who_follows_the_image():
    truth = ball(12)
    case = case_of({"careful": truth, "astray": ball(12, shift=17)}, noisy(truth))
    fused, ablated = fuse(case)["1"], fuse(case, self_consistency=False)["1"]
    assert 0.5 <= fused.weights["astray"] < fused.weights["careful"] == 1
    assert ablated.weights == {"careful": 1, "astray": 1}
    assert dice(fused.mask, Mask.of(truth)) > 0.98


@pytest.mark.parametrize("predictions", [100_000, 100])
def test_a_missing_rater_is_predicted_and_settles_a_disputed_object(predictions, monkeypatch):
    """Both raters drew three bright spots. One also drew a fourth, and the other a patch of background."""
    monkeypatch.setattr("curate.fusion.methods.gcme.filling.MAX_PREDICTIONS", predictions)
    spots = [ball(8, (1, 60, 300), shift) for shift in (-120, -70, -20, 30, 100)]
    shared = np.any(spots[:3], axis=0)
    case = case_of({"a": shared | spots[3], "b": shared | spots[4]}, noisy(shared | spots[3]))
    fused = fuse(case, ["c"], self_consistency=False)["1"]
    chance = fused.probability().dense(case.grid.box)
    assert fused.filled == {"c": (0,)}
    assert chance[spots[3]].mean() > 0.5 > chance[spots[4]].mean()
    assert dice(fused.mask, Mask.of(shared | spots[3])) > 0.97
    assert fuse(case, ["c"], fill_in=False)["1"].filled == {}


def test_a_skipped_slice_is_filled_in_and_leaves_no_hole():
    truth = ball(12, (15, 40, 40))
    skipping = truth.copy()
    skipping[7] = False
    fused = fuse(case_of({"a": truth, "b": ball(13, truth.shape), "c": skipping}, noisy(truth)))["1"]
    assert fused.filled == {"c": (7,)}
    assert fused.mask == Mask.of(truth)


def test_any_number_of_predicted_raters_cannot_outvote_people():
    """The image shows a larger object than two of three raters drew."""
    case = case_of({"a": ball(10), "b": ball(10), "c": ball(16)}, noisy(ball(16)))
    few, many = (fuse(case, [f"absent-{n}" for n in range(count)])["1"] for count in (1, 27))
    assert len(many.filled) == 27
    assert many.weights.keys() == {"a", "b", "c"}
    assert many.mask == few.mask
    assert dice(many.mask, Mask.of(ball(10))) > 0.99


def test_masks_alone_and_pooled_votes_count_alike():
    case = case_of({"a": ball(8), "b": ball(11), "c": ball(14)}, noisy(ball(14)))
    pooled = replace(case, annotations=tuple(replace(vote, pooled=True) for vote in case.annotations))
    for fused in fuse(replace(case, image=None), ["d"])["1"], fuse(pooled, ["d"])["1"]:
        assert (fused.weights, fused.filled) == ({"a": 1, "b": 1, "c": 1}, {})
        assert dice(fused.mask, Mask.of(ball(11))) > 0.98


def test_raters_who_dispute_the_label_leave_no_hole():
    """Along a seam they give three different labels, so that none has a majority; but nobody says background."""
    masks = {}
    for label, rater in enumerate("abc", 1):
        masks[rater] = np.zeros((1, 40, 40), int)
        masks[rater][0, 5:35, 5:35] = np.repeat([1, 2, 3], 10)
        masks[rater][0, 15:25, 5:35] = label
    fused = fuse(case_of(masks, noisy(masks["a"])))
    assert sum(own.mask.count for own in fused.values()) == 900
    assert Mask.union(own.mask for own in fused.values()) == Mask.of(masks["a"])


def test_the_order_and_names_of_raters_and_extra_background_change_nothing():
    shape = (21, 150, 150)
    masks, pixels = [ball(12, shape, -3), ball(13, shape, 2)], noisy(ball(12, shape))
    first = fuse(case_of(dict(zip("ab", masks)), pixels), ["c"])["1"]
    padding = (3, 1), (17, 300), (5, 0)
    padded = case_of(dict(zip("xy", (np.pad(mask, padding) for mask in masks[::-1]))), np.pad(pixels, padding))
    second = fuse(padded, ["a"])["1"]
    assert second.mask == replace(first.mask, box=first.mask.box.shifted((3, 17, 5)))
    assert (second.weights["y"], second.weights["x"]) == (first.weights["a"], first.weights["b"])
    np.testing.assert_array_equal(second.probability().values, first.probability().values)


def test_the_probability_is_the_share_of_votes_and_agrees_with_the_mask():
    masks = dict(zip("abcd", np.random.default_rng(0).random((4, 2, 20, 20)) < 0.5))
    case, share = case_of(masks), np.mean(list(masks.values()), axis=0)
    fused = fuse(case)["1"]
    chance, mask = fused.probability().dense(case.grid.box), fused.mask.dense(case.grid.box)
    assert chance.dtype == np.float32
    np.testing.assert_array_equal(chance >= 0.5, mask)
    np.testing.assert_allclose(chance[mask == (share >= 0.5)], share[mask == (share >= 0.5)])


def test_only_strong_smoothing_overrules_a_unanimous_vote():
    holed = ball(12) & ~ball(0)
    case = case_of({"a": holed, "b": holed})
    assert fuse(case)["1"].mask == Mask.of(holed)
    assert fuse(case, smoothness=0.2)["1"].mask == Mask.of(ball(12))


def test_raters_with_nothing_in_common_get_a_note():
    fused = fuse(case_of({"a": ball(3, shift=-20), "b": ball(3), "c": ball(3, shift=20)}))["1"]
    assert not fused.mask
    assert "agree too little" in fused.notes[-1]


@pytest.mark.parametrize("parameters", [{"trees": 0}, {"depth": 0}, {"smoothness": -1.0}, {"smoothness": np.nan}])
def test_senseless_parameters_are_refused(parameters):
    with pytest.raises(UsageError, match="gcme takes"):
        Gcme(**parameters)
