"""A cohort as an nnU-Net v2 dataset, with regions for nested structures and `ignore` for what nobody annotated."""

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
from curate.grid import Array
from curate.mask import Mask, Patch
from curate.model import Case, Image

_AIR = -900
"""Only CT, in Hounsfield units, has values this low."""


def survey(case: Case, priority: Sequence[str]) -> dict[str, Any]:
    """How this case's structures lie to one another, and whether it is completely annotated."""
    if case.image is None:
        raise ExportError("it has no image, and nnU-Net needs one. Ingest it with --images.")
    if not case.grid.is_regular:
        raise ExportError("its slices are unevenly spaced, which nnU-Net cannot hold. Check for missing slices.")
    drawn, masks, annotated_slices = _masks(case, ()), _masks(case, priority), _looked(case)
    shared = {(a, b): masks[a].overlap(masks[b]) for a, b in permutations(masks, 2)}
    lost = {name: drawn[name] - mask for name, mask in masks.items() if mask.count < drawn[name].count}
    seen = {
        (a, b): masks[a].count if annotated_slices[b].all() else masks[a].on_slices(annotated_slices[b]).count
        for a, b in shared
    }
    return {
        "annotated": list(annotated_slices),
        "complete": [name for name, slices in annotated_slices.items() if slices.all()],
        "touching": [pair for pair, voxels in shared.items() if voxels],
        "straying": [pair for pair, voxels in shared.items() if voxels < seen[pair]],
        "covering": [(a, b) for a, b in shared if b in lost and masks[a].overlap(lost[b])],
    }


@dataclass(frozen=True)
class Scheme:
    """The meaning of each value in the dataset's label maps."""

    values: Mapping[str, int]
    """In painting order: outer structures first."""
    inner: Mapping[str, Sequence[str]]
    covered: Mapping[str, Sequence[str]]
    """The structures from which each takes voxels by priority."""
    ignore: int | None
    priority: Sequence[str]

    @staticmethod
    def of(surveys: Iterable[tuple[str, Any]], numbers: Mapping[str, int], priority: Sequence[str]) -> Scheme:
        """From each case's name and survey."""
        pairs: dict[str, dict[tuple[str, str], str]] = {"touching": {}, "straying": {}, "covering": {}}
        annotated, complete = set[frozenset[str]](), True
        for case, found in surveys:
            for kind, examples in pairs.items():
                examples.update(dict.fromkeys(map(tuple, found[kind]), case))
            annotated.add(frozenset(found["annotated"]))
            complete &= len(found["complete"]) == len(numbers)
        touching, straying, covering = pairs.values()
        for a, b in sorted(touching):
            if (a, b) in straying and (b, a) in straying:
                raise ExportError(
                    f"{a} and {b} overlap, but {a} leaves {b} in case {straying[a, b]} and {b} leaves {a} in case "
                    f"{straying[b, a]}, and nnU-Net has one label a voxel. Say which covers the other, as in "
                    f"`--priority '{a},{b}'`. If they are one structure, give them one name in a --config."
                )
        if reserved := {"background", "ignore"} & numbers.keys():
            raise ExportError(f"nnU-Net reserves the name '{reserved.pop()}'. Rename that structure with --config.")
        nested = touching.keys() - straying.keys()
        for middle in numbers:  # Two structures that share no case are nested if a third lies between them.
            inside, outside = [a for a, b in nested if b == middle], [b for a, b in nested if a == middle]
            nested |= {(a, b) for a in inside for b in outside if a != b}
        depth = Counter(inner for inner, _ in nested)
        order = sorted(numbers, key=lambda name: (depth[name], numbers[name]))
        inner = {outer: [name for name in order if (name, outer) in nested] for outer in order}
        outermost = [name for name in order if not depth[name]]
        if annotated and not any(names.issuperset(outermost) for names in annotated):
            raise ExportError(
                f"No case has all of {', '.join(outermost)} annotated, so no voxel is known to be background. Export "
                "the structures that were annotated together: filter the manifest, or drop the others in a --config."
            )
        covered = {name: [other for other in order if (name, other) in covering] for name in order}
        values = {name: value for value, name in enumerate(order, 1)}
        return Scheme(values, inner, covered, None if complete else len(order) + 1, priority)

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
        if len({tuple(case["axes"]) for case in cases}) > 1:
            # The default reader takes voxels as stored, and would show the network left where it learned right.
            dataset["overwrite_image_reader_writer"] = "NibabelIOWithReorient"
        elif any(case["sheared"] for case in cases):
            dataset["overwrite_image_reader_writer"] = "NibabelIO"
        return dataset

    def write_case(self, case: Case, image: Source, folder: Path, name: str) -> dict[str, Any]:
        """Write the label map and one file for each channel, in the orientation that the image came in."""
        original = read_image(image)
        grid, pixels = replace(original.grid, unit="mm"), original.read(original.grid.box)
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ExportError(f"{image.path} has pixels that are NaN or infinite. Replace them, as nnU-Net needs.")
        labels = align(case.grid, original.grid).patch(self._paint(case)).dense(grid.box)
        volumes = {f"imagesTr/{name}_{channel:04d}": pixels[..., channel] for channel in range(pixels.shape[3])}
        for stem, values in (volumes | {f"labelsTr/{name}": labels}).items():
            (folder / stem).parent.mkdir(parents=True, exist_ok=True)
            format_named("nifti").adapter.write_image(Image.of(values, grid), folder / stem)
        directions = grid.steps / np.array(grid.spacing)[:, None]
        return {
            "channels": pixels.shape[3],
            "hounsfield": original.modality == "CT" if original.modality else bool(pixels.min() < _AIR),
            "axes": [int(np.r_[direction, -direction].argmax()) for direction in directions],
            "sheared": not np.allclose(directions @ directions.T, np.eye(3), atol=1e-4),
        }

    def _paint(self, case: Case) -> Patch:
        labels = np.zeros(case.grid.shape, np.min_scalar_type(len(self.values) + 1))
        masks = _masks(case, self.priority)
        for name, value in self.values.items():
            if mask := masks.get(name):
                np.copyto(labels[mask.box.slices], value, where=mask.dense())
        annotated_slices = dict.fromkeys(self.values, np.zeros(len(labels), bool)) | _looked(case)
        for name in self.values:
            around = [outer for outer in self.values if name in self.inner[outer]]
            covered = [self.values[other] for other in self.covered[name]]
            for index in np.flatnonzero(~annotated_slices[name]):
                # It may lie anywhere in the closest annotated structure around it, or else in the background.
                host = [0, *(self.values[outer] for outer in around if annotated_slices[outer][index])][-1]
                labels[index][np.isin(labels[index], [host, *covered])] = self.ignore
        return Patch(case.grid.box, labels)


def _looked(case: Case) -> dict[str, Array]:
    return {annotation.structure: annotation.coverage(case.grid) for annotation in case.annotations}


def _masks(case: Case, priority: Sequence[str]) -> dict[str, Mask]:
    return flattened({annotation.structure: annotation.mask for annotation in case.annotations}, priority)
