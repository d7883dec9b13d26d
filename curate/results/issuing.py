"""Carrying out a plan: putting new masks in place, marking stale ones, and moving old ones to the history."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from curate import __version__
from curate.errors import ExportError
from curate.execution.store import HISTORY, Store
from curate.exporting.names import file_names
from curate.results import fingerprints
from curate.results.consensus import CaseFusion
from curate.results.guard import once_safe, stopped
from curate.results.job import Job, Staged, Work
from curate.results.outcome import Action, Change
from curate.results.planning import Plan
from curate.results.receipts import Receipt, hashes_by_rater, in_folder, no_receipt
from curate.tasks import Failure
from curate.text import counted, listed

_NAMED_CASES = 20
"""A summary names this many cases of each kind. The outcome's `changes` has them all."""


def issue(job: Job, plan: Plan, fusion: CaseFusion) -> Issued:
    """Bring the folder's masks up to date. Nothing in it changes before it is clear that the run may go ahead."""
    # A case keeps the folder that it has, even if a newcomer's name resembles its own.
    folders = file_names(plan.cases)
    folders |= {name: receipt.folder for name, receipt in plan.receipts.items() if name in plan.cases}
    works = [Work(plan.cases[name], partial(fusion, folders[name])) for name in plan.to_fuse]
    outcomes = job.perform(works, "Fusing")
    if not job.force:
        if reason := plan.reason_to_stop():
            raise stopped(reason)
        outcomes = once_safe(plan.issued, plan.lost, plan.to_fuse, outcomes)

    # All copies are taken before any mask is replaced, since two cases may have exchanged their names.
    copies = {
        name: _copied(job.store, plan.receipts[source], folders[name])
        for name, source in plan.reused.items()
        if source != name
    }
    job.store.go_ahead()
    issued = Issued(job.store, plan)
    # A case that left gives way at once only if its folder is needed, so a renamed mask is never without a receipt.
    needed = {folder.casefold() for folder in folders.values()}
    for name in plan.departed:
        if plan.receipts[name].folder.casefold() in needed:
            issued.retire(name)
    for name in plan.reused:
        if name in copies:
            issued.publish(name, plan.reused_receipt(name).moved_to(folders[name]), copies[name])
        else:
            issued.confirm(name)
    for name, outcome in outcomes:
        if isinstance(outcome, Failure):
            issued.fail(name, outcome.message)
        else:
            issued.publish(name, _receipt(plan, name, folders[name], outcome), outcome.stage)
            issued.computed += 1
    for name in plan.departed:
        issued.retire(name)
    issued.finish()
    return issued


def _copied(store: Store, receipt: Receipt, folder: str) -> Path:
    """Return a staging folder that holds the receipt's files under another case's folder."""
    stage = store.new_stage()
    for name in receipt.files:
        copy = stage / in_folder(name, folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(store.folder / name, copy)
    return stage


def _receipt(plan: Plan, name: str, folder: str, staged: Staged) -> Receipt:
    case = plan.cases[name]
    return Receipt(
        folder=folder,
        files=staged.files,
        fused=staged.value,
        inputs=fingerprints.inputs_of(case),
        raters=hashes_by_rater(case),
        choices=plan.choices,
        curate_version=__version__,
        method_version=plan.method_version,
    )


class Issued:
    """The folder's masks during and after a run. One case changes at a time, its files together with its receipt."""

    def __init__(self, store: Store, plan: Plan) -> None:
        self.store, self.plan = store, plan
        self.receipts = dict(plan.receipts)
        self.failed: dict[str, str] = {}
        self.changes: list[Change] = []
        self.notes: list[str] = []
        self.computed = 0

    def publish(self, name: str, receipt: Receipt, stage: Path) -> None:
        earlier = self.receipts.get(name)
        self._remove_index()
        try:
            self.store.publish("masks", stage, receipt.files, earlier.files if earlier else (), [receipt.entry(name)])
        except ExportError as error:
            self.fail(name, str(error))
            return
        self.receipts[name] = receipt
        if earlier is None or earlier.files != receipt.files:
            self._note(self.plan.change_of(name))
        elif earlier.stale:
            self._note(Change(name, Action.RESTORED, "it was fused again, to the same mask"))

    def confirm(self, name: str) -> None:
        self._note(self.plan.change_of(name))
        self._keep(name, self.plan.reused_receipt(name))

    def fail(self, name: str, cause: str) -> None:
        self.failed[name] = cause
        if name in self.receipts:
            self._note(self.plan.change_of(name, cause))
            self._keep(name, replace(self.receipts[name], stale=cause))

    def retire(self, name: str) -> None:
        if name in self.receipts:
            self._remove_index()
            self.notes += self.store.remove("masks", self.receipts.pop(name).files, [no_receipt(name)])

    def finish(self) -> None:
        """Withdraw the files that no receipt lists, and say in the history why its masks are there."""
        for name in self.plan.withdrawn:
            self._note(self.plan.change_of(name))
        current = {name for receipt in self.receipts.values() for name in receipt.files}
        self.notes += self.store.withdraw("masks", keep=current)
        self.changes.sort(key=lambda change: change.case)
        if self.store.history:
            with self.store.writing(HISTORY) as stage:
                (stage / self.store.history).mkdir(parents=True)
                changes = json.dumps(list(map(asdict, self.changes)), indent=1)
                (stage / self.store.history / "changes.json").write_text(changes + "\n")

    def _keep(self, name: str, receipt: Receipt) -> None:
        if receipt != self.receipts[name]:
            self._remove_index()
            self.store.ledger.enter([receipt.entry(name)])
            self.receipts[name] = receipt

    def _remove_index(self) -> None:
        """Remove consensus.parquet while the masks change, so that it never describes other masks than are there."""
        self.store.withdraw("consensus")

    def _note(self, change: Change | None) -> None:
        if change:
            self.changes.append(change)


def described(changes: Sequence[Change], dry_run: bool) -> Iterator[str]:
    """Yield a sentence for each kind of change and reason, which names the cases. A real run omits those it added."""
    verbs = {
        Action.ADDED: ("Would add", ""),
        Action.CHANGED: ("Would fuse again", "Replaced the masks of"),
        Action.RENAMED: ("Would move the masks of", "Moved the masks of"),
        Action.STALE: ("Would mark as stale", "Marked as stale, and left out of exports, the last good masks of"),
        Action.RESTORED: ("Would restore", "Restored"),
        Action.WITHDRAWN: ("Would withdraw", "Withdrew the masks of"),
    }
    for action, (would, did) in verbs.items():
        verb = would if dry_run else did
        by_reason = defaultdict(list)
        for change in changes:
            if change.action == action and verb:
                # A real run lists the causes of its failures apart.
                is_listed = action == Action.STALE and not dry_run
                by_reason["see the problems below" if is_listed else change.reason].append(change.case)
        groups = list(by_reason.items())
        if len(groups) > _NAMED_CASES:
            others = [case for _, cases in groups[_NAMED_CASES:] for case in cases]
            groups[_NAMED_CASES:] = [("for other reasons", others)]
        for reason, cases in groups:
            yield f"{verb} {counted(len(cases), 'case')} ({listed(cases, _NAMED_CASES)}): {reason.removesuffix('.')}."
