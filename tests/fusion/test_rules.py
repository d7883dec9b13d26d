"""The rules that every method obeys, on seeded random cases."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from curate.fusion.engine import Engine
from curate.fusion.method import METHODS, method_named
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.objects import connected_objects
from curate.model import Annotation, Case, Image
from curate.votes.rules import Rules

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LAYOUTS = {"binary": ("left",), "disjoint": ("left", "right"), "nested": ("core", "left", "right")}


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def random_case(seed, layout="binary", raters=4, slices=5):
    """Raters of a bright ellipse that is cut into `left` and `right`, with a `core` inside `left`."""
    rng, grid = np.random.default_rng(seed), Grid.plain((slices, 30, 36), (2.0, 1.0, 1.0))
    rows, columns = np.mgrid[-15:15, -18:18]
    depth, annotations = 10 - np.hypot(rows, 0.8 * columns) + np.zeros((slices, 1, 1)), []
    for rater in range(raters):
        edge, split, inner = ndimage.gaussian_filter(rng.normal(0, 30, (3, *grid.shape)), (0, 1, 2.5, 2.5)) / (
            1 + (slices == 1)
        )
        left = (depth + edge > 0) & (columns + split < 0)
        drawn = {"left": left, "right": (depth + edge > 0) & ~left, "core": left & (depth + inner > 3)}
        annotations += [Annotation(name, f"r{rater}", Mask.of(drawn[name])) for name in LAYOUTS[layout]]
    pixels = (depth > 0) * (1 + (columns < 0)) + rng.normal(0, 0.2, grid.shape)
    return Case("case", grid, tuple(annotations), Image.of(pixels.astype(np.float32), grid))


def fuse(method, case, **rules):
    return Engine(method_named(method), Rules(**rules)).fuse(case)


def masks(method, case, **rules):
    return {structure: consensus.mask for structure, consensus in fuse(method, case, **rules).items()}


def having(case, annotations):
    return replace(case, annotations=tuple(annotations))


def dice(first, second):
    return 2 * first.overlap(second) / (first.count + second.count)


def assert_sound(fused, case):
    for structure, consensus in fused.items():
        patch, inside = consensus.probability(), consensus.mask.dense(case.grid.box)
        chances = patch.dense(case.grid.box)
        assert chances.dtype == np.float32
        assert ((chances >= 0) & (chances <= 1)).all()
        assert np.isfinite(list(consensus.weights.values())).all()
        assert set(consensus.weights) <= {annotation.rater for annotation in case.of(structure)}
        assert inside.sum() == consensus.mask.count


@pytest.mark.parametrize("slices", [1, 5])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_consensus_is_near_the_raters_and_keeps_structures_disjoint_or_nested(method, layout, slices):
    case = random_case(1, layout, slices=slices)
    fused = fuse(method, case)
    assert list(fused) == sorted(LAYOUTS[layout])
    assert_sound(fused, case)
    for structure, consensus in fused.items():
        drawn = [annotation.mask for annotation in case.of(structure)]
        assert np.mean([dice(consensus.mask, own) for own in drawn]) > 0.7
        assert not consensus.mask - Mask.union(drawn)
        assert dice(Mask.of(consensus.probability().dense(case.grid.box) >= 0.5), consensus.mask) > 0.8
    if layout != "binary":
        assert not fused["left"].mask & fused["right"].mask
    if layout == "nested":
        assert not fused["core"].mask - fused["left"].mask


@pytest.mark.parametrize("layout", ["binary", "nested"])
def test_the_order_and_the_names_of_raters_change_nothing(method, layout):
    case = random_case(2, layout)
    names = {"r0": "z", "r1": "b", "r2": "y", "r3": "a"}
    shuffled = [replace(own, rater=names[own.rater]) for own in np.random.default_rng(0).permutation(case.annotations)]
    assert masks(method, having(case, shuffled)) == masks(method, case)


@pytest.mark.parametrize("layout", ["binary", "disjoint"])
def test_extra_background_changes_nothing_except_in_staple(method, layout):
    def padded(margin):
        grid = Grid.plain(np.add(case.grid.shape, 2 * np.array(margin)), case.grid.spacing)
        pixels = np.pad(case.image.read(case.grid.box)[..., 0], [(side, side) for side in margin])
        moved = [replace(own, mask=Mask(own.mask.box.shifted(margin), own.mask.bits)) for own in case.annotations]
        fused = masks(method, Case(case.name, grid, tuple(moved), Image.of(pixels, grid)))
        return {name: Mask(own.box.shifted(np.negative(margin)), own.bits) for name, own in fused.items()}

    case = random_case(3, layout, raters=7)
    # Methods that read the image look some way beyond the masks.
    near = (6, 64, 64) if method_named(method).uses_image else (0, 0, 0)
    assert (padded(near) == padded((9, 75, 93))) == (method != "staple")


@pytest.mark.parametrize("copies", [1, 3])
def test_one_rater_or_several_who_agree_give_that_mask(method, copies):
    case = random_case(4, "nested", raters=1)
    agreeing = having(case, [replace(own, rater=f"r{copy}") for own in case.annotations for copy in range(copies)])
    fused = fuse(method, agreeing)
    assert {name: own.mask for name, own in fused.items()} == {own.structure: own.mask for own in case.annotations}
    assert_sound(fused, agreeing)


def test_all_empty_gives_empty(method):
    case = random_case(5, "disjoint")
    empty = having(case, [replace(own, mask=Mask()) for own in case.annotations])
    fused = fuse(method, empty)
    assert not any(own.mask or own.probability().dense(case.grid.box).any() for own in fused.values())


def test_a_missing_annotation_and_a_repeated_read_are_no_votes(method):
    case = random_case(6, "disjoint")
    unseen = Annotation("left", "idle", Mask(), annotated_slices=np.zeros(5, bool))
    repeat = replace(case.annotations[0], mask=case.annotations[2].mask, read="2")
    assert masks(method, having(case, [repeat, unseen, *case.annotations])) == masks(method, case)


def test_raters_who_did_not_annotate_a_structure_are_no_evidence_against_it(method):
    case = random_case(7, "disjoint", raters=7)
    partial = having(case, [own for own in case.annotations if own.structure == "left" or own.rater < "r3"])
    first, second, third = (own.mask for own in partial.of("right"))
    majority = (first & second) | (first & third) | (second & third)
    assert dice(masks(method, partial)["right"], majority) > 0.88


def test_a_skipped_slice_is_no_vote_unless_gaps_are_kept(method):
    case, kept = random_case(8, raters=3), np.arange(5) % 2 == 0
    skipping = [replace(own, mask=own.mask.on_slices(kept)) for own in case.annotations[:2]]
    skipped = having(case, [*skipping, case.annotations[2]])
    declared = having(case, [*(replace(own, annotated_slices=kept) for own in skipping), case.annotations[2]])
    fused, drawn = masks(method, skipped)["left"], case.annotations[2].mask.on_slices(~kept)
    assert fused == masks(method, declared)["left"]
    assert dice(fused.on_slices(~kept), drawn) > 0.85
    assert masks(method, skipped, keep_gaps=True)["left"].on_slices(~kept).count < 0.7 * drawn.count


def test_an_outer_structure_confines_nothing_on_slices_where_nobody_annotated_it(method):
    case, done = random_case(8, "nested", raters=3), np.arange(5) < 2
    outer = [replace(own, mask=own.mask.on_slices(done), annotated_slices=done) for own in case.of("left")]
    fused = fuse(method, having(case, [*outer, *case.of("core")]))
    inner, outer = fused["core"].mask, fused["left"].mask
    assert dice(inner.on_slices(~done), masks(method, case)["core"].on_slices(~done)) > 0.9
    assert not inner.on_slices(done) - outer
    assert not outer.on_slices(~done)


def test_masks_whose_objects_cannot_be_matched_say_what_was_not_done(monkeypatch):
    def notes(case, **rules):
        return " ".join(fuse("learned", case, **rules)["left"].notes)

    case = random_case(10, raters=3)
    pooled = having(case, [replace(own, pooled=True) for own in case.annotations])
    assert "--min-raters was not applied" in notes(pooled, min_raters=3)
    assert "not applied" not in notes(case, min_raters=3)
    assert "voxel by voxel" not in notes(pooled) + notes(case)
    speckle = np.zeros(case.grid.shape, bool)
    speckle[::2, ::2, ::2] = True
    monkeypatch.setattr("curate.votes.matching.MOST_OBJECTS", 100)
    assert "voxel by voxel" in notes(having(case, [*case.annotations, Annotation("left", "noisy", Mask.of(speckle))]))


def test_an_empty_mask_votes_for_absent_unless_it_is_ignored(method):
    case = random_case(9, raters=3)
    largest = [max(connected_objects(own.mask), key=lambda part: part.count) for own in case.annotations]
    case = having(case, [replace(own, mask=mask) for own, mask in zip(case.annotations, largest)])
    empties = [Annotation("left", f"empty-{index}", Mask()) for index in range(4)]
    outvoted = having(case, [case.annotations[0], *empties])
    assert not masks(method, outvoted)["left"]
    assert masks(method, having(case, [*case.annotations, *empties]), ignore_empty=True) == masks(method, case)
    minority = masks(method, having(case, [*case.annotations, empties[0]]))
    assert minority["left"]
    assert minority == masks(method, case) or not method_named(method).decides_presence


def test_pooled_levels_are_counted_alike(method):
    case = random_case(10, raters=5)
    votes = sum(own.mask.dense(case.grid.box).astype(int) for own in case.annotations)
    levels = [Annotation("left", f"at least {n} of 5", Mask.of(votes >= n), pooled=True) for n in range(1, 6)]
    fused = fuse(method, having(case, levels))["left"]
    assert dice(fused.mask, Mask.of(votes >= 3)) > 0.95
    assert len(set(fused.weights.values())) <= 1


def test_without_an_image_it_fuses_the_masks_alone_and_says_so_if_that_matters(method):
    case = random_case(11, "disjoint")
    fused = fuse(method, replace(case, image=None))["left"]
    assert dice(fused.mask, masks(method, case)["left"]) > 0.9
    assert any("no image" in note for note in fused.notes) == method_named(method).uses_image


@pytest.mark.parametrize("reading", ["learned", "gcme"])
def test_a_vast_dispute_is_left_to_a_vote_and_says_so(reading, monkeypatch):
    case = random_case(12, "disjoint", raters=3)
    inverted = [replace(own, mask=Mask.of(~own.mask.dense(case.grid.box))) for own in case.of("left")[:1]]
    case = having(case, [*inverted, *case.of("left")[1:], *case.of("right")])
    monkeypatch.setattr("curate.fusion.plan.MOST_DISPUTED", 3000)
    fused = fuse(reading, case)
    voted = masks("vote", case)["left"]
    # The default method still tidies the objects afterwards.
    assert fused["left"].mask == voted or (reading == "learned" and dice(fused["left"].mask, voted) > 0.97)
    assert ["only voted" in " ".join(fused[name].notes) for name in ("left", "right")] == [True, False]


def test_awkward_cases_give_sound_results(method):
    """Specks, full masks, tiny grids and unannotated slices, on images that are flat or not numbers."""
    for seed in range(40):
        rng = np.random.default_rng(seed)
        grid, labels = Grid.plain(rng.choice([1, 2, 5, 9], 3), rng.choice([0.5, 1, 4], 3)), rng.integers(1, 4)
        annotations = []
        for rater in range(rng.integers(2, 6)):
            values = rng.integers(1, labels + 1, grid.shape) * (rng.random(grid.shape) < rng.choice([0, 0.05, 0.5, 1]))
            for label in np.flatnonzero(rng.random(labels) < 0.85) + 1:
                annotated_slices = rng.random(grid.shape[0]) < rng.choice([0.6, 1])
                mask = Mask.of(values == label).on_slices(annotated_slices)
                annotations.append(Annotation(f"s{label}", f"r{rater}", mask, annotated_slices=annotated_slices))
        pixels = rng.normal(size=(*grid.shape, rng.choice([1, 3]))) * rng.choice([0, 1, np.nan])
        case = Case("case", grid, tuple(annotations), Image.of(pixels, grid))
        assert_sound(fuse(method, case), case)
