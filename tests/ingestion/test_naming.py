"""Which segments are one structure, with and without a config file."""

import numpy as np
import pytest

from curate.errors import CurateError, UsageError
from curate.ingestion.check import check
from curate.ingestion.config import Config
from curate.model import Code, Structure
from curate.tasks import in_turn
from tests.ingestion.folders import blob, holds, ingested, listing, panel, said, save, segmentation, series, voxels

MASKS = {"masks": ["{case}/{rater}.nii.gz"]}
KIDNEY = Code("64033007", "SCT", "Kidney")


def label_maps(root, **values):
    """Each rater paints the blobs 0, 1, 2 … with these values."""
    for case in ("01", "02"):
        for rater, own in values.items():
            save(root / case / f"{rater}.nii.gz", sum(blob(place) * np.uint8(value) for place, value in enumerate(own)))


def test_binary_masks_are_one_structure_whatever_their_paint(tmp_path):
    label_maps(tmp_path, a=[1], b=[255], c=[3])
    result = ingested(tmp_path, **MASKS)
    holds(result, "01", {("mask", rater): blob(0) for rater in "abc"})
    assert said(result, "1, 3, 255 were all read as 'mask'")


def test_a_label_that_a_map_lacks_is_absent_and_a_missing_file_is_not_annotated(tmp_path):
    label_maps(tmp_path, a=[1, 2], b=[1, 0], c=[1, 2])
    (tmp_path / "01/c.nii.gz").unlink()
    drawn = {("label-1", "a"): blob(0), ("label-1", "b"): blob(0), ("label-2", "a"): blob(1)}
    holds(ingested(tmp_path, **MASKS), "01", drawn | {("label-2", "b"): 0 * blob()})


def test_a_binary_mask_among_label_maps_is_not_guessed_at(tmp_path):
    label_maps(tmp_path, a=[1, 2], b=[1, 2], c=[0, 255])
    assert "it holds only 255" in ingested(tmp_path, **MASKS).problems[0].message
    result = ingested(tmp_path, "[structures]\nliver = 1\nspleen = 2\n[raters.c.structures]\nspleen = 255", **MASKS)
    np.testing.assert_array_equal(voxels(result, "01")["spleen", "c"], blob(1))
    assert ("01", "liver", "c") not in listing(result)


def test_structures_are_named_merged_nested_dropped_and_mapped_per_rater(tmp_path):
    label_maps(tmp_path, a=[1, 2, 9], b=[2, 1, 9])
    config = """
        masks = "{case}/{rater}.nii.gz"
        drop = 9
        [structures]
        organ = [1, 2]
        tumour = 2
        [raters.B]
        name = "second"
        structures = { organ = [1, 2], tumour = 1 }
    """
    drawn = {"organ": blob(0) + blob(1), "tumour": blob(1)}
    holds(ingested(tmp_path, config), "02", {(name, rater): drawn[name] for name in drawn for rater in ("a", "second")})


def test_a_raters_own_rule_for_one_value_does_not_take_it_out_of_a_shared_union(tmp_path):
    label_maps(tmp_path, a=[1, 2], b=[1, 2])
    result = ingested(tmp_path, "[structures]\norgan = [1, 2]\ntumour = 2\n[raters.b.structures]\ntumour = 1", **MASKS)
    np.testing.assert_array_equal(voxels(result, "01")["organ", "b"], blob(0) + blob(1))


@pytest.mark.parametrize(
    "config",
    [
        '\ufeffKEEP = ["liver"]\r\n\r\n[Structures]\r\nliver = ["1"]  # the first\r\n',
        "keep = 1\nstructures.liver = 'LABEL_1'",
        "keep = 'liv*'\n[structures]\n'liver' = [1,]",
    ],
)
def test_a_config_reads_the_same_however_it_is_saved(tmp_path, config):
    label_maps(tmp_path, a=[1, 2], b=[1, 2])
    holds(ingested(tmp_path, config, **MASKS), "01", {("liver", rater): blob(0) for rater in "ab"})


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[structure]\nliver = 1", "Did you mean 'structures'"),
        ("[structures]\n1 = 'liver'", "name goes on the left"),
        ("[structures]\nliver = 1\ndrop = 2", "Move it above"),
        ("[structures]\nliver = “Leber”", "not valid TOML.*line 2.*straight quotes"),
        ("[structures]\nliver = 1.5", "whole number"),
        ("invert = 'yes'", "true or false"),
        ("threshold = 0", "above 0"),
        ("[raters.z]\ninvert = true", "no rater z. The raters are: a, b"),
        ("keep = ['label-1', 'lable-2']", "keeps 'lable-2', but the structures are: label-1, label-2"),
        ("[raters.b]\nname = 'a'", "two files give"),
    ],
)
def test_a_mistake_in_a_config_is_named(tmp_path, config, cause):
    label_maps(tmp_path, a=[1, 2], b=[1, 2])
    with pytest.raises(UsageError, match=cause):
        ingested(tmp_path, config, **MASKS)


def test_a_config_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "c.toml").write_text("drop = 'é'", encoding="utf-16")
    with pytest.raises(CurateError, match=r"c\.toml: it is not UTF-8"):
        Config.read(tmp_path / "c.toml")


def test_names_match_by_a_code_unless_it_covers_two_structures(tmp_path):
    scan = series(tmp_path / "p1/dicom")
    liver = Code("10200004", "SCT", "Liver")
    for rater, (first, second) in {"ana": ("Liver", "kidney_l"), "ben": ("Leber", "kidney_r")}.items():
        masks = {Structure(first, code=liver): blob(0), Structure(second, code=KIDNEY): blob(1 + (rater == "ben"))}
        segmentation(tmp_path / "p1" / rater, scan, masks, rater)
    result = ingested(tmp_path)
    drawn = {("Liver", "ana"): blob(0), ("Liver", "ben"): blob(0)}
    holds(result, "p1", drawn | {("kidney_l", "ana"): blob(1), ("kidney_r", "ben"): blob(2)})
    assert said(result, "Matched by the code SCT 10200004 (Liver): 'Leber' as 'Liver'")


def test_a_study_in_three_formats_with_loose_names_and_missing_raters(tmp_path):
    for case in ("p1", "p2", "p3"):
        scan = series(tmp_path / case / "CT", case)
        segmentation(tmp_path / case / "ana", scan, {"GTV": blob(0), "Spinal Cord": blob(1)}, "ana")
        if case != "p2":
            drawn = {"gtv_ben": blob(0, 1), "spinal_cord": blob(1, 1), "BODY": np.ones_like(blob())}
            segmentation(tmp_path / case / "RS.ben", scan, drawn, format="rtstruct")
        if case != "p3":
            save(tmp_path / case / "cy/gtv.nii.gz", blob(0, 2))
            save(tmp_path / case / "cy/SpinalCord.nii.gz", blob(1, 2))
    with pytest.raises(UsageError, match="drew the same thing as 'GTV' and 'gtv_ben'"):
        ingested(tmp_path, is_final=True)
    first = ingested(tmp_path)
    assert said(first, "Only one rater annotated 'BODY' (ben), 'gtv_ben' (ben).")
    assert [(one.kind, one.structure) for one in check(first.manifest, in_turn)] == [("naming", "gtv_ben")]
    result = ingested(tmp_path, 'drop = "body"\n[structures]\nGTV = "gtv*"\ncord = "spinal cord"')
    for case, raters in {"p1": ("ana", "ben", "cy"), "p2": ("ana", "cy"), "p3": ("ana", "ben")}.items():
        drawn = {
            (name, rater): blob(place, "abc".index(rater[0]))
            for place, name in enumerate(("GTV", "cord"))
            for rater in raters
        }
        holds(result, case, drawn)
    assert not check(result.manifest, in_turn)


@pytest.mark.parametrize("agree", [True, False])
def test_a_label_map_that_lost_its_names_takes_those_that_all_others_give(tmp_path, agree):
    for rater, values in {"a": (5, 2), "b": (5, 2) if agree else (2, 5)}.items():
        names = {Structure("liver", values[0]): blob(0), Structure("spleen", values[1]): blob(1)}
        segmentation(tmp_path / "01" / rater, None, names, format="nifti")
    save(tmp_path / "01/c.nii.gz", blob(0) * 5 + blob(1) * 2)
    found = voxels(ingested(tmp_path, **MASKS), "01")
    assert {name for name, rater in found if rater == "c"} == ({"liver", "spleen"} if agree else {"label-2", "label-5"})
    assert np.array_equal(found["liver" if agree else "label-5", "c"], blob(0))


def test_a_name_that_only_a_candidate_uses_is_not_reported_as_unused(tmp_path):
    options = panel(tmp_path)
    for case in ("01", "02"):
        save(tmp_path / f"net/{case}/Leber.nii.gz", blob())
    config = '[structures]\nliver = ["mask", "Leber", "foie"]'
    result = ingested(tmp_path, config, **options, candidates=["{rater}/{case}/{structure}.nii.gz"])
    assert said(result, "No file holds what the config calls 'foie'.")
