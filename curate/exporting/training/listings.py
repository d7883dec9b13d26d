"""The JSON files that describe a training set to nnU-Net v2, or to MONAI as a Decathlon datalist."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from curate.errors import ExportError
from curate.exporting.training.case import SUFFIX, InspectedCase, WrittenCase
from curate.exporting.training.scheme import LabelScheme
from curate.manifest.splits import Split

_NORMALISATIONS = {"ct": "CT", "nonorm": "none", "rescale_to_0_1": "0 to 1", "rgb_to_0_1": "0 to 1"}
"""nnU-Net chooses these by a channel's name, and the z-score for any other name."""


def channel_table(cases: Mapping[str, WrittenCase]) -> list[dict[str, str]]:
    """Return the name and the normalisation of each numbered image file, which all cases must have alike."""
    layouts = {tuple(plane["name"] for plane in written["images"]): name for name, written in cases.items()}
    if len(layouts) > 1:
        first, second, *_ = layouts.values()
        raise ExportError(
            f"Some images are grey and some in colour, as in the cases {first} and {second}. Export each kind as a "
            "dataset of its own."
        )
    table = []
    for planes in zip(*(written["images"] for written in cases.values())):
        is_ct = all(plane["is_ct"] for plane in planes)
        name = planes[0]["name"] or ("CT" if is_ct else "image")
        normalisation = "CT" if is_ct else _NORMALISATIONS.get(name.casefold(), "z-score")
        table.append({"name": name, "normalisation": normalisation})
    return table


def nnunet_dataset(
    scheme: LabelScheme, channels: Sequence[Mapping[str, str]], training_cases: int, reader: str | None
) -> dict[str, Any]:
    """Return the content of nnU-Net's dataset.json."""
    # The only way to choose CT normalisation is to call the channel CT.
    names = ["CT" if channel["normalisation"] == "CT" else channel["name"] for channel in channels]
    labels: dict[str, int | list[int]] = {"background": 0}
    labels |= {name: region if len(region) > 1 else region[0] for name, region in scheme.regions.items()}
    if not scheme.is_complete:
        labels["ignore"] = scheme.ignore
    dataset = {
        "channel_names": {str(index): name for index, name in enumerate(names)},
        "labels": labels,
        "numTraining": training_cases,
        "file_ending": SUFFIX,
    }
    if names != [channel["name"] for channel in channels]:
        dataset["channels"] = list(channels)
    if any(scheme.inner.values()):
        dataset["regions_class_order"] = list(scheme.values.values())
    if reader:
        dataset["overwrite_image_reader_writer"] = reader
    return dataset


def nnunet_reader(cases: Collection[InspectedCase], keeps_orientation: bool) -> str | None:
    """Return the reader that nnU-Net must use for these cases, or None if its default does."""
    if keeps_orientation and len({tuple(case["axes"]) for case in cases}) > 1:
        # The default reader takes voxels as stored, and would show the network left where it learned right.
        return "NibabelIOWithReorient"
    return "NibabelIO" if any(case["is_sheared"] for case in cases) else None


def nnunet_splits(names: Mapping[str, str], folds: Sequence[Collection[str]]) -> list[dict[str, list[str]]]:
    """Return the content of splits_final.json, given each training case's name in the files, and each fold's cases."""
    return [
        {
            "train": sorted(name for case, name in names.items() if case not in fold),
            "val": sorted(name for case, name in names.items() if case in fold),
        }
        for fold in folds
    ]


def decathlon_datalist(
    name: str,
    scheme: LabelScheme,
    channels: Sequence[Mapping[str, str]],
    cases: Mapping[str, WrittenCase],
    splits: Mapping[str, Split],
    folds: Sequence[Collection[str]],
) -> dict[str, Any]:
    """Return a datalist as MONAI's `load_decathlon_datalist` reads it."""
    labels = {"0": "background"} | {str(scheme.values[structure]): structure for structure in scheme.by_value}
    # A rater who skipped a structure has ignored voxels, even where the consensus has none.
    if not scheme.is_complete or any(written["rater_labels"] for written in cases.values()):
        labels[str(scheme.ignore)] = "ignore"
    items: dict[Split, list[dict[str, Any]]] = {split: [] for split in Split}
    for case, written in cases.items():
        fold = next((number for number, fold in enumerate(folds) if case in fold), None)
        items[splits[case]].append(_datalist_item(case, written, fold if len(folds) > 1 else None))
    datalist = {
        "name": name,
        "tensorImageSize": "4D" if len(channels) > 1 else "3D",
        "modality": {str(index): channel["name"] for index, channel in enumerate(channels)},
        "normalisation": {str(index): channel["normalisation"] for index, channel in enumerate(channels)},
        "labels": labels,
        "regions": {structure: scheme.regions[structure] for structure in scheme.by_value},
        "numTraining": len(items[Split.TRAIN]),
        "numTest": len(items[Split.TEST]),
        "training": items[Split.TRAIN],
    }
    # MONAI fails on an empty list of test cases.
    return datalist | {str(split): items[split] for split in (Split.VALIDATION, Split.TEST) if items[split]}


def _datalist_item(case: str, written: WrittenCase, fold: int | None) -> dict[str, Any]:
    images = [plane["path"] for plane in written["images"]]
    item: dict[str, Any] = {"case": case, "image": images if len(images) > 1 else images[0], "label": written["label"]}
    if fold is not None:
        item["fold"] = fold
    if written["rater_labels"]:
        item["raters"], item["rater_labels"] = list(written["rater_labels"]), list(written["rater_labels"].values())
    if written["probabilities"]:
        item["probabilities"] = written["probabilities"]
    return item
