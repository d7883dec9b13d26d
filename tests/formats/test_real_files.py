"""Files written by other tools, against other readers."""

from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import SimpleITK as sitk

from curate.formats import format_named, read_image, read_segmentation
from curate.tasks import in_turn
from tests.formats.builders import dense, only, read, source, write


def test_bu_bil_is_cells_and_not_background(real_data):
    root = real_data / "layouts/bu-bil"
    for rater in [root / "GoldStandard", *root.glob("Experts*/Person[15]*"), *root.glob("Crowd*/*-1")]:
        paths = sorted(rater.glob("*.png"))
        options = format_named("png").adapter.settle([read(path).traits for path in paths], {})
        assert options == {"invert": True}
        for path in paths:
            with PIL.Image.open(path) as picture:
                np.testing.assert_array_equal(only(read(path, **options)), np.asarray(picture.convert("L")) < 128)


def test_volumes_match_itk(real_data):
    patterns = (
        "layouts/liver-mha/*Rad01.mha",
        "formats/dcmqi/*_seg.nrrd",
        "formats/ibsi*/nifti/mask/*",
        "panels/lidc/p0001n0/r*",
    )
    for path in (path for pattern in patterns for path in sorted(real_data.glob(pattern))):
        image, found = sitk.ReadImage(path), read(path)
        for segment in found.segments:
            np.testing.assert_array_equal(
                segment.mask.dense(found.grid.box), sitk.GetArrayViewFromImage(image) == segment.structure.label
            )
        np.testing.assert_allclose(
            found.grid.to_world([(1, 2, 3)])[0], image.TransformIndexToPhysicalPoint((3, 2, 1)), atol=1e-3
        )


def test_qubiq_matches_nibabel(real_data):
    case = real_data / "layouts/qubiq/kidney/Training/case01"
    image, mask = read_image(source(case / "image.nii.gz")), case / "task01_seg01.nii.gz"
    np.testing.assert_allclose(
        image.read(image.grid.box).squeeze(), nibabel.load(case / "image.nii.gz").get_fdata().squeeze().T
    )
    np.testing.assert_array_equal(only(read(mask)), nibabel.load(mask).get_fdata().squeeze().T)


def test_slicers_layers_survive(real_data, tmp_path):
    flat, layered = (read(real_data / f"formats/slicerio/Segmentation{kind}.seg.nrrd") for kind in ("", "Overlapping"))
    assert (len(flat.segments), len(layered.segments)) == (7, 8)
    assert layered.segments[0].structure.code.meaning == "Rib"
    assert any(one.mask.overlap(layered.segments[-1].mask) for one in layered.segments[:-1])
    back = read_segmentation(write("seg-nrrd", layered, tmp_path / "a").source)
    np.testing.assert_array_equal(list(dense(back).values()), list(dense(layered).values()))
    assert [one.structure for one in back.segments] == [
        replace(one.structure, label=int(one.key)) for one in layered.segments
    ]


def test_drishtis_boundaries_lie_among_the_votes_and_are_written_back_alike(real_data, tmp_path):
    root = real_data / "layouts/drishti-gs"
    files = [path for path in root.rglob("*") if path.is_file()]
    layout = format_named("drishti").adapter.discover(root, files, in_turn)
    assert (layout.claimed, len(layout.found)) == (set(files), 15)
    segments = {}
    for one in layout.found:
        found = read_segmentation(one.mask, one.image)
        segments[one.case, found.segments[0].structure.name, one.role] = found.segments[0].mask
        if one.role == "reference" and "Training" in one.mask.path.parts:
            write("drishti", found, tmp_path / one.case / "a")
            assert next(tmp_path.rglob(one.mask.path.name)).read_text().split() == one.mask.path.read_text().split()
    for (case, structure, _), mask in segments.items():
        votes = segments[case, structure, "pooled"]
        assert 2 * mask.overlap(votes) / (mask.count + votes.count) > 0.9
