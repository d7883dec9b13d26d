from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom import uid

from curate.alignment import resample
from curate.errors import GeometryError, InputError
from curate.formats import format_named, read_image, read_segmentation
from curate.model import Code
from tests.dicom.builders import (
    AXIAL,
    OBLIQUE,
    ORIENTATIONS,
    Scan,
    arrays,
    blob,
    edit,
    enhanced,
    framed_seg,
    frames_on,
    highdicom_seg,
    picture,
    same_points,
    world_points,
)


def test_omitted_frames_are_empty_slices_and_bits_run_on_between_frames(tmp_path):
    scan, voxels = Scan(tmp_path, (8, 7, 9)), blob((8, 7, 9))
    voxels[[0, 3, 4, 7]] = False
    source = highdicom_seg(tmp_path / "seg", scan.datasets, [voxels])
    assert pydicom.dcmread(source.path).NumberOfFrames == 4
    assert np.array_equal(arrays(source, scan.source), [voxels])
    assert np.array_equal(arrays(source), [voxels[1:7]])
    assert read_segmentation(source).grid.positions == pytest.approx(scan.positions[1:7])


def test_overlapping_segments_of_one_name_stay_apart(tmp_path, scan):
    masks = [blob(seed=1), blob(seed=2), np.zeros(scan.shape, bool)]
    source = highdicom_seg(tmp_path / "seg", scan.datasets, masks, labels=["node"] * 3)
    found = read_segmentation(source, scan.source)
    assert np.array_equal(arrays(source, scan.source), masks)
    assert [(part.key, part.structure.name) for part in found.segments] == [(key, "node") for key in "123"]
    assert found.segments[0].structure.code == Code("108369006", "SCT", "Neoplasm")
    assert found.creator == "rater a"


def test_the_filler_code_does_not_make_structures_match(tmp_path, scan):
    source = highdicom_seg(tmp_path / "seg", scan.datasets, [blob()])
    edit(
        source.path,
        lambda made: made.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].update({"CodeValue": "85756007"}),
    )
    assert read_segmentation(source).segments[0].structure.code is None


def test_fractions_are_cut_at_half_or_where_asked(tmp_path, scan):
    fractions = np.random.default_rng(0).integers(0, 101, scan.shape)
    source = highdicom_seg(tmp_path / "seg", scan.datasets, [fractions / 100], "FRACTIONAL", max_fractional_value=100)
    assert np.array_equal(arrays(source, scan.source), [fractions >= 50])
    for percent in (7, 80):
        assert np.array_equal(
            arrays(replace(source, options={"threshold": percent / 100}), scan.source), [fractions >= percent]
        )


def test_zeros_and_ones_under_a_maximum_of_255_are_a_mask(tmp_path, scan):
    source = highdicom_seg(tmp_path / "seg", scan.datasets, [blob() / 255], "FRACTIONAL")
    assert pydicom.dcmread(source.path).pixel_array.max() == 1
    assert np.array_equal(arrays(source, scan.source), [blob()])


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian]
)
def test_a_label_map_gives_a_mask_for_each_value_but_the_background(tmp_path, syntax):
    scan = Scan(tmp_path, (3, 32, 32))
    masks = [blob(scan.shape), blob(scan.shape, 1) & ~blob(scan.shape)]
    options = {"transfer_syntax_uid": syntax} if syntax.is_compressed else {}
    source = highdicom_seg(tmp_path / "seg", scan.datasets, masks, "LABELMAP", **options)
    edit(source.path, lambda made: made.file_meta.update({"TransferSyntaxUID": syntax}))
    assert np.array_equal(arrays(source, scan.source), masks)


def test_a_picture_is_matched_by_reference(tmp_path):
    first, second, voxels = picture(tmp_path), picture(tmp_path, "other"), blob((1, 7, 9))
    source = highdicom_seg(tmp_path / "seg", first.datasets, [voxels])
    assert np.array_equal(arrays(source, first.source), [voxels])
    assert np.array_equal(arrays(source), [voxels])
    with pytest.raises(GeometryError, match="does not refer"):
        read_segmentation(source, second.source)


def test_a_cine_loop_is_matched_by_frame_number(tmp_path):
    loop = picture(tmp_path, NumberOfFrames=4, PixelData=bytes(4 * 7 * 9 * 2))
    voxels = blob((4, 7, 9))
    voxels[[0, 2]] = False
    frames = [(1, voxels[n], (0, 0, 0), loop.down, loop.across, loop.datasets[0].SOPInstanceUID, n + 1) for n in (3, 1)]
    source = framed_seg(tmp_path / "seg", (7, 9), frames)
    edit(
        source.path,
        lambda made: [group.pop("PlanePositionSequence") for group in made.PerFrameFunctionalGroupsSequence],
    )
    assert np.array_equal(arrays(source, loop.source), [voxels])
    assert np.array_equal(arrays(source), [voxels])


def test_an_enhanced_source_takes_a_seg_of_highdicom(tmp_path, scan):
    order = [3, 0, 4, 1, 2]
    image = enhanced(tmp_path / "all", scan, order)
    source = highdicom_seg(tmp_path / "seg", [hd.imread(image.path)], [blob()[order]])
    assert np.array_equal(arrays(source, image), [blob()])


@pytest.mark.parametrize("seed", range(96))
def test_frames_land_by_position_however_they_are_stored(tmp_path, seed):
    """Twice through the 48 orientations, padded or cropped, shuffled, with noise and with empty frames omitted."""
    random = np.random.default_rng(seed)
    scan = Scan(tmp_path, tuple(random.integers(2, 6, 3).tolist()), OBLIQUE if seed % 2 else AXIAL)
    masks = np.array([blob(scan.shape, seed + number, 0.15) for number in (0, 100)])
    masks[:, 1, 1, 1] = True
    steps = np.array([scan.positions[1] - scan.positions[0], scan.down, scan.across])
    drawn = np.argwhere(masks.any(axis=0))
    start, stop = drawn.min(axis=0) - random.integers(0, 3, 3), drawn.max(axis=0) + random.integers(1, 4, 3)
    stored = np.pad(masks, [(0, 0), *[(3, 3)] * 3])[:, *map(slice, start + 3, stop + 3)]
    axes, flips = ORIENTATIONS[seed // 2]
    origin, steps = scan.positions[0] + start @ steps, steps[list(axes)]
    stored = stored.transpose(0, *np.add(axes, 1))
    for axis in np.flatnonzero(flips):
        stored = np.flip(stored, axis + 1)
        origin, steps[axis] = origin + (stored.shape[axis + 1] - 1) * steps[axis], -steps[axis]
    frames = [
        (number, pixels, origin + index * steps[0] + random.normal(0, 5e-5, 3), steps[1], steps[2])
        for number, volume in enumerate(stored, 1)
        for index, pixels in enumerate(volume)
        if pixels.any() or random.random() < 0.3
    ]
    frames = [frames[index] for index in random.permutation(len(frames))]
    source = framed_seg(tmp_path / "seg", stored.shape[2:], frames, segments=2)
    assert np.array_equal(arrays(source, scan.source), masks)
    alone = read_segmentation(source)
    for part, mask in zip(alone.segments, masks):
        assert same_points(world_points(part.mask, alone.grid), scan.world(mask))


@pytest.mark.parametrize(
    "geometry", [{"tilt": 0.3}, {"depths": [0, 1, 2, 7, 9.5]}, {"tilt": 0.2, "depths": [0, 2, 5, 6, 9]}]
)
def test_tilt_and_uneven_gaps_keep_their_positions(tmp_path, geometry):
    scan, voxels = Scan(tmp_path, **geometry), blob()
    voxels[1] = False
    source = framed_seg(tmp_path / "seg", (7, 9), [frame for frame in frames_on(scan, voxels) if frame[1].any()])
    assert np.array_equal(arrays(source, scan.source), [voxels])
    alone = read_segmentation(source)
    assert same_points(world_points(alone.segments[0].mask, alone.grid), scan.world(voxels))


def test_frames_cropped_one_by_one_are_placed_on_the_image(tmp_path, scan):
    frames = [(1, np.ones((2, 2), bool), scan.positions[1] + n * scan.across, scan.down, scan.across) for n in (0, 5)]
    source = framed_seg(tmp_path / "seg", (2, 2), frames)
    assert np.argwhere(arrays(source, scan.source)[0, 1, 0]).ravel().tolist() == [0, 1, 5, 6]
    with pytest.raises(GeometryError, match="side by side"):
        read_segmentation(source)


def test_an_image_in_another_format_takes_the_frames(tmp_path, scan):
    image = format_named("nifti").adapter.write_image(read_image(scan.source), tmp_path / "image")
    voxels = blob() & (np.arange(5) % 2 == 0)[:, None, None]
    found = read_segmentation(framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, voxels)[::2]), image)
    assert found.grid.box.size == voxels.size
    assert same_points(world_points(found.segments[0].mask, found.grid), scan.world(voxels))


@pytest.mark.parametrize(
    ("offset", "cause"),
    [
        ((0.2, 0, 0), r"0\.20 mm off the image's along x"),
        ((0, 0, 1), r"1\.00 mm off"),
        ((0, 0, 5), r"5\.0 mm outside"),
        ((-0.5, 0, 0), "outside"),
    ],
)
def test_a_shifted_mask_is_refused_with_its_offset(tmp_path, scan, offset, cause):
    with pytest.raises(GeometryError, match=cause):
        read_segmentation(framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob(), offset)), scan.source)


def test_resampling_is_left_to_the_caller_who_asks(tmp_path, scan):
    source = framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob(), (0.2, 0, 0)))
    found, grid = (
        read_segmentation(replace(source, options={"resample": True}), scan.source),
        read_image(scan.source).grid,
    )
    assert np.array_equal(resample(found.segments[0].mask, found.grid, grid).dense(grid.box), blob())


def test_a_frame_in_a_wide_gap_does_not_snap_to_a_slice(tmp_path):
    scan = Scan(tmp_path, depths=[0, 100, 101, 102, 103])
    with pytest.raises(GeometryError):
        read_segmentation(framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob(), (0, 0, 3))[:1]), scan.source)


def test_thick_slices_are_not_spread_as_stripes_over_thin_ones(tmp_path, scan):
    source = framed_seg(
        tmp_path / "seg", (7, 9), frames_on(scan, blob())[::2], SliceThickness=5, SpacingBetweenSlices=5
    )
    with pytest.raises(GeometryError, match="--resample"):
        read_segmentation(source, scan.source)


def test_another_frame_of_reference_is_refused(tmp_path, scan):
    with pytest.raises(GeometryError, match="another frame of reference"):
        read_segmentation(framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob()), space="other"), scan.source)


def test_two_drawings_at_one_position_are_not_merged(tmp_path, scan):
    source = framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob()) + frames_on(scan, blob(seed=1)))
    with pytest.raises(InputError, match="several time points"):
        read_segmentation(source, scan.source)


@pytest.mark.parametrize(("thickness", "slices", "step"), [(2.5, [0, 4, 8], 2.5), (1.25, [0, 1, 2], 2.5)])
def test_skipped_slices_are_told_from_gaps_between_slices(tmp_path, thickness, slices, step):
    scan, voxels = Scan(tmp_path / "ct", (9, 7, 9)), np.zeros((9, 7, 9), bool)
    voxels[slices] = blob((3, 7, 9))
    frames = [frames_on(scan, voxels)[index] for index in slices]
    found = read_segmentation(framed_seg(tmp_path / "seg", (7, 9), frames, SliceThickness=thickness))
    assert found.grid.spacing[0] == pytest.approx(step)
    assert same_points(world_points(found.segments[0].mask, found.grid), scan.world(voxels))


def test_a_seg_that_was_saved_again_is_read_anew(tmp_path, scan):
    source = highdicom_seg(tmp_path / "seg", scan.datasets, [blob()], labels=["before"])
    assert read_segmentation(source).segments[0].structure.name == "before"
    edit(source.path, lambda made: made.SegmentSequence[0].update({"SegmentLabel": "afterwards"}))
    assert read_segmentation(source).segments[0].structure.name == "afterwards"
