"""Each recipe reads its data set, and inference sorts the same files in the same way without it."""

import itertools

import numpy as np
import pytest
import SimpleITK as sitk

from curate.ingestion.inference import recipes
from tests.ingestion.folders import ingested, listing, said, segmentation, series
from tests.ingestion.trees import APART, NESTED, Tree, disc, majority, outlined

SPLITS = [{"x": "Training", "c": "0826"}, {"x": "Training", "c": "0827"}, {"x": "Test", "c": "0401"}]
CUP = {"structures": ("disc", "cup"), "discs": NESTED}


def fused(masks, _):
    return majority(masks)


def kits23(tree):
    parts = ("kidney_instance-1", "tumor_instance-1", "tumor_instance-2")
    tree.add("{c}/imaging.nii.gz", "{c}/instances/{s}_annotation-{r}.nii.gz", raters="123", structures=parts)
    tree.extra("{c}/segmentation.nii.gz", fused)


def qubiq(tree):
    masks, tasks = "prostate/{x}/case{c}/task{s}_seg0{r}.nii.gz", ("01", "02")
    tree.add("prostate/{x}/case{c}/image.nii.gz", masks, SPLITS, "123", tasks, NESTED)


def msseg_2016(tree):
    cases = [{"c": f"Training/Center_0{centre}/Patient_0{patient}"} for centre in "17" for patient in "12"]
    images = [f"{{c}}/Preprocessed_Data/{name}_preprocessed.nii.gz" for name in ("FLAIR", "T1")]
    tree.add(images, "{c}/Masks/ManualSegmentation_{r}.nii.gz", cases, "123")
    tree.extra("{c}/Masks/Consensus.nii.gz", fused).extra("{c}/Raw_Data/T1.nii.gz", lambda _, scan: scan[:, 5:30])


def isbi_2015(tree):
    cases = [{"p": f"training0{patient}", "c": f"training0{patient}_0{visit}"} for patient in "12" for visit in "12"]
    images = [f"{{p}}/preprocessed/{{c}}_{name}_pp.nii" for name in ("flair", "t2")]
    tree.add(images, "{p}/masks/{c}_mask{r}.nii", cases, "12")


def brats(tree):
    cases = [f"BraTS-GLI-0000{number}-000" for number in range(3)]
    tree.add(["{c}/{c}-t1c.nii.gz", "{c}/{c}-t2f.nii.gz"], "{c}/{c}-seg-rater{r}.nii.gz", cases, "123")


def curvas(tree):
    tree.add("training_set/{c}/image.nii.gz", "training_set/{c}/annotation_{r}.nii.gz", raters="123")


def gleason_2019(tree):
    cases = ("slide001_core003", "slide001_core007", "slide002_core041")
    tree.add("Train Imgs/{c}.jpg", "Maps{r}_T/{c}_classimg_nonconvex.png", cases, "134")


def refuge(tree):
    tree.add("{x}-400/{c}/{c}.jpg", "{x}-400/{c}/{c}_seg_{s}_{r}.png", SPLITS, "123", **CUP)
    tree.extra("{x}-400/{c}/{c}_disc.bmp", lambda masks, _: ~majority(masks))
    tree.extra("{x}-400/{c}/{c}_cropped.jpg", lambda _, picture: picture[:, 4:-4, 4:-4])


def chaksu(tree):
    cases = [{"v": "Bosch", "c": "Image101"}, {"v": "Bosch", "c": "Image102"}, {"v": "Forus", "c": "17"}]
    masks = "Train/3.0_Doctors_Annotations_Binary_OD_OC/Expert {r}/{v}/{s}/{c}.tif"
    tree.add("Train/1.0_Original_Fundus_Images/{v}/{c}.png", masks, cases, "123", **CUP)
    tree.extra("Train/2.0_Doctors_Annotations/Expert 1/{v}/disc/{c}.png", lambda own, image: outlined(image, own[0]))
    tree.extra("Train/5.0_OD_OC_Mean_Median_Majority_STAPLE/{v}/disc/Median/{c}.png", fused)


def bids(tree):
    cases = [{"p": f"sub-0{one}/ses-{two}/anat", "c": f"sub-0{one}_ses-{two}"} for one in "12" for two in "12"]
    masks = "derivatives/labels/{p}/{c}_T2w_label-{s}_desc-rater{r}_seg.nii.gz"
    tree.add(["{p}/{c}_T1w.nii.gz", "{p}/{c}_T2w.nii.gz"], masks, cases, "12", ("SC", "lesion"))


def cvat(tree):
    tree.add("ines/JPEGImages/{c}.jpg", "{r}/SegmentationClass/{c}.png")


def label_studio(tree):
    masks, parts = "export/task-{c}-annotation-{n}-by-{r}-tag-lesion-{s}.png", "01"
    tree.add("images/task-{c}.png", masks, "123", "123", parts)
    # A case with one region shows that the last number only counts them.
    for path in [path for path, (case, _) in tree.votes.items() if case == 0 and path.stem.endswith("1")]:
        del tree.votes[path]
        path.unlink()


def itk_snap(tree):
    tree.add("{c}.nii.gz", "{c}_seg_{r}.nii.gz", raters=("AB", "CD"))


@pytest.mark.parametrize(
    "write",
    [
        kits23,
        qubiq,
        msseg_2016,
        isbi_2015,
        brats,
        curvas,
        gleason_2019,
        refuge,
        chaksu,
        bids,
        cvat,
        label_studio,
        itk_snap,
    ],
)
def test_a_data_set_is_read_with_its_recipe_and_without(tmp_path, monkeypatch, write):
    tree = Tree(tmp_path)
    write(tree)
    result = ingested(tmp_path)
    assert said(result, f"Followed the recipe {write.__name__.replace('_', '-')}.toml")
    tree.assert_read(result)
    monkeypatch.setattr(recipes, "recipes", dict)
    tree.assert_read(ingested(tmp_path))


def test_the_recipes_of_named_segments(tmp_path):
    random = np.random.default_rng(0)
    for case in ("1_01_P", "1_02_P"):
        rois = {f"Rectum_{who}": disc(*APART[0], random) for who in ("1", "2", "consensus")}
        segmentation(
            tmp_path / "a" / case / "RS.dcm", series(tmp_path / "a" / case / "MR", case), rois, format="rtstruct"
        )
        scan = series(tmp_path / "b" / case / "CT", case)
        for nodule, reader in itertools.product((1, 2), ("x", "y")):
            label = f"Nodule {nodule} - Annotation {reader}{nodule}{case}"
            masks = {label: disc(*APART[nodule], random)}
            segmentation(tmp_path / "b" / case / f"5-Segmentation of {label}-1/1.dcm", scan, masks)
    for folder, recipe, drawn in (
        ("a", "gold-atlas", {("Rectum", "1"), ("Rectum", "2")}),
        ("b", "lidc-idri", {("Nodule", "anonymous-1"), ("Nodule", "anonymous-2")}),
    ):
        result = ingested(tmp_path / folder)
        assert said(result, f"recipe {recipe}.toml") and {key[1:] for key in listing(result)} == drawn


def test_the_recipe_of_slicer(tmp_path):
    tree = Tree(tmp_path)
    for case, number in (("P1", 2), ("P2", 1)):
        for rater in ("AB", "CD"):
            masks = {"liver": disc(*APART[0], tree.random)}
            segmentation(tmp_path / case / f"Segmentation_{rater}", None, masks, format="seg-nrrd")
        image = sitk.GetImageFromArray(tree.scan(APART, coloured=False))
        image.SetSpacing((1, 1, 2))
        sitk.WriteImage(image, tmp_path / case / f"{number} Abdomen.nrrd")
    result = ingested(tmp_path)
    assert said(result, "recipe slicer.toml")
    assert all(row.image.path.parent == row.mask.path.parent for row in result.manifest.rows)


def test_a_folder_that_only_looks_like_a_recipes_is_inferred(tmp_path):
    tree = Tree(tmp_path).add("{c}.nii.gz", "{c}_seg_{s}_{r}.nii.gz", raters=("AB", "CD"), structures=("foie", "rate"))
    result = ingested(tmp_path)
    tree.assert_read(result, 2)
    assert not said(result, "recipe")
