"""What was decided from a cohort holds for the files that come later, and one that contradicts it fails alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import curate
from curate.model import Code, Structure
from curate.results.fingerprints import inputs_of
from tests.ingestion.folders import blob, noise, save, segmentation, series

DATA = Path("data")
BY_RATER = {"masks": "{case}/{rater}.nii.gz"}
BY_STRUCTURE = {"masks": "{case}/{rater}/{structure}.nii.gz"}
SEGMENTS = {"masks": "{case}/{rater}.seg.nrrd"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Nights:
    """Ingests again and again, and checks that what earlier cases are fused from never changes."""

    def __init__(self, **options):
        self.options, self.inputs = options, {}
        self.ingest()

    def ingest(self, **options):
        outcome = curate.ingest(DATA, "m.parquet", jobs=1, **self.options | options)
        manifest = curate.read_manifest("m.parquet")
        inputs = {case.name: inputs_of(case) for case in manifest.cases()}
        if not options:
            assert all(inputs[case] == earlier for case, earlier in self.inputs.items() if case in inputs)
        self.inputs, self.rows, self.notes = inputs, manifest.rows, " ".join(outcome.notes)
        return {finding.case: finding.message for finding in outcome.failed}

    def names(self, case):
        return {row.structure.name for row in self.rows if row.case == case}


def add(case, *masks):
    for rater, voxels in zip("abc", masks):
        save(DATA / case / f"{rater}.nii.gz", voxels)


def add_segments(case, **raters):
    for rater, masks in raters.items():
        segmentation(DATA / case / rater, None, masks, format="seg-nrrd")


def test_a_stray_value_among_binary_masks_fails_its_own_case():
    add("1", blob(), blob(0, 1) * 255, blob(0, 2) * 2)
    nights = Nights(**BY_RATER)
    add("2", blob() + blob(4) * 2, blob(), blob())
    add("3", blob(1), blob(1) * 7, blob(1) * 2)
    failed = nights.ingest()
    assert list(failed) == ["2"] and "decide_anew" in failed["2"] and nights.names("3") == {"mask"}
    assert not nights.ingest(decide_anew=True) and "label-2" in nights.names("1")


def test_a_config_that_names_the_values_overrules_what_was_settled():
    add("1", blob(), blob(0, 1))
    nights = Nights(**BY_RATER)
    add("2", blob() + blob(4) * 2, blob() + blob(4, 1) * 2)
    Path("names.toml").write_text("[structures]\nliver = 1\nspleen = 2\n")
    assert not nights.ingest(config="names.toml") and nights.names("1") == {"liver", "spleen"}


def test_label_maps_stay_label_maps_and_a_new_value_joins_no_earlier_case():
    add("1", blob(), blob(0, 1))
    add("2", blob() + blob(4) * 2, blob() + blob(4, 1) * 2)
    nights = Nights(**BY_RATER)
    add("3", blob() + blob(5) * 3, blob() + blob(5, 1) * 3)
    assert not nights.ingest() and "The values 3 are new" in nights.notes
    assert nights.names("3") == {"label-1", "label-2", "label-3"}
    for case in "23":
        for path in DATA.glob(f"{case}/*"):
            path.unlink()
    assert not nights.ingest() and nights.names("1") == {"label-1", "label-2"}


def test_a_commoner_spelling_renames_nothing():
    save(DATA / "1/a/Spinal Cord.nii.gz", blob())
    nights = Nights(**BY_STRUCTURE)
    for rater in "abc":
        save(DATA / "2" / rater / "spinal_cord.nii.gz", blob(1))
    assert not nights.ingest() and nights.names("2") == {"Spinal Cord"}


def test_names_that_share_a_code_join_the_first_and_may_not_be_told_apart_later():
    liver = Structure("Liver", code=Code("10200004", "SCT", "Liver"))
    hepar = replace(liver, name="Hepar")
    add_segments("1", a={liver: blob()})
    nights = Nights(**SEGMENTS)
    add_segments("2", a={hepar: blob()}, b={hepar: blob(0, 1)})
    assert not nights.ingest() and nights.names("2") == {"Liver"}
    add_segments("3", a={hepar: blob(), liver: blob(4)})
    assert list(nights.ingest()) == ["3"]


def test_unnamed_masks_keep_the_name_that_they_were_taken_for():
    add_segments("1", a={"Liver": blob()})
    save(DATA / "1" / "b.nii.gz", blob(0, 1))
    nights = Nights(masks=["{case}/{rater}.seg.nrrd", "{case}/{rater}.nii.gz"])
    add_segments("2", a={"Spleen": blob(4)})
    save(DATA / "2" / "b.nii.gz", blob(4, 1))
    assert list(nights.ingest()) == ["2"] and nights.names("1") == {"Liver"}


def test_inverted_newcomers_do_not_invert_a_raters_earlier_pictures():
    save(DATA / "1" / "a.png", blob() * 255)
    nights = Nights(masks="{case}/{rater}.png")
    for case in "234":
        save(DATA / case / "a.png", 255 - blob(int(case)) * 255)
    assert sorted(nights.ingest()) == ["2", "3", "4"]


def test_a_rater_whose_new_masks_do_not_fit_is_not_taken_out_of_earlier_cases():
    for case in "12345":
        save(DATA / case / "image.nii.gz", noise(case))
    save(DATA / "1" / "mask-a.nii.gz", blob())
    save(DATA / "1" / "mask-b.nii.gz", blob(0, 1))
    nights = Nights(masks="{case}/mask-{rater}.nii.gz", images="{case}/image.nii.gz")
    for case in "2345":
        save(DATA / case / "mask-a.nii.gz", blob())
        save(DATA / case / "mask-b.nii.gz", np.ones((3, 9, 9), np.uint8), shift=0.4)
    assert sorted(nights.ingest()) == ["2", "3", "4", "5"]


def test_inferred_patterns_are_kept_until_they_fit_no_file_but_an_ignored_file_comes_back():
    for case in "12":
        save(DATA / case / "image.nii.gz", noise(case))
        for jitter, rater in enumerate("abc"):
            save(DATA / case / f"rater-{rater}.nii.gz", blob(int(case), jitter))
    nights = Nights()
    assert not nights.ingest() and "earlier run" in nights.notes
    nights.ingest(ignore="2/rater-c.nii.gz")
    assert len(nights.rows) == 5
    nights.ingest(resample=False)
    assert len(nights.rows) == 6
    for path in DATA.glob("*/rater-*"):
        path.rename(path.with_name(path.name.replace("rater-", "reader_")))
    nights.ingest(resample=False)
    assert len(nights.rows) == 6 and "Inferred" in nights.notes


def test_raters_named_after_their_paths_keep_those_names_when_another_creator_arrives():
    image = series(DATA / "1" / "ct")
    for jitter, rater in enumerate(("ana", "ben")):
        segmentation(DATA / "1" / rater, image, {"Liver": blob(0, jitter)}, creator="Exporter")
    nights = Nights()
    assert {row.rater for row in nights.rows} == {"ana", "ben"}
    segmentation(DATA / "2" / "seg", series(DATA / "2" / "ct", seed=1), {"Liver": blob(1)}, creator="Cy")
    assert not nights.ingest() and len(nights.rows) == 3


def test_a_case_keeps_its_name_when_a_namesake_arrives_and_a_rater_does_until_the_config_renames_them():
    save(DATA / "train/1/a.nii.gz", blob())
    nights = Nights(masks="{split}/{case}/{rater}.nii.gz")
    save(DATA / "test/1/a.nii.gz", blob(1))
    assert not nights.ingest() and sorted(row.case == "1" for row in nights.rows) == [False, True]
    for config, rater in (('[raters.a]\nname = "Ana"\n', "Ana"), ("", "a")):
        Path("names.toml").write_text(config)
        nights.ingest(config="names.toml")
        assert {row.rater for row in nights.rows} == {rater}


def test_a_value_that_a_label_table_names_joins_no_earlier_case():
    add("1", blob() + blob(4) * 2, blob() + blob(4, 1) * 2)
    (DATA / "labels.csv").write_text("LabelValue,Name\n1,liver\n2,spleen\n3,kidney\n")
    Path("names.toml").write_text('labels = "labels.csv"\n')
    nights = Nights(config="names.toml", **BY_RATER)
    add("2", blob() + blob(5) * 3, blob() + blob(5, 1) * 3)
    assert not nights.ingest() and nights.names("2") == {"liver", "spleen", "kidney"}
