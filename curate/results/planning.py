"""Comparing a cohort with the receipts of an output folder: which masks stay, which change, and why."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from curate import __version__
from curate.decisions.cohort import DecidedCohort
from curate.execution.store import Store
from curate.fusion.method import method_named
from curate.manifest.row import CaseRows
from curate.results import fingerprints
from curate.results.adoption import OTHER_STRUCTURES, changed_since_adoption, options_changed_since_adoption
from curate.results.guard import too_many_lost
from curate.results.job import Job
from curate.results.options import FuseOptions
from curate.results.outcome import Action, Change
from curate.results.receipts import Receipt, hashes_by_rater
from curate.text import joined, listed

LEFT = "it is no longer in the cohort"
EXCLUDED = "a reviewer excluded it"


@dataclass
class Plan:
    """What a run is to do with each case."""

    cases: dict[str, CaseRows]
    receipts: Mapping[str, Receipt]
    """As they were before the run."""
    options: FuseOptions
    model: str | None
    """The model's digest, if the method has one."""
    excluded: Set[str]
    """The cases that a reviewer has excluded. The user asked for that, so it is no loss that could stop the run."""
    reused: dict[str, str] = field(default_factory=dict)
    """The cases that need no fusing, each with the case whose mask it gets. That is itself unless it was renamed."""
    to_fuse: dict[str, str] = field(default_factory=dict)
    """The other cases, each with the reason."""
    failing: dict[str, str] = field(default_factory=dict)
    """The causes for those of them that are known to fail."""
    continues: bool = False
    """Whether any case has the inputs that an issued mask was made from."""

    @cached_property
    def choices(self) -> dict[str, Any]:
        return self.options.choices() | {"model": self.model}

    @property
    def method_version(self) -> int:
        return method_named(self.options.method).version

    @property
    def departed(self) -> list[str]:
        return [name for name in self.receipts if name not in self.cases]

    @property
    def withdrawn(self) -> list[str]:
        """The cases that have left, and whose masks no other case takes over."""
        taken_over = set(self.reused.values())
        return [name for name in self.departed if name not in taken_over]

    @property
    def issued(self) -> set[str]:
        """The cases that had a good mask before the run, and are still meant to have one."""
        return {name for name, receipt in self.receipts.items() if not receipt.stale} - self.excluded

    @property
    def lost(self) -> dict[str, str]:
        return {name: LEFT for name in self.withdrawn if name not in self.excluded} | self.failing

    def reused_receipt(self, name: str) -> Receipt:
        """Return the receipt of a reused mask, complete and no longer stale."""
        case = self.cases[name]
        return replace(
            self.receipts[self.reused[name]],
            inputs=fingerprints.inputs_of(case),
            raters=hashes_by_rater(case),
            choices=self.choices,
            stale="",
            adopted=None,
        )

    def change_of(self, name: str, failure: str = "") -> Change | None:
        """Return what becomes of a case's mask, given the cause if the case fails. None means that nothing does."""
        earlier = self.receipts.get(name)
        if name not in self.cases:
            return Change(name, Action.WITHDRAWN, EXCLUDED if name in self.excluded else LEFT)
        if failure:
            return Change(name, Action.STALE, failure) if earlier and not earlier.stale else None
        if name in self.to_fuse:
            return Change(name, Action.CHANGED if earlier else Action.ADDED, self.to_fuse[name])
        source = self.reused[name]
        if source == name:
            return Change(name, Action.RESTORED, "its files are as they were") if earlier and earlier.stale else None
        reason = f"it has the inputs of the earlier case {source}"
        if earlier:
            return Change(name, Action.CHANGED, reason)
        return Change(name, Action.ADDED if self.reused.get(source) == source else Action.RENAMED, reason)

    def expected_changes(self) -> list[Change]:
        changes = (self.change_of(name, self.failing.get(name, "")) for name in (*self.cases, *self.withdrawn))
        return [change for change in changes if change]

    def reason_to_stop(self) -> str:
        """Return why the run must not go ahead unless it is forced, or an empty text."""
        return (
            self._images_gone()
            or self._raters_gone()
            or self._files_gone()
            or self._read_otherwise()
            or too_many_lost(self.issued, self.lost)
        )

    def _images_gone(self) -> str:
        had_images = any(self.receipts[name].fused["image"] for name in self.issued if name in self.cases)
        images = (row.image for case in self.cases.values() for row in case.rows if row.image)
        if had_images and not any(image.files[0].exists() for image in images):
            return "All images are gone, though the masks in this folder were fused with images."
        return ""

    def _files_gone(self) -> str:
        # A drive or a copy that is only partly there leaves some images, or some of a rater's files.
        thinned = []
        for name in self.issued & self.to_fuse.keys():
            case, receipt = self.cases[name], self.receipts[name]
            # A mask that was only given another role is still there.
            missing = set(chain.from_iterable(receipt.raters.values())) - set(map(fingerprints.mask_hash, case.rows))
            lost_rater = missing and len(hashes_by_rater(case)) < len(receipt.raters)
            if lost_rater or (receipt.fused["image"] and not case.image):
                thinned.append(name)
        if 2 * len(thinned) > len(self.issued):
            return f"Most cases have lost their image or a rater's mask: {listed(thinned)}."
        return ""

    def _read_otherwise(self) -> str:
        # Without a receipt, nothing shows whether the user or an upgrade made the same files mean something else.
        names = [name for name, reason in self.to_fuse.items() if reason == OTHER_STRUCTURES]
        if names and not self.options.decide_anew:
            return f"The files of case {listed(names)} are unchanged, but are now read as other structures."
        return ""

    def _raters_gone(self) -> str:
        # A cohort that is gone as a whole is better described by the number of its cases.
        if too_many_lost(self.issued, dict.fromkeys(self.withdrawn, LEFT)):
            return ""
        present = [row for case in self.cases.values() for row in case.rows if row.mask.files[0].exists()]
        raters, hashes = {row.rater for row in present}, set(map(fingerprints.mask_hash, present))
        gone: defaultdict[str, list[str]] = defaultdict(list)
        for name in self.issued:
            for rater, files in self.receipts[name].raters.items():
                if rater not in raters and not hashes.issuperset(files):
                    gone[rater].append(name)
        # A rater may well leave together with their only case.
        missed = [rater for rater, cases in gone.items() if len(cases) > 1 or cases[0] in self.cases]
        return f"All masks by {listed(missed)} are gone, though they are part of the consensus." if missed else ""


def make_plan(
    job: Job, decided: DecidedCohort, receipts: Mapping[str, Receipt], options: FuseOptions, model: str | None
) -> Plan:
    plan = Plan({case.name: case for case in decided.to_fuse}, receipts, options, model, decided.excluded)
    made_from: defaultdict[str, set[str]] = defaultdict(set)
    for name, receipt in receipts.items():
        for digest in chain.from_iterable(receipt.raters.values()):
            made_from[digest].add(name)

    for name, case in plan.cases.items():
        reasons = _input_changes(receipts[name], case) if name in receipts else ["it is new"]
        if reasons:
            # Many cases may share one file's content, such as an empty mask, so the rarest is looked up.
            sharing = (made_from[fingerprints.mask_hash(row)] for row in fingerprints.voting(case).rows)
            others = sorted(min(sharing, key=len, default=()))
            same_inputs = [other for other in others if not _input_changes(receipts[other], case)]
        else:
            same_inputs = [name]
        plan.continues |= bool(same_inputs)
        source = next((one for one in same_inputs if not _objections(job.store, plan, receipts[one], case)), None)
        if source is not None:
            plan.reused[name] = source
            continue
        plan.to_fuse[name] = joined(reasons or _objections(job.store, plan, receipts[name], case))
        if problems := [row.problem for row in case.rows if row.problem]:
            plan.failing[name] = problems[0]

    # A real run learns of bad files when it fuses their case, and need not read them twice.
    to_check = [fingerprints.voting(plan.cases[name]) for name in plan.reused]
    if options.dry_run:
        to_check += [plan.cases[name] for name in plan.to_fuse if name not in plan.failing]
    for name, cause in job.changed_files(to_check).items():
        plan.reused.pop(name, None)
        plan.to_fuse[name] = "its files changed"
        plan.failing[name] = cause
    return plan


def _input_changes(receipt: Receipt, case: CaseRows) -> list[str]:
    """Return each difference between a case and what a mask was made from, in words."""
    if any(row.problem for row in fingerprints.voting(case).rows):
        return ["its files changed"]
    if receipt.adopted:
        return list(changed_since_adoption(receipt, case))
    earlier, now = receipt.inputs, fingerprints.inputs_of(case)
    return [
        f"{part} {'is new' if part not in earlier else 'changed' if part in now else 'is gone'}"
        for part in _differing(earlier, now)
    ]


def _objections(store: Store, plan: Plan, receipt: Receipt, case: CaseRows) -> list[str]:
    """Return the reasons, other than the inputs, why a receipt's files cannot serve the case."""
    reasons: list[str] = []
    if receipt.adopted:
        reasons += options_changed_since_adoption(receipt, case, plan.options, plan.model)
    elif differing := _differing(receipt.choices, plan.choices):
        options = [name.replace("_", " ") for name in differing if name != "model"]
        reasons.append(f"the options changed ({joined(options)})" if options else "the model changed")
    is_older = (receipt.curate_version, receipt.method_version) != (__version__, plan.method_version)
    if is_older and plan.options.decide_anew:
        reasons.append("an earlier version made its mask")
    if not store.holds(receipt.files):
        reasons.append("its mask is missing or was edited")
    return reasons


def _differing(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in earlier.keys() | now.keys() if earlier.get(name) != now.get(name))
