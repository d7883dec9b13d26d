"""What a DICOM file says besides its voxels, and who it belongs to, must come through."""

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

import curate
from curate.errors import GeometryError, UsageError
from curate.formats import Segment, Segmentation, Source, format_named, read_image, read_segmentation
from curate.grid import Grid
from curate.mask import Mask, Patch
from curate.model import Code, Image, Structure
from curate_adapters.dicom import rtstruct, seg
from tests.dicom.builders import (
    OBLIQUE,
    Scan,
    arrays,
    blob,
    dataset,
    decimals,
    discovered,
    edit,
    errors_in,
    framed_seg,
    frames_on,
    highdicom_seg,
    segmentation_of,
    structure_set,
    uid_for,
)

MASS, LEFT = Code("4147007", "SCT", "Mass"), Code("7771000", "SCT", "Left")
LIVER, KIDNEY = Code("10200004", "SCT", "Liver"), Code("64033007", "SCT", "Kidney")
SQUARE = [(0.6, 0.6), (0.6, 6.4), (5.4, 6.4), (5.4, 0.6)]
both_writers = pytest.mark.parametrize("adapter", [seg, rtstruct], ids=["seg", "rtstruct"])


def write(adapter, path, scan, *structures, creator="a"):
    segments = tuple(Segment(structure, Mask.of(blob(seed=seed))) for seed, structure in enumerate(structures))
    return adapter.write(Segmentation(read_image(scan.source).grid, segments, creator), path, None, scan.source).source


def spect(folder, step, slices=(1, 2, 3, 4, 5), **elements):
    scan = Scan(folder, (1, 7, 9), OBLIQUE)
    pixels = np.arange(len(slices) * 63, dtype="<u2").reshape(-1, 7, 9)

    def change(made):
        detector = dataset(ImagePositionPatient=made.ImagePositionPatient, ImageOrientationPatient=decimals(OBLIQUE))
        del made.ImagePositionPatient, made.ImageOrientationPatient
        made.update({"Modality": "NM", "ImageType": ["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"]})
        made.update({"DetectorInformationSequence": [detector], "SpacingBetweenSlices": step})
        made.update({"NumberOfFrames": len(slices), "SliceVector": list(slices), "PixelData": pixels.tobytes()})
        made.update(elements)

    edit(scan.files[0], change)
    return scan, pixels


@pytest.mark.parametrize("step", [4.4, -4.4])
def test_spect_slices_are_stacked_along_or_against_the_normal(tmp_path, step):
    scan, pixels = spect(tmp_path, step)
    image = read_image(scan.source)
    expected = scan.positions[0] + np.outer(step * np.arange(5), np.cross(OBLIQUE[:3], OBLIQUE[3:]))
    indices = image.grid.to_index(expected)
    assert indices[:, 1:] == pytest.approx(0, abs=1e-4)
    assert np.array_equal(image.read(image.grid.box)[np.rint(indices[:, 0]).astype(int), ..., 0], pixels)
    assert image.grid.spacing == pytest.approx((4.4, 0.8, 0.5))
    for adapter in (seg, rtstruct):
        written = adapter.write(segmentation_of(image.grid, blob()), tmp_path / "out", None, scan.source)
        assert np.array_equal(arrays(written.source, scan.source), [blob()])


def test_gated_spect_has_a_volume_for_each_phase_and_projections_are_no_volume(tmp_path):
    spect(tmp_path / "gated", 4, (1, 2, 3) * 2)
    assert [read_image(image).grid.shape for image in discovered(tmp_path / "gated").images] == [(3, 7, 9)] * 2
    scan, _ = spect(tmp_path / "raw", 4, ImageType=["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"])
    assert read_image(scan.source).grid.unit == "px"


def test_decimal_commas_are_read_in_every_number(tmp_path):
    scan = Scan(tmp_path, RescaleSlope="2.5", RescaleIntercept="-0.5")
    source = structure_set(tmp_path / "rs", scan, {"GTV": [(1, SQUARE)]})
    before = read_image(scan.source)
    pixels, mask = before.read(before.grid.box), arrays(source, scan.source)
    for path in (*scan.files, source.path):
        content = path.read_bytes()
        for element in pydicom.dcmread(path).iterall():
            if element.VR == "DS" and element.VM > 1:
                stored = "\\".join(map(str, element.value)).encode()
                content = content.replace(stored, stored.replace(b".", b","))
        path.write_bytes(content.replace(b"\x002.5 ", b"\x002,5 ").replace(b"\x00-0.5", b"\x00-0,5"))
    assert b"0,8\\0,5" in scan.files[0].read_bytes() and b"2,5 " in scan.files[0].read_bytes()
    after = read_image(scan.source)
    assert np.array_equal(after.grid.affine, before.grid.affine)
    assert np.array_equal(after.read(after.grid.box), pixels)
    assert np.array_equal(arrays(source, scan.source), mask)


def test_a_threshold_above_1_is_a_stored_value_in_a_fractional_seg(tmp_path, scan):
    values = np.random.default_rng(0).integers(0, 101, scan.shape)
    path = highdicom_seg(tmp_path / "seg", scan.datasets, [values / 100], "FRACTIONAL", max_fractional_value=100).path
    for threshold in (0.3, 30):
        assert np.array_equal(
            arrays(Source("dicom-seg", (path,), {"threshold": threshold}), scan.source)[0], values >= 30
        )
    with pytest.raises(UsageError, match="0 to 100"):
        read_segmentation(Source("dicom-seg", (path,), {"threshold": 128}))


@pytest.mark.parametrize("through", ["x.seg.dcm", "x.rtstruct.dcm", "x.nii.gz", "x.seg.nrrd", "x.mha", "x.tif"])
def test_region_tracking_and_algorithm_come_through_every_format(tmp_path, scan, through):
    source = highdicom_seg(tmp_path / "in.dcm", scan.datasets, [blob()])
    side = dataset(CodeValue="7771000", CodingSchemeDesignator="SCT", CodeMeaning="Left")
    region = dataset(CodeValue="64033007", CodingSchemeDesignator="SCT", CodeMeaning="Kidney")
    region.AnatomicRegionModifierSequence = [side]
    given = {"TrackingID": "Lesion 7", "TrackingUID": uid_for(7), "AnatomicRegionSequence": [region]}
    given |= {"SegmentAlgorithmType": "AUTOMATIC", "SegmentAlgorithmName": "U-Net"}
    edit(source.path, lambda made: made.SegmentSequence[0].update(given))
    curate.convert(source.path, tmp_path / through, image=tmp_path / "ct")
    curate.convert(tmp_path / through, tmp_path / "back.dcm", image=tmp_path / "ct")
    (segment,) = pydicom.dcmread(tmp_path / "back.dcm").SegmentSequence
    assert {keyword: segment[keyword].value for keyword in given} == given
    if through.endswith(".dcm"):
        assert errors_in(tmp_path / through) == []


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("Liver mass", LIVER), ("Kidney mass", KIDNEY), ["Liver mass", "Kidney mass"]),
        (("Mass", LIVER), ("Mass", KIDNEY, LEFT), ["Mass (Liver)", "Mass (Kidney Left)"]),
        (("Mass", KIDNEY), ("Mass", Code("T-71000", "SRT", "kidney")), ["Mass", "Mass"]),
        (("Mass", LIVER), ("Tumour",), ["Mass", "Mass"]),
    ],
)
def test_structures_are_one_only_at_one_site(tmp_path, first, second, expected):
    for case, (name, *site) in enumerate([first, second]):
        scan = Scan(tmp_path / "data" / str(case) / "ct", name=str(case))
        structure = Structure(name, code=MASS, **dict(zip(("region", "region_modifier"), site)))
        write(seg, tmp_path / "data" / str(case) / "a", scan, structure)
    curate.ingest(tmp_path / "data", tmp_path / "m.parquet", jobs=1)
    rows = pd.read_parquet(tmp_path / "m.parquet").sort_values("case")
    assert list(rows.structure) == expected
    assert tuple(rows.region.iloc[0]) == first[1]


def test_masses_that_the_config_unites_claim_no_single_site_or_tracking(tmp_path):
    masses = [Structure("Mass", code=MASS, region=site, tracking_id=site.meaning) for site in (LIVER, KIDNEY)]
    write(seg, tmp_path / "data" / "a", Scan(tmp_path / "data" / "ct"), *masses)
    (tmp_path / "c.toml").write_text('[structures]\ntumour = "Mass"')
    curate.ingest(tmp_path / "data", tmp_path / "m.parquet", config=tmp_path / "c.toml", jobs=1)
    (row,) = pd.read_parquet(tmp_path / "m.parquet").itertuples()
    assert (row.structure, tuple(row.code)) == ("tumour", MASS)
    assert pd.isna([row.region, row.tracking_id, row.tracking_uid]).all()


def test_a_consensus_keeps_the_site_and_claims_no_raters_algorithm(tmp_path):
    scan = Scan(tmp_path / "data" / "ct")
    for rater in "ab":
        masses = (Structure("Mass", code=MASS, region=site, algorithm_type="AUTOMATIC") for site in (LIVER, KIDNEY))
        write(seg, tmp_path / "data" / rater, scan, *masses, creator=rater)
    curate.ingest(tmp_path / "data", tmp_path / "m.parquet", jobs=1)
    curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote", jobs=1)
    (path,) = (tmp_path / "out" / "masks").rglob("*.dcm")
    segments = pydicom.dcmread(path).SegmentSequence
    found = [(item.AnatomicRegionSequence[0].CodeMeaning, item.SegmentAlgorithmType) for item in segments]
    assert found == [("Kidney", "SEMIAUTOMATIC"), ("Liver", "SEMIAUTOMATIC")]


@pytest.mark.parametrize(
    ("modality", "scale", "storage", "written"),
    [
        ("PT", 7.3, uid.PositronEmissionTomographyImageStorage, "PT"),
        ("NM", 1, uid.SecondaryCaptureImageStorage, "NM"),
        ("", 7.3, uid.SecondaryCaptureImageStorage, "OT"),
        ("", 1, uid.CTImageStorage, "CT"),
    ],
)
def test_an_image_is_written_as_what_it_is(tmp_path, modality, scale, storage, written):
    scan = Scan(tmp_path / "in", orientation=OBLIQUE, Modality=modality, RescaleSlope=scale, Units="BQML")
    curate.convert(tmp_path / "in", tmp_path / "out", format="dicom")
    files = sorted((tmp_path / "out").iterdir())
    made, found = pydicom.dcmread(files[0]), sitk.ReadImage(files)
    assert (made.SOPClassUID, made.Modality, made.get("Units")) == (
        storage,
        written,
        "BQML" if written == "PT" else None,
    )
    assert errors_in(files[0]) == []
    assert sitk.GetArrayFromImage(found) == pytest.approx(scan.pixels * scale, abs=0.25)
    corner = scan.world(np.ones(scan.shape))[-1]
    assert found.TransformIndexToPhysicalPoint((8, 6, 4)) == pytest.approx(corner, abs=1e-3)


@both_writers
@pytest.mark.filterwarnings("ignore:The value length")
def test_the_patient_is_copied_letter_for_letter(tmp_path, adapter):
    given = {
        "PatientName": f"{'Yamada' * 9}^Tarou={'山田' * 15}^太郎=やまだ^たろう",
        "PatientID": " 00  12/é",
        "IssuerOfPatientID": "Hôpital  Nord",
        "AccessionNumber": "A" * 20,
    }
    scan = Scan(tmp_path, SpecificCharacterSet="ISO_IR 192", **given)
    made = pydicom.dcmread(write(adapter, tmp_path / "out", scan, Structure("a")).path)
    assert {keyword: str(made[keyword].value) for keyword in given} == given


@pytest.mark.parametrize("start", ["seg", "rtstruct"])
def test_the_other_kind_of_mask_stands_in_for_absent_images(tmp_path, scan, start):
    source = write({"seg": seg, "rtstruct": rtstruct}[start], tmp_path / "in.dcm", scan, Structure("a"))
    # Contours need some image, and one in another format names no patient.
    image = format_named("nifti").adapter.write_image(read_image(scan.source), tmp_path / "image").path
    options = {"format": "rtstruct"} if start == "seg" else {"format": "dicom-seg", "image": image}
    curate.convert(source.path, tmp_path / "out.dcm", **options)
    made = pydicom.dcmread(tmp_path / "out.dcm")
    assert (made.PatientID, made.StudyInstanceUID) == ("HIDDEN-ID", uid_for("study"))
    named = {element.value for element in made.iterall() if element.keyword == "ReferencedSOPInstanceUID"}
    assert named >= {each.SOPInstanceUID for each in scan.datasets}
    assert np.array_equal(arrays(Source(options["format"], (tmp_path / "out.dcm",)), scan.source), [blob()])


def test_files_that_differ_in_anything_differ_in_their_uid(tmp_path, scan):
    paths, pixels = [], np.arange(12, dtype=np.int16)
    for shape, modality in [((1, 3, 4), "CT"), ((1, 4, 3), "CT"), ((1, 3, 4), "MR")]:
        for frame in (None, "1.2.3"):
            grid = Grid.from_affine(shape, np.eye(4)[:, [2, 1, 0, 3]], frame)
            image = Image(grid, Image.of(pixels.reshape(shape), grid).read, modality)
            paths += format_named("dicom").adapter.write_image(image, tmp_path / str(len(paths))).files
    drawn = Segmentation(read_image(scan.source).grid, (Segment(Structure("GTV"), Mask.of(blob())),))
    for kind in ("GTV", "ORGAN"):
        like = structure_set(tmp_path / "like", scan, {"GTV": [(1, SQUARE)]}, types={"GTV": kind})
        paths.append(rtstruct.write(drawn, tmp_path / kind, like, scan.source).source.path)
    for fraction in (None, Patch(drawn.grid.box, blob().astype(np.float32))):
        soft = Segmentation(drawn.grid, (Segment(Structure("GTV"), Mask.of(blob()), fraction=fraction),))
        paths.append(seg.write(soft, tmp_path / f"seg{len(paths)}", None, scan.source).source.path)
    files = list(map(pydicom.dcmread, paths))
    assert len({made.SOPInstanceUID for made in files}) == len(paths)
    assert len({made.SeriesInstanceUID for made in files[:6]}) == 6
    assert all(made.file_meta.MediaStorageSOPInstanceUID == made.SOPInstanceUID for made in files)


@both_writers
def test_every_structure_gets_a_colour_of_its_own(tmp_path, adapter, scan):
    made = pydicom.dcmread(write(adapter, tmp_path / "out", scan, *map(Structure, "abcdef")).path)
    colours = {tuple(element.value) for element in made.iterall() if "Display" in element.keyword}
    assert len(colours) == 6


@both_writers
def test_matching_references_outweigh_a_made_up_frame_of_reference(tmp_path, adapter, scan):
    source = write(adapter, tmp_path / "out", scan, Structure("a"))
    relabelled = Scan(tmp_path / "same", FrameOfReferenceUID=uid_for("other"))
    assert np.array_equal(arrays(source, relabelled.source), [blob()])
    with pytest.raises(GeometryError, match="frame of reference"):
        read_segmentation(source, Scan(tmp_path / "other", name="x", FrameOfReferenceUID=uid_for("other")).source)


@pytest.mark.parametrize("fault", ["outside", "between slices", "seg"])
def test_a_structure_that_misses_the_image_fails_its_case_only_if_it_is_kept(tmp_path, fault):
    data = tmp_path / "data" / "case"
    scan = Scan(data / "ct")
    if fault == "seg":
        stray = [(2, *frame[1:]) for frame in frames_on(scan, blob(), (0, 0, 50))]
        source = framed_seg(data / "a.dcm", (7, 9), frames_on(scan, blob()) + stray, segments=2)
        edit(source.path, lambda made: made.SegmentSequence[1].update({"SegmentLabel": "helper"}))
    else:
        helper = (1, np.add(SQUARE, 1e6)) if fault == "outside" else (1.5, SQUARE)
        structure_set(data / "a.dcm", scan, {"helper": [helper], "part": [(1, SQUARE)]})
    (tmp_path / "c.toml").write_text('drop = ["helper"]')
    assert not curate.ingest(data.parent, tmp_path / "m.parquet", config=tmp_path / "c.toml", jobs=1).failed
    assert not curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote", jobs=1).failed
    assert list(pd.read_parquet(tmp_path / "out" / "consensus.parquet").structure) == ["part"]

    assert curate.ingest(data.parent, tmp_path / "all.parquet", jobs=1).failed
    with pytest.raises(GeometryError, match="image"):
        curate.convert(data / "a.dcm", tmp_path / "x.seg.nrrd", image=data / "ct")
