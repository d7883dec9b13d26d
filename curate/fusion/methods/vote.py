"""Majority vote, and the base of the other methods that work on the vote table."""

from dataclasses import dataclass, replace

from curate.fusion.method import Arrays, Method
from curate.fusion.panel import Panel
from curate.fusion.vote_table.table import VoteTable
from curate.model import Consensus


@dataclass(frozen=True)
class Vote(Method):
    """Each voxel gets the label with the largest share of the votes."""

    keep_ties: bool = False
    """Whether a structure wins a tie with background."""

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        table = VoteTable.of(panel)
        return table.decide(table.shares(), keep_ties=self.keep_ties)


@dataclass(frozen=True)
class TableMethod(Method):
    """A method that judges raters by the vote table. Pooled votes belong to no rater, so they get a majority vote."""

    def fuse(self, panel: Panel, model: Arrays) -> dict[str, Consensus]:
        if not panel.pooled:
            return self.fuse_table(VoteTable.of(panel))
        note = "The votes are pooled, so there are no raters to tell apart: this is their majority."
        return with_note(Vote().fuse(panel, model), note)

    def fuse_table(self, table: VoteTable) -> dict[str, Consensus]:
        """Return the consensus of each of the table's structures."""
        raise NotImplementedError


def with_note(fused: dict[str, Consensus], note: str) -> dict[str, Consensus]:
    """Return the same results, each with this note in front of its own."""
    return {structure: replace(consensus, notes=(note, *consensus.notes)) for structure, consensus in fused.items()}
