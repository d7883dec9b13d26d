"""Fitting a method to a cohort: sample each case, then fit once."""

from collections.abc import Callable, Sequence
from functools import partial

from threadpoolctl import threadpool_limits

from curate.fusion.engine import Engine
from curate.fusion.method import Arrays
from curate.model import Case
from curate.tasks import Failure, Mapper

TRAINING_CASES = 200
"""The models are small; more cases than this only cost time."""


def training_cases[Handle](cases: Sequence[Handle], key: Callable[[Handle], str]) -> list[Handle]:
    """Return the cases to learn from. Among too many, a digest `key` chooses, so that new cases change little."""
    if len(cases) <= TRAINING_CASES:
        return list(cases)
    chosen = sorted(range(len(cases)), key=lambda index: key(cases[index]))[:TRAINING_CASES]
    return [cases[index] for index in sorted(chosen)]


def fit_cohort[Handle](
    engine: Engine, training: Sequence[Handle], load: Callable[[Handle], Case], run: Mapper
) -> Arrays:
    """Return the fitted model. Cases that cannot be loaded are passed over; they are reported when they are fused."""
    if not engine.method.learns:
        return {}
    # The number of threads must not change how sums are rounded.
    with threadpool_limits(1):
        outcomes = run(partial(_sample, engine, load, 1 / max(len(training), 1)), training, "Learning")
        # The order of the samples changes the model a little, so it follows from the masks, and not from their names.
        sampled = sorted((outcome for outcome in outcomes if not isinstance(outcome, Failure)), key=lambda own: own[0])
        return engine.method.fit([sample for _, samples in sampled for sample in samples])


def _sample[Handle](
    engine: Engine, load: Callable[[Handle], Case], share: float, handle: Handle
) -> tuple[list[int], list[Arrays]]:
    """Return the sizes of a case's masks, and its samples."""
    case = load(handle)
    return sorted(annotation.mask.count for annotation in case.annotations), engine.sample(case, share)
