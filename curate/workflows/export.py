"""Exporting a manifest's masks to another format, or as a training set."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from curate import __version__
from curate.errors import ExportError, UsageError
from curate.execution.options import ExecutionOptions
from curate.exporting import nnunet
from curate.exporting.labels import Labels
from curate.exporting.masks import NNUNET, Piece, Style, write_masks
from curate.exporting.names import file_names
from curate.formats import format_named
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.model import Role
from curate.results import written
from curate.results.job import Job, Step, Work, open_job
from curate.results.numbering import lasting_labels
from curate.results.outcome import Outcome, failures
from curate.workflows.cohorts import ManifestSource, cases_of

EXPORTED = "exported.parquet"


def export(manifest: ManifestSource, output: Path, style: Style, execution: ExecutionOptions) -> Outcome:
    """Write a manifest's masks into the folder `output`, in another format or as a training set."""
    cases = cases_of(manifest)
    _check_format(style, cases)
    with open_job(output, execution, cases) as job:
        return _export_into(job, cases, style)


def _check_format(style: Style, cases: Sequence[CaseRows]) -> None:
    """Refuse, before any folder is made, what cannot be exported."""
    if style.format and style.format != NNUNET:
        try:
            format_named(style.format, "write")
        except UsageError as error:
            raise UsageError(f"{error} For a training set: {NNUNET}.") from error
    if style.format == NNUNET and style.split:
        raise UsageError("A training set has one label map a case. Leave out --split.")
    style.check_priority(row.structure.name for case in cases for row in case.rows)
    for case in cases:
        if any(row.role == Role.POOLED for row in case.rows):
            raise UsageError("Pooled votes are nobody's masks. Run `curate fuse`, and export its consensus.parquet.")
        drawn = {(row.structure.name, row.rater, row.read) for row in _truth(case).rows}
        if style.format == NNUNET and len(drawn) > len({structure for structure, *_ in drawn}):
            raise UsageError(
                f"A training set has one mask a structure, but case {case.name} has several raters'. "
                "Run `curate fuse`, and export its consensus.parquet."
            )


def _export_into(job: Job, cases: Sequence[CaseRows], style: Style) -> Outcome:
    step, index, notes = (_training_set if style.format == NNUNET else _masks)(job, cases, style)
    notes += job.store.withdraw("export", keep=step.files) + job.store.withdraw("export-index", keep=[index])
    notes += _strays(job.store.folder, step) if style.format == NNUNET else ()
    return Outcome(job.store.folder, len(cases), step.computed, failures(step.failed), tuple(notes))


def _masks(job: Job, cases: Sequence[CaseRows], style: Style) -> tuple[Step, str, list[str]]:
    job.store.claim([EXPORTED])
    labels, names = lasting_labels(job.store, "export", cases), file_names(case.name for case in cases)
    works = []
    for case in cases:
        folders = _folders(case, names[case.name])
        settings = (__version__, style, folders, labels.affecting(case.rows, style.gathers(case.rows)))
        works.append(Work(case, partial(_export_case, style, labels, folders), settings))
    step = job.step("export", works, "Exporting", index="export-index")
    by_name, exported = {case.name: case for case in cases}, []
    for name, records in step.values():
        extras = {(row.structure.name, row.rater, row.read): row.extra for row in by_name[name].rows}
        for record in records:
            extra = extras[record["structure"]["name"], record["rater"], record["read"]]
            kept = {key: cell for key, cell in extra.items() if key != "probability_path"}
            exported.append(written.from_record(record, by_name[name], job.store.folder, kept))
    with job.store.writing("export-index") as stage:
        Manifest(exported).write(stage / EXPORTED, home=job.store.folder)
    return step, EXPORTED, []


def _author(row: Row) -> str:
    author = "reference" if row.role == Role.REFERENCE else "rater reference" if row.rater == "reference" else row.rater
    return author if row.read == "1" else f"{author} read {row.read}"


def _folders(case: CaseRows, name: str) -> dict[str, str]:
    authors = file_names(map(_author, case.rows))
    return {author: name if author == "consensus" else f"{name}/{folder}" for author, folder in authors.items()}


def _export_case(style: Style, labels: Labels, folders: dict[str, str], rows: CaseRows, stage: Path) -> list[Any]:
    case = load_case(rows)
    annotations = {(note.structure, note.rater, note.read): note for note in case.annotations}
    pieces: defaultdict[str, dict[str, Piece]] = defaultdict(dict)
    for row in rows.rows:
        structure = row.structure.name
        if row.role == Role.REFERENCE:
            pieces[_author(row)][structure] = Piece(row, case.references[structure])
        elif note := annotations.get((structure, row.rater, row.read)):
            pieces[_author(row)][structure] = Piece(row, note.mask, note.annotated_slices)
    return [
        written.to_record(row, stage)
        for author, own in pieces.items()
        for row in write_masks(list(own.values()), case.grid, stage / folders[author], style, labels)
    ]


def _training_set(job: Job, cases: Sequence[CaseRows], style: Style) -> tuple[Step, str, list[str]]:
    job.store.claim(["dataset.json"])
    cases = [_truth(case) for case in cases]
    settings = (__version__, style.priority)
    surveys = job.step("survey", [Work(case, partial(_survey, style), settings) for case in cases], "Surveying")
    cases = [case for case in cases if case.name in surveys.done]
    numbers = Labels.of(row for case in cases for row in case.rows).numbers
    scheme = nnunet.Scheme.of(surveys.values(), numbers, style.priority)
    names = file_names(case.name for case in cases)
    works = [
        Work(case, partial(_training_case, scheme, names[case.name]), (settings, scheme, names[case.name]))
        for case in cases
    ]
    step = job.step("export", works, "Exporting", index="export-index")
    step.failed |= surveys.failed
    if not step.done:
        raise ExportError(f"No case could be exported. The first: {next(iter(step.failed.values()))}")
    dataset = scheme.dataset([value for _, value in step.values()])
    with job.store.writing("export-index") as stage:
        (stage / "dataset.json").write_text(json.dumps(dataset, indent=2) + "\n")
    complete = Counter(name for case, found in surveys.values() if case in step.done for name in found["complete"])
    lacking = {name: count for name in scheme.values if (count := len(step.done) - complete[name])}
    return step, "dataset.json", list(_dataset_notes(job.store.folder, dataset, lacking))


def _dataset_notes(folder: Path, dataset: dict[str, Any], lacking: dict[str, int]) -> Iterator[str]:
    yield f"Labels: {json.dumps(dataset['labels'], ensure_ascii=False)}."
    yield f"Channels: {', '.join(dataset['channel_names'].values())}."
    if dataset["channel_names"] == {"0": "image"}:
        yield 'Not every image holds air in Hounsfield units. If all are CT, name the channel "CT" in dataset.json.'
    if lacking:
        counts = ", ".join(f"{name} in {count}" for name, count in lacking.items())
        yield (
            f"Not annotated, wholly or on some slices: {counts} of {dataset['numTraining']} cases. The voxels that "
            "these could occupy are labelled 'ignore'. To train without a structure, drop it in a --config."
        )
    if not re.fullmatch(r"Dataset\d{3}_.+", folder.name):
        yield "nnU-Net looks for a folder such as Dataset001_Liver in $nnUNet_raw. Rename this one, or export there."


def _strays(folder: Path, step: Step) -> Iterator[str]:
    for path in sorted(folder.glob("imagesTr/*.nii.gz")):
        if (name := path.relative_to(folder).as_posix()) not in step.files:
            yield f"{name} is no part of this dataset, and nnU-Net will refuse the folder until it is moved away."


def _truth(case: CaseRows) -> CaseRows:
    """A training set takes a case's gold masks only if it has no others."""
    rows = tuple(row for row in case.rows if row.role.votes)
    return replace(case, rows=rows or tuple(replace(row, role=Role.RATER) for row in case.rows))


def _survey(style: Style, rows: CaseRows, _: Path) -> Any:
    return nnunet.survey(load_case(rows), style.priority)


def _training_case(scheme: nnunet.Scheme, name: str, rows: CaseRows, stage: Path) -> Any:
    assert rows.image
    return scheme.write_case(load_case(rows), rows.image, stage, name)
