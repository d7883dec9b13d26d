"""A cohort as an nnU-Net v2 dataset, with regions for nested structures and `ignore` for what nobody annotated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from curate.alignment import align
from curate.errors import ExportError
from curate.exporting.masks import flattened
from curate.formats import Source, format_named, read_image
from curate.mask import Mask, Patch
from curate.model import Case, Image

_AIR = -900
"""Only CT, in Hounsfield units, has values this low."""


def survey(case: Case, priority: Sequence[str]) -> dict[str, Any]:
    """How this case's structures lie to one another, and whether it is completely annotated."""
    if case.image is None:
        raise ExportError("it has no image, and nnU-Net needs one. Ingest it with --images.")
    masks = {name: mask for name, mask in _masks(case, priority).items() if mask}
    shared = {(a, b): masks[a].overlap(masks[b]) for a, b in permutations(masks, 2)}
    return {
        "complete": [note.structure for note in case.annotations if note.coverage(case.grid).all()],
        "touching": [pair for pair, voxels in shared.items() if voxels],
        "straying": [(a, b) for (a, b), voxels in shared.items() if voxels < masks[a].count],
    }


@dataclass(frozen=True)
class Scheme:
    """The meaning of each value in the dataset's label maps."""

    values: Mapping[str, int]
    """In painting order: outer structures first."""
    inner: Mapping[str, Sequence[str]]
    ignore: int | None
    priority: Sequence[str]

    @staticmethod
    def of(surveys: Iterable[Mapping[str, Any]], numbers: Mapping[str, int], priority: Sequence[str]) -> Scheme:
        touching, straying, complete = set[tuple[str, str]](), set[tuple[str, str]](), True
        for found in surveys:
            touching.update(map(tuple, found["touching"]))
            straying.update(map(tuple, found["straying"]))
            complete &= len(found["complete"]) == len(numbers)
        for first, second in sorted(touching):
            if {(first, second), (second, first)} <= straying:
                raise ExportError(
                    f"{first} and {second} overlap, but neither is always inside the other, and nnU-Net has one label "
                    f"a voxel. Say which covers the other, as in --priority '{first},{second}'."
                )
        if reserved := {"background", "ignore"} & numbers.keys():
            raise ExportError(f"nnU-Net reserves the name '{reserved.pop()}'. Rename that structure with --config.")
        nested = touching - straying
        depth = Counter(inner for inner, _ in nested)
        order = sorted(numbers, key=lambda name: (depth[name], numbers[name]))
        inner = {outer: [name for name in order if (name, outer) in nested] for outer in order}
        values = {name: value for value, name in enumerate(order, 1)}
        return Scheme(values, inner, None if complete else len(order) + 1, priority)

    def dataset(self, cases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """The content of dataset.json, given what `write_case` returned for each case."""
        channels = {case["channels"] for case in cases}
        if len(channels) > 1:
            raise ExportError("Some images are grey and some in colour. Export each kind as a dataset of its own.")
        grey = ["CT" if all(case["hounsfield"] for case in cases) else "image"]
        names = {1: grey, 3: ["R", "G", "B"]}.get(count := channels.pop(), [f"channel {i}" for i in range(count)])
        regions = {
            name: [value, *(self.values[part] for part in self.inner[name])] for name, value in self.values.items()
        }
        labels = {name: region if len(region) > 1 else region[0] for name, region in regions.items()}
        dataset = {
            "channel_names": {str(index): name for index, name in enumerate(names)},
            "labels": {"background": 0, **labels, **({"ignore": self.ignore} if self.ignore else {})},
            "numTraining": len(cases),
            "file_ending": ".nii.gz",
        }
        if any(self.inner.values()):
            dataset["regions_class_order"] = list(self.values.values())
        if any(case["sheared"] for case in cases):
            dataset["overwrite_image_reader_writer"] = "NibabelIO"
        return dataset

    def write_case(self, case: Case, image: Source, folder: Path, name: str) -> dict[str, Any]:
        """Write the label map and one file for each channel, in the orientation that the image came in."""
        original = read_image(image)
        grid, pixels = replace(original.grid, unit="mm"), original.read(original.grid.box)
        labels = align(case.grid, original.grid).patch(self._paint(case)).dense(grid.box)
        volumes = {f"imagesTr/{name}_{channel:04d}": pixels[..., channel] for channel in range(pixels.shape[3])}
        for stem, values in (volumes | {f"labelsTr/{name}": labels}).items():
            (folder / stem).parent.mkdir(parents=True, exist_ok=True)
            format_named("nifti").adapter.write_image(Image.of(values, grid), folder / stem)
        directions = grid.steps / np.array(grid.spacing)[:, None]
        return {
            "channels": pixels.shape[3],
            "hounsfield": bool(pixels.min() < _AIR),
            "sheared": not np.allclose(directions @ directions.T, np.eye(3), atol=1e-4),
        }

    def _paint(self, case: Case) -> Patch:
        labels = np.zeros(case.grid.shape, np.min_scalar_type(len(self.values) + 1))
        masks = _masks(case, self.priority)
        for name, value in self.values.items():
            if mask := masks.get(name):
                np.copyto(labels[mask.box.slices], value, where=mask.dense())
        looked = {annotation.structure: annotation.coverage(case.grid) for annotation in case.annotations}
        for name in self.values:
            # Where nobody looked for a structure, it may lie in the background or in any structure around it.
            hiding = [0, *(value for outer, value in self.values.items() if name in self.inner[outer])]
            for index in np.flatnonzero(~looked.get(name, np.zeros(len(labels), bool))):
                labels[index][np.isin(labels[index], hiding)] = self.ignore
        return Patch(case.grid.box, labels)


def _masks(case: Case, priority: Sequence[str]) -> dict[str, Mask]:
    return flattened({annotation.structure: annotation.mask for annotation in case.annotations}, priority)
