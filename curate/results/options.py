"""The options of `curate fuse`, and which of them a mask depends on."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

from curate.errors import UsageError
from curate.exporting.masks import Style
from curate.exporting.training.options import TRAINING_FORMATS
from curate.formats import format_named
from curate.fusion.method import DEFAULT, method_named
from curate.votes.rules import Rules


@dataclass(frozen=True)
class FuseOptions:
    method: str = DEFAULT
    parameters: Mapping[str, Any] = field(default_factory=dict)
    model: Path | None = None
    probabilities: bool = False
    keep_faulty: bool = False
    rules: Rules = field(default_factory=Rules)
    style: Style = field(default_factory=Style)
    seed: int = 0
    decide_anew: bool = False
    """Whether to drop what the folder has settled, and to fuse again what an earlier version made."""
    dry_run: bool = False
    force: bool = False
    """Whether to go ahead although most masks would be lost, or a whole rater or all images are gone."""

    def __post_init__(self) -> None:
        if self.model and not method_named(self.method).learns:
            raise UsageError(f"The method {self.method} has no model. Leave out --model, or --method.")
        method_named(self.method, self.parameters)
        if self.style.format in TRAINING_FORMATS:
            raise UsageError(
                "A training set takes two steps. Leave out --format, then `curate export` consensus.parquet."
            )
        if self.style.format:
            format_named(self.style.format, "write")

    @property
    def protects(self) -> bool:
        """Whether copied and plainly faulty masks are left out."""
        return method_named(self.method).screens and not self.keep_faulty

    def of_fusion(self) -> dict[str, Any]:
        """Return the choices that decide the model and the consensus, as JSON values by name.

        Options at their default are left out, so that an upgrade which adds one, or changes a default, is no change.
        """
        method = method_named(self.method, self.parameters)
        choices = {"method": self.method, "parameters": _chosen(method), **_chosen(self.rules), "seed": self.seed}
        if method.screens and self.keep_faulty:
            choices["keep_faulty"] = True
        return choices

    def choices(self) -> dict[str, Any]:
        """Return those choices together with the ones that decide how the consensus is written."""
        choices = self.of_fusion() | _chosen(self.style)
        if self.probabilities:
            choices["probabilities"] = True
        return choices

    @staticmethod
    def from_choices(choices: Mapping[str, Any]) -> FuseOptions:
        """Return the options of which these are the `choices()`."""

        def given(kind: type) -> dict[str, Any]:
            values = {part.name: choices[part.name] for part in fields(kind) if part.name in choices}
            return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

        return FuseOptions(**given(FuseOptions), rules=Rules(**given(Rules)), style=Style(**given(Style)))


def _chosen(options: Any) -> dict[str, Any]:
    """Return the fields of a dataclass that differ from their defaults, as JSON values."""
    chosen = {}
    for part in fields(options):
        default = part.default if part.default_factory is MISSING else part.default_factory()
        value = getattr(options, part.name)
        if value != default:
            # A user may write 1 for 1.0.
            chosen[part.name] = float(value) if isinstance(default, float) else json.loads(json.dumps(value))
    return chosen
