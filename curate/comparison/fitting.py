"""Preparing each method as `curate fuse` would: fitted to the cohort and, if it asks for that, behind screening."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from curate.comparison.inventory import CaseContents
from curate.comparison.options import CompareOptions
from curate.fusion.cohort import Named, fit_cohort
from curate.fusion.engine import Engine
from curate.fusion.method import Arrays, method_named
from curate.mask import Mask
from curate.model import Case
from curate.screening.screen import protect, screen
from curate.tasks import Mapper


@dataclass(frozen=True)
class FittedMethod:
    name: str
    engine: Engine
    model: Arrays

    def fuse(self, case: Case) -> dict[str, Mask]:
        """Return the consensus mask of each structure."""
        fused = self.engine.fuse(self.screened(case), self.model)
        return {structure: consensus.mask for structure, consensus in fused.items()}

    def screened(self, case: Case) -> Case:
        """Return the case as this method gets it: without its faulty masks, if the method screens."""
        if self.engine.method.screens:
            return protect(case, screen(case, self.engine.rules))
        return case


def fit_methods[Handle: Named](
    cases: Sequence[CaseContents[Handle]],
    load: Callable[[Handle], Case],
    run: Mapper,
    options: CompareOptions,
    hidden: Mapping[str, frozenset[str]],
) -> list[FittedMethod]:
    """Fit the methods to the cohort, showing them nothing of the raters who are `hidden` in each case."""
    training = [_TrainingCase(case.handle, hidden.get(case.name, frozenset())) for case in cases]
    raters: dict[str, set[str]] = {}
    for case, own in zip(cases, training):
        for structure in case.voters.keys() - case.pooled:
            raters.setdefault(structure, set()).update(case.voters[structure] - own.hidden)
    fitted = []
    for name in options.methods:
        method = method_named(name)
        roster = {structure: sorted(own) for structure, own in raters.items()} if method.fills_in else {}
        unfitted = FittedMethod(name, Engine(method, options.rules, roster, options.seed), {})
        model = fit_cohort(unfitted.engine, training, partial(_load_for_training, unfitted, load), run)
        fitted.append(replace(unfitted, model=model))
    return fitted


def without(case: Case, raters: frozenset[str]) -> Case:
    """Return what a method may see of a case: no read by these raters, and no reference."""
    return replace(case, annotations=tuple(own for own in case.annotations if own.rater not in raters), references={})


@dataclass(frozen=True)
class _TrainingCase[Handle: Named]:
    handle: Handle
    hidden: frozenset[str]

    @property
    def name(self) -> str:
        return self.handle.name


def _load_for_training[Handle: Named](
    method: FittedMethod, load: Callable[[Handle], Case], case: _TrainingCase[Handle]
) -> Case:
    return method.screened(without(load(case.handle), case.hidden))
