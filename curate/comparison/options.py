"""The options of a comparison: which methods, and by which protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from curate.errors import UsageError
from curate.fusion.method import METHODS, method_named
from curate.votes.rules import Rules

PROTOCOLS = ("raters", "classifier")


@dataclass(frozen=True)
class CompareOptions:
    methods: Sequence[str] = tuple(METHODS)
    rules: Rules = field(default_factory=Rules)
    seed: int = 0
    raters: int | None = None
    """If it is given, only this many raters of each case are fused, drawn at random."""
    protocol: str = "raters"
    """`raters` scores against a reference or raters left out; `classifier` is the paper's section 6.3."""

    def __post_init__(self) -> None:
        for name in self.methods:
            method_named(name)
        if not self.methods or len(set(self.methods)) < len(self.methods):
            raise UsageError(f"Name each method to compare once. Choose from: {', '.join(METHODS)}.")
        if self.protocol not in PROTOCOLS:
            raise UsageError(f"There is no protocol '{self.protocol}'. Choose from: {', '.join(PROTOCOLS)}.")
        if self.raters is not None and self.raters < 2:
            raise UsageError(
                f"--raters must be at least 2, not {self.raters}: every method returns a lone mask as it is."
            )
        if self.raters is not None and self.protocol == "classifier":
            raise UsageError("The classifier protocol fuses all raters. Leave out --raters, or --protocol.")
