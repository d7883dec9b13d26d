"""A cohort's model: fitted once, kept with the output as a file of plain arrays, and used again."""

import shutil
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from curate.errors import InputError
from curate.execution.store import HISTORY, Store
from curate.files import STATE, atomic
from curate.fusion.cohort import TRAINING_CASES, fit_cohort, training_cases
from curate.fusion.engine import Engine
from curate.fusion.method import Arrays, method_named
from curate.manifest.row import CaseRows
from curate.model import Case
from curate.results import fingerprints
from curate.results.adoption import adopted_model
from curate.results.job import Job
from curate.results.options import FuseOptions
from curate.results.receipts import MODEL, Receipt
from curate.settled import Settled
from curate.text import counted, listed

FORMAT_VERSION = 1

_NOT_FITTED = "not fitted yet"
"""Stands for the digest of a model that a dry run does not fit."""
_OUTGROWN = 2
"""A cohort has outgrown its model when this many times as many cases could be learnt from."""


class KeptModel(TypedDict):
    """The model that a folder has settled on for one method and its options."""

    digest: str
    cases: int | None
    """The number of cases that it learnt from. It is unknown for a model that the user gave."""
    structures: list[str]
    learnt_from: list[str]
    """The digests of those cases' inputs."""


@dataclass(frozen=True)
class ChosenModel:
    arrays: Arrays
    digest: str | None
    notes: tuple[str, ...] = ()


def choose_model(
    job: Job,
    cases: Sequence[CaseRows],
    receipts: Mapping[str, Receipt],
    settled: Settled,
    engine: Engine,
    load: Callable[[CaseRows], Case],
    options: FuseOptions,
) -> ChosenModel:
    """Return the model that the user gave, or else the one that was kept, or else a new one.

    When the run goes ahead, it becomes the folder's model.npz.
    """
    store = job.store
    if not engine.method.learns:
        store.postpone(partial(_replace_model, store, None))
        return ChosenModel({}, None)
    if MODEL not in store.ledger.files_of("model") and not _is_own(store, options.model):
        store.claim([MODEL])
    recipe = fingerprints.fingerprint(options.of_fusion())
    kept: KeptModel | None = settled.topic("models").get(recipe) or _adopted(receipts, options)
    usable = [case for case in cases if not case.is_test and not any(row.problem for row in case.rows)]

    # A scheduled command may name the folder's own model before there is one, and deleting that asks for a new one.
    given = options.model
    asks_for_new = options.decide_anew
    if given and _is_own(store, given) and (asks_for_new or not given.exists()):
        given, asks_for_new = None, True
    file = given
    if file is None and kept and not asks_for_new:
        file = _kept_file(store, kept["digest"], options.method)

    notes = []
    if file is not None:
        arrays = load_model(file, options.method)
        digest = fingerprints.of_model(arrays)
        if kept is None or kept["digest"] != digest:
            kept = KeptModel(digest=digest, cases=None, structures=[], learnt_from=[])
        notes += _outgrown(kept, usable, [case for case in cases if case.is_test])
    elif options.dry_run:
        return ChosenModel({}, _NOT_FITTED, (f"A model would be fitted on {counted(len(usable), 'case')}.",))
    else:
        training = training_cases(usable, _of_inputs)
        arrays = fit_cohort(engine, training, load, job.run)
        digest = fingerprints.of_model(arrays)
        if kept and not asks_for_new and digest != kept["digest"]:
            _refuse_if_in_use(store, kept["digest"], receipts)
        kept = KeptModel(
            digest=digest,
            cases=len(training),
            structures=sorted(_structures(usable)),
            learnt_from=sorted(map(_of_inputs, training)),
        )
        file = store.new_stage() / MODEL
        file.parent.mkdir(parents=True)
        save_model(arrays, options.method, file)
        if options.model and not options.decide_anew:
            notes.append(f"There was no {options.model} yet, so it was fitted on these cases.")
    settled.topic("models")[recipe] = kept
    store.postpone(partial(_replace_model, store, file, digest))
    return ChosenModel(arrays, digest, tuple(notes))


def _is_own(store: Store, path: Path | None) -> bool:
    return path is not None and path.resolve() == store.folder / MODEL


def _adopted(receipts: Mapping[str, Receipt], options: FuseOptions) -> KeptModel | None:
    digest = adopted_model(receipts, options)
    if digest is None:
        return None
    structures = {record["structure"]["name"] for receipt in receipts.values() for record, _ in receipt.fused["rows"]}
    return KeptModel(
        digest=digest, cases=min(len(receipts), TRAINING_CASES), structures=sorted(structures), learnt_from=[]
    )


def _spare(store: Store, digest: str) -> Path:
    """Return the place of a model's spare copy, which outlasts a change of method or damage to model.npz."""
    return store.folder / STATE / "models" / f"{digest}.npz"


def _kept_file(store: Store, digest: str, method: str) -> Path | None:
    """Return a file that holds the model with this digest, if the folder has any."""
    in_history = [store.folder / name for name in store.ledger.files_of(HISTORY) if name.endswith(f"/{MODEL}")]
    for file in (_spare(store, digest), store.folder / MODEL, *in_history):
        with suppress(InputError):
            if fingerprints.of_model(load_model(file, method)) == digest:
                return file
    return None


def _refuse_if_in_use(store: Store, digest: str, receipts: Mapping[str, Receipt]) -> None:
    if any(receipt.choices["model"] == digest for receipt in receipts.values()):
        raise InputError(
            f"{store.folder / MODEL}, with which the masks in this folder were fused, is missing or damaged. "
            "Restore it, or pass --decide-anew to fit a new model and fuse every case again."
        )


def _replace_model(store: Store, file: Path | None, digest: str = "") -> None:
    """Make a file the folder's model.npz, or leave the folder without one. The earlier model goes to the history."""
    if file is None:
        store.withdraw("model")
        return
    with atomic(_spare(store, digest)) as partial_copy:
        shutil.copyfile(file, partial_copy)
    if not _is_own(store, file):
        store.set_aside("model")
    with store.writing("model") as stage:
        shutil.copyfile(_spare(store, digest), stage / MODEL)


def _of_inputs(case: CaseRows) -> str:
    return fingerprints.fingerprint(fingerprints.inputs_of(case))


def _structures(cases: Sequence[CaseRows]) -> set[str]:
    return {row.structure.name for case in cases for row in case.rows if row.role.votes}


def _outgrown(kept: KeptModel, cases: Sequence[CaseRows], held_out: Sequence[CaseRows]) -> list[str]:
    """Return a note that suggests a new model, if one would have much more to learn from, or must learn from less."""
    if kept["cases"] is None:
        return []
    unknown = _structures(cases) - set(kept["structures"])
    leaked = [case.name for case in held_out if _of_inputs(case) in kept["learnt_from"]]
    if leaked:
        finding = f"The model learnt from cases that are now held out for testing: {listed(leaked)}."
    elif min(len(cases), TRAINING_CASES) >= _OUTGROWN * max(kept["cases"], 1):
        finding = f"The model was fitted on {counted(kept['cases'], 'case')}, and there are now {len(cases):,}."
    elif unknown:
        finding = f"The model was fitted before the cohort had {listed(unknown)}."
    else:
        return []
    return [f"{finding} Pass --decide-anew to fit it again, which changes the issued masks."]


def save_model(model: Arrays, method: str, path: Path) -> None:
    header = {"_format_version": FORMAT_VERSION, "_method": method, "_method_version": method_named(method).version}
    arrays: dict[str, Any] = {**header, **model}
    np.savez_compressed(path, **arrays)


def load_model(path: Path, method: str) -> Arrays:
    """Return the arrays of a model that this or an earlier version of the method fitted."""
    try:
        # The file is opened here, since numpy leaves its own open if the archive is damaged.
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
            arrays = dict(stored)
        _refuse_newer(path, "format", int(arrays.pop("_format_version")), FORMAT_VERSION)
        made_by = str(arrays.pop("_method"))
        if made_by != method:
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
