"""The methods as users get them: fitted to the cohort, and the default one behind its screening."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from curate.comparison.options import CompareOptions
from curate.comparison.survey import Entry
from curate.fusion.cohort import Named, fit_cohort
from curate.fusion.engine import Engine
from curate.fusion.method import DEFAULT, Arrays, method_named
from curate.mask import Mask
from curate.model import Case
from curate.screening.screen import protect, screen
from curate.tasks import Mapper


@dataclass(frozen=True)
class Contestant:
    name: str
    engine: Engine
    model: Arrays

    def masks(self, case: Case) -> dict[str, Mask]:
        fused = self.engine.fuse(self.prepared(case), self.model)
        return {structure: consensus.mask for structure, consensus in fused.items()}

    def prepared(self, case: Case) -> Case:
        return protect(case, screen(case, self.engine.rules)) if self.name == DEFAULT else case


def contestants[Handle: Named](
    entries: Sequence[Entry[Handle]],
    load: Callable[[Handle], Case],
    run: Mapper,
    options: CompareOptions,
    hidden: Mapping[str, frozenset[str]],
) -> list[Contestant]:
    """The methods, having seen nothing of the raters who are `hidden` in each case."""
    rosters: dict[str, set[str]] = {}
    for entry in entries:
        for structure in entry.voters.keys() - entry.pooled:
            rosters.setdefault(structure, set()).update(entry.voters[structure] - hidden.get(entry.name, frozenset()))
    lessons = [_Lesson(entry.handle, hidden.get(entry.name, frozenset())) for entry in entries]
    fitted = []
    for name in options.methods:
        method = method_named(name)
        roster = {structure: sorted(own) for structure, own in rosters.items()} if method.fills_in else {}
        novice = Contestant(name, Engine(method, options.rules, roster, options.seed), {})
        fitted.append(replace(novice, model=fit_cohort(novice.engine, lessons, partial(_teach, novice, load), run)))
    return fitted


def without(case: Case, raters: frozenset[str]) -> Case:
    """What a method may see: no read by these raters, and no reference."""
    return replace(case, annotations=tuple(own for own in case.annotations if own.rater not in raters), references={})


@dataclass(frozen=True)
class _Lesson[Handle: Named]:
    handle: Handle
    hidden: frozenset[str]

    @property
    def name(self) -> str:
        return self.handle.name


def _teach[Handle: Named](contestant: Contestant, load: Callable[[Handle], Case], lesson: _Lesson[Handle]) -> Case:
    return contestant.prepared(without(load(lesson.handle), lesson.hidden))
