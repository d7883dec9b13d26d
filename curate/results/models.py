"""A cohort's model: fitted only when stale, and kept as a file of plain arrays."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from curate.errors import InputError
from curate.execution.store import staged_files
from curate.fusion.cohort import fit_cohort, teaching_cases
from curate.fusion.engine import Engine
from curate.fusion.method import Arrays, method_named
from curate.manifest.row import CaseRows
from curate.model import Case
from curate.results import fingerprints
from curate.results.job import Job
from curate.tasks import Failure

FORMAT_VERSION = 1
MODEL = "model.npz"


def fitted_model(
    job: Job,
    cases: Sequence[CaseRows],
    engine: Engine,
    load: Callable[[CaseRows], Case],
    method: str,
    given: Path | None,
    recipe: object,
) -> Arrays:
    """The model that the user gave, or else this cohort's. Either way the output folder gets a copy."""
    if not engine.method.learns:
        job.store.withdraw("model")
        return {}
    if given and given.resolve() == job.store.folder / MODEL:
        return load_model(given, method)
    usable = [case for case in cases if not case.is_test and not any(row.problem for row in case.rows)]
    teaching = teaching_cases(usable)
    key = fingerprints.fingerprint(recipe, [fingerprints.of_case(case) for case in teaching])
    known = job.store.recall("model", "fitted", key)
    if not given and known and job.store.holds(known) and len(job.unchanged(teaching)) == len(teaching):
        return load_model(job.store.folder / MODEL, method)
    job.store.claim([MODEL])
    lost: list[Failure] = []

    def noting_failures[Item, Result](
        task: Callable[[Item], Result], items: Sequence[Item], label: str
    ) -> Iterator[Result | Failure]:
        for outcome in job.run(task, items, label):
            if isinstance(outcome, Failure):
                lost.append(outcome)
            yield outcome

    with threadpool_limits(1):  # The number of threads must not change how sums are rounded.
        model = load_model(given, method) if given else fit_cohort(engine, usable, load, noting_failures)
    with job.store.writing("model") as stage:
        save_model(model, method, stage / MODEL)
        files = staged_files(stage)
    if not given and not lost:
        job.store.remember("model", "fitted", key, files)
    return model


def save_model(model: Arrays, method: str, path: Path) -> None:
    header = {"_format_version": FORMAT_VERSION, "_method": method, "_method_version": method_named(method).version}
    arrays: dict[str, Any] = {**header, **model}
    np.savez_compressed(path, **arrays)


def load_model(path: Path, method: str) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        _refuse_newer(path, "format", int(arrays.pop("_format_version")), FORMAT_VERSION)
        if (made_by := str(arrays.pop("_method"))) != method:
            raise InputError(f"{path} is a model for the method {made_by}, not {method}. Pass `--method {made_by}`.")
        _refuse_newer(path, method, int(arrays.pop("_method_version")), method_named(method).version)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Pass the model.npz of an earlier run.") from error
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or no model of curate's. Pass the model.npz of an earlier run."
        ) from error
    return arrays


def _refuse_newer(path: Path, what: str, version: int, known: int) -> None:
    if version > known:
        raise InputError(f"{path} has {what} version {version}; this curate knows {known}. Upgrade curate.")
