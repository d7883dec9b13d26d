import itertools
import shlex
import shutil
from collections import defaultdict

import numpy as np
import pytest

from curate.errors import UsageError
from curate.ingestion.explaining import UnclearLayout
from tests.ingestion.folders import blob, holds, ingested, listing, noise, said, save, segmentation, series

NAMES, NUMBERED = ("ana", "ben", "cy"), ("rater-1", "rater-2", "rater-3")
CASES = ("p01", "p02", "p10")


def build(root, masks, images=None, cases=CASES, raters=NAMES, structures=("mask",)):
    for number, case in enumerate(cases):
        if images:
            save(root / images.format(case=case), noise(case))
        for (jitter, rater), (place, structure) in itertools.product(enumerate(raters), enumerate(structures)):
            save(root / masks.format(case=case, rater=rater, structure=structure), blob(place + 2 * number, jitter))
    return set(itertools.product(cases, structures, raters))


def options_in(line):
    words, options = shlex.split(line.split("`")[1]), defaultdict(list)
    for name, pattern in zip(words[::2], words[1::2]):
        options[name[2:]].append(pattern)
    return options


def suggestions(root):
    """The patterns of each reading that the question offers, the likeliest first."""
    with pytest.raises(UnclearLayout, match="not clear") as error:
        ingested(root)
    return [{kind: own for kind, own in reading.patterns.items() if own} for reading in error.value.readings]


LAYOUTS = [
    ("{case}/{rater}.png", "{case}/image.png", {}),
    ("{case}/{rater}.nii.gz", "{case}/ct.nii.gz", {}),
    ("{case}/{rater}.png", "{case}/{case}.png", {}),
    ("{case}/masks/{rater}.png", "{case}/photo.jpg", {}),
    ("{case}/{case}_{rater}_seg.nii.gz", "{case}/{case}_t2.nii.gz", {}),
    ("{case}/{rater}/mask.png", "{case}/image.png", {}),
    ("{rater}/{case}.png", "images/{case}.png", {}),
    ("{rater}/{case}.png", "fotos/{case}.jpg", {}),
    ("{rater}/{case}_{rater}.png", "images/{case}.png", {}),
    ("GT/{rater}/{case}.png", "images/{case}.png", {}),
    ("labels/{rater}/{case}.nii.gz", "imagesTr/{case}_0000.nii.gz", {}),
    ("{rater}/seg_{case}.png", "raw/img_{case}.png", {}),
    ("{case}_{rater}.png", "{case}.png", {}),
    ("{case}_{rater}.png", "{case}.png", {"cases": ("pat_1", "pat_2", "pat_12"), "raters": ("dr_a", "ben", "c_d_e")}),
    ("{rater}_{case}.png", "{case}.png", {}),
    ("masks/{case}-{rater}.PNG", "images/{case}.PNG", {"raters": NUMBERED}),
    ("{case}/{rater}.png", "{case}/image.png", {"cases": ("1", "2", "3"), "raters": NUMBERED}),
    ("{case}_{rater}.png", "{case}.png", {"cases": ("1", "2", "3"), "raters": ("1", "2", "3")}),
    ("{rater}/{case}.png", "images/{case}.png", {"cases": ("1", "2"), "raters": ("reader 1", "reader 2", "reader 3")}),
    ("{case}/{rater}.png", "{case}/image.png", {"cases": ("007", "7", "Ab", "aB"), "raters": ("mask_1", "mask_2")}),
    ("{case}/{rater}.png", "{case}/image.png", {"cases": ("only",)}),
    ("{case}/{rater}_{structure}.png", "{case}/image.png", {"structures": ("liver", "left_kidney")}),
    ("{case}/{structure}_{rater}.png", "{case}/image.png", {"structures": ("cup", "disc"), "raters": ("1", "2")}),
    ("{case}/{structure}_{rater}.png", "{case}/image.png", {"structures": ("foo", "bar")}),
    ("{case}/{rater}/{structure}.png", "{case}/image.png", {"structures": ("foo", "bar"), "raters": NUMBERED}),
    ("{structure}/{rater}/{case}.png", "images/{case}.png", {"structures": ("Leber", "Milz")}),
    ("{case}/{structure}_{rater}.png", "{case}/image.png", {"structures": ("liver",)}),
    (
        "{case}/{structure}_{rater}.png",
        "{case}/image.png",
        {"structures": ("task01", "task02"), "raters": ("seg01", "seg02")},
    ),
    ("{case}/{rater}.png", "{case}/image.png", {"cases": ("a/nodule-0", "a/nodule-1", "b/nodule-0")}),
    ("{rater}/{case}.png", "images/{case}.png", {"cases": ("img1", "img2", "img3")}),
    ("{rater}/{case}.png", "images/{case}.png", {"cases": ("mask_study_1", "mask_study_2")}),
    ("{case}/{rater}.png", "{case}/image.png", {"raters": ("OD", "ET", "JS")}),
    ("{case}/{rater}.png", "{case}/image.png", {"raters": ("Dr. Müller", "José", "李")}),
    ("{case}_{rater}.png", "{case}.png", {"cases": ("p1", "p1_2", "p3")}),
    ("{case}_{rater}.png", "{case}.jpg", {"cases": ("Image_01L", "Image_01R"), "raters": ("1stHO", "2ndHO")}),
    ("labels-{rater}/{case}.{rater}.png", "stare-images/{case}.png", {"raters": ("ah", "vk")}),
    ("derivatives/{rater}/{case}/anat/{case}_seg.nii.gz", "{case}/anat/{case}_T2w.nii.gz", {}),
    ("{case}/{rater}.png", None, {}),
    ("{case}/{rater}.png", None, {"cases": ("001", "002"), "raters": NUMBERED}),
    ("{rater}/{case}.png", None, {}),
    ("{rater}/{case}.png", None, {"cases": ("img1", "img2", "img3")}),
    ("{rater}/{case}.png", None, {"cases": ("case_1", "case_2"), "raters": NUMBERED}),
    ("{case}_{rater}.png", None, {}),
    ("{case}/{case}_{rater}.png", None, {"raters": NUMBERED}),
    ("{case}/{structure}_{rater}.png", None, {"structures": ("cup", "disc"), "raters": NUMBERED}),
]


@pytest.mark.parametrize(("masks", "images", "names"), LAYOUTS)
def test_a_common_layout_needs_no_patterns_and_the_reported_ones_give_the_same(tmp_path, masks, images, names):
    expected = build(tmp_path, masks, images, **names)
    result = ingested(tmp_path)
    assert listing(result) == expected
    assert not result.unmatched and not result.problems
    for row in result.manifest.rows:
        assert row.mask.path == tmp_path / masks.format(case=row.case, rater=row.rater, structure=row.structure.name)
        assert (row.image and row.image.path) == (images and tmp_path / images.format(case=row.case))
    assert ingested(tmp_path, **options_in(result.notes[0])).manifest.rows == result.manifest.rows


def test_one_case_lying_loose(tmp_path):
    build(tmp_path / "liver", "{rater}.nii.gz", "scan.nii.gz", cases=("x",))
    result = ingested(tmp_path / "liver")
    assert listing(result) == {("liver", "mask", rater) for rater in NAMES}
    assert all(row.image for row in result.manifest.rows)


def test_splits_are_not_raters(tmp_path):
    expected = build(tmp_path, "train/{rater}/{case}.png", "train/images/{case}.png")
    expected |= build(tmp_path, "test/{rater}/{case}.png", "test/images/{case}.png", cases=("p20", "p21"))
    assert listing(ingested(tmp_path)) == expected


def test_each_rater_may_have_a_copy_of_the_image(tmp_path):
    expected = build(tmp_path, "{rater}/{case}/mask.png")
    for case, _, rater in expected:
        save(tmp_path / rater / case / "image.png", noise(case))
    result = ingested(tmp_path)
    assert listing(result) == expected
    assert all(row.image and not row.problem for row in result.manifest.rows)


def test_missing_images_and_masks_do_not_confuse_numbers(tmp_path):
    expected = build(tmp_path, "{case}/{rater}.png", "{case}/image.png", ("1", "2", "3", "7"), NUMBERED)
    (tmp_path / "7/image.png").unlink()
    (tmp_path / "2/rater-1.png").unlink()
    result = ingested(tmp_path)
    assert listing(result) == expected - {("2", "mask", "rater-1")}
    assert said(result, "No image for 1 case (7)")


@pytest.mark.parametrize(
    ("masks", "images", "cases", "raters", "lost"),
    [
        ("{rater}/{case}.png", "images/{case}.png", ("1", "2", "3", "7"), NUMBERED, 1),
        ("{case}/{rater}.png", "{case}/{case}.png", ("1", "2", "3", "4"), ("R1", "R2", "R3"), 1),
        ("{case}/{rater}.png", "{case}/image.png", CASES, NAMES, 2),
        ("{case}_{rater}.png", "{case}.png", CASES, NAMES, 1),
        ("{rater}/{case}.png", "images/{case}.png", ("HN-A-001", "HN-A-002", "HN-B-001"), NAMES, 1),
    ],
)
def test_cases_that_lack_their_image_stay_themselves_and_borrow_none(tmp_path, masks, images, cases, raters, lost):
    expected = build(tmp_path, masks, images, cases, raters)
    for case in cases[-lost:]:
        (tmp_path / images.format(case=case)).unlink()
    result = ingested(tmp_path)
    assert listing(result) == expected
    assert {row.case for row in result.manifest.rows if not row.image} == set(cases[-lost:])


def test_a_subject_without_images_is_not_given_anothers(tmp_path):
    expected = build(tmp_path, "{case}/{rater}.png", "{case}/image.png", ("sub-1/ses-1", "sub-1/ses-2", "sub-2/ses-1"))
    (tmp_path / "sub-2/ses-1/image.png").unlink()
    result = ingested(tmp_path)
    assert listing(result) == expected
    assert {row.case for row in result.manifest.rows if not row.image} == {"sub-2/ses-1"}


def test_repeats(tmp_path):
    for read in "12":
        build(tmp_path, f"{{case}}/{{rater}}_read{read}.png", "{case}/image.png", raters=NUMBERED)
    rows = ingested(tmp_path).manifest.rows
    assert {(row.rater, row.read) for row in rows} == set(itertools.product(NUMBERED, ("read1", "read2")))


def test_gold_fused_and_stray_files_are_no_raters(tmp_path):
    expected = build(tmp_path, "{case}/{rater}.png", "{case}/image.png")
    build(tmp_path, "{case}/{rater}.png", raters=("ground_truth", "staple"))
    for case in CASES:
        save(tmp_path / case / "overlay.png", noise(f"overlay {case}"))
    save(tmp_path / "logo.png", noise())
    result = ingested(tmp_path)
    assert listing(result) == expected
    assert listing(result, "reference") == {(case, "mask", "reference") for case in CASES}
    assert {path.name for path in result.unmatched} == {"staple.png", "overlay.png", "logo.png"}
    assert said(result, "--references '{case}/ground_truth.png'") and said(result, "3 files, such as p01/staple.png")


def test_cases_of_different_kinds_in_one_folder(tmp_path):
    expected = build(tmp_path, "{case}/masks/{rater}.nii.gz", "{case}/image.nii.gz", ("brain-1", "brain-2"))
    expected |= build(
        tmp_path, "{case}/masks/{rater}_{structure}.png", "{case}/image.png", ("eye-1", "eye-2"), NAMES, ("cup", "disc")
    )
    assert listing(ingested(tmp_path)) == expected


def test_structures_are_not_taken_for_raters(tmp_path):
    build(tmp_path, "{case}/{structure}.png", "{case}/image.png", raters="a", structures=("Leber", "Milz"))
    (options,) = suggestions(tmp_path)
    assert {row.structure.name for row in ingested(tmp_path, **options).manifest.rows} == {"Leber", "Milz"}


def test_nested_masks_with_unknown_names_may_be_either(tmp_path):
    for case in CASES:
        save(tmp_path / case / "image.png", noise(case))
        save(tmp_path / case / "foo.png", blob(0))
        save(tmp_path / case / "bar.png", blob(0) + blob(1) + blob(2))
    assert [options["masks"] for options in suggestions(tmp_path)] == [
        ["{case}/{rater}.png"],
        ["{case}/{structure}.png"],
    ]


@pytest.mark.parametrize("region", ["{case}/brainmask.png", "{case}/label.png", "{case}/Accord.png", "fov/{case}.png"])
def test_a_mask_that_is_not_named_like_the_raters_is_a_question(tmp_path, region):
    masks = "{case}/{rater}.png" if region[0] == "{" else "{rater}/{case}.png"
    expected = build(tmp_path, masks, "images/{case}.png", raters=NUMBERED)
    for number, case in enumerate(CASES):
        save(tmp_path / region.format(case=case), np.roll(blob(2 * number), 1, axis=1))
    with pytest.raises(UnclearLayout, match="not named like the others") as error:
        ingested(tmp_path)
    config = error.value.config
    assert listing(ingested(tmp_path, config)) == expected
    assert listing(ingested(tmp_path, config.replace("none", "rater"))) > expected


@pytest.mark.parametrize("raters", [NUMBERED, NAMES])
def test_several_images_a_case_are_its_channels(tmp_path, raters):
    expected = build(tmp_path, "{case}/{rater}.nii.gz", "{case}/t1.nii.gz", raters=raters)
    for case in CASES:
        save(tmp_path / case / "t2.nii.gz", noise(f"second {case}"))
    result = ingested(tmp_path)
    assert listing(result) == expected
    assert {tuple(channel.name for channel in row.channels) for row in result.manifest.rows} == {("t1", "t2")}
    assert listing(ingested(tmp_path, images=["{case}/t2.nii.gz"])) == expected


def test_numbered_pictures_may_be_slices_or_cases(tmp_path):
    for number in range(3):
        build(tmp_path, f"{{case}}/{{rater}}/{number}.png", raters=NUMBERED)
        for case in CASES:
            save(tmp_path / case / f"images/{number}.png", noise((case, number)))
    shapes = [{row.shape for row in ingested(tmp_path, **one).manifest.rows} for one in suggestions(tmp_path)]
    assert shapes == [{(1, 40, 48)}, {(3, 40, 48)}]


def test_images_that_cannot_be_paired_are_a_question(tmp_path):
    build(tmp_path, "{rater}/{case}.png", raters=NUMBERED)
    for name in ("first", "second", "third"):
        save(tmp_path / "images" / f"{name}.png", noise(name))
    assert suggestions(tmp_path)[0]["masks"] == ["{rater}/{case}.png"]


def test_a_folder_without_masks_says_so(tmp_path):
    with pytest.raises(UsageError, match="holds no files"):
        ingested(tmp_path)
    save(tmp_path / "images/1.png", noise())
    with pytest.raises(UsageError, match=r"No masks were found.*images/1\.png"):
        ingested(tmp_path)


@pytest.mark.parametrize(
    ("image", "stem", "nifti"),
    [
        ("{case}/CT", "{case}/{rater}", "{case}/cy_{structure}.nii.gz"),
        ("{case}/dicom", "{case}/annotations/{rater}/export", "{case}/annotations/cy/{structure}.nii.gz"),
        ("scans/{case}", "{rater}/{case}", "cy/{case}_{structure}.nii.gz"),
    ],
)
@pytest.mark.parametrize("cases", [("p01", "p02"), ("p01",)])
def test_seg_rtstruct_and_nifti_on_one_series(tmp_path, image, stem, nifti, cases):
    for case in cases:
        scan = series(tmp_path / image.format(case=case), case)
        segmentation(tmp_path / stem.format(case=case, rater="ana"), scan, {"Liver": blob(0), "Spleen": blob(1)}, "ana")
        segmentation(tmp_path / stem.format(case=case, rater="ben"), scan, {"LIVER": blob(0, 1)}, "ben", "rtstruct")
        for place, structure in enumerate(("liver", "spleen")):
            save(tmp_path / nifti.format(case=case, structure=structure), blob(place, 2))
    result = ingested(tmp_path, config='[structures]\nliver = "liver"\nspleen = "spleen"')
    assert {row.case for row in result.manifest.rows} == set(cases)
    assert not result.unmatched and not result.problems
    drawn = {("liver", "ana"): blob(0), ("liver", "ben"): blob(0, 1), ("liver", "cy"): blob(0, 2)}
    drawn |= {("spleen", "ana"): blob(1), ("spleen", "cy"): blob(1, 2)}
    holds(result, "p01", drawn)


def test_a_nameless_mask_joins_the_one_named_structure_and_nameless_files_get_their_paths(tmp_path):
    scan = series(tmp_path / "study/CT")
    segmentation(tmp_path / "study/RS_ana", scan, {"GTV": blob()}, format="rtstruct")
    segmentation(tmp_path / "study/ben/seg", scan, {"GTV": blob(0, 1)})
    save(tmp_path / "study/cy.nii.gz", blob(0, 2))
    result = ingested(tmp_path / "study")
    assert {(structure, rater) for _, structure, rater in listing(result)} == {("GTV", rater) for rater in NAMES}
    assert len(result.manifest.cases()) == 1
    assert said(result, "taken for 'GTV'")


def test_without_images_an_unknown_word_may_be_a_structure(tmp_path):
    expected = build(tmp_path, "{case}_{structure}_{rater}.png", structures=("foo", "bar"))
    as_structures, as_cases = (listing(ingested(tmp_path, **options)) for options in suggestions(tmp_path))
    assert as_structures == expected and len({case for case, *_ in as_cases}) == 6


def test_one_raters_folder_is_not_one_case_with_many_raters(tmp_path):
    for number in range(4):
        save(tmp_path / f"{number:03}.png", blob(0, number))
    assert suggestions(tmp_path)


def test_a_seg_whose_series_is_missing_stays_with_its_case(tmp_path):
    for case in CASES:
        segmentation(tmp_path / case / "ana", series(tmp_path / case / "ct", case), {"liver": blob()})
        save(tmp_path / case / "ben_liver.nii.gz", blob(0, 1))
        save(tmp_path / case / "cy_liver.nii.gz", blob(0, 2))
    shutil.rmtree(tmp_path / "p02" / "ct")
    assert listing(ingested(tmp_path)) == set(itertools.product(CASES, ["liver"], NAMES))
