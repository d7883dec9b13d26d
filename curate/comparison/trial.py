"""What both protocols share: the cohort's contents, the methods fitted as `curate fuse` would, and the scores."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from curate.comparison.options import CompareOptions
from curate.findings import Finding, failure
from curate.fusion.cohort import fit_cohort, training_cases
from curate.fusion.engine import Engine
from curate.fusion.method import Arrays, method_named
from curate.grid import Grid
from curate.mask import Mask
from curate.metrics.pair import MaskPair, PreparedMask
from curate.metrics.registry import COMPARED, MEASURES, Unit, measure_pair
from curate.model import Case
from curate.screening.screen import protect, screen
from curate.tasks import Failure, Mapper
from curate.votes.rules import Rules

type Loader = Callable[[], Case]
type Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class CaseContents:
    """What one case holds, without its voxels."""

    name: str
    load: Loader
    voters: Mapping[str, frozenset[str]]
    """The voters on each structure that somebody drew, or that its reference shows."""
    pooled: frozenset[str]
    """The structures whose votes are pooled."""
    referenced: frozenset[str]
    """The structures that have a reference."""
    has_image: bool

    @property
    def raters(self) -> frozenset[str]:
        """The voters on any structure who are people, and not levels of pooled votes."""
        return frozenset().union(*(own for structure, own in self.voters.items() if structure not in self.pooled))


@dataclass(frozen=True)
class FittedMethod:
    name: str
    engine: Engine
    model: Arrays

    def fuse(self, case: Case) -> dict[str, Mask]:
        """Return the consensus mask of each structure."""
        fused = self.engine.fuse(_screened(case, self.engine), self.model)
        return {structure: consensus.mask for structure, consensus in fused.items()}


class Trial:
    """One comparison under way. A protocol adds its rows of scores and its notes."""

    def __init__(self, loaders: Mapping[str, Loader], run: Mapper, options: CompareOptions) -> None:
        self.run, self.options = run, options
        self.rows: Rows = []
        self.notes: list[str] = []
        self.failures: list[Finding] = []
        names = sorted(loaders)
        outcomes = run(partial(_contents, options.rules), [(name, loaders[name]) for name in names], "Reading")
        self.cases = list(self.successes(names, outcomes))
        """The cases that can be loaded, in order of name."""

    def successes[Result](self, cases: Sequence[str], outcomes: Iterable[Result | Failure]) -> Iterator[Result]:
        """Yield the outcomes of these cases, and record those that failed instead."""
        for case, outcome in zip(cases, outcomes):
            if isinstance(outcome, Failure):
                self.failures.append(failure(case, outcome.message))
            else:
                yield outcome

    def fit_methods(self, hidden: Mapping[str, frozenset[str]]) -> list[FittedMethod]:
        """Fit the methods to the cohort, showing them nothing of the raters who are `hidden` in each case."""
        raters: dict[str, set[str]] = {}
        for case in self.cases:
            for structure in case.voters.keys() - case.pooled:
                raters.setdefault(structure, set()).update(case.voters[structure].difference(hidden.get(case.name, ())))
        training = [(case.load, hidden.get(case.name, frozenset())) for case in for_training(self.cases)]
        fitted = []
        for name in self.options.methods:
            method = method_named(name)
            roster = {structure: sorted(own) for structure, own in raters.items()} if method.fills_in else {}
            engine = Engine(method, self.options.rules, roster, self.options.seed)
            model = fit_cohort(engine, training, partial(_load_for_training, engine), self.run)
            fitted.append(FittedMethod(name, engine, model))
        return fitted


def for_training(cases: Sequence[CaseContents]) -> list[CaseContents]:
    return training_cases(cases, lambda case: shuffling_key(case.name))


def shuffling_key(text: str) -> str:
    """Return a key that sorts texts into an arbitrary order, which is the same on every run."""
    return hashlib.sha256(text.encode()).hexdigest()


def without(case: Case, raters: frozenset[str]) -> Case:
    """Return what a method may see of a case: no read by these raters, and no reference."""
    annotations = tuple(own for own in case.annotations if own.rater not in raters)
    return replace(case, annotations=annotations, references={}, others={})


def score(pairs: Mapping[str, tuple[Mask, Mask]], grid: Grid, **labels: str) -> Rows:
    """Return a row for each method, from its mask and the mask that it should equal.

    A measure that is undefined for one method is left out for all, so that none gains by returning nothing.
    """
    prepare = cache(PreparedMask)
    # Methods often return the same mask, which is then measured once.
    measured = {masks: _measure(MaskPair(*masks, grid, prepare=prepare)) for masks in set(pairs.values())}
    undefined = {name: math.nan for own in measured.values() for name, value in own.items() if value is None}
    return [
        {**labels, "method": method, "unit": grid.unit, **measured[masks], **undefined}
        for method, masks in pairs.items()
    ]


def _measure(pair: MaskPair) -> dict[str, float | None]:
    values = measure_pair(pair, COMPARED)
    if not pair.mask and not pair.reference:
        # A method that rightly finds nothing overlaps perfectly.
        values |= {name: MEASURES[name].ideal for name in COMPARED if MEASURES[name].unit is Unit.SHARE}
    return values


def _contents(rules: Rules, named: tuple[str, Loader]) -> CaseContents:
    name, load = named
    case = load()
    voters, pooled = {}, set()
    for structure in case.structures:
        votes = rules.votes(case.of(structure), case.grid)
        if case.references.get(structure) or any(vote.mask for vote in votes):
            voters[structure] = frozenset(vote.rater for vote in votes)
            if any(vote.pooled for vote in votes):
                pooled.add(structure)
    referenced = frozenset(voters.keys() & case.references.keys())
    return CaseContents(name, load, voters, frozenset(pooled), referenced, has_image=case.image is not None)


def _screened(case: Case, engine: Engine) -> Case:
    """Return the case as the engine's method gets it: without its faulty masks, if the method screens."""
    return protect(case, screen(case, engine.rules)) if engine.method.screens else case


def _load_for_training(engine: Engine, training: tuple[Loader, frozenset[str]]) -> Case:
    load, hidden = training
    return _screened(without(load(), hidden), engine)
