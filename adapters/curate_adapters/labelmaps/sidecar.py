"""The JSON file beside a mask that keeps what its format has no room for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from curate.errors import InputError
from curate.formats import SIDECAR, Segment, Segmentation
from curate.grid import Grid, triple
from curate.mask import Mask
from curate.model import Code, Structure

_VERSION = 2
"""Version 2 added a structure's region, tracking and algorithm, files of channels, and calibrated pictures."""

_MAX_BYTES = 2**25

COLOUR = 2**24
"""This is added to 0xRRGGBB, so that a colour is a value like any other and equals no grey."""


@dataclass(frozen=True)
class Sidecar:
    """The content of a sidecar file."""

    structures: Mapping[int, Structure] = field(default_factory=dict)
    """They are keyed by their stored values, in the order written."""
    creator: str = ""
    grid: Grid | None = None
    """This says where a picture lies in the world. A grid in pixels is not written."""
    background: int | None = None
    """This is the value of a picture's background. If it is not 0, it has changed places with 0.

    In a file of channels, 0 says that the first is the background.
    """

    @staticmethod
    def of(segmentation: Segmentation, values: Sequence[int], grid: Grid | None, background: int | None) -> Sidecar:
        """Return the sidecar of a segmentation whose segments are stored as these values."""
        structures = dict(zip(values, (segment.structure for segment in segmentation.segments)))
        return Sidecar(structures, segmentation.creator, grid, background)

    @staticmethod
    def beside(file: Path) -> Sidecar:
        """Return the sidecar of a file, or an empty one if it has none."""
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
        if (grid := self.grid) and grid.unit == "mm":
            record["grid"] = {"shape": grid.shape, "steps": grid.steps.tolist(), "positions": grid.positions.tolist()}
            if not grid.placed:
                record["grid"]["placed"] = False
        _path(file).write_text(json.dumps(_stated(record), indent=1) + "\n", newline="\n")

    def segments(
        self, masks: Mapping[int, Mask], implied: Mapping[int, Structure] | None = None
    ) -> tuple[Segment, ...]:
        """Return the listed segments, drawn or not, and then any others in the file.

        The others are described as the file `implied`, or else only by their values.
        """
        structures = dict(self.structures)
        if len(structures) == len(masks) == 1 and {*structures, *masks} == {1, 255}:
            # An editor has saved the binary mask again, with the other of the two usual values.
            structures = dict(zip(masks, structures.values()))
        for value in masks:
            structures.setdefault(value, (implied or {}).get(value) or Structure("", value))
        segments = tuple(
            Segment(structure, masks.get(value, Mask()), key)
            for (value, structure), key in zip(structures.items(), keys(list(structures)))
        )
        return segments or (Segment(Structure(""), Mask(), "1"),)


def keys(values: Sequence[int]) -> tuple[str, ...]:
    """Return the key of each stored value's segment. A colour's is in hexadecimal, and a binary mask's is "1"."""
    if len(values) == 1:
        return ("1",)
    return tuple(f"#{value - COLOUR:06x}" if COLOUR <= value < 2 * COLOUR else str(value) for value in values)


def needs_sidecar(segmentation: Segmentation, implied: Sequence[Structure]) -> bool:
    """Return whether anything would be lost if the segments were known only as the file implies."""
    if segmentation.creator:
        return True
    for segment, bare in zip(segmentation.segments, implied):
        own = segment.structure
        if replace(own, label=own.label or bare.label, colour=own.colour or bare.colour) != bare:
            return True
        is_binary = len(segmentation.segments) == 1 and own.label in (None, 1, 255)
        if not segment.mask and not is_binary:
            return True
    return False


def _path(file: Path) -> Path:
    return file.with_name(file.name + SIDECAR)


def _stated(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if value not in (None, "", [])}


def _entry(value: int, structure: Structure) -> dict[str, Any]:
    """Return a structure's stored form, with the parts of each code named for those who read the file."""
    codes = {name: code._asdict() for name, code in vars(structure).items() if isinstance(code, Code)}
    return _stated({"value": value, **structure.to_record(), **codes})


def _structure(entry: Mapping[str, Any]) -> Structure:
    codes = {name: Code(**value) for name, value in entry.items() if isinstance(value, dict)}
    return Structure.from_record({"name": "", **entry, **codes})


def _grid(entry: Mapping[str, Any]) -> Grid:
    shape = triple(entry["shape"])
    positions, steps = np.array(entry["positions"], float), np.array(entry["steps"], float)
    return Grid(shape, positions.reshape(shape[0], 3), steps.reshape(3, 3), placed=bool(entry.get("placed", True)))
