"""Units of length as files spell them."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from curate.grid import Alternative, Grid

_PREFIXES = {"": 1e3, "deci": 1e2, "centi": 10.0, "milli": 1.0, "micro": 1e-3, "nano": 1e-6, "pico": 1e-9}
_MILLIMETRES = {
    **{f"{prefix}{unit}": size for prefix, size in _PREFIXES.items() for unit in ("metre", "meter")},
    **{"m": 1e3, "dm": 1e2, "cm": 10.0, "mm": 1.0, "nm": 1e-6, "pm": 1e-9},
    # ImageJ escapes the micro sign, which case folding otherwise turns into the Greek letter.
    **dict.fromkeys(("um", "μm", r"\u00b5m", "micron"), 1e-3),
    **dict.fromkeys(("å", r"\u00c5", "angstrom", "ångström"), 1e-7),
    **dict.fromkeys(("in", "inch", "inches"), 25.4),
}
NO_UNIT = ("", "?", "???", "unknown", "pixel", "pixels", "px", "voxel", "voxels")


def millimetres_in(unit: str) -> float | None:
    """Return the length of a unit, or None if it is no known unit of length."""
    name = unit.strip().casefold()
    if name in _MILLIMETRES:
        return _MILLIMETRES[name]
    # A plural counts only for a whole word: "ms" is no plural of "m".
    return _MILLIMETRES.get(name.removesuffix("s")) if len(name) > 4 else None


def in_millimetres(grid: Grid, unit: ArrayLike) -> Grid:
    """Return a grid whose numbers are in a unit of this many millimetres, on all axes or on each, in millimetres.

    Programs that ignore the unit save masks with the same numbers, which is therefore the grid's alternative place.
    """
    scale = np.broadcast_to(np.asarray(unit, float), 3)
    if (scale == 1).all():
        return grid
    alternative = Alternative(np.diag([*(1 / scale), 1]))
    return replace(grid, positions=grid.positions * scale, steps=grid.steps * scale, alternative=alternative)
