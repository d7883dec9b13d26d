"""Reading back the probability maps that `curate fuse` wrote beside a consensus."""

import numpy as np

from curate.alignment import align
from curate.errors import ExportError
from curate.formats import Source, blaming, format_named, read_image, read_segmentation
from curate.grid import Array
from curate.manifest.placement import CaseGeometry
from curate.manifest.row import CaseRows, Row
from curate.mask import Patch
from curate.text import natural

COLUMN = "probability_path"


def probability_source(row: Row) -> Source | None:
    """Return the probability map of a consensus mask, or None if it has none or that is missing."""
    if not row.extra.get(COLUMN):
        return None
    map_format = format_named(row.mask.format).for_probabilities()
    # The column's path starts at the output folder, in which the mask lies too.
    for folder in row.mask.path.parents:
        path = folder / row.extra[COLUMN]
        if path.is_file():
            return Source(map_format.name, (path,), {"fraction": True})
        if path.is_dir():
            slices = (file for file in path.iterdir() if file.name.endswith(map_format.suffixes))
            return Source(map_format.name, tuple(sorted(slices, key=lambda file: natural(file.name))))
    return None


def read_probabilities(rows: CaseRows, structure: str, geometry: CaseGeometry) -> Array:
    """Return a structure's probability at each voxel of the case's grid. It is 0 if nobody annotated it."""
    grid = geometry.grid
    row = next((row for row in rows.rows if row.structure.name == structure), None)
    if row is None:
        return np.zeros(grid.shape, np.float32)
    source = probability_source(row)
    if source is None:
        raise ExportError(f"the probability map of {structure} is missing. Fuse again with --probabilities.")
    if "read_image" in format_named(source.format).can:
        image = read_image(source)
        stored = image.read(image.grid.box)[..., 0]
        # Pictures hold a probability as a grey level.
        scale = 1 if stored.dtype.kind == "f" else np.iinfo(stored.dtype).max
        file_grid, patch = image.grid, Patch(image.grid.box, stored / np.float32(scale))
    else:
        content = read_segmentation(source, row.image)
        fractions = [segment.fraction for segment in content.segments if segment.fraction]
        if not fractions:
            return np.zeros(grid.shape, np.float32)
        file_grid, patch = content.grid, fractions[0]
    with blaming(source):
        return align(geometry.locate(file_grid), grid).patch(patch).dense(grid.box).astype(np.float32, copy=False)
