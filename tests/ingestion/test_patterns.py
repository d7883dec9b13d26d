import errno
import itertools
import os
import sys
import unicodedata

import numpy as np
import pytest

from curate.errors import UsageError
from curate.settled import Settled
from tests.ingestion.folders import blob, ingested, listing, noise, panel, said, save, voxels


@pytest.mark.parametrize(
    "typed",
    [
        "./{case}/{rater}.nii.gz",
        "{Case}\\{ RATER }.NII.GZ",
        "'{case}/{rater}.nii.gz'",
        "{case}/{rater}.*",
        "ROOT/{case}/{rater}",
    ],
)
def test_a_pattern_means_the_same_however_it_is_typed(tmp_path, typed):
    options = panel(tmp_path)
    result = ingested(tmp_path, masks=[typed.replace("ROOT", str(tmp_path))], images=options["images"])
    assert listing(result) == set(itertools.product(["01", "02"], ["mask"], "abc"))


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{person}/{rater}.nii.gz", "cannot hold {person}"),
        ("{case/a.nii.gz", "lone brace"),
        ("masks/{case}/{rater}.nii.gz", "No file in .* fits .* such as 01/a.nii.gz"),
        ("{case}/*.nii.gz", "two files give 'mask'"),
    ],
)
def test_a_wrong_pattern_is_explained(tmp_path, pattern, cause):
    with pytest.raises(UsageError, match=cause):
        ingested(tmp_path, **panel(tmp_path) | {"masks": [pattern]})


@pytest.mark.parametrize("pattern", ["{case}/{structure}_{rater}.png", "{case}/{rater}_{structure}.png"])
@pytest.mark.parametrize(
    ("structures", "raters"),
    [
        (("left_kidney", "liver"), ("ana", "ben")),
        (("foo",), ("rater_1", "rater_2")),
        (("foo", "bar"), ("ana_smith", "ben")),
        (("foo_bar", "foo"), ("ana", "ben")),
        (("GTV", "CTV_high"), ("dr_kim", "dr_lee", "resident")),
    ],
)
def test_names_that_hold_the_separator_are_split_as_the_cohort_shows(tmp_path, pattern, structures, raters):
    expected = set(itertools.product(["1", "2"], structures, raters))
    for case, structure, rater in expected:
        save(tmp_path / pattern.format(case=case, structure=structure, rater=rater), blob())
    assert listing(ingested(tmp_path, masks=[pattern])) == expected


def test_masks_and_images_in_one_folder_are_told_apart(tmp_path):
    for name in ("img_1", "img_2", "img_3"):
        save(tmp_path / f"{name}.png", noise(name))
    for jitter, name in enumerate(("img_1_1", "img_1_2", "img_1_2_redone", "img_3_1")):
        save(tmp_path / f"{name}.png", blob(0, jitter))
    result = ingested(tmp_path, masks=["{case}_{rater}.png"], images=["{case}.png"])
    assert {(case, rater) for case, _, rater in listing(result)} == {
        *(("img_1", rater) for rater in ("1", "2", "2_redone")),
        ("img_3", "1"),
    }
    assert said(result, "No masks for 1 image: img_2")


def test_slices_stack_in_numeric_order_and_a_shifted_stack_fails_its_case(tmp_path):
    truth = np.concatenate([blob(number % 9, number // 9)[:1] for number in range(12)])
    for case, number in itertools.product("xy", range(12)):
        save(tmp_path / case / f"image/{number}.png", noise(number))
        save(tmp_path / case / f"ana/{number + (case == 'y')}.png", truth[number:])
    result = ingested(tmp_path, masks=["{case}/{rater}/{slice}.png"], images=["{case}/image/{slice}.png"])
    np.testing.assert_array_equal(voxels(result, "x")["mask", "ana"], truth)
    [problem] = result.problems
    assert (problem.case, problem.kind) == ("y", "failed")
    assert "lacks 0 and has the extra 12" in problem.message


def test_a_wide_pattern_takes_no_gold_image_or_output_for_a_rater_unless_it_is_named(tmp_path):
    panel(tmp_path, raters=["ana", "ben", "gold", "consensus"], suffix=".png")
    save(tmp_path / "out/ana.png", blob())
    (tmp_path / "out/.curate").mkdir()
    result = ingested(tmp_path, masks=["{case}/{rater}.png"])
    assert listing(result) == set(itertools.product(["01", "02"], ["mask"], ["ana", "ben"]))
    assert len(listing(result, "reference")) == 2
    assert all(said(result, text) for text in ("are images", "fused or predicted", "gold masks", "curate wrote"))
    named = ingested(tmp_path, masks=["{case}/{rater}.png", "{case}/gold.png"])
    assert {rater for *_, rater in listing(named)} == {"ana", "ben", "gold"}


def test_declared_references_never_vote_and_other_files_are_accounted_for(tmp_path):
    options = panel(tmp_path)
    for name in ("notes.txt", ".DS_Store", "01/._a.nii.gz", "Thumbs.db"):
        (tmp_path / name).write_text("clutter")
    (tmp_path / "01/loop").symlink_to(tmp_path)
    result = ingested(tmp_path, **options, references=["{case}/c.nii.gz"], ignore=["b.nii.gz"])
    assert voxels(result, "01").keys() == {("mask", "a")}
    assert {case for case, *_ in listing(result, "reference")} == {"01", "02"}
    assert result.unmatched == [tmp_path / "notes.txt"]


def test_accents_match_however_the_system_stores_them(tmp_path):
    options = panel(tmp_path, cases=[unicodedata.normalize("NFD", "José")], raters="a")
    assert listing(ingested(tmp_path, **options)) == {("José", "mask", "a")}


def test_a_rater_whose_masks_do_not_fit_is_left_out_and_one_misfit_fails_only_its_case(tmp_path):
    options = panel(tmp_path, cases="123", suffix=".png")
    for name in ("1/c", "2/c", "3/c", "2/b"):
        save(tmp_path / f"{name}.png", blob()[:, :30])
    result = ingested(tmp_path, **options)
    assert [(one.kind, one.case, one.rater) for one in result.problems] == [
        ("refused", None, "c"),
        ("failed", "2", "b"),
    ]
    assert voxels(result, "3").keys() == {("mask", "a"), ("mask", "b")}


def test_polarity_is_settled_for_each_rater(tmp_path):
    options = panel(tmp_path, suffix=".png")
    for case in ("01", "02"):
        save(tmp_path / case / "b.png", 255 - 255 * blob(0, 1))
    result = ingested(tmp_path, **options)
    assert {row.rater for row in result.manifest.rows if row.mask.options.get("invert")} == {"b"}
    for jitter, rater in enumerate("abc"):
        np.testing.assert_array_equal(voxels(result, "01")["mask", rater], blob(0, jitter)[:1])


@pytest.mark.parametrize("name", ["a - Copy", "a (1)", "a_old", "a_v2"])
def test_a_second_version_of_a_file_does_not_vote(tmp_path, name):
    options = panel(tmp_path)
    save(tmp_path / f"02/{name}.nii.gz", blob())
    for given in ({}, options):
        [problem] = ingested(tmp_path, **given).problems
        assert problem.case == "02" and "another version of 02/a.nii.gz" in problem.message
    assert not ingested(tmp_path, ignore=[f"{name}.nii.gz"]).problems


@pytest.mark.parametrize("images", [["images/{case}.png"], []])
def test_a_case_is_one_whatever_its_zeros_and_capitals_unless_a_rater_has_both(tmp_path, images):
    for name in ("ana/P007", "ben/p7", "cy/P007", "ana/01", "ana/1", "ben/1"):
        save(tmp_path / f"masks/{name}.png", blob())
    save(tmp_path / "images/P007.png", noise())
    result = ingested(tmp_path, masks=["masks/{rater}/{case}.png"], images=images)
    assert {case.name: len(case.rows) for case in result.manifest.cases()} == {"P007": 3, "01": 1, "1": 2}
    assert said(result, "p7 as P007")


def test_a_second_version_of_a_structure_is_not_united_with_the_first(tmp_path):
    for name in ("ana_liver", "ana_liver (1)", "ben_liver"):
        save(tmp_path / f"01/{name}.nii.gz", blob(len(name) % 2))
    config = '[structures]\nliver = "liver*"'
    [problem] = ingested(tmp_path, config, masks=["{case}/{rater}_{structure}.nii.gz"]).problems
    assert "another version of 01/ana_liver.nii.gz" in problem.message


@pytest.mark.parametrize("images", [["images/{case}.png"], []])
def test_one_raters_version_of_a_case_is_no_case_of_its_own(tmp_path, images):
    for name in ("a/1", "b/1_final", "a/2", "b/2", "b/2 (1)", "a/3", "b/3", "a/3_v2", "b/3_v2"):
        save(tmp_path / f"{name}.png", blob())
    for case in "123" * bool(images):
        save(tmp_path / f"images/{case}.png", noise(case))
    result = ingested(tmp_path, masks=["{rater}/{case}.png"], images=images)
    assert {case for case, *_ in listing(result)} == {"1", "2", "3", "3_v2"}
    assert voxels(result, "1").keys() == {("mask", "a"), ("mask", "b")}
    [problem] = result.problems
    assert problem.case == "2" and "another version of b/2.png" in problem.message


def test_a_link_to_itself_fails_only_its_case(tmp_path):
    options = panel(tmp_path)
    (tmp_path / "02/d.nii.gz").symlink_to(tmp_path / "02/d.nii.gz")
    assert [one.case for one in ingested(tmp_path, **options).problems] == ["02"]


def test_a_plan_reads_later_files_as_it_read_the_first(tmp_path):
    panel(tmp_path, raters=["ana", "ben", "gold"])
    settled = Settled()
    first = ingested(tmp_path, settled=settled)
    assert ingested(tmp_path, first.plan).manifest.rows == first.manifest.rows
    panel(tmp_path, cases=["03"], raters=["ana", "cy", "gold"])
    for case in ("01", "02", "03"):
        save(tmp_path / case / "extra/other.nii.gz", blob(3))
    later = ingested(tmp_path, settled=settled)
    assert listing(later) - listing(first) == {("03", "mask", "ana"), ("03", "mask", "cy")}
    assert len(listing(later, "reference")) == 3 and not said(later, "Inferred")


def test_a_folder_that_cannot_be_listed_is_a_problem_until_it_is_ignored(tmp_path, monkeypatch):
    options, scandir = panel(tmp_path), os.scandir

    def refusing(folder):
        if folder == tmp_path / "02":
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    [problem] = ingested(tmp_path, **options).problems
    assert problem.message.startswith("02: it cannot be opened (Permission denied)")
    assert not ingested(tmp_path, **options, ignore=["02"]).problems


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow no such name.")
def test_a_mask_whose_name_is_in_another_encoding_is_a_problem(tmp_path):
    options = panel(tmp_path)
    (tmp_path / "01/c.nii.gz").rename(tmp_path / "01" / os.fsdecode("José.nii.gz".encode("latin-1")))
    [problem] = ingested(tmp_path, **options).problems
    assert "01/Jos?.nii.gz: its name is not in UTF-8" in problem.message
