"""Files that other programs wrote."""

import csv

import numpy as np
import pytest
import SimpleITK as sitk

from curate.alignment import align
from curate.formats import Source, read_image, read_segmentation
from curate.grid import Grid
from curate.mask import Mask
from curate_adapters.dicom import rtstruct, seg
from tests.dicom.builders import blob, discovered, errors_in, segmentation_of, series_at, world_points


def expected_rows(real_data):
    with (real_data / "formats/expected.csv").open() as stream:
        return list(csv.DictReader(stream))


@pytest.mark.parametrize("with_source", [True, False])
def test_every_expected_segment_is_reproduced(real_data, with_source):
    rows, folder = expected_rows(real_data), real_data / "formats"
    for row in rows:
        image = series_at(folder / row["source"]) if with_source and row["source"] else None
        found = read_segmentation(Source("dicom-seg", (folder / row["path"],)), image)
        assert len(found.segments) == sum(other["path"] == row["path"] for other in rows), row
        (segment,) = [part for part in found.segments if part.key == row["segment_number"]]
        assert (segment.structure.name, segment.mask.count) == (row["label"], int(row["voxels"])), row
        if image:
            assert found.grid.shape == read_image(image).grid.shape
        if row["centroid_L_mm"]:
            centroid = [float(row[f"centroid_{axis}_mm"]) for axis in "LPS"]
            assert world_points(segment.mask, found.grid).mean(axis=0) == pytest.approx(centroid, abs=0.01), row


@pytest.mark.parametrize("name", ["rle", "deflate", "nonbyte_aligned_rle", "nonbyte_aligned_deflate"])
def test_one_bit_compression_gives_the_uncompressed_mask(real_data, name):
    image = series_at(real_data / "formats/dcmqi/ct-3slice")
    plain, packed = (
        read_segmentation(Source("dicom-seg", (real_data / f"formats/pydicom-data/{file}.dcm",)), image).segments[0]
        for file in ("liver", f"liver_{name}")
    )
    assert packed.mask == plain.mask


@pytest.mark.parametrize(("modality", "count"), [("CT", 17090), ("PET", 555)])
def test_structure_sets_match_their_reference_masks(real_data, modality, count):
    folder = real_data / "formats/sarcoma-rtstruct"
    (tie,) = [found for found in discovered(folder).found if modality in found.mask.path.parts]
    assert tie.image.path == folder / modality / "dicom/image"
    found = read_segmentation(tie.mask, tie.image)
    reference = sitk.ReadImage(folder / modality / "nifti/mask/mask.nii.gz")
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(reference.GetDirection(), (3, 3)) * reference.GetSpacing())[:, ::-1]
    affine[:3, 3] = reference.GetOrigin()
    voxels = sitk.GetArrayFromImage(reference)
    expected = align(Grid.from_affine(voxels.shape, affine), found.grid).mask(Mask.of(voxels))
    assert [part.mask for part in found.segments] == [expected]
    assert expected.count == count


def test_the_liver_layout_is_one_case_with_three_raters(real_data):
    found = discovered(real_data / "layouts/liver-dicom-seg").found
    assert len({(tie.case, tie.image.files) for tie in found}) == 1
    assert len({tie.rater for tie in found}) == 3
    assert sorted(read_segmentation(tie.mask, tie.image).segments[0].mask.count for tie in found) == [1286, 1373, 1479]


def test_discovery_ties_each_seg_to_its_source(real_data):
    folder = real_data / "formats"
    discovery = discovered(folder)
    assert not discovery.problems
    images = {tie.mask.path: tie.image and tie.image.path for tie in discovery.found}
    for row in expected_rows(real_data):
        image = images[folder / row["path"]]
        assert image.is_relative_to(folder / row["source"]) if row["source"] else image is None, row


@pytest.mark.parametrize("with_source", [True, False])
def test_real_segs_are_written_back_valid_and_unchanged(real_data, tmp_path, with_source):
    folder = real_data / "formats"
    sources = {row["path"]: row["source"] for row in expected_rows(real_data) if "pydicom-data" not in row["path"]}
    for path, source in sources.items():
        like = Source("dicom-seg", (folder / path,))
        image = series_at(folder / source) if with_source and source else None
        found = read_segmentation(like, image)
        written = seg.write(found, tmp_path / "out", like, image).source
        again = read_segmentation(written, image)
        assert [(p.structure, p.mask) for p in again.segments] == [(p.structure, p.mask) for p in found.segments], path
        assert errors_in(written.path) == [], path


@pytest.mark.parametrize("path", ["pydicom-data/eCT_Supplemental.dcm", "rt-utils/oriented_data", "highdicom/CT2"])
@pytest.mark.parametrize("adapter", [seg, rtstruct])
def test_masks_are_written_on_awkward_real_series(real_data, tmp_path, path, adapter):
    image = series_at(real_data / "formats" / path)
    grid = read_image(image).grid
    drawn = segmentation_of(grid, blob(np.minimum(grid.shape, 16)))
    written = adapter.write(drawn, tmp_path / "out", None, image).source
    assert [part.mask for part in read_segmentation(written, image).segments] == [p.mask for p in drawn.segments]
    assert errors_in(written.path) == []
