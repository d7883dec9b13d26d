"""Majority vote."""

from dataclasses import dataclass, replace

from curate.fusion.method import Arrays, Method
from curate.fusion.panel import Panel
from curate.fusion.patterns.table import Table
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
class TableMethod(Method):
    """A method that decides the table's rows. It takes raters for people, so pooled votes are only counted."""

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        if not panel.pooled:
            return self.fuse_table(Table.of(panel))
        note = "The votes are pooled, so there are no raters to tell apart: this is their majority."
        return {name: replace(fused, notes=(note, *fused.notes)) for name, fused in Vote().fuse(panel, model).items()}

    def fuse_table(self, table: Table) -> dict[str, Consensus]:
        raise NotImplementedError
