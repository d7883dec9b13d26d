"""objects.parquet: every object that a rater marked, with who found it and what became of it."""

from collections.abc import Mapping
from typing import Any

from curate.grid import Grid
from curate.manifest.parquet import ColumnType
from curate.metrics.overlap import volume
from curate.model import Consensus, FusedObject

OBJECTS = "objects.parquet"

COLUMNS: dict[str, ColumnType] = {
    "case": str,
    "object": int,
    "structure": str,
    "kept": bool,
    "instance": int,
    "voxels": int,
    "volume": float,
    "unit": str,
    "slice": int,
    "row": int,
    "column": int,
    "x": float,
    "y": float,
    "z": float,
    "found_by": [str],
    "classes": [str],
    "missed_by": [str],
}
"""docs/reference/fusion.md describes them."""


def object_rows(fused: Mapping[str, Consensus], grid: Grid) -> list[dict[str, Any]]:
    """Return a case's rows as JSON values, without the column `case`."""
    rows = []
    for consensus in fused.values():
        # An instance map numbers the objects that were kept, in this order.
        numbered = [one for one in consensus.objects if one.kept and consensus.numbered]
        instances = {one: number for number, one in enumerate(numbered, 1)}
        rows += [_row(one, grid) | {"instance": instances.get(one)} for one in consensus.objects]
    return sorted(rows, key=lambda row: row["object"])


def _row(fused: FusedObject, grid: Grid) -> dict[str, Any]:
    mask, voxel, finders = fused.mask or fused.extent, fused.voxel, sorted(fused.classes)
    return {
        "object": fused.number,
        "structure": fused.structure,
        "kept": fused.kept,
        "voxels": mask.count,
        "volume": volume(mask, grid),
        "unit": grid.unit,
        **dict(zip(("slice", "row", "column"), voxel)),
        **dict(zip("xyz", grid.to_world([voxel])[0].tolist())),
        "found_by": finders,
        "classes": [fused.classes[rater] for rater in finders],
        "missed_by": list(fused.missed_by),
    }
