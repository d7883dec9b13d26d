"""What makes `learned` a default to trust, on simulated cohorts whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.fusion.methods.learned import features
from curate.fusion.methods.learned.network import predict, train
from curate.fusion.methods.learned.outline import to_outline
from curate.fusion.methods.learned.pyramid import Pyramid
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
LEARNED, VOTE = Engine(method_named("learned")), Engine(method_named("vote"))


def wobble(rng, shape, size):
    field = ndimage.gaussian_filter(rng.normal(size=shape), (0.7, 4, 4))
    return size * field / field.std()


def ball(rng, shape, spacing=(1, 1, 1)):
    """How deep each voxel lies in an uneven ball."""
    axes = [(axis - (side - 1) / 2) * step for axis, side, step in zip(np.indices(shape), shape, spacing)]
    return rng.uniform(12, 17) - np.linalg.norm(axes, axis=0) + wobble(rng, shape, 1.5)


def bright(rng, truth):
    return truth + rng.normal(0, 0.4, truth.shape)


def cohort(errors, picture=bright, cases=8, shape=(1, 64, 64), spacing=(1, 1, 1), scene=ball):
    """Each rater's outline strays by their entry of `errors`, in pixels. The truth is the reference."""
    made = []
    for seed in range(cases):
        rng, grid = np.random.default_rng(seed), Grid.plain(shape, spacing)
        depth = scene(rng, shape, spacing)
        image = picture and Image.of(picture(rng, depth > 0).astype(np.float32), grid)
        drawn = [Mask.of(depth + wobble(rng, shape, error) > 0) for error in errors]
        votes = tuple(Annotation("it", f"r{rater:02}", mask) for rater, mask in enumerate(drawn))
        made.append(Case(f"{seed}", grid, votes, image, {"it": Mask.of(depth > 0)}))
    return made


def fit(cases, engine=LEARNED):
    return engine.method.fit([sample for case in cases for sample in engine.sample(case, 0.2 / len(cases))])


def fused(cases, engine=LEARNED, model=None):
    model = fit(cases, engine) if model is None else model
    return [engine.fuse(case, model) for case in cases]


def score(cases, engine=LEARNED, model=None):
    pairs = [
        (own[name].mask, truth)
        for case, own in zip(cases, fused(cases, engine, model))
        for name, truth in case.references.items()
    ]
    return np.mean([200 * mask.overlap(truth) / (mask.count + truth.count) for mask, truth in pairs])


def only(cases, raters):
    return [replace(case, annotations=case.annotations[:raters]) for case in cases]


def tinted(rng, truth):
    """Red against blue, of one brightness."""
    return np.stack([truth, 0 * truth, ~truth], axis=-1) + rng.normal(0, 0.4, (*truth.shape, 3))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"picture": lambda rng, truth: 3000 - 50 * bright(rng, truth)},
        {"picture": tinted},
        {"shape": (13, 56, 56), "spacing": (3, 1, 1), "cases": 3},
        {"cases": 1, "shape": (13, 56, 56), "spacing": (3, 1, 1)},
    ],
    ids=["bright", "dark", "colour alone", "thick slices", "one case"],
)
def test_two_raters_and_a_telling_image_beat_three_who_vote(options):
    cases = cohort([2, 2, 2], **options)
    assert score(only(cases, 2)) > score(cases, VOTE) + 0.5


@pytest.mark.parametrize("raters", [2, 3, 30])
@pytest.mark.parametrize("picture", [None, lambda rng, truth: rng.normal(size=truth.shape)], ids=["none", "noise"])
def test_an_image_that_tells_nothing_leaves_it_as_good_as_voting(raters, picture):
    cases = cohort([2] * raters, picture, cases=4 if raters == 30 else 8)
    assert score(cases) > score(cases, VOTE) - 0.1


@pytest.mark.parametrize("others", [1, 5])
def test_one_telling_channel_among_noisy_ones_does_as_well_as_alone(others):
    alone, rng, cases = cohort([2, 2]), np.random.default_rng(0), []
    for case in alone:
        channels = {f"a{n}": Image.of(rng.normal(900, 300, case.grid.shape), case.grid) for n in range(others)}
        cases.append(replace(case, image=Image.of_channels(channels | {"edge": case.image})))
    assert score(cases) > score(alone) - 0.2
    first_only = [replace(case, image=Image.of_channels(dict(reversed(case.image.files.items())))) for case in cases]
    assert score(first_only, model=fit(alone)) == score(alone)


def test_it_keeps_what_all_agree_on_and_does_not_shrink():
    cases = cohort([2, 2, 2])
    volumes = []
    for case, own in zip(cases, fused(cases)):
        first, second, third = (vote.mask for vote in case.annotations)
        assert not (first & second & third) - own["it"].mask
        assert not own["it"].mask - (first | second | third)
        volumes.append(own["it"].mask.count / case.references["it"].count)
    assert np.mean(volumes) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("picture", [bright, None])
def test_a_vessel_a_speck_and_a_hole_that_one_rater_of_three_missed_survive(picture):
    vessel, speck, hole = np.zeros((3, 1, 96, 96), bool)
    vessel[0, 48, 60:92], speck[0, 10:13, 10:13], hole[0, 46:50, 46:50] = True, True, True
    cases = []
    for seed, case in enumerate(cohort([1, 1, 1], shape=(1, 96, 96))):
        *careful, plain = case.annotations
        detailed = [replace(own, mask=(own.mask | Mask.of(vessel | speck)) - Mask.of(hole)) for own in careful]
        truth = (case.references["it"].dense(case.grid.box) | vessel | speck) & ~hole
        image = picture and Image.of(picture(np.random.default_rng(seed), truth), case.grid)
        cases.append(replace(case, annotations=(*detailed, plain), image=image))
    masks = np.array([own["it"].mask.dense(cases[0].grid.box) for own in fused(cases)])
    assert masks[:, vessel].mean() > 0.95
    assert masks[:, speck].mean() > 0.95
    assert masks[:, hole].mean() < 0.15


def test_a_careless_rater_counts_least_and_does_little_harm():
    cases = cohort([1, 1, 1, 5])
    assert all(min(own["it"].weights, key=own["it"].weights.get) == "r03" for own in fused(cases))
    assert score(cases) > score(only(cases, 3)) - 0.3


def test_skipped_slices_cost_little():
    cases = cohort([2, 2, 2], shape=(13, 56, 56), spacing=(3, 1, 1), cases=3)
    skipping = []
    for case in cases:
        kept = [np.arange(13) != index for index in (4, 6, 8)]
        votes = tuple(replace(vote, mask=vote.mask.on_slices(own)) for vote, own in zip(case.annotations, kept))
        skipping.append(replace(case, annotations=votes))
    assert score(skipping) > max(score(cases) - 1, score(cases, VOTE))


def test_each_structure_is_learnt_for_itself():
    """On the same images, raters of `wide` draw three pixels outside the edge that raters of `it` follow."""
    narrow = cohort([2, 2, 2])
    wide = cohort([2, 2, 2], scene=lambda *given: ball(*given) + 3)
    wide = [
        Case(
            f"wide {case.name}",
            case.grid,
            tuple(replace(vote, structure="wide") for vote in case.annotations),
            other.image,
            {"wide": case.references["it"]},
        )
        for case, other in zip(wide, narrow)
    ]
    model = fit(narrow + wide)
    assert score(narrow, model=model) > score(narrow, VOTE) + 1
    assert score(wide, model=model) > score(wide, VOTE)
    assert score(wide, model=model) > score(wide, model=model | {"offsets": 0 * model["offsets"]})


def test_no_gap_opens_where_raters_dispute_only_which_structure_it_is():
    rng, grid = np.random.default_rng(0), Grid.plain((1, 64, 64))
    whole, columns = ball(rng, grid.shape) > 0, np.arange(64) - 32
    votes = []
    for rater in "ab":
        left = whole & (columns + wobble(rng, grid.shape, 4) < 0)
        votes += [Annotation("left", rater, Mask.of(left)), Annotation("right", rater, Mask.of(whole & ~left))]
    result = LEARNED.fuse(Case("", grid, tuple(votes), Image.of(bright(rng, whole), grid)))
    assert result["left"].mask | result["right"].mask == Mask.of(whole)
    assert sum(own.probability().dense(grid.box) for own in result.values()).max() <= 1 + 1e-6


def test_the_probability_is_calibrated_against_raters_left_out():
    cases = cohort([2] * 12, cases=12)
    box = cases[0].grid.box
    chances = np.array([own["it"].probability().dense(box) for own in fused(only(cases, 3))])
    marked = np.array([np.mean([vote.mask.dense(box) for vote in case.annotations[3:]], axis=0) for case in cases])
    bins = (5 * chances).astype(int).clip(max=4)
    assert ndimage.mean(marked, bins, range(5)) == pytest.approx(ndimage.mean(chances, bins, range(5)), abs=0.07)


def test_a_model_is_plain_arrays_that_serve_new_cases_and_come_out_the_same_each_time():
    cases = cohort([2, 2], cases=12)
    model, again = fit(cases[:8]), fit(cases[:8])
    assert all(array.dtype.kind in "fU" and np.array_equal(array, again[name]) for name, array in model.items())
    assert score(cases[8:], model=model) > score(cases[8:], VOTE) + 2


def test_a_model_is_not_trusted_with_a_structure_or_a_lack_of_image_that_it_never_met():
    model, (dark,) = fit(cohort([2, 2])), cohort([2, 2], lambda rng, truth: -bright(rng, truth), cases=1)
    other = replace(dark, annotations=tuple(replace(vote, structure="other") for vote in dark.annotations))
    for case, name in ((other, "other"), (replace(dark, image=None), "it")):
        result = LEARNED.fuse(case, model)[name]
        assert result.mask == LEARNED.fuse(case)[name].mask
        assert "this case alone" in result.notes[-1]


def test_a_cut_in_pieces_is_nearly_the_exact_one(monkeypatch):
    cases = cohort([2, 2], cases=4)
    model = fit(cases)
    exact = score(cases, model=model)
    monkeypatch.setattr("curate.fusion.graph_cut._EXACT_NODES", 40)
    monkeypatch.setattr("curate.fusion.graph_cut._PIECE_NODES", 40)
    assert max((first.mask - second.mask).count for first, second in (case.annotations for case in cases)) > 40
    assert abs(score(cases, model=model) - exact) < 0.3


def test_the_size_of_slabs_changes_nothing(monkeypatch):
    (case,) = cohort([2, 2], shape=(13, 56, 56), spacing=(3, 1, 1), cases=1)
    model = fit([case])
    whole = LEARNED.fuse(case, model)["it"].probability().values
    monkeypatch.setattr(features, "_SLAB_VOXELS", 1)
    assert LEARNED.fuse(case, model)["it"].probability().values == pytest.approx(whole, abs=1e-5)


def test_the_pyramid_is_scipys_binomial_blur_and_interpolation():
    rng = np.random.default_rng(0)
    expected = rng.random((2, 21, 34)).astype(np.float32)
    pyramid, points = Pyramid(expected), (rng.random((3, 200)) * [[2], [30], [40]] - [[0], [4], [4]]).astype("f4")
    points[0] = points[0].astype(int)
    for level in range(1, len(pyramid.levels)):
        expected = expected[:, :: min(level, 2), :: min(level, 2)]
        for axis in (1, 2):
            expected = ndimage.convolve1d(expected, np.array([1, 4, 6, 4, 1]) / 16, axis, mode="nearest")
        places = points / [[1], [2 ** (level - 1)], [2 ** (level - 1)]]
        read = ndimage.map_coordinates(expected, places, order=1, mode="nearest")
        assert pyramid.at(level, points) == pytest.approx(read, abs=1e-5)


@pytest.mark.parametrize("aspect", [1, 0.6, 2.5])
def test_the_way_to_the_outline_is_scipys_distance(aspect):
    mask = wobble(np.random.default_rng(1), (2, 40, 50), 1) > 0.3
    way = to_outline(mask, np.indices(mask.shape, np.float32).reshape(3, -1), aspect, 96)
    expected = [sum(ndimage.distance_transform_edt(side, (aspect, 1)) for side in (plane, ~plane)) for plane in mask]
    assert np.hypot(aspect * way[0], way[1]) == pytest.approx(np.ravel(expected), abs=1e-4)


def test_the_network_recovers_planted_probabilities():
    rng = np.random.default_rng(0)
    inputs = rng.normal(5, 2, (3, 20_000)).astype(np.float32)
    chances = 1 / (1 + np.exp(-(inputs[0] - 5) * np.sign(inputs[1] - 5)))
    layers, _ = train(inputs, np.zeros(20_000, int), (rng.random(20_000) < chances).astype(np.float32), 800)
    assert np.abs(predict(layers, inputs) - chances).mean() < 0.05
