"""Listing what each case holds: who annotated what, and what a consensus could be scored against."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from curate.findings import Finding, failure
from curate.fusion.cohort import Named
from curate.model import Case
from curate.tasks import Failure, Mapper
from curate.votes.rules import Rules


@dataclass(frozen=True)
class CaseContents[Handle: Named]:
    """What one case holds, without its voxels."""

    handle: Handle
    """What the case is loaded from."""
    voters: Mapping[str, frozenset[str]]
    """The voters on each structure that somebody drew, or that its reference shows."""
    pooled: frozenset[str]
    """The structures whose votes are pooled."""
    referenced: frozenset[str]
    """The structures that have a reference."""
    has_image: bool

    @property
    def name(self) -> str:
        return self.handle.name

    @property
    def raters(self) -> frozenset[str]:
        """The voters on any structure who are people, and not levels of pooled votes."""
        return frozenset().union(*(own for structure, own in self.voters.items() if structure not in self.pooled))


def take_inventory[Handle: Named](
    handles: Sequence[Handle], load: Callable[[Handle], Case], run: Mapper, rules: Rules
) -> tuple[list[CaseContents[Handle]], list[Finding]]:
    """Return the contents of the cases that can be loaded, in order of name, and a finding for each of the others."""
    handles = sorted(handles, key=lambda handle: handle.name)
    cases, failures = [], []
    for handle, outcome in zip(handles, run(partial(_contents, load, rules), handles, "Reading")):
        if isinstance(outcome, Failure):
            failures.append(failure(handle.name, outcome.message))
        else:
            cases.append(outcome)
    return cases, failures


def _contents[Handle: Named](load: Callable[[Handle], Case], rules: Rules, handle: Handle) -> CaseContents[Handle]:
    case = load(handle)
    voters, pooled = {}, set()
    for structure in case.structures:
        votes = rules.votes(case.of(structure), case.grid)
        if case.references.get(structure) or any(vote.mask for vote in votes):
            voters[structure] = frozenset(vote.rater for vote in votes)
            if any(vote.pooled for vote in votes):
                pooled.add(structure)
    referenced = frozenset(voters.keys() & case.references.keys())
    return CaseContents(handle, voters, frozenset(pooled), referenced, has_image=case.image is not None)
