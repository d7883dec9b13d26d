import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from curate.errors import GeometryError
from curate.formats import Source, read_image, read_segmentation
from curate.tasks import in_turn
from curate_adapters.dicom.series import discover
from tests.dicom.builders import (
    OBLIQUE,
    Scan,
    arrays,
    blob,
    dataset,
    discovered,
    edit,
    enhanced,
    framed_seg,
    frames_on,
    highdicom_seg,
    picture,
    save,
    structure_set,
    uid_for,
)

SQUARE = {"GTV": [(1, [(1, 1), (1, 4), (4, 4), (4, 1)])]}


def cases(root):
    return {tie.mask.path.name: tie.case for tie in discovered(root).found}


def test_each_seg_finds_its_series_in_one_untidy_folder(tmp_path):
    first, second = Scan(tmp_path, name="first"), Scan(tmp_path, name="second")
    scout = Scan(tmp_path / "scout", (1, 7, 9), OBLIQUE, name="scout", SeriesInstanceUID=uid_for("first"))
    highdicom_seg(tmp_path / "1", first.datasets, [blob()], creator="rater^a")
    highdicom_seg(tmp_path / "2.seg", first.datasets, [blob()], creator="rater^b")
    highdicom_seg(tmp_path / "3.dcm", second.datasets, [blob()], creator="rater^a")
    report = save(dataset(SOPClassUID="1.2.840.10008.5.1.4.1.1.88.11", SOPInstanceUID="1.2"), tmp_path / "report")
    strays = [tmp_path / "notes.txt", tmp_path / "empty"]
    strays[0].write_text("x" * 200), strays[1].touch()

    discovery = discovered(tmp_path)
    ties = [(tie.rater, list(tie.image.files)) for tie in discovery.found]
    assert ties == [("rater a", first.files), ("rater b", first.files), ("rater a", second.files)]
    assert discovery.found[0].case == discovery.found[1].case != discovery.found[2].case
    assert {image.files for image in discovery.images} == {tuple(scan.files) for scan in (first, second, scout)}
    assert report in discovery.claimed and not discovery.claimed & set(strays) and not discovery.problems


def test_files_of_other_formats_are_not_opened_and_load_no_library(tmp_path):
    (tmp_path / "README").write_text("text")
    script = f"""
import sys, pathlib
from curate_adapters.dicom.series import discover
root = pathlib.Path({str(tmp_path)!r})
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".nii.gz") and sys.exit("opened"))
assert not discover(root, [root / "a.nii.gz", root / "README"], None).claimed and "pydicom" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tasks_give_plain_values_without_uids_or_patient_details(tmp_path, scan):
    highdicom_seg(tmp_path / "seg", scan.datasets, [blob()], creator="Hidden^Name")
    structure_set(tmp_path / "rs", scan, SQUARE)
    seen = []

    def through_json(task, items, label):
        for outcome in in_turn(task, items, label):
            assert json.loads(json.dumps(outcome)) == outcome
            seen.append(json.dumps(outcome))
            yield outcome

    found = discover(tmp_path, [path for path in tmp_path.rglob("*") if path.is_file()], through_json).found
    said = " ".join([*seen, *(tie.case + tie.rater for tie in found)]).lower()
    assert len(found) == 2 and "hidden" not in said and "1.2.826" not in said


def test_case_names_follow_the_image_and_stay_when_the_cohort_grows(tmp_path):
    def add(folder, name):
        highdicom_seg(tmp_path / "segs" / name, Scan(tmp_path / folder, name=name).datasets, [blob()])

    add("007/DICOM", "a"), add(".", "b"), add(f"p2/{uid_for(1)}", "c")
    before = cases(tmp_path)
    add("007/mr", "d"), add(".", "e")
    after = cases(tmp_path)
    assert (before["a"], before["c"], after["d"]) == ("007", "p2", "007-mr")
    assert before.items() < after.items() and len(set(after.values())) == 5


def test_a_copy_of_the_series_for_each_rater_is_one_case(tmp_path):
    scan = Scan(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for rater in "ab":
        highdicom_seg(tmp_path / rater / f"{rater}.dcm", scan.datasets, [blob()])
    discovery = discovered(tmp_path)
    assert len({tie.case for tie in discovery.found}) == len(discovery.images) == 1


@pytest.mark.parametrize("shared", ["all UIDs", "series UID and patient"])
def test_scans_that_were_given_the_same_uids_stay_apart(tmp_path, shared):
    scans = [
        Scan(tmp_path / name, PatientID=name)
        if shared == "all UIDs"
        else Scan(tmp_path / name, name=name, SeriesInstanceUID="1.2.3")
        for name in "ab"
    ]
    for name, scan in zip("ab", scans):
        highdicom_seg(tmp_path / name / "seg", scan.datasets, [blob()])
    assert [list(tie.image.files) for tie in discovered(tmp_path).found] == [scan.files for scan in scans]


def test_segs_without_images_group_by_what_they_refer_to(tmp_path):
    first, second = Scan(tmp_path / "gone", name="first"), Scan(tmp_path / "gone", name="second")
    views = [picture(tmp_path / "gone", name, SeriesInstanceUID="1.2.3") for name in ("left", "right")]
    for name, sources in zip(
        "abcde", [first.datasets[:2], first.datasets[2:4], second.datasets[:2], *(v.datasets for v in views)]
    ):
        highdicom_seg(tmp_path / "segs" / name, sources, [blob()[: len(sources)]])
    named = cases(tmp_path / "segs")
    assert named["a"] == named["b"] and len(set(named.values())) == 4
    assert {tie.image for tie in discovered(tmp_path / "segs").found} == {None}


def test_each_picture_of_a_series_is_its_own_case(tmp_path):
    for name in ("left", "right"):
        view = picture(tmp_path, name, SeriesInstanceUID="1.2.3")
        highdicom_seg(tmp_path / f"seg-{name}", view.datasets, [blob((1, 7, 9))])
    assert cases(tmp_path) == {"seg-left": "left0", "seg-right": "right0"}


def test_references_that_match_nothing_fall_back_to_frame_and_position(tmp_path, scan):
    Scan(tmp_path / "pet", depths=np.arange(5) * 3.3 + 0.6, name="pet")
    Scan(tmp_path / "elsewhere", name="elsewhere", FrameOfReferenceUID="1.2.3")
    framed_seg(tmp_path / "seg", (7, 9), frames_on(scan, blob()))
    structure_set(tmp_path / "rs", scan, SQUARE)
    assert cases(tmp_path) == {"seg": "ct", "rs": "ct"}


def test_of_two_fitting_series_the_nearer_is_taken_or_none(tmp_path):
    for name in ("early", "late"):
        scan = Scan(tmp_path / name / "images", name=name)
    structure_set(tmp_path / "late/near", scan, SQUARE)
    between = structure_set(tmp_path / "between", scan, SQUARE)
    assert cases(tmp_path) == {"near": "late"}
    assert "lies on 2" in discovered(tmp_path).problems[between.path]


@pytest.mark.parametrize("multi_frame", [False, True])
def test_time_points_at_one_position_are_told_apart_by_reference(tmp_path, multi_frame):
    root, masks = tmp_path / "data", [blob(seed=time) for time in range(3)]
    if multi_frame:
        scan = Scan(tmp_path / "unused")
        enhanced(root / "cine", scan, np.repeat(range(5), 3))
        links = [[(uid_for("cine"), 3 * index + time + 1) for index in range(5)] for time in range(3)]
    else:
        for time in range(3):
            scan = Scan(root, name=f"t{time}-", SeriesInstanceUID="1.2.3", TriggerTime=time, RescaleIntercept=time)
        links = [[(uid_for(f"t{time}-", index),) for index in range(5)] for time in range(3)]
    frames = [[(*frame, *link) for frame, link in zip(frames_on(scan, masks[t]), links[t])] for t in range(3)]
    framed_seg(root / "both", (7, 9), frames[0] + frames[2])
    framed_seg(root / "last", (7, 9), frames[2])

    found = discovered(root).found
    for tie, time in zip(found, (0, 2, 2), strict=True):
        image = read_image(tie.image)
        assert image.read(image.grid.box)[0, 0, 0, 0] == scan.pixels[0, 0, 0] + time
        assert np.array_equal(arrays(tie.mask, tie.image), [masks[time]])
    assert found[0].case != found[1].case == found[2].case


def test_phases_of_unequal_reach_are_not_mixed(tmp_path):
    phases = [
        Scan(tmp_path, (count, 7, 9), name=f"p{count}-", SeriesInstanceUID="1.2.3", AcquisitionNumber=count)
        for count in (3, 5)
    ]
    assert [list(image.files) for image in discovered(tmp_path).images] == [phase.files for phase in phases]


def test_one_repeated_slice_does_not_split_a_case(tmp_path, scan):
    again = Scan(tmp_path / "ct", (1, 7, 9), name="again", SeriesInstanceUID=uid_for("scan"), InstanceNumber=9)
    highdicom_seg(tmp_path / "seg", again.datasets + scan.datasets[1:], [blob()])
    (tie,) = discovered(tmp_path).found
    assert np.array_equal(arrays(tie.mask, tie.image), [blob()])


@pytest.mark.parametrize(
    ("creator", "algorithm", "rater"),
    [
        ("rater^a^^", "MANUAL", "rater a"),
        ("Slicer", "MANUAL", ""),
        ("name, HIDDEN", "MANUAL", ""),
        ("hidden-id", "MANUAL", ""),
        ("", "SEMIAUTOMATIC", ""),
        ("", "AUTOMATIC", "net"),
        ("consensus", "MANUAL", "consensus"),
    ],
)
def test_the_rater_is_a_person_or_an_algorithm_or_nobody(tmp_path, scan, creator, algorithm, rater):
    def change(made):
        made.ContentCreatorName, made.OperatorsName = creator, "operator^x"
        made.SegmentSequence[0].update({"SegmentAlgorithmType": algorithm, "SegmentAlgorithmName": "net"})

    edit(highdicom_seg(tmp_path / "seg", scan.datasets, [blob()]).path, change)
    (tie,) = discovered(tmp_path).found
    assert (tie.rater, tie.role, read_segmentation(tie.mask).creator) == (rater, "rater", rater)


def test_damaged_files_are_listed_and_cost_no_other(tmp_path, scan):
    whole = highdicom_seg(tmp_path / "whole", scan.datasets, [blob()]).path
    damaged = {
        tmp_path / "cut": whole.read_bytes()[:700],
        tmp_path / "slice": scan.files[0].read_bytes()[:400],
        tmp_path / "text.dcm": b"text",
    }
    for path, content in damaged.items():
        path.write_bytes(content)
    discovery = discovered(tmp_path)
    assert discovery.problems.keys() == damaged.keys()
    assert [tie.mask.path for tie in discovery.found] == [whole]


def test_a_lost_slice_is_reported_of_its_case_and_not_resampled_over(tmp_path, scan):
    seg = highdicom_seg(tmp_path / "seg", scan.datasets, [blob()])
    contours = structure_set(tmp_path / "rs", scan, {"GTV": [(2, [(1, 1), (1, 5), (5, 5)])]})
    scan.files[2].unlink()
    found = discovered(tmp_path).found
    assert len(found) == 2
    [(_, image)] = {tie.case: tie.image for tie in found}.items()
    with pytest.raises(GeometryError, match="image is complete"):
        read_segmentation(contours, image)
    with pytest.raises(GeometryError, match="lacks 1 of the slices"):
        read_segmentation(Source(seg.format, seg.files, {"resample": True}), image)
