"""A review in progress: recording and undoing decisions. It knows nothing of the web."""

import datetime
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from curate.decisions import hashes
from curate.decisions.rulings import Action, Decision, ruling_on
from curate.decisions.table import DecisionTable
from curate.errors import CurateError, UsageError
from curate.reviewing.commands import Commands
from curate.reviewing.folder import ResultsFolder, Snapshot
from curate.reviewing.viewing import CaseReader
from curate.reviewing.worklist import Item

UNDONE_EXACTLY = 200
"""This many earlier states of decisions.csv are kept. Further back, Undo only removes the newest decision."""


class Change(NamedTuple):
    """What the reviewer did to decisions.csv in one step."""

    item: Item
    added: Sequence[Decision]
    before: DecisionTable
    after: DecisionTable


class Review:
    def __init__(self, folder: ResultsFolder, reader: CaseReader, commands: Commands) -> None:
        self.folder, self.reader, self.commands = folder, reader, commands
        self.changes: deque[Change] = deque(maxlen=UNDONE_EXACTLY)
        self._writing = threading.Lock()

    def decide(self, item: Item, choice: Decision, whole_case: bool) -> None:
        """Record a choice, in place of the decisions that it answers or overrules."""
        with self._writing:
            now = self.folder.snapshot()
            items, earlier = now.worklist.by_case[item.case], now.decisions_on(item.case)
            added = self._tied_to_masks(now, choice, whole_case)
            outdated = {
                old
                for old in earlier
                for one in items.values()
                if old.covers(one.structure) and old.is_outdated(now.hashes_of(one))
            }
            removed = [
                old
                for old in earlier
                if any(_overlap(old, new) and (old in outdated or _overrules(new, old)) for new in added)
            ]
            if choice.action == Action.LEAVE_OUT:
                decisions = [one for one in earlier if one not in removed] + added
                for one in (items[new.structure] for new in added):
                    if ruling_on(one.structure, one.raters, decisions, now.hashes_of(one)).left_out >= one.raters:
                        raise UsageError(f"That would leave no rater of {one.structure}. Exclude it instead.")
            self._record(now, item, removed, added)

    def withdraw(self, item: Item, key: str) -> None:
        """Remove the decision on the item's case that has this key."""
        with self._writing:
            now = self.folder.snapshot()
            self._record(now, item, [one for one in now.decisions_on(item.case) if one.key == key], [])

    def undo(self) -> Item:
        """Take back the last change, and return what it was about.

        After a restart, or an edit of the file by hand, this removes the newest decision that was made in the app.
        """
        with self._writing:
            now = self.folder.snapshot()
            if self.changes and self.changes[-1].after == now.table:
                self._save(self.changes[-1].before)
                return self.changes.pop().item
            self.changes.clear()
            made_here = [decision for decision in now.table.decisions if decision.masks]
            if not made_here:
                raise UsageError("There is no decision to undo.")
            newest = max(made_here, key=lambda decision: decision.time)
            together = [one for one in made_here if (one.case, one.time) == (newest.case, newest.time)]
            self._save(now.table.changed(together, []))
            items = now.worklist.by_case[newest.case]
            return items.get(newest.structure) or next(iter(items.values()))

    def _record(self, now: Snapshot, item: Item, removed: Sequence[Decision], added: Sequence[Decision]) -> None:
        change = Change(item, added, now.table, now.table.changed(removed, added))
        self._save(change.after)
        self.changes.append(change)

    def _save(self, table: DecisionTable) -> None:
        self.folder.save(table)
        self.commands.apply_soon()

    def _tied_to_masks(self, now: Snapshot, choice: Decision, whole_case: bool) -> list[Decision]:
        """Return a decision for each structure that the choice is about, tied to the masks that were shown."""
        choice = replace(choice, time=datetime.datetime.now().astimezone().isoformat(timespec="milliseconds"))
        by_files = replace(choice, masks=now.files_hash(choice.case))
        if choice.action == Action.EXCLUDE:
            return [replace(by_files, structure="") if whole_case else by_files]
        try:
            opened = self.reader.open(now, choice.case)
        except CurateError:
            if choice.action != Action.SEND_BACK:
                raise
            return [replace(by_files, structure="")]

        structures = [choice.structure]
        if whole_case and not choice.action.names_object:
            items = now.worklist.by_case[choice.case].values()
            structures = [one.structure for one in items if not choice.rater or choice.rater in one.raters]
        accepted = opened.consensus_hashes if choice.action == Action.ACCEPT else {}
        return [
            replace(choice, structure=name, masks=hashes.of_raters(opened.case, name), consensus=accepted.get(name, ""))
            for name in structures
        ]


def _overlap(first: Decision, second: Decision) -> bool:
    return first.covers(second.structure) or second.covers(first.structure)


def _overrules(new: Decision, old: Decision) -> bool:
    """Whether a new decision takes the place of an older one on the same structure."""
    if old.action == Action.EXCLUDE:
        return new.action != Action.SEND_BACK
    if new.action == Action.EXCLUDE or old.structure != new.structure:
        return False
    if old.action == Action.ACCEPT:
        return new.action != Action.SEND_BACK
    return new.contradicts(old) or (new.action, new.rater, new.voxel) == (old.action, old.rater, old.voxel)
