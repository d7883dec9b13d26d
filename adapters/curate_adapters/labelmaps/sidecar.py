"""The JSON file beside a mask that keeps what its format has no room for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from curate.errors import InputError
from curate.formats import SIDECAR, Segment, Segmentation
from curate.grid import Grid, triple
from curate.mask import Mask
from curate.model import Code, Structure

_VERSION = 1
_MAX_BYTES = 2**25
_CODES = ("code", "category", "modifier")

COLOUR = 2**24
"""Added to 0xRRGGBB, so that a colour is a value like any other and equals no grey."""


@dataclass(frozen=True)
class Sidecar:
    structures: Mapping[int, Structure] = field(default_factory=dict)
    """By stored value, in the order written."""
    creator: str = ""
    grid: Grid | None = None
    """Where a picture lies in the world."""
    background: int | None = None
    """The value of a picture's background. If that is not 0, it has changed places with 0."""

    @staticmethod
    def of(segmentation: Segmentation, values: Sequence[int]) -> Sidecar:
        return Sidecar(dict(zip(values, (one.structure for one in segmentation.segments))), segmentation.creator)

    @staticmethod
    def beside(file: Path) -> Sidecar:
        """The sidecar of a file, or an empty one."""
        path = _path(file)
        if not path.is_file():
            return Sidecar()
        try:
            with path.open("rb") as stream:
                record = json.loads(stream.read(_MAX_BYTES))
            if record["version"] > _VERSION:
                raise InputError(f"its sidecar {path.name} is from a newer curate. Upgrade curate.")
            structures = {int(entry["value"]): _structure(entry) for entry in record.get("segments", [])}
            grid = _grid(record["grid"]) if "grid" in record else None
            background = int(record["background"]) if "background" in record else None
            return Sidecar(structures, str(record.get("creator", "")), grid, background)
        except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
            raise InputError(f"its sidecar {path.name} is damaged ({error!r}). Restore or remove that.") from error

    def write(self, file: Path) -> None:
        record: dict[str, Any] = {"version": _VERSION, "creator": self.creator, "background": self.background}
        record["segments"] = [_entry(value, structure) for value, structure in self.structures.items()]
        if grid := self.grid:
            record["grid"] = {"shape": grid.shape, "steps": grid.steps.tolist(), "positions": grid.positions.tolist()}
        _path(file).write_text(json.dumps(_stated(record), indent=1) + "\n", newline="\n")

    def segments(
        self, masks: Mapping[int, Mask], implied: Mapping[int, Structure] | None = None
    ) -> tuple[Segment, ...]:
        """Those that are listed, drawn or not, then any others in the file, described as the file `implied`."""
        structures = dict(self.structures)
        if (
            len(structures) == len(masks) == 1
            and structures.keys() != masks.keys()
            and {*structures, *masks} == {1, 255}
        ):
            structures = dict(zip(masks, structures.values()))  # An editor saved the binary mask its own way.
        for value in masks:
            structures.setdefault(value, (implied or {}).get(value) or Structure("", value))
        segments = tuple(
            Segment(structure, masks.get(value, Mask()), key)
            for (value, structure), key in zip(structures.items(), keys(list(structures)))
        )
        return segments or (Segment(Structure(""), Mask(), "1"),)


def keys(values: Sequence[int]) -> tuple[str, ...]:
    if len(values) == 1:
        return ("1",)
    return tuple(f"#{value - COLOUR:06x}" if COLOUR <= value < 2 * COLOUR else str(value) for value in values)


def is_needed(segmentation: Segmentation, implied: Sequence[Structure]) -> bool:
    """Whether anything would be lost if the segments were known only as the file implies."""
    segments = segmentation.segments
    return bool(segmentation.creator) or any(
        replace(one.structure, label=one.structure.label or bare.label, colour=one.structure.colour or bare.colour)
        != bare
        or (not one.mask and (len(segments) > 1 or one.structure.label not in (None, 1, 255)))
        for one, bare in zip(segments, implied)
    )


def _path(file: Path) -> Path:
    return file.with_name(file.name + SIDECAR)


def _stated(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if value not in (None, "", [])}


def _entry(value: int, structure: Structure) -> dict[str, Any]:
    codes = {name: code._asdict() for name in _CODES if (code := getattr(structure, name))}
    return _stated({"value": value, **asdict(structure), **codes})


def _structure(entry: Mapping[str, Any]) -> Structure:
    code, category, modifier = (Code(**entry[name]) if name in entry else None for name in _CODES)
    label = int(entry["label"]) if "label" in entry else None
    colour = triple(entry["colour"]) if "colour" in entry else None
    return Structure(str(entry.get("name", "")), label, colour, code, category, modifier)


def _grid(entry: Mapping[str, Any]) -> Grid:
    shape = triple(entry["shape"])
    positions, steps = np.array(entry["positions"], float), np.array(entry["steps"], float)
    return Grid(shape, positions.reshape(shape[0], 3), steps.reshape(3, 3))
