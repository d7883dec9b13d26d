import base64
import io
import itertools
import json
import re

import numpy as np
import PIL.Image
import pytest
from matplotlib.path import Path

from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case, Image
from curate.report import pictures
from curate.report.drawing import UNITS, contour
from curate.report.pictures import IN_REPORT, ON_ITS_OWN
from curate.report.planes import planes_of
from curate.votes.rules import Rules


def picture(case, structure, consensus, budget=IN_REPORT):
    return pictures.picture(case, structure, consensus, Rules(), budget)


def filled(path, shape):
    """The voxels whose centres the path encloses by the even-odd rule."""
    centres = (np.indices(shape).reshape(2, -1).T[:, ::-1] + 0.5) * UNITS
    inside = np.zeros(len(centres), bool)
    for loop in path.split("z")[:-1]:
        points = np.array(re.findall(r"-?\d+", loop), int).reshape(-1, 2).cumsum(axis=0)
        inside ^= Path(points).contains_points(centres)
    return inside.reshape(shape)


def block(start, shape):
    return Mask.of(np.ones(shape, bool), start)


def case_of(grid, masks, pixels=None):
    annotations = tuple(Annotation("lesion", rater, mask) for rater, mask in masks.items())
    return Case("one", grid, annotations, None if pixels is None else Image.of(pixels, grid))


def opening(drawn):
    return next(layer for layer in drawn["slices"] if layer["index"] == drawn["opening"])


def shown(drawn):
    return np.asarray(
        PIL.Image.open(io.BytesIO(base64.b64decode(opening(drawn)["images"][0].split(",")[1]))).convert("L"), float
    )


@pytest.mark.parametrize("level", [0.2, 0.5, 0.8])
def test_a_contour_encloses_exactly_its_voxels(level):
    for seed in range(10):
        plane = np.random.default_rng(seed).random((13, 17)) < (seed + 0.5) / 10
        assert (filled(contour(plane, 10**6, level), plane.shape) == plane).all()


def test_a_contour_that_must_be_shortened_loses_no_object():
    plane = np.random.default_rng(0).random((64, 64)) < 0.02
    path = contour(plane, 600)
    assert len(path) <= 600 < len(contour(plane, 10**6))
    assert filled(path, plane.shape)[plane].mean() > 0.8  # The corners of blocks are cut.


def test_layers_lie_where_the_image_shows_them():
    grid = Grid.plain((1, 200, 300))
    a, b = block((0, 20, 250), (1, 10, 20)), block((0, 20, 250), (1, 14, 20))
    drawn = picture(case_of(grid, {"a": a, "b": b}, a.dense(grid.box) * 40_000 + 20_000), "lesion", a)
    layer, bright = opening(drawn), shown(drawn) > 128
    paths = {rater["name"]: line["path"] for rater, line in zip(drawn["raters"], layer["raters"])}
    assert bright.sum() == a.count
    assert (filled(paths["a"], bright.shape) == bright).all()
    assert (filled(layer["consensus"]["path"], bright.shape) == bright).all()
    assert (filled(layer["disputed"], bright.shape) == filled(paths["b"], bright.shape) & ~bright).all()


def test_it_opens_at_the_worst_slice_and_samples_a_long_volume_from_end_to_end():
    long = block((10, 20, 20), (200, 8, 8))
    masks = {"a": long, "b": long | block((137, 20, 20), (1, 12, 12))}
    drawn = picture(case_of(Grid.plain((220, 64, 64), (1, 1, 1)), masks), "lesion", None)
    indices = [layer["index"] for layer in drawn["slices"]]
    assert drawn["opening"] == 137
    assert len(indices) == IN_REPORT.slices
    assert np.diff([9, *indices, 210]).max() <= 10


def test_unequal_spacing_keeps_the_true_aspect():
    drawn = picture(
        case_of(Grid.plain((3, 200, 200), (5, 2, 0.5)), {"a": block((1, 90, 60), (1, 20, 80))}), "lesion", None
    )
    size, extent = opening(drawn)["rectangle"][2:], opening(drawn)["extent"]
    assert size == [extent[0] / UNITS * 0.5, extent[1] / UNITS * 2]
    assert size[0] == pytest.approx(size[1], abs=2)
    assert drawn["sides"] == ["R", "A"]


@pytest.mark.parametrize(("around", "inside", "level"), [(-850, 20, -600), (100, 50, 50), (40, 900, 400)])
def test_ct_gets_the_window_of_its_tissue(around, inside, level):
    grid, mask = Grid.plain((1, 128, 128), (1, 1, 1)), block((0, 60, 60), (1, 10, 10))
    pixels = np.where(mask.dense(grid.box), inside, around)
    pixels[:, :10] = -1000
    drawn = picture(case_of(grid, {"a": mask}, pixels), "lesion", mask)
    assert drawn["channels"][0]["window"].endswith(f"level {level}")
    assert np.ptp(shown(drawn)) > 25


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, 1e-6])
def test_odd_pixels_still_give_a_picture(channels, value):
    grid = Grid.plain((1, 30, 30))
    drawn = picture(case_of(grid, {"a": Mask()}, np.full((*grid.shape, channels), value)), "lesion", Mask())
    assert shown(drawn).shape[:2] == (30, 30)


def test_a_slice_that_was_not_annotated_is_not_disputed():
    grid = Grid.plain((2, 20, 20), (1, 1, 1))
    whole = Annotation("lesion", "a", block((0, 5, 5), (2, 5, 5)))
    half = Annotation("lesion", "b", block((0, 5, 5), (1, 5, 5)), annotated_slices=np.array([True, False]))
    last = picture(Case("one", grid, (whole, half)), "lesion", None)["slices"][-1]
    assert (last["raters"][1], last["disputed"], last["images"]) == (None, "", [])


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_every_plane_has_the_head_up_and_the_patients_right_or_front_on_the_left(axes):
    grid = Grid.plain((4, 5, 6), (1, 1, 1)).reoriented(axes, [False] * 3)
    world = grid.to_world(np.indices(grid.shape).reshape(3, -1).T).reshape(*grid.shape, 3)
    towards = {}
    for plane in planes_of(grid):
        shown = plane.shown(world[plane.at(grid.box, 1).slices])
        towards[plane.name] = (shown[0, 1] - shown[0, 0]).tolist(), (shown[1, 0] - shown[0, 0]).tolist(), plane.sides
    left, back, feet = [1, 0, 0], [0, 1, 0], [0, 0, -1]
    assert towards == {
        "Axial": (left, back, ("R", "A")),
        "Coronal": (left, feet, ("R", "S")),
        "Sagittal": (back, feet, ("A", "S")),
    }


def test_noise_from_many_raters_stays_within_the_size_limit():
    random, grid = np.random.default_rng(0), Grid.plain((4, 300, 300), (1, 1, 1))
    masks = {str(rater): Mask.of(random.random(grid.shape) < 0.01) for rater in range(12)}
    drawn = picture(case_of(grid, masks, random.random((*grid.shape, 3))), "lesion", masks["0"])
    assert len(json.dumps(drawn)) <= IN_REPORT.bytes
    assert all(line["path"] for line in opening(drawn)["raters"])


def test_a_large_noisy_organ_can_still_be_stepped_through():
    grid = Grid.plain((44, 320, 320), (3, 1, 1))
    masks = {rater: block((0, 30, 30), (44, 250 + place, 250)) for place, rater in enumerate("abcd")}
    case = case_of(grid, masks, np.random.default_rng(0).integers(0, 255, grid.shape, np.uint8))
    drawn = picture(case, "lesion", masks["b"])
    assert len(drawn["slices"]) >= 20
    assert shown(drawn).shape == (320, 320)
    assert len(picture(case, "lesion", masks["b"], ON_ITS_OWN)["slices"]) == 44
