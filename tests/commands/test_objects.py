"""Instance maps, structures without a mask, and the table of objects, from files to files."""

import json

import numpy as np
import pandas as pd
import pytest

import curate
from tests.cohorts import ball, load, save

SHAPE = (60, 40, 8)
CENTRES = [(8, 10, 4), (17, 10, 4), (30, 28, 3), (44, 10, 4), (52, 30, 4)]
"""The first two lesions touch."""
MAPS = {"masks": "{case}/rater-{rater}.nii.gz", "images": "{case}/image.nii.gz", "jobs": 1}
FILES = MAPS | {"masks": "{case}/{structure}_{rater}.nii.gz"}


def lesion(index, random=None):
    jitter = 0 if random is None else random.uniform(-0.6, 0.6, 3) * (1, 1, 0.3)
    return ball(np.add(CENTRES[index], jitter), 5, SHAPE)


def label_map(values, random):
    """Lesion `i` has the value `values[i]`, where 0 misses it."""
    drawn = np.zeros(SHAPE, np.uint8)
    for index, value in enumerate(values):
        drawn[lesion(index, random) & (drawn == 0)] = value
    return drawn


def write_image(folder, random):
    save(folder / "image.nii.gz", (300 * sum(map(lesion, range(5))) + random.normal(0, 30, SHAPE)).astype(np.int16))


def write_maps(root, cases):
    random = np.random.default_rng(0)
    for number, raters in enumerate(cases):
        write_image(root / f"{number}", random)
        for rater, values in zip("abcd", raters):
            save(root / f"{number}" / f"rater-{rater}.nii.gz", label_map(values, random))
    return root


def at_centres(path):
    return [int(load(path)[centre]) for centre in CENTRES]


NUMBERED = [[(1, 2, 3, 4, 0), (3, 1, 2, 0, 0), (4, 3, 5, 1, 2)], [(1, 2, 0, 0, 0), (2, 1, 3, 0, 0), (2, 1, 0, 0, 0)]]


@pytest.mark.parametrize("method", ["learned", "staple"])
def test_instance_maps_are_recognised_matched_and_written_back(tmp_path, method):
    outcome = curate.run(write_maps(tmp_path / "data", NUMBERED), tmp_path / "out", method=method, **MAPS)
    assert "numbered the objects" in " ".join(outcome.notes)
    first = at_centres(tmp_path / "out/masks/0/mask.nii.gz")
    assert (sorted(first[:4]), first[4]) == ([1, 2, 3, 4], 0)

    objects = pd.read_parquet(tmp_path / "out/objects.parquet").query("case == '0'")
    assert sorted(map(list, objects.found_by)) == [["a", "b", "c"]] * 3 + [["a", "c"], ["c"]]
    kept, written = objects[objects.kept], load(tmp_path / "out/masks/0/mask.nii.gz")
    assert [(written == number).sum() for number in kept.instance] == kept.voxels.tolist()
    assert kept.volume.tolist() == pytest.approx((kept.voxels * 0.8 * 0.9 * 2.5).tolist())

    curate.export(outcome.output / "consensus.parquet", tmp_path / "slicer", format="seg-nrrd", jobs=1)
    curate.export(tmp_path / "slicer/exported.parquet", tmp_path / "back", format="nifti", jobs=1)
    assert np.array_equal(load(tmp_path / "back/0/mask.nii.gz"), written)
    curate.export(outcome.output / "consensus.parquet", tmp_path / "set", format="nnunet", jobs=1)
    assert np.array_equal(load(tmp_path / "set/labelsTr/0.nii.gz"), written > 0)


def test_a_new_case_with_more_instances_joins_a_folder(tmp_path):
    curate.run(write_maps(tmp_path / "data", NUMBERED), tmp_path / "out", **MAPS)
    write_maps(tmp_path / "data", [*NUMBERED, [(9, 8, 7, 6, 5), (1, 2, 3, 4, 5), (255, 0, 0, 0, 0)]])
    outcome = curate.run(tmp_path / "data", tmp_path / "out", **MAPS)
    assert (outcome.computed, outcome.failed) == (1, ())
    assert sorted(at_centres(tmp_path / "out/masks/2/mask.nii.gz")) == [1, 2, 3, 4, 5]


def test_two_conventions_are_asked_about_and_either_answer_is_followed(tmp_path):
    data = write_maps(tmp_path / "data", [[(1, 0, 2, 3, 0), (2, 0, 3, 1, 0)]] * 3)
    with pytest.raises(curate.UsageError, match="instances=True"):
        curate.ingest(data, tmp_path / "m.parquet", **MAPS)
    for instances, structures in ((True, {"mask"}), (False, {"label-1", "label-2", "label-3"})):
        curate.ingest(data, tmp_path / "m.parquet", instances=instances, **MAPS)
        assert set(pd.read_parquet(tmp_path / "m.parquet").structure) == structures


@pytest.mark.parametrize(
    "cases",
    [
        [[(1, 2, 3, 0, 0)] * 3, [(1, 2, 3, 4, 0)] * 3],
        [[(1, 2, 3, 0, 0), (1, 2, 3, 0, 0), (2, 1, 3, 0, 0)]],
        [[(3, 0, 4, 0, 0), (4, 0, 5, 0, 0), (3, 0, 5, 0, 0)]],
    ],
    ids=["organs", "a slip", "grades"],
)
def test_classes_stay_classes(tmp_path, cases):
    curate.ingest(write_maps(tmp_path / "data", cases), tmp_path / "m.parquet", **MAPS)
    assert not pd.read_parquet(tmp_path / "m.parquet").instances.any()


def test_arrays_may_be_instance_maps():
    random = np.random.default_rng(0)
    fused = curate.fuse_masks([label_map(values, random) for values in NUMBERED[0]])
    assert sorted(fused.mask[centre] for centre in CENTRES) == [0, 1, 2, 3, 4]


def write_files(root, cysts):
    """Four raters draw a kidney in every case, and `cysts` says who drew a cyst in each."""
    random = np.random.default_rng(0)
    for number, finders in enumerate(cysts):
        write_image(root / f"{number}", random)
        for rater in "abcd":
            save(root / f"{number}" / f"kidney_{rater}.nii.gz", lesion(0, random))
            if rater in finders:
                save(root / f"{number}" / f"cyst_{rater}.nii.gz", lesion(3, random))
    return root


def cysts_in(folder):
    return pd.read_parquet(folder / "consensus.parquet").query("structure == 'cyst' and voxels > 0").case.tolist()


def cyst_labels(root, **options):
    """What a training set has at the cyst's place in each case."""
    curate.export(root / "out/consensus.parquet", root / "set", format="nnunet", jobs=1, **options)
    names = {value: name for name, value in json.loads((root / "set/dataset.json").read_text())["labels"].items()}
    return [names[at_centres(path)[3]] for path in sorted((root / "set/labelsTr").iterdir())]


def test_a_lesion_that_comes_and_goes_is_outvoted_and_first_for_review_and_export_asks_about_the_rest(tmp_path):
    curate.run(write_files(tmp_path / "data", ["abcd", "b", ""]), tmp_path / "out", **FILES)
    assert cysts_in(tmp_path / "out") == ["0"]
    first = pd.read_parquet(tmp_path / "out/cases.parquet").iloc[0]
    assert (first.case, first.structure) == ("1", "cyst") and "Only rater 'b' drew it" in first.reason
    with pytest.raises(curate.UsageError, match="no mask of cyst in 1 case"):
        cyst_labels(tmp_path)
    assert cyst_labels(tmp_path, absent="cyst") == ["cyst", "background", "background"]
    assert cyst_labels(tmp_path, not_annotated="Cyst") == ["cyst", "background", "ignore"]


def test_what_the_cohort_does_not_show_is_no_vote_until_the_user_says_so(tmp_path):
    curate.run(write_files(tmp_path / "data", ["abcd", "b"]), tmp_path / "out", **FILES)
    assert cysts_in(tmp_path / "out") == ["0", "1"]
    with pytest.raises(curate.UsageError, match="cyst"):
        cyst_labels(tmp_path)
    assert cyst_labels(tmp_path, absent="cyst") == ["cyst", "background"]
    assert curate.run(tmp_path / "data", tmp_path / "out", absent="cyst", **FILES).computed == 1
    assert cysts_in(tmp_path / "out") == ["0"]


def test_raters_who_never_draw_a_structure_were_not_asked(tmp_path):
    curate.run(write_files(tmp_path / "data", ["a", "a"]), tmp_path / "out", **FILES)
    assert cyst_labels(tmp_path) == ["cyst", "cyst"]
    assert set(pd.read_parquet(tmp_path / "out/findings.parquet").kind) == {"minority"}


def test_a_declaration_at_ingest_answers_for_the_export_and_a_wrong_name_is_refused(tmp_path):
    data, config = write_files(tmp_path / "data", ["abc", ""]), tmp_path / "config.toml"
    config.write_text('absent = ["cyst"]')
    curate.run(data, tmp_path / "out", config=config, **FILES)
    assert cyst_labels(tmp_path) == ["cyst", "background"]
    with pytest.raises(curate.UsageError, match="the structures are: cyst, kidney"):
        curate.ingest(data, tmp_path / "m.parquet", absent="cist", **FILES)
