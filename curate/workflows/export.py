"""`curate export`: writing a manifest's masks in another format, or as a training set."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from curate import __version__
from curate.errors import InputError, UsageError
from curate.execution.options import ExecutionOptions
from curate.exporting.labels import Labels
from curate.exporting.masks import NNUNET, OutputMask, Style, write_masks
from curate.exporting.names import file_names
from curate.formats import format_named
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.results import written
from curate.results.job import Job, Step, Work, folder_notes, open_job
from curate.results.lasting import lasting_labels
from curate.results.outcome import Outcome, failures
from curate.results.receipts import is_stale
from curate.results.reviewed import refuse_outdated
from curate.text import counted, listed
from curate.workflows.cohorts import ManifestSource, cases_of
from curate.workflows.training_set import DATASET, check_training_set, export_training_set, stray_images

EXPORTED = "exported.parquet"


def export(
    manifest: ManifestSource, output: Path, style: Style, execution: ExecutionOptions, force: bool = False
) -> Outcome:
    """Write a manifest's masks into the folder `output`, in another format or as a training set."""
    listed_cases = cases_of(manifest)
    if isinstance(manifest, Path):
        refuse_outdated(manifest, listed_cases)
    stale = {case.name for case in listed_cases if any(map(is_stale, case.rows))}
    cases = [case for case in listed_cases if case.name not in stale]
    if not cases:
        raise InputError("Every mask of this consensus is stale. Mend the cases that failed, and fuse them again.")
    _check_format(style, cases)
    with open_job(output, execution, cases, force=force) as job:
        outcome = _export_into(job, cases, style)
        notes = [*outcome.notes, *folder_notes(job.store)]
    if stale:
        notes.append(f"Left out {counted(len(stale), 'case')} whose masks are stale: {listed(stale, 20)}.")
    return replace(outcome, notes=tuple(notes))


def _check_format(style: Style, cases: Sequence[CaseRows]) -> None:
    """Refuse what cannot be exported, before any folder is made."""
    if style.format and style.format != NNUNET:
        try:
            format_named(style.format, "write")
        except UsageError as error:
            raise UsageError(f"{error} For a training set: {NNUNET}.") from error
    style.check_priority(row.structure.name for case in cases for row in case.rows)
    if any(row.role.is_pooled for case in cases for row in case.rows):
        raise UsageError("Pooled votes are nobody's masks. Run `curate fuse`, and export its consensus.parquet.")
    if style.format == NNUNET:
        check_training_set(style, cases)


def _export_into(job: Job, cases: Sequence[CaseRows], style: Style) -> Outcome:
    if style.format == NNUNET:
        step, notes = export_training_set(job, cases, style)
        index = DATASET
    else:
        step, notes = _export_masks(job, cases, style), []
        index = EXPORTED
    notes += job.store.withdraw("export", keep=step.files)
    notes += job.store.withdraw("export-index", keep=[index])
    if style.format == NNUNET:
        notes += stray_images(job.store.folder, step)
    return Outcome(job.store.folder, len(cases), step.computed, failures(step.failed), tuple(notes))


def _export_masks(job: Job, cases: Sequence[CaseRows], style: Style) -> Step:
    """Write each case's masks, and list them in exported.parquet with the columns that they had."""
    job.store.claim([EXPORTED])
    labels = lasting_labels(job.store, "export", cases)
    names = file_names(case.name for case in cases)
    works = []
    for case in cases:
        folders = _folders(case, names[case.name])
        settings = (__version__, style, folders, labels.affecting(case.rows, style.gathers(case.rows)))
        works.append(Work(case, partial(_export_case, style, labels, folders), settings))
    step = job.step("export", works, "Exporting", index="export-index")

    by_name = {case.name: case for case in cases}
    exported = []
    for name, records in step.values():
        extras = {(row.structure.name, row.rater, row.read): row.extra for row in by_name[name].rows}
        for record in records:
            extra = extras[record["structure"]["name"], record["rater"], record["read"]]
            # The probability maps are not exported, so their paths would lead nowhere.
            kept = {key: cell for key, cell in extra.items() if key != "probability_path"}
            exported.append(written.from_record(record, by_name[name], job.store.folder, kept))
    with job.store.writing("export-index") as stage:
        Manifest(exported).write(stage / EXPORTED, home=job.store.folder)
    return step


def _author(row: Row) -> str:
    """Return the name under which a row's mask is filed. Masks that do not vote are filed under their role."""
    if row.role.votes:
        author = "rater reference" if row.rater == "reference" else row.rater
    else:
        author = "reference" if row.role.is_gold else f"{row.role} {row.rater}"
    return author if row.read == "1" else f"{author} read {row.read}"


def _folders(case: CaseRows, case_folder: str) -> dict[str, str]:
    """Return each author's folder. A consensus is its case's only mask, and lies directly in the case's folder."""
    folders = {author: f"{case_folder}/{name}" for author, name in file_names(map(_author, case.rows)).items()}
    if "consensus" in folders:
        folders["consensus"] = case_folder
    return folders


def _export_case(
    style: Style, labels: Labels, folders: dict[str, str], rows: CaseRows, stage: Path
) -> list[written.WrittenMask]:
    case = load_case(rows)
    outputs: defaultdict[str, dict[str, OutputMask]] = defaultdict(dict)
    for row in rows.rows:
        if row.role.is_gold:
            outputs[_author(row)][row.structure.name] = OutputMask(row, case.references[row.structure.name])
            continue
        for annotation in case.annotations if row.role.votes else case.others.get(row.role, ()):
            if (annotation.structure, annotation.rater, annotation.read) == (row.structure.name, row.rater, row.read):
                output = OutputMask(row, annotation.mask, annotation.annotated_slices)
                outputs[_author(row)][output.name] = output
    return [
        written.to_record(row, stage)
        for author, own in outputs.items()
        for row in write_masks(list(own.values()), case.grid, stage / folders[author], style, labels)
    ]
