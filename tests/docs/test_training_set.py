"""Follows docs/how-to/training-set.md, and the reference on training sets."""

import json
from pathlib import Path

import numpy as np
import pytest

import curate
from tests import clinic
from tests.cohorts import ball, load, save
from tests.docs.pages import blocks, follow
from tests.nnunet import verified

CONTRASTS = {"flair": 300, "mprage": -100, "pd": 100, "t2": 200}


def scan(lesions, contrast, random):
    return random.normal(500 + contrast * lesions, 20).astype(np.float32)


def write_visit(folder, visit, random, raters):
    """One time point of a patient, filed as in the ISBI 2015 download."""
    centre, stem = random.uniform((10, 10, 3), (25, 22, 5)), f"{folder.name}_{visit:02}"
    for rater in raters:
        drawn = ball(centre + random.uniform(-0.5, 0.5, 3), random.uniform(4.5, 5.5))
        save(folder / "masks" / f"{stem}_mask{rater}.nii", drawn)
    for name, contrast in CONTRASTS.items():
        pixels = scan(ball(centre, 5), contrast, random)
        save(folder / "preprocessed" / f"{stem}_{name}_pp.nii", pixels)
        save(folder / "orig" / f"{stem}_{name}.nii.gz", pixels[::2], np.eye(4))


def test_a_longitudinal_download_becomes_a_set_that_divides_no_patient():
    random = np.random.default_rng(0)
    for patient, visit in np.ndindex(5, 2):
        write_visit(Path(f"data/training/training{patient + 1:02}"), visit + 1, random, raters=(1, 2))
    write_visit(Path("data/testdata_website/test01"), 1, random, raters=())
    follow("how-to/training-set.md")

    folder = Path("nnUNet_raw/Dataset001_MS")
    ((_, shown),) = blocks("how-to/training-set.md", "json")
    assert verified(folder).items() >= json.loads(shown).items()
    tested = sorted(path.name.removesuffix(".nii.gz") for path in folder.glob("labelsTs/*"))
    sides = [tested, *(fold["val"] for fold in json.loads((folder / "splits_final.json").read_text()))]
    assert sorted(sides) == [[f"training0{patient}_01", f"training0{patient}_02"] for patient in range(1, 6)]
    lesions = load(folder / f"labelsTs/{tested[0]}.nii.gz") == 1
    brightness = [np.median(load(path)[lesions]) for path in sorted(folder.glob(f"imagesTs/{tested[0]}_*"))]
    assert brightness == pytest.approx([800, 400, 700, 600], abs=30)


def test_brats_regions_keep_their_values():
    random = np.random.default_rng(0)
    labels = np.select([ball((16, 16, 4), radius) for radius in (3, 6, 9)], [1, 3, 2]).astype(np.uint8)
    for case in ("BraTS-GLI-00001-000", "BraTS-GLI-00002-000"):
        for shift, rater in enumerate(("ana", "ben", "cy"), -1):
            save(Path(f"data/{case}/{case}-seg-{rater}.nii.gz"), np.roll(labels, shift, axis=0))
        for name in ("t1c", "t2f"):
            save(Path(f"data/{case}/{case}-{name}.nii.gz"), scan(labels, 50.0, random))
    follow("how-to/training-set.md", ["toml"])
    curate.ingest("data", "cohort.parquet", config="brats.toml", jobs=1)
    curate.fuse("cohort.parquet", "results", method="vote", jobs=1)
    curate.export("results/consensus.parquet", "set", format="nnunet", labels="core=1,whole=2", jobs=1)
    assert verified(Path("set"))["labels"] == {"background": 0, "whole": [2, 1, 3], "core": [1, 3], "enhancing": 3}


def test_a_clinics_mixed_formats_and_unfinished_work():
    clinic.write_clinic(Path("data"))
    names = 'drop = ["Couch"]\n[structures]\nliver = ["liver", "leber"]\ntumour = ["tumo*", "GTV"]'
    Path("names.toml").write_text(names)
    manifest = curate.ingest("data", "results/manifest.parquet", config="names.toml", jobs=1).output
    curate.fuse(manifest, "results", method="vote", probabilities=True, jobs=1)
    curate.export("results/consensus.parquet", "set", format="nnunet", not_annotated="tumour", jobs=1)
    dataset = verified(Path("set"))
    assert dataset["labels"] == {"background": 0, "liver": [1, 2], "tumour": 2, "ignore": 3}
    assert dataset["numTraining"] == 5
    image, labels = load("set/imagesTr/case-01_0000.nii.gz"), load("set/labelsTr/case-01.nii.gz")
    assert [np.median(image[labels == value]) for value in range(3)] == pytest.approx([-1000, 100, -100], abs=30)

    table = curate.read_manifest("results/consensus.parquet").to_pandas()
    table[table["structure"] == "liver"].to_parquet("liver.parquet")
    curate.export("liver.parquet", "liver", format="nnunet", jobs=1)
    assert verified(Path("liver"))["labels"] == {"background": 0, "liver": 1}

    follow("reference/training-sets.md")
    item = json.loads(Path("liver-monai/dataset.json").read_text())["training"][0]
    assert (item["raters"], len(item["probabilities"])) == (["r1", "r2", "r3"], 2)
