"""Fitting a method to a cohort: sample each case, then fit once."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from curate.fusion.engine import Engine
from curate.fusion.method import Arrays
from curate.model import Case
from curate.tasks import Failure, Mapper

TRAINING_CASES = 200
"""The models are small; more cases than this only cost time."""


class Named(Protocol):
    @property
    def name(self) -> str: ...


def training_cases[Handle: Named](cases: Sequence[Handle]) -> list[Handle]:
    """Return the cases to train on. The choice is arbitrary but fixed, so new cases seldom disturb it."""
    chosen = sorted(cases, key=lambda case: hashlib.sha256(case.name.encode()).digest())[:TRAINING_CASES]
    return sorted(chosen, key=lambda case: case.name)


def fit_cohort[Handle: Named](
    engine: Engine, cases: Sequence[Handle], load: Callable[[Handle], Case], run: Mapper
) -> Arrays:
    """Return the fitted model. Cases that cannot be loaded are passed over; they are reported when they are fused."""
    if not engine.method.learns:
        return {}
    training = training_cases(cases)
    outcomes = run(partial(_sample, engine, load, 1 / max(len(training), 1)), training, "Learning")
    # The order of the samples changes the model a little, so it follows from the masks, and not from the cases' names.
    sampled = sorted((outcome for outcome in outcomes if not isinstance(outcome, Failure)), key=lambda own: own[0])
    return engine.method.fit([sample for _, samples in sampled for sample in samples])


def _sample[Handle: Named](
    engine: Engine, load: Callable[[Handle], Case], share: float, handle: Handle
) -> tuple[list[int], list[Arrays]]:
    """Return the sizes of a case's masks, and its samples."""
    case = load(handle)
    return sorted(annotation.mask.count for annotation in case.annotations), engine.sample(case, share)
