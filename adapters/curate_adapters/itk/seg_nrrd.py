"""3D Slicer's .seg.nrrd: label maps in layers, with each segment described in the header."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from curate.formats import Segment, Segmentation, Source, Written
from curate.grid import Box
from curate.mask import Mask
from curate_adapters.files import output_path
from curate_adapters.itk import slicer
from curate_adapters.itk.nrrd import Nrrd, read
from curate_adapters.labelmaps import painting

__all__ = ["read", "write"]


def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    segmentation, _ = Nrrd.arranged(segmentation, like)
    segments, grid = segmentation.segments, segmentation.grid
    values, layers = painting.label_values(segments), _layers(segments)
    fields = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
        slicer.CREATOR: segmentation.creator,
    }
    voxels = np.zeros((*grid.shape, max(layers, default=0) + 1), painting.label_type(values))
    # Slicer before May 2024 crops a layer to the extent of its first segment, so each segment gets its layer's.
    extents = {
        layer: Box.around(segment.mask.box for segment, own in zip(segments, layers) if own == layer)
        for layer in set(layers)
    }
    for number, (segment, value, layer) in enumerate(zip(segments, values, layers)):
        np.copyto(voxels[..., layer][segment.mask.box.slices], value, where=segment.mask.dense())
        own = {
            "ID": f"Segment_{number + 1}",
            "LabelValue": str(value),
            "Layer": str(layer),
            **slicer.description(segment.structure, value, extents[layer]),
        }
        fields |= {f"Segment{number}_{name}": text for name, text in own.items()}
    path = output_path(stem, ".seg.nrrd")
    Nrrd.save(path, voxels, grid, None, {name: " ".join(text.splitlines()) for name, text in fields.items() if text})
    return Written(Source("seg-nrrd", (path,)), tuple(str(key + 1) for key in range(len(segments))))


def _layers(segments: Sequence[Segment]) -> list[int]:
    """Return for each segment the first layer on which it overlaps nothing."""
    if painting.are_disjoint(segments):
        return [0] * len(segments)
    taken: dict[int, list[Mask]] = {}
    layers = []
    for segment in segments:
        layers.append(next(n for n in itertools.count() if not any(map(segment.mask.overlap, taken.get(n, ())))))
        taken.setdefault(layers[-1], []).append(segment.mask)
    return layers
