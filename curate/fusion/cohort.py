"""Fitting a method to a cohort: sample each case, then fit once."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from curate.fusion.engine import Engine
from curate.fusion.method import Arrays
from curate.model import Case
from curate.tasks import Failure, Mapper

TEACHING_CASES = 200
"""The models are small; more cases than this only cost time."""


class Named(Protocol):
    @property
    def name(self) -> str: ...


def teaching_cases[Handle: Named](cases: Sequence[Handle]) -> list[Handle]:
    """An arbitrary but fixed choice, which new cases seldom disturb."""
    chosen = sorted(cases, key=lambda case: hashlib.sha256(case.name.encode()).digest())[:TEACHING_CASES]
    return sorted(chosen, key=lambda case: case.name)


def fit_cohort[Handle: Named](
    engine: Engine, cases: Sequence[Handle], load: Callable[[Handle], Case], run: Mapper
) -> Arrays:
    """Cases that cannot be loaded teach nothing; they are reported when they are fused."""
    if not engine.method.learns:
        return {}
    teaching = teaching_cases(cases)
    outcomes = run(partial(_sample, engine, load, 1 / max(len(teaching), 1)), teaching, "Learning")
    return engine.method.fit([sample for own in outcomes if not isinstance(own, Failure) for sample in own])


def _sample[Handle: Named](engine: Engine, load: Callable[[Handle], Case], share: float, case: Handle) -> list[Arrays]:
    return engine.sample(load(case), share)
