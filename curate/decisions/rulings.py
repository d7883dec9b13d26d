"""What a reviewer decided, and what the decisions on one structure of one case add up to.

The order of decisions never matters, because people sort the rows of a spreadsheet.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from curate.decisions import hashes
from curate.decisions.hashes import FILES, Hashes
from curate.grid import Triple
from curate.manifest.row import CaseRows


class Action(StrEnum):
    """The values of the column `decision`."""

    ACCEPT = "accept"
    USE = "use"
    LEAVE_OUT = "leave-out"
    SEND_BACK = "send-back"
    EXCLUDE = "exclude"
    KEEP = "keep"
    DROP = "drop"

    @property
    def names_rater(self) -> bool:
        return self in (Action.USE, Action.LEAVE_OUT, Action.SEND_BACK)

    @property
    def names_object(self) -> bool:
        return self in (Action.KEEP, Action.DROP)

    @property
    def changes_mask(self) -> bool:
        return self not in (Action.ACCEPT, Action.SEND_BACK)


class State(StrEnum):
    """How far the review of a structure has come. A case is in the first of these that any of its structures is in."""

    ASK_AGAIN = "ask-again"
    """A decision was made about masks that have changed since."""
    OPEN = "open"
    SENT_BACK = "sent-back"
    OVERRIDDEN = "overridden"
    ACCEPTED = "accepted"
    EXCLUDED = "excluded"

    @property
    def is_reviewed(self) -> bool:
        """Whether a reviewer stands behind the consensus mask."""
        return self in (State.ACCEPTED, State.OVERRIDDEN)

    @property
    def needs_decision(self) -> bool:
        return self in (State.OPEN, State.ASK_AGAIN)


@dataclass(frozen=True)
class Decision:
    """One row of decisions.csv."""

    case: str
    structure: str
    """Empty for all the case's structures."""
    action: Action
    rater: str = ""
    note: str = ""
    voxel: Triple | None = None
    """A voxel of the object that is kept or dropped."""
    masks: str = ""
    """The hash of the raters' masks, or files, that the reviewer saw. A decision that was typed has none."""
    consensus: str = ""
    """The hash of the consensus that the reviewer accepted."""
    time: str = ""
    first_files: str = ""
    """For a typed judgement, the hash of the raters' files when it was first followed."""

    @property
    def is_typed_judgement(self) -> bool:
        """Whether it was typed, and is about the masks of the day. A typed `use` or `leave-out` is a standing rule."""
        return not self.masks and not self.action.changes_mask

    @property
    def key(self) -> str:
        """What tells this decision from any other. A new note or time makes a new decision of a row."""
        cells = self.case, self.structure, str(self.action), self.rater, self.voxel, self.note, self.time
        return hashes.of_text(repr(cells))

    def covers(self, structure: str) -> bool:
        return self.structure in ("", structure)

    def is_outdated(self, now: Hashes) -> bool:
        """Whether the masks that the decision was about have changed."""
        if self.first_files:
            return self.first_files != now.files
        if self.masks.startswith(FILES):
            return self.masks != now.files
        pairs = (self.masks, now.masks), (self.consensus, now.consensus)
        return any(seen and present and seen != present for seen, present in pairs)

    def contradicts(self, other: Decision) -> bool:
        """Whether the two cannot both be followed, and neither is the more specific."""
        if (self.case, self.structure) != (other.case, other.structure):
            return False
        actions = {self.action, other.action}
        if actions == {Action.USE}:
            return self.rater != other.rater
        if actions == {Action.USE, Action.LEAVE_OUT}:
            return self.rater == other.rater
        return actions == {Action.KEEP, Action.DROP} and self.voxel == other.voxel


@dataclass(frozen=True)
class Ruling:
    """What the decisions on one structure of one case add up to."""

    state: State
    excluded: bool
    used: str | None
    """The rater whose mask is the consensus."""
    left_out: frozenset[str]
    choices: Mapping[Triple, bool]
    """Whether to keep the object at each of these voxels."""


def ruling_on(structure: str, raters: Iterable[str], decisions: Sequence[Decision], now: Hashes) -> Ruling:
    """Add up a case's decisions for one structure, which these raters annotated.

    An outdated decision is not followed, except an exclusion: a case returns only when a reviewer lets it.
    """
    raters = set(raters)
    # A typed decision on a rater passes over the structures that the rater did not annotate.
    own = [one for one in decisions if one.covers(structure) and (not one.rater or one.rater in raters or one.masks)]
    current = [one for one in own if not one.is_outdated(now)]
    excluded = any(one.action == Action.EXCLUDE for one in own)

    used, left_out = None, set()
    # A decision on this one structure comes last, and so overrules a decision on the whole case.
    for decision in sorted(current, key=lambda one: bool(one.structure)):
        if decision.action == Action.USE:
            used = decision.rater
            left_out.discard(used)
        elif decision.action == Action.LEAVE_OUT:
            left_out.add(decision.rater)
            if used == decision.rater:
                used = None
    choices = {one.voxel: one.action == Action.KEEP for one in current if one.voxel is not None}

    if any(one.action == Action.EXCLUDE for one in current):
        state = State.EXCLUDED
    elif len(current) < len(own):
        state = State.ASK_AGAIN
    elif used or left_out or choices:
        state = State.OVERRIDDEN
    elif judgements := [one.action for one in current if one.action in (Action.ACCEPT, Action.SEND_BACK)]:
        # A reviewer who sends back what they had accepted has changed their mind.
        state = State.ACCEPTED if judgements[-1] == Action.ACCEPT else State.SENT_BACK
    else:
        state = State.OPEN
    return Ruling(state, excluded, used, frozenset(left_out), choices)


def by_case(decisions: Iterable[Decision]) -> dict[str, list[Decision]]:
    grouped: dict[str, list[Decision]] = {}
    for decision in decisions:
        grouped.setdefault(decision.case, []).append(decision)
    return grouped


def raters_by_structure(rows: CaseRows) -> dict[str, set[str]]:
    """Return who annotated each structure of a case, if only by giving no mask where that means they saw none."""
    raters: dict[str, set[str]] = {}
    for row in rows.rows:
        if row.role.votes:
            raters.setdefault(row.structure.name, set()).add(row.rater)
    for structure, rater in rows.absences():
        raters.get(structure, set()).add(rater)
    return raters


def overrides(decisions: Iterable[Decision]) -> list[Decision]:
    """Return the decisions that change a mask, in one order and without their notes and times."""
    bare = {replace(one, note="", time="") for one in decisions if one.action.changes_mask}
    return sorted(bare, key=repr)


def overrides_hash(decisions: Iterable[Decision]) -> str | None:
    """Return a hash that changes when a case must be fused again, or None if no decision changes its masks."""
    parts = [(one.structure, str(one.action), one.rater, one.voxel, one.masks) for one in overrides(decisions)]
    return hashes.of_text(repr(parts)) if parts else None
