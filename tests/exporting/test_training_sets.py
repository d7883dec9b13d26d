import json

import numpy as np
import pytest
import SimpleITK as sitk

import curate
from tests.cohorts import ball, load, save
from tests.dicom.builders import Scan, blob, highdicom_seg, uid_for
from tests.nnunet import verified

WHOLE, CORE, APART = ball((16, 16, 4), 9), ball((16, 16, 4), 3), ball((31, 4, 4), 3)
PATTERNS = {"masks": "{case}/seg_{rater}.nii.gz", "images": "{case}/scan_{channel}.nii.gz"}


def pixels(channel):
    return WHOLE.astype(np.int16) * len(channel) * 100 - (1000 if "ct" in channel else 0)


def write(root, case, channels=("t1",), raters={"a": WHOLE}):  # noqa: B006
    for channel in channels:
        save(root / "data" / case / f"scan_{channel}.nii.gz", pixels(channel))
    for rater, labels in raters.items():
        save(root / "data" / case / f"seg_{rater}.nii.gz", labels)


def manifest(root, **options):
    return curate.ingest(root / "data", root / "m.parquet", jobs=1, **PATTERNS | options).output


def export(root, source=None, format="nnunet", **options):
    return curate.export(manifest(root) if source is None else source, root / "set", format=format, jobs=1, **options)


def stems(folder):
    return sorted(path.name.removesuffix(".nii.gz") for path in folder.glob("*"))


def read_json(root, name):
    return json.loads((root / "set" / name).read_text())


def test_every_channel_is_written_in_one_order_with_its_name_and_normalisation(tmp_path):
    write(tmp_path, "one", ["pet", "venous_ct"])
    write(tmp_path, "two", ["venous_ct", "pet", "rare"])
    write(tmp_path, "three", ["pet"])
    outcome = export(tmp_path)
    dataset = verified(tmp_path / "set")
    assert dataset["channel_names"] == {"0": "pet", "1": "CT"} and dataset["numTraining"] == 2
    assert dataset["channels"][1] == {"name": "venous_ct", "normalisation": "CT"}
    assert np.array_equal(load(tmp_path / "set/imagesTr/two_0001.nii.gz"), pixels("venous_ct"))
    (failure,) = outcome.failed
    assert failure.case == "three" and "lacks the channel venous_ct" in failure.message
    assert "most cases lack: rare" in " ".join(outcome.notes)

    assert not export(tmp_path, channels="PET").failed
    assert verified(tmp_path / "set")["channel_names"] == {"0": "pet"}
    with pytest.raises(curate.UsageError, match="the channels are: pet, rare, venous_ct"):
        export(tmp_path, channels="t2")


def test_channels_that_no_two_cases_share_leave_the_annotated_image(tmp_path):
    for case in "abc":
        write(tmp_path, case, [f"{case}1", f"{case}222"])
    with pytest.raises(curate.UsageError, match="No channel is in half"):
        export(tmp_path)
    assert not export(tmp_path, channels="annotated").failed
    assert verified(tmp_path / "set")["channel_names"] == {"0": "image"}
    assert np.array_equal(load(tmp_path / "set/imagesTr/b_0000.nii.gz"), pixels("b1"))


def test_test_cases_are_filed_apart_and_teach_no_model(tmp_path):
    raters = {name: ball((16 + shift, 16, 4), 8) for shift, name in enumerate("abc")}
    for case in ("Training-400/p1", "Training-400/p2", "Test-400/p3"):
        write(tmp_path, case, raters=raters)
    patterns = {kind: "{split}/" + pattern for kind, pattern in PATTERNS.items()}
    table = curate.read_manifest(manifest(tmp_path, **patterns)).to_pandas()
    curate.fuse(table, tmp_path / "all", jobs=1)
    curate.fuse(table[table.case != "p3"], tmp_path / "training", jobs=1)
    curate.fuse(table.drop(columns="split"), tmp_path / "leaky", jobs=1)
    own, expected, leaky = ((tmp_path / name / "model.npz").read_bytes() for name in ("all", "training", "leaky"))
    assert own == expected != leaky

    export(tmp_path, tmp_path / "all/consensus.parquet")
    assert verified(tmp_path / "set")["numTraining"] == 2
    assert (stems(tmp_path / "set/imagesTs"), stems(tmp_path / "set/labelsTs")) == (["p3_0000"], ["p3"])


def test_folds_and_held_out_cases_keep_a_patients_visits_together(tmp_path):
    for patient, visit in np.ndindex(4, 2):
        write(tmp_path, f"sub-{patient}_ses-{visit}")
    notes = " ".join(export(tmp_path, hold_out=0.25).notes)
    verified(tmp_path / "set")
    sides = [stems(tmp_path / "set/labelsTs"), *(fold["val"] for fold in read_json(tmp_path, "splits_final.json"))]
    assert sorted(sides) == [[f"sub-{patient}_ses-0", f"sub-{patient}_ses-1"] for patient in range(4)]
    assert "4 patients" in notes and "3 folds" in notes


def test_patients_that_ingest_holds_out_stay_so_as_the_cohort_grows(tmp_path):
    def test_cases():
        options = {"method": "vote", "pictures": False, "hold_out": 0.5, "jobs": 1}
        curate.run(tmp_path / "data", tmp_path / "out", **options, **PATTERNS)
        return {case.name for case in curate.read_manifest(tmp_path / "out/consensus.parquet").cases() if case.is_test}

    for patient in (1, 2):
        write(tmp_path, f"sub-{patient}_ses-1")
    (first,) = test_cases()
    for case in ("sub-1_ses-2", "sub-2_ses-2", "sub-3_ses-1", "sub-4_ses-1"):
        write(tmp_path, case)
    assert {case for case in test_cases() if case < "sub-3"} == {first, first.replace("ses-1", "ses-2")}


def test_a_validation_split_is_the_only_fold_and_takes_its_patients_whole(tmp_path):
    for case in "abc":
        write(tmp_path, case)
    table = curate.read_manifest(manifest(tmp_path)).to_pandas()
    export(tmp_path, table.assign(split=["val", "train", "train"], patient=[7, 7, 8]))
    assert read_json(tmp_path, "splits_final.json") == [{"train": ["c"], "val": ["a", "b"]}]
    with pytest.raises(curate.UsageError, match="split of case b is 'external'"):
        export(tmp_path, table.assign(split=["train", "external", "train"]))


def test_a_patient_is_not_both_trained_and_tested_on_unless_that_is_forced(tmp_path):
    for case in "abc":
        write(tmp_path, case)
    table = curate.read_manifest(manifest(tmp_path)).to_pandas()
    table = table.assign(split=["test", "train", "train"], patient=[7, 7, 8])
    with pytest.raises(curate.UsageError, match="train case b and the test case a are one patient's"):
        export(tmp_path, table)
    assert not (tmp_path / "set").exists()
    assert "too high" in " ".join(export(tmp_path, table, force=True).notes)


def test_dicom_headers_show_whose_visits_are_whose(tmp_path):
    for case, patient in zip("abc", ("SECRET-1", "SECRET-2", "SECRET-1")):
        scan = Scan(tmp_path / "data" / case, name=case, PatientID=patient, StudyInstanceUID=uid_for(case))
        highdicom_seg(tmp_path / "data" / case / "seg.dcm", scan.datasets, [blob()])
    outcome = export(tmp_path, curate.ingest(tmp_path / "data", tmp_path / "m.parquet", jobs=1).output)
    assert sorted(fold["val"] for fold in read_json(tmp_path, "splits_final.json")) == [["a", "c"], ["b"]]
    assert "SECRET" not in " ".join(outcome.notes)


@pytest.mark.parametrize(
    ("drawn", "fixed", "written"),
    [
        ((3, 1, 2), None, (3, 1, 2)),
        ((2, 4, 1), None, (2, 3, 1)),
        ((20, 30, 10), None, (2, 3, 1)),
        ((1, 2, 3), "label-3=1", (3, 2, 1)),
    ],
)
def test_label_values_stay_the_raters_unless_they_leave_gaps_or_are_fixed(tmp_path, drawn, fixed, written):
    write(tmp_path, "one", raters={"a": np.select([CORE, WHOLE, APART], drawn).astype(np.uint8)})
    export(tmp_path, labels=fixed)
    assert verified(tmp_path / "set")["labels"] == {"background": 0} | {f"label-{a}": b for a, b in zip(drawn, written)}
    assert np.array_equal(load(tmp_path / "set/labelsTr/one.nii.gz"), np.select([CORE, WHOLE, APART], written))


def test_regions_keep_the_raters_values_and_fixed_ones_are_checked(tmp_path):
    labels = np.select([CORE, WHOLE], [1, 2]).astype(np.uint8)
    write(tmp_path, "one", raters={"a": labels})
    (tmp_path / "names.toml").write_text("[structures]\ncore = 1\nwhole = [2, 1]")
    source = manifest(tmp_path, config=tmp_path / "names.toml")
    export(tmp_path, source)
    dataset = verified(tmp_path / "set")
    assert list(dataset["labels"].items()) == [("background", 0), ("whole", [2, 1]), ("core", 1)]
    assert dataset["regions_class_order"] == [2, 1]
    assert np.array_equal(load(tmp_path / "set/labelsTr/one.nii.gz"), labels)
    for fixed, cause in (("core=5", "without gaps"), ("core=1,whole=1", "twice"), ("x=1", "are: core"), ("1", "as in")):
        with pytest.raises(curate.UsageError, match=cause):
            export(tmp_path, source, labels=fixed)


def test_nnunet_finds_the_plane_of_a_2d_image_with_large_pixels(tmp_path):
    (tmp_path / "data/one").mkdir(parents=True)
    for name, values in (("scan_t1", pixels("t1")), ("seg_a", WHOLE.astype(np.uint8))):
        image = sitk.GetImageFromArray(values[..., 4])
        image.SetSpacing((1.5, 2.5))
        sitk.WriteImage(image, tmp_path / f"data/one/{name}.nii.gz")
    export(tmp_path)
    verified(tmp_path / "set")
    written = sitk.ReadImage(tmp_path / "set/imagesTr/one_0000.nii.gz")
    assert written.GetSize()[np.argmax(written.GetSpacing())] == 1 and written.GetSpacing()[:2] == (1.5, 2.5)


@pytest.mark.parametrize("stored_as", ["nifti", "dicom-seg", "png"])
def test_a_datalist_holds_each_raters_labels_and_the_probabilities(tmp_path, stored_as):
    raters = {name: ball((15 + shift, 16, 4), 7) for shift, name in enumerate("abc")}
    for case in ("train/p1", "train/p2", "test/p3"):
        write(tmp_path, case, ["t1", "flair"], raters)
    source = manifest(tmp_path, **{kind: "{split}/" + pattern for kind, pattern in PATTERNS.items()})
    curate.fuse(source, tmp_path / "out", method="vote", probabilities=True, format=stored_as, jobs=1)
    options = {"rater_labels": source, "probabilities": True, "labels": {"mask": 5}}
    assert not export(tmp_path, tmp_path / "out/consensus.parquet", "monai", **options).failed

    datalist = read_json(tmp_path, "dataset.json")
    assert datalist["modality"] == {"0": "flair", "1": "t1"} and datalist["labels"]["5"] == "mask"
    assert sorted(item["fold"] for item in datalist["training"]) == [0, 1]
    (item,) = datalist["test"]

    def arrays(key):
        return [load(tmp_path / "set" / path) for path in np.atleast_1d(item[key])]

    share = np.mean(list(raters.values()), axis=0)
    assert np.array_equal(arrays("image"), [pixels("flair"), pixels("t1")])
    assert np.array_equal(arrays("label"), [5 * (share > 0.5)])
    assert (
        np.array_equal(arrays("rater_labels"), [5 * raters[name] for name in item["raters"]])
        and len(item["raters"]) == 3
    )
    assert np.allclose(arrays("probabilities"), [share], atol=0.002)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "monai", "probabilities": True}, "no probability maps"),
        ({"probabilities": True}, "monai"),
        ({"format": "nrrd", "hold_out": 0.2}, "for training sets"),
        ({"hold_out": 20}, "between 0 and 1"),
        ({"hold_out": 0.2}, "two patients"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_is_written(tmp_path, options, cause):
    write(tmp_path, "one")
    with pytest.raises(curate.UsageError, match=cause):
        export(tmp_path, **options)
    assert not (tmp_path / "set").exists()


def test_structures_that_a_config_nests_are_fused_into_a_file_each(tmp_path):
    labels = np.select([CORE, WHOLE], [2, 1]).astype(np.uint8)
    write(tmp_path, "one", raters=dict.fromkeys("ab", labels))
    write(tmp_path, "two", raters=dict.fromkeys("ab", WHOLE))
    (tmp_path / "names.toml").write_text("[structures]\nliver = [1, 2]\ntumour = 2")
    assert not curate.fuse(
        manifest(tmp_path, config=tmp_path / "names.toml"), tmp_path / "out", method="vote", jobs=1
    ).failed
    assert stems(tmp_path / "out/masks/two")[0] == "liver"
    assert np.array_equal(load(tmp_path / "out/masks/one/liver.nii.gz") > 0, WHOLE)
    assert np.array_equal(load(tmp_path / "out/masks/one/tumour.nii.gz") > 0, CORE)
