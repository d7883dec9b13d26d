from dataclasses import replace

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from curate.alignment import align
from curate.errors import ExportError, GeometryError
from curate.formats import format_named, read_image, read_segmentation
from curate.grid import Box, Grid
from curate.mask import Patch
from curate_adapters.dicom import seg
from curate_adapters.dicom.structures import from_cielab, to_cielab
from tests.dicom.builders import (
    AXIAL,
    OBLIQUE,
    Scan,
    arrays,
    blob,
    edit,
    enhanced,
    errors_in,
    highdicom_seg,
    picture,
    same_points,
    segmentation_of,
    tool,
    uid_for,
)


def write(tmp_path, image, *masks, like=None):
    return seg.write(segmentation_of(read_image(image).grid, *masks), tmp_path / "out", like, image).source


def by_highdicom(source, scan, **options):
    uids = [made.SOPInstanceUID for made in scan.datasets]
    found = hd.seg.segread(source.path).get_pixels_by_source_instance(
        uids, assert_missing_frames_are_empty=True, **options
    )
    return np.moveaxis(found, -1, 0)


def by_dcmqi(source, folder):
    """The world positions of each non-zero value of each file that dcmqi makes."""
    folder.mkdir()
    assert tool("dcmqi", "segimage2itkimage", "--inputDICOM", source.path, "--outputDirectory", folder).returncode == 0
    found = []
    for image in map(sitk.ReadImage, sorted(folder.glob("*.nrrd"))):
        voxels = sitk.GetArrayFromImage(image)
        for value in np.unique(voxels[voxels > 0]):
            indices = np.argwhere(voxels == value)[:, ::-1].tolist()
            found.append(np.array([image.TransformIndexToPhysicalPoint(index) for index in indices]))
    return found


@pytest.mark.parametrize("orientation", [AXIAL, OBLIQUE])
@pytest.mark.parametrize("linked", [True, False])
def test_highdicom_and_dcmqi_read_back_every_voxel(tmp_path, orientation, linked):
    scan, masks = Scan(tmp_path, orientation=orientation), [blob(), blob(seed=1), np.zeros((5, 7, 9), bool)]
    masks[0][[0, 2]] = masks[1][2] = False
    drawn = segmentation_of(read_image(scan.source).grid, *masks)
    source = seg.write(drawn, tmp_path / "out", None, scan.source if linked else None).source
    assert errors_in(source.path) == []
    assert np.array_equal(arrays(source, scan.source), masks)
    if linked:
        assert np.array_equal(by_highdicom(source, scan), masks)
    volume = hd.seg.segread(source.path).get_volume()
    for index, points in enumerate(found := by_dcmqi(source, tmp_path / "dcmqi")):
        assert same_points(points, scan.world(masks[index]))
        assert same_points(volume.map_indices_to_reference(np.argwhere(volume.array[..., index])), points)
    assert len(found) == 2


@pytest.mark.parametrize("geometry", [{"tilt": 0.3}, {"depths": [0, 2, 4, 8, 12]}])
def test_tilted_and_uneven_slices_are_written_on_their_own_planes(tmp_path, geometry):
    scan, voxels = Scan(tmp_path, **geometry), blob()
    voxels[1] = False
    source = write(tmp_path, scan.source, voxels)
    assert np.array_equal(by_highdicom(source, scan), [voxels])
    assert read_segmentation(source).grid.positions == pytest.approx(scan.positions)
    assert errors_in(source.path) == []


def test_uneven_slices_are_not_moved_to_fit_nifti(tmp_path):
    scan = Scan(tmp_path, depths=[0, 2, 4, 8, 12])
    found = read_segmentation(write(tmp_path, scan.source, blob()))
    with pytest.raises(ExportError):
        format_named("nifti").adapter.write(found, tmp_path / "moved", None, None)


def test_an_enhanced_source_is_referred_to_by_frame(tmp_path, scan):
    order = [3, 0, 4, 1, 2]
    image = enhanced(tmp_path / "all", scan, order)
    source = write(tmp_path, image, blob())
    found = hd.seg.segread(source.path).get_pixels_by_source_frame(uid_for("all"), [1, 2, 3, 4, 5])
    assert np.array_equal(found[..., 0], blob()[order])
    assert errors_in(source.path) == []


def test_a_picture_is_referred_to_without_geometry(tmp_path):
    scan, masks = picture(tmp_path), [blob((1, 7, 9)), blob((1, 7, 9), 1)]
    source = write(tmp_path, scan.source, *masks)
    assert np.array_equal(by_highdicom(source, scan), masks)
    assert "FrameOfReferenceUID" not in pydicom.dcmread(source.path)
    assert errors_in(source.path) == []
    again = seg.write(read_segmentation(source), tmp_path / "again", source, None).source
    assert np.array_equal(arrays(again, scan.source), masks)


def test_pixels_without_an_image_stay_pixels(tmp_path):
    source = seg.write(segmentation_of(Grid.plain((5, 7, 9)), blob()), tmp_path / "out", None, None).source
    assert read_segmentation(source).grid.unit == "px"
    assert np.array_equal(arrays(source), [blob()])
    assert errors_in(source.path) == []


def test_another_seg_lends_its_references_when_the_images_are_gone(tmp_path, scan):
    like = highdicom_seg(tmp_path / "like", scan.datasets, [blob()])
    grid = read_segmentation(like).grid
    turned = grid.reoriented((2, 0, 1), (True, False, True))
    drawn = segmentation_of(turned, blob(turned.shape, 3))
    source = seg.write(drawn, tmp_path / "out", like, None).source
    expected = align(turned, grid).mask(drawn.segments[0].mask).dense(grid.box)
    assert np.array_equal(by_highdicom(source, scan, ignore_spatial_locations=True), [expected])
    made = pydicom.dcmread(source.path)
    assert (made.ReferencedSeriesSequence[0].SeriesInstanceUID, made.PatientID) == (uid_for("scan"), "HIDDEN-ID")
    assert errors_in(source.path) == []


def test_slices_beyond_the_other_seg_are_written_without_a_reference(tmp_path, scan):
    like = highdicom_seg(tmp_path / "like", scan.datasets[1:3], [blob()[1:3]])
    source = seg.write(segmentation_of(read_image(scan.source).grid, blob()), tmp_path / "out", like, None).source
    volume = hd.seg.segread(source.path).get_volume()
    assert same_points(volume.map_indices_to_reference(np.argwhere(volume.array[..., 0])), scan.world(blob()))
    assert same_points(*by_dcmqi(source, tmp_path / "dcmqi"), scan.world(blob()))
    assert errors_in(source.path) == []


def test_a_label_map_is_written_as_one_unless_segments_overlap(tmp_path, scan):
    masks = [blob(), blob(seed=1) & ~blob()]
    like = highdicom_seg(tmp_path / "like", scan.datasets, masks, "LABELMAP")
    source = write(tmp_path, scan.source, *masks, like=like)
    assert pydicom.dcmread(source.path).SegmentationType == "LABELMAP"
    assert np.array_equal(by_highdicom(source, scan), masks)
    assert [same_points(*pair) for pair in zip(by_dcmqi(source, tmp_path / "dcmqi"), map(scan.world, masks))] == [
        True
    ] * 2
    assert errors_in(source.path) == []
    assert pydicom.dcmread(write(tmp_path, scan.source, blob(), blob(), like=like).path).SegmentationType == "BINARY"


def test_a_label_map_keeps_large_labels(tmp_path, scan):
    like = highdicom_seg(tmp_path / "like", scan.datasets, [blob()], "LABELMAP")
    found = read_segmentation(like, scan.source)
    part = replace(found.segments[0], structure=replace(found.segments[0].structure, label=700))
    written = seg.write(replace(found, segments=(part,)), tmp_path / "out", like, scan.source)
    assert written.keys == ("700",)
    assert np.unique(pydicom.dcmread(written.source.path).pixel_array).tolist() == [0, 700]
    assert np.array_equal(arrays(written.source, scan.source), [blob()])


@pytest.mark.parametrize(("scale", "outside"), [(1, 0), (1, 0.25), (0.004, 0)])
def test_probabilities_are_written_as_fractions(tmp_path, scan, scale, outside):
    grid = read_image(scan.source).grid
    fraction = Patch(Box((1, 2, 3), (3, 6, 8)), scale * np.random.default_rng(0).random((2, 4, 5), np.float32), outside)
    drawn = segmentation_of(grid, fraction.dense(grid.box) >= 0.5)
    drawn = replace(drawn, segments=(replace(drawn.segments[0], fraction=fraction),))
    source = seg.write(drawn, tmp_path / "out", None, scan.source).source
    assert by_highdicom(source, scan)[0] == pytest.approx(fraction.dense(grid.box), abs=0.002)
    assert read_segmentation(source, scan.source).segments[0].mask == drawn.segments[0].mask
    assert errors_in(source.path) == []


def test_colours_are_those_of_highdicom_and_survive_exactly():
    for colour in [
        (0, 0, 0),
        (255, 255, 255),
        *map(tuple, np.random.default_rng(0).integers(0, 256, (300, 3)).tolist()),
    ]:
        assert from_cielab(to_cielab(colour)) == colour
        assert from_cielab(hd.color.CIELabColor.from_rgb(*colour).value) == colour
        assert hd.color.CIELabColor.from_dicom_value(to_cielab(colour)).to_rgb() == colour


def test_a_seg_of_the_first_release_keeps_its_colours(tmp_path, scan):
    source = seg.write(
        segmentation_of(read_image(scan.source).grid, blob()), tmp_path / "out", None, scan.source
    ).source

    def as_released(dataset):
        dataset.SoftwareVersions = "0.1.0"
        dataset.SegmentSequence[0].RecommendedDisplayCIELabValue = [46669, 16793, 44059]

    edit(source.path, as_released)
    assert read_segmentation(source, scan.source).segments[0].structure.colour == (40, 200, 90)


def test_what_a_seg_cannot_hold_is_refused(tmp_path, scan):
    sheared = Grid.from_affine((5, 7, 9), [[0, 0.3, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    with pytest.raises(ExportError, match="right angles"):
        seg.write(segmentation_of(sheared, blob()), tmp_path / "out", None, None)
    with pytest.raises(GeometryError):
        seg.write(segmentation_of(Grid.plain((5, 7, 9), (1, 1, 1)), blob()), tmp_path / "out", None, scan.source)
    assert not list(tmp_path.glob("out*"))
