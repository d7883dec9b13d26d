"""What is measured between two surfaces. `surface.py` measures it, and is imported only then, since it needs numba."""

from dataclasses import dataclass

TOLERANCE = 2.0
"""How far apart, in the grid's unit, two surfaces may lie and still agree for surface Dice, by default."""
ROUNDING = 1e-6
"""A distance this little above the tolerance is taken to equal it."""


@dataclass(frozen=True)
class Distances:
    """How far two surfaces lie apart. All but `surface_dice`, which is a share, are in the grid's unit."""

    hausdorff: float
    hausdorff_95: float
    mean_surface_distance: float
    surface_dice: float
    boundary_bias: float
    """The mean signed distance, which is positive where the mask reaches beyond its reference."""
