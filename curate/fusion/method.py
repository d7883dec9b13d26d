"""What a fusion method must offer, and the methods by name."""

import dataclasses
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from curate.errors import UsageError
from curate.fusion.objects.decisions import Decision
from curate.fusion.panel import Panel
from curate.grid import Array
from curate.model import Annotation, Consensus

type Arrays = Mapping[str, Array]
"""Samples and models are plain arrays, which can be stored without pickling."""

METHODS = {
    "learned": "learned.method:Learned",
    "gcme": "gcme.method:Gcme",
    "vote": "vote:Vote",
    "staple": "staple:Staple",
    "local-staple": "local_staple:LocalStaple",
    "collate": "collate:Collate",
    "simple": "simple:Simple",
    "shape": "shape:Shape",
}
DEFAULT = "learned"


@dataclass(frozen=True)
class Method:
    """A method's fields are its parameters. One that learns from the cohort also has `sample` and `fit`."""

    version: ClassVar[int] = 1
    """Raised whenever results change, which makes stored ones stale."""
    uses_image: ClassVar[bool] = False
    learns: ClassVar[bool] = False
    screens: ClassVar[bool] = False
    """Whether copied and plainly faulty masks are set aside first. Published methods see every mask."""
    decides_presence: ClassVar[bool] = False
    """Whether empty masks vote only on presence: if they lose, the method does not see them."""
    decides_objects: ClassVar[bool] = False
    """Whether the engine first decides each object's presence and class, and leaves only outlines to the method.

    Such a method must pass over the voxels on which a vote `abstains`.
    """
    fills_in: ClassVar[bool] = False
    """Whether its panels should list the cohort's raters who did not annotate the case."""

    def sample(self, panel: Panel, share: float) -> Arrays:
        """What `fit` needs from this panel, which may take `share` (0 to 1) of the method's memory for samples."""
        return {}

    def sample_objects(self, whole: Panel, decisions: Sequence[Decision], share: float) -> Arrays:
        """What `fit` needs from a case's objects. `whole` holds the votes on all of its structures."""
        return {}

    def break_ties(self, whole: Panel, decisions: Sequence[Decision], model: Arrays) -> list[Decision]:
        """The decisions, with any open ones closed that the method can close. The others are left to the voxels."""
        return list(decisions)

    def adjust(self, whole: Panel, structure: str, model: Arrays) -> tuple[tuple[Annotation, ...], str]:
        """One structure's votes as they are to be outlined, and any note that the consensus should carry."""
        return whole.votes[structure], ""

    def expected_dice(self, whole: Panel, structure: str, model: Arrays) -> float | None:
        """How well a second rater would agree with the only mask of a structure, if the method can tell."""
        return None

    def fit(self, samples: Sequence[Arrays]) -> Arrays:
        return {}

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        """Disjoint masks for the panel's structures."""
        raise NotImplementedError


def method_named(name: str, parameters: Mapping[str, Any] | None = None) -> Method:
    if name not in METHODS:
        raise UsageError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    module, _, attribute = METHODS[name].partition(":")
    kind: type[Method] = getattr(importlib.import_module(f"curate.fusion.methods.{module}"), attribute)
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    for key, value in (parameters or {}).items():
        if key not in defaults:
            raise UsageError(f"{name} has no parameter '{key}'. It has: {', '.join(defaults) or 'none'}.")
        expected = type(defaults[key])
        if type(value) is not expected and (expected, type(value)) != (float, int):
            raise UsageError(f"{name}'s parameter '{key}' takes a value such as {defaults[key]}, not {value!r}.")
    return kind(**(parameters or {}))
