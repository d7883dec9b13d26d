"""The default method's rules on objects, on seeded scenes of several lesions in 2D and 3D."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import curate
from curate.fusion.engine import Engine
from curate.fusion.method import DEFAULT, method_named
from curate.fusion.objects.decisions import classify
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image
from curate.screening.screen import protect, screen
from curate.votes.matching import match_objects
from curate.votes.rules import Rules

ENGINE = Engine(method_named(DEFAULT))


class Scene:
    """Round lesions of random sizes that do not touch, and raters who draw them with a wobble."""

    def __init__(self, grid, seed=0, lesions=4):
        self.grid, self.random = grid, np.random.default_rng(seed)
        places = [(row, column) for row in (12, 36, 60) for column in (12, 36, 60)]
        middle = (grid.shape[0] - 1) * grid.spacing[0] / 2
        points = np.moveaxis(np.indices(grid.shape), 0, -1) * grid.spacing
        self.depths = [
            self.random.uniform(4, 7.5)
            - np.linalg.norm(points - [middle, *(place + self.random.uniform(-2, 2, 2))], axis=-1)
            for place in self.random.permutation(places)[:lesions]
        ]
        self.truths = [depth > 0 for depth in self.depths]

    def draw(self, *lesions, wobble=0.5, margin=0):
        noise = ndimage.gaussian_filter(self.random.normal(size=self.grid.shape), 2)
        depth = np.max([np.full(self.grid.shape, -99), *(self.depths[lesion] for lesion in lesions)], axis=0)
        return depth + margin + wobble * (noise / noise.std()).clip(-2, 2) > 0

    def case(self, maps, visible=None):
        """Each rater's label map as structures named after the values. The image shows the `visible` lesions."""
        maps = np.array(maps, int)
        annotations = tuple(
            Annotation(f"{value}", f"r{rater}", Mask.of(own == value))
            for rater, own in enumerate(maps)
            for value in np.unique(maps[maps > 0])
        )
        shown = self.truths if visible is None else [self.truths[lesion] for lesion in visible]
        pixels = np.any(shown, axis=0) + self.random.normal(0, 0.2, self.grid.shape)
        return Case("case", self.grid, annotations, Image.of(pixels, self.grid))

    def covered(self, fused, lesion):
        return foreground(fused, self.grid)[self.truths[lesion]].mean()


@pytest.fixture(params=[Grid.plain((1, 72, 72)), Grid.plain((9, 72, 72), (2, 1, 1))], ids=["2D", "3D"])
def grid(request):
    return request.param


def fuse(case, engine=ENGINE, **arguments):
    return engine.fuse(protect(case, screen(case, Rules())), **arguments)


def foreground(fused, grid):
    return Mask.union(consensus.mask for consensus in fused.values()).dense(grid.box)


def count(voxels):
    return ndimage.label(voxels, np.ones((3, 3, 3)))[1]


def kinds(case):
    return {(finding.rater, finding.kind, finding.left_out) for finding in screen(case, Rules())}


@pytest.mark.parametrize("seed", range(6))
def test_presence_follows_the_majority_and_class_the_plurality_and_objects_stay_whole(grid, seed):
    scene, raters = Scene(grid, seed, lesions=7), 3 + seed % 3
    classes = scene.random.integers(1, 4, (raters, 7)) * (scene.random.random((raters, 7)) < 0.65)
    maps = [sum(scene.draw(lesion) * value for lesion, value in enumerate(own)) for own in classes]
    fused = fuse(scene.case(maps))
    kept = foreground(fused, grid)
    assert kept[np.all(maps, axis=0)].all()
    for lesion, own in enumerate(classes.T):
        region, votes = scene.depths[lesion] > -2, np.bincount(own, minlength=4)
        holders = [int(name) for name, consensus in fused.items() if consensus.mask.dense(grid.box)[region].any()]
        if 2 * votes[0] > raters:
            assert not holders
        elif holders or 2 * votes[0] < raters:
            (holder,) = holders
            assert votes[holder] == votes[1:].max()
            assert scene.covered(fused, lesion) > 0.7
            assert count(kept & region) == 1
    assert sum(consensus.probability().dense(grid.box) for consensus in fused.values()).max() <= 1 + 1e-5


def test_the_table_of_objects_says_who_found_each_as_what(grid):
    scene = Scene(grid)
    maps = [scene.draw(0, 1, 2), scene.draw(0) + 2 * scene.draw(1), scene.draw(0, 1)]
    objects = [one for consensus in fuse(scene.case(maps)).values() for one in consensus.objects]
    found = {next(i for i, truth in enumerate(scene.truths) if truth[one.voxel]): one for one in objects}
    assert sorted(one.number for one in objects) == [1, 2, 3]
    assert (found[1].structure, found[1].classes, found[1].kept) == ("1", {"r0": "1", "r1": "2", "r2": "1"}, True)
    assert (found[2].missed_by, found[2].kept) == (("r1", "r2"), False)


def test_a_lesion_inside_an_organ_leaves_no_hole_whether_it_is_kept_or_dropped(grid):
    scene, organ = Scene(grid), np.ones(grid.shape, int)
    maps = [organ + scene.draw(0, 1), organ + scene.draw(0), organ]
    fused = fuse(scene.case(maps))
    assert foreground(fused, grid).all()
    assert not fused["1"].mask & fused["2"].mask
    assert [scene.covered({"": fused["2"]}, lesion) > 0.8 for lesion in (0, 1)] == [True, False]
    assert count(fused["2"].mask.dense()) == 1


def test_those_who_missed_an_object_do_not_shrink_it(grid):
    scene = Scene(grid)
    finders = [scene.draw(0, 1, margin=margin) for margin in (-1, 0, 1)]
    fused = fuse(replace(scene.case([*finders, scene.draw(0), scene.draw(0)]), image=None))
    near = scene.depths[1] > -3
    assert foreground(fused, grid)[near].sum() == pytest.approx(finders[1][near].sum(), rel=0.1)


def test_one_rater_who_joins_lesions_neither_merges_them_nor_hides_a_miss(grid):
    scene = Scene(grid, lesions=9)
    everything = np.zeros(grid.shape, bool)
    everything[:, 2:-2, 2:-2] = True
    maps = [everything, scene.draw(0, 1, 2), scene.draw(0, 1), scene.draw(0, 1), scene.draw(0)]
    fused = fuse(scene.case(maps))
    assert count(foreground(fused, grid)) == 2
    assert sorted(len(one.classes) for one in fused["1"].objects) == [2, 4, 5]


def test_an_object_that_one_rater_split_is_one_object(grid):
    scene = Scene(grid)
    split = scene.draw(0)
    split[:, :, int(np.argwhere(split)[:, 2].mean())] = False
    (only,) = fuse(scene.case([split, scene.draw(0), scene.draw(0)]))["1"].objects
    assert len(only.classes) == 3 and count(only.mask.dense()) == 1


@pytest.mark.parametrize("real", [True, False])
def test_the_image_decides_an_edit_to_a_shared_start(grid, real):
    scene = Scene(grid)
    start = scene.draw(0, 1, 2, wobble=1)
    case = scene.case([start, start | scene.draw(3)], visible=[0, 1, 2, 3] if real else [0, 1, 2])
    assert {finding[1:] for finding in kinds(case)} == {("copied", False)}
    assert round(scene.covered(fuse(case), 3)) == real


def test_a_shared_start_counts_once_against_independent_raters(grid):
    scene = Scene(grid, lesions=7)
    start = scene.draw(0, 1, 2, 3, wobble=1.2)
    edited = [start | scene.draw(lesion) for lesion in (4, 5, 6)]
    fused = fuse(scene.case([*edited, scene.draw(0, 1, 2, 4), scene.draw(0, 1, 2, 4)]))
    assert [round(scene.covered(fused, lesion)) for lesion in (0, 3, 4, 5)] == [1, 0, 1, 0]


@pytest.mark.parametrize("stray", [np.s_[2:8, 2:8], np.s_[17:23, 17:23]], ids=["aside", "between"])
@pytest.mark.parametrize("raters", [3, 30])
def test_one_raters_blob_in_a_true_gap_blames_and_beats_nobody(stray, raters):
    masks = np.zeros((raters, 9, 40, 40), bool)
    for index, mask in enumerate(masks):
        mask[1:8, 12 + index % 3 : 28, 12 : 26 + index % 5] = True
    masks[:, 4] = False
    masks[0, 4][stray] = True
    fused = curate.fuse_masks(list(masks))
    assert not fused.mask[4].any()
    assert "skipped_slices" not in {finding.kind for finding in fused.findings}


def test_honest_raters_of_random_lesions_are_not_set_aside(grid):
    set_aside = 0
    for seed in range(40):
        scene = Scene(grid, seed, lesions=2 + seed % 4)
        found = scene.random.random((3, len(scene.truths))) < 0.65
        case = scene.case([scene.draw(*np.flatnonzero(own), wobble=0.8) for own in found])
        set_aside += sum(finding.left_out for finding in screen(case, Rules()))
    assert set_aside == 0


@pytest.mark.parametrize("kind", ["shifted", "mirrored"])
def test_one_slip_gets_one_diagnosis_for_all_structures_and_objects(grid, kind):
    scene = Scene(grid, seed=3)
    maps = [scene.draw(0, 1) + 2 * scene.draw(2, 3) for _ in range(4)]
    maps[0] = np.roll(maps[0], (4, -3), axis=(1, 2)) if kind == "shifted" else maps[0][:, :, ::-1]
    findings = screen(scene.case(maps), Rules())
    assert [(one.structure, one.rater, one.kind, one.left_out) for one in findings] == [
        (structure, "r0", kind, True) for structure in "12"
    ]
    assert findings[0].values.get("offset") == findings[1].values.get("offset")


def test_a_move_that_would_spoil_another_structure_sets_nothing_aside(grid):
    scene = Scene(grid, seed=3)
    maps = [scene.draw(0, 1) + 2 * scene.draw(2, 3) for _ in range(4)]
    maps[0] = np.roll(maps[0] == 1, 4, axis=2) + 2 * (maps[0] == 2)
    assert kinds(scene.case(maps)) == {("r0", "shifted", False)}


def test_another_grade_is_an_opinion_with_its_share_of_the_probability(grid):
    scene = Scene(grid)
    fused = curate.fuse_masks([scene.draw(0) * np.uint8(grade) for grade in (3, 3, 3, 4, 5)])
    assert {finding.kind for finding in fused.findings} == {"minority"}
    assert set(np.unique(fused.mask)) == {0, 3}
    assert fused.probability[:, scene.depths[0] > 2].mean(axis=1, dtype=float) == pytest.approx([0.6, 0.2, 0.2])


@pytest.mark.parametrize("method", [DEFAULT, "vote", "staple", "shape"])
@pytest.mark.parametrize("least", [1, 2, 3, 4])
def test_min_raters_keeps_exactly_the_objects_that_so_many_found(grid, method, least):
    scene = Scene(grid)
    case = scene.case([scene.draw(*range(4 - rater)) for rater in range(4)])
    fused = Engine(method_named(method), Rules(min_raters=least)).fuse(case)
    assert count(foreground(fused, grid)) == 5 - least
    assert all(scene.covered(fused, lesion) > 0.6 for lesion in range(5 - least))


@pytest.mark.parametrize("method", [DEFAULT, "vote"])
def test_a_user_can_keep_or_drop_any_object(grid, method):
    scene, engine = Scene(grid), Engine(method_named(method))
    case = scene.case([scene.draw(0, 1, 2), scene.draw(0, 1), scene.draw(0, 1)])
    centres = [np.unravel_index(depth.argmax(), grid.shape) for depth in scene.depths]
    fused = engine.fuse(case, choices={("1", centres[0]): False, ("1", centres[2]): True})
    assert [round(scene.covered(fused, lesion)) for lesion in range(3)] == [0, 1, 1]
    assert count(foreground(fused, grid)) == 2


@pytest.mark.parametrize("misses", ["faint", "random"])
def test_of_many_tied_objects_the_faint_go_unless_raters_overlook_objects_at_random(misses):
    random, scene, cases = np.random.default_rng(0), Scene(Grid.plain((1, 120, 120))), []
    for _ in range(6):
        contrast, seen = np.zeros(scene.grid.shape), np.zeros((2, *scene.grid.shape), bool)
        for row, column in np.ndindex(8, 8):
            place = np.s_[..., 15 * row + 4 : 15 * row + 10, 15 * column + 4 : 15 * column + 10]
            contrast[place] = strength = random.choice([0.5, 2])
            seen[place] = random.random((2, 1, 1, 1)) < (0.15 if strength < 1 and misses == "faint" else 0.75)
        image = Image.of(contrast + random.normal(0, 0.1, contrast.shape), scene.grid)
        cases.append(replace(scene.case(seen), image=image))
    model = ENGINE.method.fit([sample for case in cases for sample in ENGINE.sample(case, 1 / 20)])
    tied = [(case, one) for case in cases for one in ENGINE.fuse(case, model)["1"].objects if one.missed_by]
    bright = np.array([case.image.read(one.extent.box).mean() > 1 for case, one in tied])
    kept = np.array([one.kept for _, one in tied])
    assert kept[bright].mean() > 0.95
    assert kept[~bright].mean() == pytest.approx(1 if misses == "random" else 0, abs=0.1)


def test_a_cut_in_pieces_neither_shrinks_nor_grows_the_mask(monkeypatch):
    distance = np.hypot(*np.ogrid[-40.3:40, -40.2:40])
    masks = [np.repeat([distance < radius], 12, axis=0) for radius in (24, 33)]
    image = np.random.default_rng(0).normal(size=masks[0].shape)
    exact = curate.fuse_masks(masks, image).mask.sum()
    monkeypatch.setattr("curate.fusion.graph_cut._EXACT_NODES", 3000)
    monkeypatch.setattr("curate.fusion.graph_cut._PIECE_NODES", 3000)
    assert curate.fuse_masks(masks, image).mask.sum() == pytest.approx(exact, rel=0.02)


def test_one_empty_mask_among_four_costs_no_object_that_two_of_the_others_found(grid):
    scene = Scene(grid, lesions=3)
    maps = [scene.draw(0, 1), scene.draw(0, 1), scene.draw(0, 2), scene.draw()]
    votes = {"1": scene.case(maps).annotations}
    decisions = classify(match_objects(votes, grid), votes)
    assert sorted((len(one.matched.marks), one.matched.is_present) for one in decisions) == [
        (1, False),
        (2, True),
        (3, True),
    ]
