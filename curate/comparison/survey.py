"""A first look at each case: who annotated what, and what a consensus could be scored against."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from curate.findings import Finding
from curate.fusion.cohort import Named
from curate.model import Case
from curate.tasks import Failure, Mapper
from curate.votes.rules import Rules


@dataclass(frozen=True)
class Entry[Handle: Named]:
    handle: Handle
    voters: Mapping[str, frozenset[str]]
    """For each structure that somebody drew, or that its reference shows."""
    pooled: frozenset[str]
    referenced: frozenset[str]
    has_image: bool

    @property
    def name(self) -> str:
        return self.handle.name

    @property
    def people(self) -> frozenset[str]:
        return frozenset().union(*(own for structure, own in self.voters.items() if structure not in self.pooled))


def survey[Handle: Named](
    cases: Sequence[Handle], load: Callable[[Handle], Case], run: Mapper, rules: Rules
) -> tuple[list[Entry[Handle]], list[Finding]]:
    cases = sorted(cases, key=lambda case: case.name)
    outcomes = list(run(partial(_look, load, rules), cases, "Reading"))
    failures = [failed(case.name, own) for case, own in zip(cases, outcomes) if isinstance(own, Failure)]
    return [own for own in outcomes if not isinstance(own, Failure)], failures


def failed(case: str, failure: Failure) -> Finding:
    return Finding(case, None, None, "failed", {"cause": failure.message})


def _look[Handle: Named](load: Callable[[Handle], Case], rules: Rules, handle: Handle) -> Entry[Handle]:
    case = load(handle)
    votes = {structure: rules.votes(case.of(structure), case.grid) for structure in case.structures}
    shown = {name: own for name, own in votes.items() if case.references.get(name) or any(v.mask for v in own)}
    return Entry(
        handle,
        {structure: frozenset(vote.rater for vote in own) for structure, own in shown.items()},
        frozenset(structure for structure, own in shown.items() if any(vote.pooled for vote in own)),
        frozenset(shown.keys() & case.references.keys()),
        case.image is not None,
    )
