"""What nnU-Net v2 demands of a dataset, after its documentation and `verify_dataset_integrity`."""

import json
import re

import numpy as np
import SimpleITK as sitk


def verified(folder):
    """The content of dataset.json."""
    dataset = json.loads((folder / "dataset.json").read_text())
    labels, ending = dict(dataset["labels"]), dataset["file_ending"]
    ignore = labels.pop("ignore", None)
    values = sorted({int(value) for region in labels.values() for value in np.ravel(region)})
    assert labels["background"] == 0 and values == list(range(len(values))) and ignore in (None, len(values))
    if any(np.size(region) > 1 for region in labels.values()):
        assert len(dataset["regions_class_order"]) == len(labels) - 1

    names = sorted(path.name for path in (folder / "imagesTr").glob(f"*{ending}"))
    cases = {re.fullmatch(rf"(.+)_\d{{4}}{ending}", name)[1] for name in names}
    assert len(cases) == dataset["numTraining"]
    assert names == sorted(f"{case}_{int(c):04}{ending}" for case in cases for c in dataset["channel_names"])
    for name in names:
        image = sitk.ReadImage(folder / "imagesTr" / name)
        label = sitk.ReadImage(folder / "labelsTr" / f"{name.rpartition('_')[0]}{ending}")
        assert image.IsSameImageGeometryAs(label) and image.GetNumberOfComponentsPerPixel() == 1
        assert not np.isnan(sitk.GetArrayFromImage(image)).any()
        assert {*np.unique(sitk.GetArrayFromImage(label))} <= {*values, ignore}
    if (folder / "splits_final.json").exists():
        for fold in json.loads((folder / "splits_final.json").read_text()):
            assert fold["train"] and fold["val"] and sorted(fold["train"] + fold["val"]) == sorted(cases)
    return dataset
