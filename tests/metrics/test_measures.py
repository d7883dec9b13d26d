"""Every measure against another implementation, or against its definition on dense arrays."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import surface_distance
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from skimage import measure, metrics

from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.distances import radial_error
from curate.metrics.overlap import overlap, volume
from curate.metrics.pair import MaskPair
from curate.metrics.registry import measure_pair
from curate.metrics.surface import MANY_FAR, NEAR, Surface

SHAPES = {"volume": (14, 30, 37), "slice": (1, 50, 61)}
SPACING = (2.5, 0.7, 1.1)


@pytest.fixture(params=[(shape, seed) for shape in SHAPES for seed in range(4)], ids=str)
def pair(request):
    """Two ragged masks of several objects, which reach the image's border."""
    shape, random = SHAPES[request.param[0]], np.random.default_rng(request.param[1])
    common, *own = (ndimage.gaussian_filter(random.normal(size=shape), 2.5) for _ in range(3))
    first, second = (common + 0.6 * noise > 0.8 * common.std() for noise in own)
    return first, second, Grid.plain(shape, SPACING)


def itk(voxels):
    image = sitk.GetImageFromArray(voxels.astype(np.uint8))
    image.SetSpacing(SPACING[::-1])
    return image


def disc(radius, centre=(60, 60)):
    rows, columns = np.indices((1, 120, 120))[1:]
    return Mask.of(np.hypot(rows - centre[0], columns - centre[1]) <= radius)


def missed_and_extra(mask, reference):
    pair = MaskPair(mask, reference, Grid.plain((9, 120, 120)))
    return tuple(measure_pair(pair, ["missed_objects", "extra_objects"]).values())


def test_overlaps_match_simpleitk(pair):
    first, second, _ = pair
    ours, theirs = overlap(Mask.of(first), Mask.of(second)), sitk.LabelOverlapMeasuresImageFilter()
    theirs.Execute(itk(first), itk(second))
    assert ours.dice == pytest.approx(theirs.GetDiceCoefficient())
    assert ours.jaccard == pytest.approx(theirs.GetJaccardCoefficient())
    assert ours.sensitivity == pytest.approx(1 - theirs.GetFalseNegativeError())
    assert ours.precision == pytest.approx(1 - theirs.GetFalseDiscoveryRate())
    assert ours.volume_bias == pytest.approx(first.sum() / second.sum() - 1)


def test_volume_matches_simpleitk_and_is_an_area_on_one_slice(pair):
    voxels, _, grid = pair
    theirs = sitk.LabelShapeStatisticsImageFilter()
    theirs.Execute(itk(voxels)[:, :, 0] if len(voxels) == 1 else itk(voxels))
    assert volume(Mask.of(voxels), grid) == pytest.approx(theirs.GetPhysicalSize(1))


def test_uneven_slices_count_by_their_gaps():
    grid = Grid.plain((4, 3, 3), (1, 1, 1))
    uneven = replace(grid, positions=grid.positions[1] * np.array([[0], [1], [2], [8]]))
    third = Mask.of(np.ones((1, 3, 3)), (2, 0, 0))
    assert volume(third, uneven) == pytest.approx(9 * (1 + 6) / 2)
    apart = MaskPair(third, Mask.of(np.ones((1, 3, 3)), (1, 0, 0)), uneven).distances
    assert apart.hausdorff == pytest.approx(3.5)


@pytest.mark.filterwarnings("ignore:Please import:DeprecationWarning")
def test_distances_match_the_surface_distance_package(pair):
    first, second, grid = pair
    flat = len(first) == 1
    found = surface_distance.compute_surface_distances(
        *((first[0], second[0], SPACING[1:]) if flat else (first, second, SPACING))
    )
    areas = [found[f"surfel_areas_{side}"].sum() for side in ("gt", "pred")]
    mean = np.average(surface_distance.compute_average_surface_distance(found), weights=areas)
    ours = MaskPair(Mask.of(first), Mask.of(second), grid).distances
    assert ours.hausdorff == pytest.approx(surface_distance.compute_robust_hausdorff(found, 100))
    # The same points, but the package takes the area around each from the triangles of marching cubes.
    assert ours.hausdorff_95 == pytest.approx(surface_distance.compute_robust_hausdorff(found, 95), rel=0.05)
    assert ours.mean_surface_distance == pytest.approx(mean, rel=0.02)
    assert ours.surface_dice == pytest.approx(surface_distance.compute_surface_dice_at_tolerance(found, 2), abs=0.005)


def test_hausdorff_of_solid_shapes_matches_scikit_image():
    first, second = disc(20), disc(26, (55, 68))
    grid = Grid.plain((1, 120, 120))
    expected = metrics.hausdorff_distance(first.dense(grid.box), second.dense(grid.box))
    assert MaskPair(first, second, grid).distances.hausdorff == pytest.approx(expected, abs=0.5)


def test_distances_on_a_tilted_stack_are_those_between_corners_in_the_world():
    affine = np.array([[2, 0, 0, 5], [0.8, 1, 0, -3], [0, 0, 0.6, 9], [0, 0, 0, 1]])
    grid, starts = Grid.from_affine((9, 9, 9), affine), [(1, 1, 1), (6, 2, 5)]
    first, second = (grid.to_world(np.argwhere(np.ones((2, 2, 2))) + start - 0.5) for start in starts)
    gaps = cdist(first, second)
    ours = MaskPair(*(Mask.of(np.ones((1, 1, 1)), start) for start in starts), grid).distances
    assert ours.hausdorff == pytest.approx(max(gaps.min(axis=0).max(), gaps.min(axis=1).max()))


def test_the_many_far_corners_of_an_inverted_mask_are_measured_closely():
    shape = (110, 120, 120)
    ball = np.linalg.norm(np.indices(shape) - 50, axis=0) < 12
    grid = Grid.plain(shape, (1, 1, 1))
    inverted, reference = Surface(Mask.of(~ball), grid), Surface(Mask.of(ball), grid)
    exact = KDTree(reference.corners).query(inverted.corners)[0]
    assert np.count_nonzero(exact > NEAR) > MANY_FAR
    ours, area = inverted.distances(reference, 2), inverted.areas.sum() + reference.areas.sum()
    assert ours.hausdorff == pytest.approx(exact.max(), rel=0.005)
    assert ours.mean_surface_distance == pytest.approx(exact @ inverted.areas / area, rel=0.005)


@pytest.mark.parametrize("margin", [-5, 0, 4])
def test_concentric_discs_differ_by_their_margin(margin):
    grid = Grid.plain((1, 120, 120), (1, 0.5, 0.5))
    mask, reference = disc(40 + margin), disc(40)
    assert MaskPair(mask, reference, grid).distances.boundary_bias == pytest.approx(margin / 2, abs=0.25)
    assert radial_error(mask, reference, grid) == pytest.approx(abs(margin) / 2, abs=0.05)


def test_a_shift_is_a_distance_but_no_bias():
    apart = MaskPair(disc(40, (60, 64)), disc(40), Grid.plain((1, 120, 120))).distances
    assert apart.mean_surface_distance == pytest.approx(4 * 2 / np.pi, abs=0.4)
    assert apart.boundary_bias == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_distances_on_sheared_tilted_and_uneven_grids_are_those_of_a_tree(seed):
    random = np.random.default_rng(seed)
    shape = (1 if seed % 4 == 0 else 14, 70, 75)
    steps = np.diag([2.5, 0.7, 0.9]) + random.normal(0, 0.15, (3, 3)) * (seed % 3 > 0)
    positions = np.outer(np.cumsum(random.uniform(0.5, 2, shape[0])), steps[0]) + 100
    grid = Grid(shape, positions, steps)
    # Few specks leave many corners far from the other surface, and many fill every row.
    masks = [Mask.of(random.random(shape) < share) for share in random.choice([0.002, 0.01, 0.6], 2)]
    surfaces = [Surface(mask, grid) for mask in masks]
    points = [grid.to_world(surface.corners - 0.5) for surface in surfaces]
    lengths = [KDTree(other).query(own)[0] for own, other in (points, points[::-1])]
    areas = [surface.areas for surface in surfaces]

    ours = MaskPair(*masks, grid).distances
    assert ours.hausdorff == pytest.approx(max(map(max, lengths)))
    assert ours.mean_surface_distance == pytest.approx(np.average(np.hstack(lengths), weights=np.hstack(areas)))
    percentiles = [np.quantile(own, 0.95, weights=area, method="inverted_cdf") for own, area in zip(lengths, areas)]
    assert ours.hausdorff_95 == pytest.approx(max(percentiles))


@pytest.mark.parametrize("shape", [(1, 20, 16), (1, 9, 23), (6, 7, 8), (5, 1, 15), (7, 6, 1)])
def test_missed_and_extra_objects_match_scikit_image(shape):
    def untouched(voxels, other):
        labels, count = measure.label(voxels, return_num=True)
        return count - len(np.unique(labels[voxels & other]))

    random = np.random.default_rng(0)
    for density in np.linspace(0.03, 0.4, 12):
        first, second = random.random((2, *shape)) < density
        assert missed_and_extra(Mask.of(first), Mask.of(second)) == (untouched(second, first), untouched(first, second))


def test_what_is_undefined_is_none():
    grid, mask, empty = Grid.plain((1, 120, 120)), disc(9), Mask()
    assert overlap(empty, empty).dice is overlap(empty, empty).jaccard is None
    assert overlap(empty, mask).dice == overlap(empty, mask).sensitivity == 0
    assert overlap(empty, mask).precision is overlap(mask, empty).sensitivity is None
    assert overlap(mask, empty).volume_bias is None
    assert MaskPair(mask, empty, grid).distances is radial_error(empty, mask, grid) is None
    assert (missed_and_extra(empty, mask), missed_and_extra(mask, empty)) == ((1, 0), (0, 1))
