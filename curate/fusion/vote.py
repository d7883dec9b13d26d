"""Majority vote."""

from __future__ import annotations

from dataclasses import dataclass, replace

from curate.fusion.method import Arrays, Method
from curate.fusion.panel import Panel
from curate.fusion.table import Table
from curate.model import Consensus


@dataclass(frozen=True)
class Vote(Method):
    """Each voxel gets the label with the largest share of the votes."""

    keep_ties: bool = False
    """Whether a structure wins a tie with background."""

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        table = Table.of(panel)
        return table.decide(table.shares(), keep_ties=self.keep_ties)


@dataclass(frozen=True)
class RatingMethod(Method):
    """A method that estimates how good each rater is, which pooled votes do not allow."""

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        if not panel.pooled:
            return self.fuse_table(Table.of(panel))
        note = "The votes are pooled, so no rater can be rated: this is their majority."
        return {name: replace(fused, notes=(note,)) for name, fused in Vote().fuse(panel, model).items()}

    def fuse_table(self, table: Table) -> dict[str, Consensus]:
        raise NotImplementedError
