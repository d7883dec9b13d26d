"""What holds for a written SEG and a written RTSTRUCT alike."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest

from curate.alignment import align
from curate.formats import Segment, Segmentation, format_named, read_image, read_segmentation
from curate.grid import Box, Grid
from curate.mask import Mask
from curate.model import Code, Image, Structure
from curate_adapters.dicom import rtstruct, seg
from tests.dicom.builders import (
    OBLIQUE,
    ORIENTATIONS,
    Scan,
    arrays,
    blob,
    discovered,
    edit,
    errors_in,
    same_points,
    segmentation_of,
    world_points,
)

pytestmark = pytest.mark.parametrize("adapter", [seg, rtstruct], ids=["seg", "rtstruct"])


@pytest.mark.parametrize("linked", [True, False])
def test_every_orientation_and_crop_keeps_its_voxels(tmp_path, adapter, linked):
    scan = Scan(tmp_path, orientation=OBLIQUE)
    grid = read_image(scan.source).grid
    for seed, orientation in enumerate(ORIENTATIONS):
        turned = grid.cropped(Box((1, 0, 2), (5, 5, 8))).reoriented(*orientation)
        drawn = segmentation_of(turned, blob(turned.shape, seed))
        source = adapter.write(drawn, tmp_path / "out", None, scan.source if linked else None).source
        assert read_segmentation(source, scan.source).segments[0].mask == align(turned, grid).mask(
            drawn.segments[0].mask
        )
        if adapter is seg and not linked:
            alone = read_segmentation(source)
            assert align(alone.grid, turned).mask(alone.segments[0].mask) == drawn.segments[0].mask
            assert alone.grid.shape == turned.shape


def test_a_mask_of_a_nifti_image_names_no_frame_that_could_conflict(tmp_path, adapter, scan):
    grid = replace(read_image(scan.source).grid, frame=None)
    image = format_named("nifti").adapter.write_image(Image.of(scan.pixels, grid), tmp_path / "image")
    source = adapter.write(segmentation_of(grid, blob()), tmp_path / "out", None, image).source
    for target in (image, scan.source):
        found = read_segmentation(source, target)
        assert same_points(world_points(found.segments[0].mask, found.grid), scan.world(blob()))
    assert errors_in(source.path) == []


def test_names_codes_colours_labels_and_empty_segments_survive(tmp_path, adapter, scan):
    kidney, left = Code("64033007", "SCT", "Kidney"), Code("7771000", "SCT", "Left")
    structures = [
        Structure("Niere 腎臓 ñ", 1, (200, 10, 99), kidney, Code("123037004", "SCT", "Anatomical Structure"), left),
        Structure("a\\b " + "ü" * 70, 17, code=Code("1234567890123456789", "99LOCAL", "Long")),
        Structure("", 255),
    ]
    segments = tuple(map(Segment, structures, [Mask.of(blob()), Mask(), Mask.of(blob(seed=1))]))
    written = adapter.write(
        Segmentation(read_image(scan.source).grid, segments, "Rätin 1"), tmp_path / "a.b", None, scan.source
    )
    found = read_segmentation(written.source, scan.source)
    assert [(p.structure, p.mask, p.key) for p in found.segments] == [
        (p.structure, p.mask, k) for p, k in zip(segments, written.keys)
    ]
    assert found.creator == "Rätin 1"
    assert written.source.path.name.startswith("a.b.")
    assert pydicom.dcmread(written.source.path).SpecificCharacterSet == "ISO_IR 192"
    assert errors_in(written.source.path) == []


def test_a_structure_renamed_elsewhere_keeps_its_new_name(tmp_path, adapter, scan):
    drawn = Segmentation(read_image(scan.source).grid, (Segment(Structure("", 9), Mask()),))
    source = adapter.write(drawn, tmp_path / "out.dcm", None, scan.source).source
    sequence, name = ("SegmentSequence", "SegmentLabel") if adapter is seg else ("StructureSetROISequence", "ROIName")
    edit(tmp_path / "out.dcm", lambda made: made[sequence][0].update({name: "spleen"}))
    assert read_segmentation(source, scan.source).segments[0].structure.name == "spleen"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "mess",
    [
        dict.fromkeys(["PatientName", "PatientID", "PatientBirthDate", "StudyID", "StudyDate", "FrameOfReferenceUID"]),
        {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyDate": "2020-13-45", "StudyTime": "noon"},
        {"SpecificCharacterSet": "", "SliceThickness": "", "StudyID": "x" * 40, "StudyDate": "2020.01.02"},
        {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Ünknöwn^Ä", "LossyImageCompression": "01"},
        {"StudyInstanceUID": None, "SOPInstanceUID": "1.2.3"},
    ],
)
def test_de_identified_sources_give_valid_files(tmp_path, adapter, mess):
    scan = Scan(tmp_path, **mess)
    edit(scan.files[1], lambda made: made.update({"ImageOrientationPatient": [1, 1e-6, 0, -1e-6, 1, 0]}))
    source = adapter.write(
        segmentation_of(read_image(scan.source).grid, blob()), tmp_path / "out", None, scan.source
    ).source
    assert errors_in(source.path) == []
    assert np.array_equal(arrays(source, scan.source), [blob()])
    assert pydicom.dcmread(source.path).PatientName == (mess.get("PatientName", "Hidden^Name") or "")


def test_the_same_content_gives_the_same_bytes_and_other_content_another_uid(tmp_path, adapter, scan):
    def written(name, voxels, creator="a"):
        drawn = segmentation_of(read_image(scan.source).grid, voxels, creator=creator)
        return adapter.write(drawn, tmp_path / name, None, scan.source).source.path

    first, second, *others = (
        written("1", blob()),
        written("2", blob()),
        written("3", ~blob()),
        written("4", blob(), "b"),
    )
    assert first.read_bytes() == second.read_bytes()
    assert len({pydicom.dcmread(path).SOPInstanceUID for path in (first, *others)}) == 3


def test_written_files_are_found_again_with_their_image_and_role(tmp_path, adapter, scan):
    for creator in ("consensus", "a"):
        drawn = segmentation_of(read_image(scan.source).grid, blob(), creator=creator)
        adapter.write(drawn, tmp_path / creator, None, scan.source)
    found = [(tie.rater, tie.role, tie.image.files) for tie in discovered(tmp_path).found]
    assert found == [("a", "rater", tuple(scan.files)), ("consensus", "consensus", tuple(scan.files))]


def test_masks_of_two_patients_on_one_grid_stay_two_cases(tmp_path, adapter):
    for seed in (0, 1):
        adapter.write(
            segmentation_of(Grid.plain((5, 7, 9), (1, 1, 1)), blob(seed=seed)), tmp_path / str(seed), None, None
        )
    assert len({tie.case for tie in discovered(tmp_path).found}) == 2
