"""A review in progress: opening cases, and recording and undoing decisions. It knows nothing of the web."""

import datetime
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from curate.decisions import hashes
from curate.decisions.rulings import Action, Decision, Ruling, State, overrides, ruling_on
from curate.errors import CurateError, UsageError
from curate.grid import Triple
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows
from curate.mask import Mask
from curate.model import Case
from curate.results.picturing import load_with_consensus
from curate.reviewing.commands import Commands
from curate.reviewing.folder import DisputedObject, ResultsFolder, Snapshot
from curate.reviewing.viewing import OpenCase
from curate.reviewing.worklist import Item
from curate.votes.rules import Rules

CASES_IN_MEMORY = 4
"""The case that is open, the one before it, the one after it, and one to spare."""


type Preview = Callable[[Case, Sequence[Decision]], dict[str, Mask]]
"""Returns the consensus that `curate fuse` would write for a case."""


class Choice(NamedTuple):
    """A decision as the reviewer makes it."""

    action: Action
    whole_case: bool = False
    rater: str = ""
    note: str = ""
    voxel: Triple | None = None


class Change(NamedTuple):
    """What one choice did to decisions.csv."""

    item: Item
    removed: Sequence[Decision]
    added: Sequence[Decision]


class _Loaded(NamedTuple):
    opened: OpenCase
    consensus_hashes: dict[str, str]


@dataclass(frozen=True)
class _Source:
    """All that an open case is made from. Two sources with the same key give the same case."""

    key: tuple[object, ...]
    rows: CaseRows = field(compare=False)
    written: CaseRows | None = field(compare=False)
    decisions: Sequence[Decision] = field(compare=False)


class Review:
    def __init__(self, folder: ResultsFolder, rules: Rules, preview: Preview, commands: Commands) -> None:
        self.folder, self.commands = folder, commands
        self._rules, self._preview = rules, preview
        self._changes: list[Change] = []
        self._writing = threading.Lock()
        # One thread reads all cases, because the formats' libraries keep global state.
        self._reader = ThreadPoolExecutor(1)
        self._loading = lru_cache(CASES_IN_MEMORY)(self._start_loading)

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    @property
    def last_change(self) -> Change | None:
        return self._changes[-1] if self._changes else None

    def open(self, now: Snapshot, case: str) -> OpenCase:
        return self._load(now, case).opened

    def read_ahead(self, now: Snapshot, case: str) -> None:
        """Begin to read a case that is likely to be opened next."""
        self._loading(_source(now, case))

    def ruling(self, now: Snapshot, item: Item) -> Ruling:
        return ruling_on(item.structure, item.raters, now.decisions_on(item.case), now.hashes_of(item))

    def state(self, now: Snapshot, item: Item) -> State:
        return self.ruling(now, item).state if now.decisions_on(item.case) else State.OPEN

    def states(self, now: Snapshot, item: Item) -> set[State]:
        """Return the states under which the item is listed. It counts as sent back whatever else was decided."""
        states = {self.state(now, item)}
        for decision in now.decisions_on(item.case):
            is_sent = decision.action == Action.SEND_BACK and decision.covers(item.structure)
            if is_sent and not decision.is_outdated(now.hashes_of(item)):
                states.add(State.SENT_BACK)
        return states

    def disputed_objects(self, now: Snapshot, item: Item) -> list[DisputedObject]:
        choices = self.ruling(now, item).choices
        return [
            one._replace(kept=choices[one.voxel], decided=True) if one.voxel in choices else one
            for one in self.folder.disputed_objects(item)
        ]

    def decide(self, item: Item, choice: Choice) -> None:
        """Record a choice, in place of the decisions that it answers or overrules."""
        with self._writing:
            now = self.folder.snapshot()
            added = self._decisions_for(now, item, choice)
            items = now.worklist.by_case[item.case]
            outdated = {
                old
                for old in now.decisions_on(item.case)
                for one in items.values()
                if old.covers(one.structure) and old.is_outdated(now.hashes_of(one))
            }
            removed = [
                old
                for old in now.decisions_on(item.case)
                if any(_overlap(old, new) and (old in outdated or _overrules(new, old)) for new in added)
            ]
            self._check_somebody_is_left(now, added, removed)
            self._record(now, Change(item, removed, added))

    def withdraw(self, item: Item, number: int) -> None:
        """Remove one of the decisions on the item's case, which are numbered from 0."""
        with self._writing:
            now = self.folder.snapshot()
            self._record(now, Change(item, now.decisions_on(item.case)[number : number + 1], []))

    def undo(self) -> Item:
        """Take back the last change, or after a restart the newest decision, and return what it was about."""
        with self._writing:
            now = self.folder.snapshot()
            change = self.last_change or _newest_decision(now)
            self._save(now, change.added, change.removed)
            del self._changes[-1:]
            return change.item

    def _record(self, now: Snapshot, change: Change) -> None:
        self._save(now, change.removed, change.added)
        self._changes.append(change)

    def _save(self, now: Snapshot, removed: Sequence[Decision], added: Sequence[Decision]) -> None:
        self.folder.save(now.decided.table.changed(removed, added))
        self.commands.apply_soon()

    def _decisions_for(self, now: Snapshot, item: Item, choice: Choice) -> list[Decision]:
        """Return a decision for each structure that the choice is about, tied to the masks that were shown."""
        action = choice.action
        time = datetime.datetime.now().astimezone().isoformat(timespec="milliseconds")
        decision = Decision(item.case, item.structure, action, choice.rater, choice.note, choice.voxel, time=time)
        by_files = replace(decision, masks=hashes.of_files(now.cases[item.case]))
        if action == Action.EXCLUDE:
            return [replace(by_files, structure="") if choice.whole_case else by_files]
        try:
            loaded = self._load(now, item.case)
        except CurateError:
            if action != Action.SEND_BACK:
                raise
            return [replace(by_files, structure="")]

        items = now.worklist.by_case[item.case].values() if choice.whole_case and not action.names_object else [item]
        return [
            replace(
                decision,
                structure=one.structure,
                masks=hashes.of_raters(loaded.opened.case, one.structure),
                consensus=loaded.consensus_hashes.get(one.structure, "") if action == Action.ACCEPT else "",
            )
            for one in items
            if not choice.rater or choice.rater in one.raters
        ]

    def _check_somebody_is_left(self, now: Snapshot, added: Sequence[Decision], removed: Sequence[Decision]) -> None:
        for decision in (one for one in added if one.action == Action.LEAVE_OUT):
            item = now.worklist.by_case[decision.case][decision.structure]
            remaining = [old for old in now.decisions_on(item.case) if old not in removed]
            ruling = ruling_on(item.structure, item.raters, [*remaining, decision], now.hashes_of(item))
            if ruling.left_out >= item.raters:
                raise UsageError(f"That would leave no rater of {item.structure}. Exclude it instead.")

    def _load(self, now: Snapshot, case: str) -> _Loaded:
        try:
            return self._loading(_source(now, case)).result()
        except CurateError:
            # The user may mend the file, so the failure must not be remembered.
            self._loading.cache_clear()
            raise

    def _start_loading(self, source: _Source) -> Future[_Loaded]:
        return self._reader.submit(self._read, source)

    def _read(self, source: _Source) -> _Loaded:
        """Read a case with its written consensus, or else with the one that is about to be written."""
        if source.written:
            try:
                case, masks = load_with_consensus(source.rows, source.written)
            except CurateError:
                pass  # A run may be replacing the consensus at this moment.
            else:
                # A file may hold less than the consensus, where --priority lets one structure cover another.
                written = {row.structure.name: row.extra.get("consensus_hash") for row in source.written.rows}
                known = {structure: written[structure] or hashes.of_mask(mask) for structure, mask in masks.items()}
                return _Loaded(OpenCase.of(case, masks, self._rules), known)
        case = load_case(source.rows)
        # The consensus of an excluded case is still shown, since the reviewer may take the case back.
        masks = self._preview(case, [one for one in source.decisions if one.action != Action.EXCLUDE])
        known = {structure: hashes.of_mask(mask) for structure, mask in masks.items()}
        return _Loaded(OpenCase.of(case, masks, self._rules), known)


def _source(now: Snapshot, case: str) -> _Source:
    rows, decisions = now.cases[case], overrides(now.decisions_on(case))
    written = now.written_consensus(case)
    if any(decision.action == Action.EXCLUDE for decision in decisions):
        written = None
    # Once a decided case is written, it equals its preview, and so need not be read again.
    consensus = tuple(row.mask_hash for row in written.rows) if written and not decisions else ()
    return _Source((case, hashes.of_files(rows), consensus, *decisions), rows, written, decisions)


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


def _newest_decision(now: Snapshot) -> Change:
    """Return the last choice that was made in the app, as far as decisions.csv shows it."""
    made_here = [decision for decision in now.decided.table.decisions if decision.masks]
    if not made_here:
        raise UsageError("There is no decision to undo.")
    newest = max(made_here, key=lambda decision: decision.time)
    items = now.worklist.by_case[newest.case]
    together = [one for one in made_here if (one.case, one.time) == (newest.case, newest.time)]
    return Change(items.get(newest.structure) or next(iter(items.values())), [], together)
