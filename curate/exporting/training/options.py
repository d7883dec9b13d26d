"""What users can choose about a training set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

NNUNET = "nnunet"
MONAI = "monai"
TRAINING_FORMATS = (NNUNET, MONAI)
"""Users give these as formats, though they are layouts of a whole cohort."""


@dataclass(frozen=True)
class TrainingOptions:
    channels: Sequence[str] = ()
    """The channels to write, in this order. By default they are all that at least half of the cases have."""
    labels: Mapping[str, int] = field(default_factory=dict)
    """The structures whose values the user fixed."""
    absent: Sequence[str] = ()
    """The structures that are background where the raters gave no mask of them."""
    not_annotated: Sequence[str] = ()
    """The structures that are ignored there."""
    hold_out: float | None = None
    """The share of the patients whose cases become test cases."""
    seed: int = 0
    rater_labels: Path | None = None
    """The manifest of the raters whose own label maps are to be written too."""
    probabilities: bool = False
