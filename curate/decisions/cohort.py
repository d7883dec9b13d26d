"""A cohort together with the decisions on it: which cases are fused, how, and what state each mask is then in."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from curate.decisions import hashes
from curate.decisions.hashes import Hashes
from curate.decisions.rulings import Action, Decision, State, overrides, overrides_hash, raters_by_structure, ruling_on
from curate.execution.ledger import KeptValue
from curate.execution.store import Store
from curate.manifest.row import CaseRows, Row
from curate.text import counted, joined, listed

REVIEW = "review"
"""The column of consensus.parquet that holds each mask's `State`."""
DECISIONS_HASH = "decisions_hash"
"""The column that holds `overrides_hash` of the decisions that a case was fused with."""
_TYPED = "typed decisions"
"""The ledger's topic for the files that each typed judgement was about."""


@dataclass(frozen=True, kw_only=True)
class DecidedCase(CaseRows):
    """A case whose consensus is made from decisions too."""

    overrides: tuple[Decision, ...]


def overrides_of(case: CaseRows) -> tuple[Decision, ...]:
    return case.overrides if isinstance(case, DecidedCase) else ()


def kept_typed(store: Store) -> dict[str, str]:
    return store.ledger.kept(_TYPED)


@dataclass(frozen=True)
class DecidedCohort:
    cases: Mapping[str, CaseRows]
    decisions: Mapping[str, Sequence[Decision]]
    """By case."""
    file_hash: str | None = None
    """The hash of decisions.csv, if there is one."""

    @cached_property
    def excluded(self) -> set[str]:
        """The cases of which every structure is excluded."""
        excluded = set()
        for name, decisions in self.decisions.items():
            exclusions = [one for one in decisions if one.action == Action.EXCLUDE]
            structures = raters_by_structure(self.cases[name])
            if exclusions and all(any(one.covers(structure) for one in exclusions) for structure in structures):
                excluded.add(name)
        return excluded

    @property
    def included(self) -> list[CaseRows]:
        return [case for name, case in self.cases.items() if name not in self.excluded]

    @property
    def to_fuse(self) -> list[CaseRows]:
        """The cases that are not excluded, each with the decisions that change its masks."""
        cases = []
        for case in self.included:
            own = tuple(overrides(self.decisions.get(case.name, ())))
            cases.append(DecidedCase(case.name, case.rows, overrides=own) if own else case)
        return cases

    def keep_typed(self, store: Store) -> None:
        """Tie each new typed judgement to its case's files, since its row has no hash of what the reviewer saw."""
        kept = kept_typed(store)
        typed = {one.key: one.case for own in self.decisions.values() for one in own if one.is_typed_judgement}
        new = [KeptValue(_TYPED, key, hashes.of_files(self.cases[typed[key]])) for key in typed if key not in kept]
        store.ledger.enter(new + [KeptValue(_TYPED, key, None) for key in kept if key not in typed])

    def with_states(self, consensus: Iterable[Row]) -> list[Row]:
        """Return the rows of consensus.parquet with the columns that say how far each mask has been reviewed."""
        rows = []
        for row in consensus:
            state, decisions = State.OPEN, self.decisions.get(row.case, ())
            if decisions:
                case, structure = self.cases[row.case], row.structure.name
                now = Hashes(hashes.of_files(case), row.extra.get("masks_hash"), row.extra.get("consensus_hash"))
                state = ruling_on(structure, raters_by_structure(case).get(structure, ()), decisions, now).state
            columns = {REVIEW: str(state), DECISIONS_HASH: overrides_hash(decisions)}
            rows.append(replace(row, extra={**row.extra, **columns}))
        # Once a reviewer has ruled on what a minority drew, the others' silence can no longer outvote it in an export.
        reviewed = {(row.case, row.structure.name) for row in rows if State(row.extra[REVIEW]).is_reviewed}
        return [
            replace(row, no_mask={name: one for name, one in row.no_mask.items() if (row.case, name) not in reviewed})
            for row in rows
        ]

    def notes(self, consensus: Sequence[Row]) -> Iterator[str]:
        """Yield what the summary of a run says about the decisions. The rows are those of `with_states`."""
        counts = Counter(row.extra[REVIEW] for row in consensus)
        states = (State.ACCEPTED, State.OVERRIDDEN, State.SENT_BACK)
        parts = [f"{counted(counts[state], 'mask')} {state.replace('-', ' ')}" for state in states if counts[state]]
        if self.excluded:
            parts.append(f"{counted(len(self.excluded), 'case')} excluded ({listed(self.excluded)})")
        if parts:
            yield f"Followed decisions.csv: {joined(parts)}."
        changed = {row.case for row in consensus if row.extra[REVIEW] == State.ASK_AGAIN}
        for name, decisions in self.decisions.items():
            exclusions = (one for one in decisions if one.action == Action.EXCLUDE)
            if any(one.is_outdated(Hashes(hashes.of_files(self.cases[name]))) for one in exclusions):
                changed.add(name)
        if changed:
            yield (
                f"The masks of {counted(len(changed), 'case')} ({listed(changed)}) have changed since they were "
                "reviewed. Decisions on those masks no longer hold, except exclusions. Decide again in `curate review`."
            )
