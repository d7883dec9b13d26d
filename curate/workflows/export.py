"""`curate export`: writing a manifest's masks in another format, or as a training set."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from curate import __version__
from curate.decisions.cohort import REVIEW
from curate.decisions.rulings import State
from curate.errors import InputError, UsageError
from curate.execution.options import ExecutionOptions
from curate.exporting.labels import Labels
from curate.exporting.masks import OutputMask, Style, any_overlap, write_masks
from curate.exporting.names import file_names
from curate.exporting.training.options import NNUNET, TRAINING_FORMATS, TrainingOptions
from curate.formats import format_named
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows, Row
from curate.manifest.schema import Manifest
from curate.model import Case
from curate.results import written
from curate.results.job import Job, Step, Work, folder_notes, open_job
from curate.results.lasting import lasting_labels
from curate.results.outcome import Outcome, failures
from curate.results.receipts import is_stale
from curate.results.reviewed import only_reviewed, refuse_outdated
from curate.text import counted, listed
from curate.workflows.cohorts import ManifestSource, cases_of
from curate.workflows.training_set import TrainingSet, stray_images

EXPORTED = "exported.parquet"


def export(
    manifest: ManifestSource,
    output: Path,
    style: Style,
    training: TrainingOptions,
    execution: ExecutionOptions,
    force: bool = False,
    reviewed: bool = False,
) -> Outcome:
    """Write a manifest's masks into the folder `output`, in another format or as a training set."""
    listed_cases = cases_of(manifest)
    if isinstance(manifest, Path):
        refuse_outdated(manifest, listed_cases)
    stale = {case.name for case in listed_cases if any(map(is_stale, case.rows))}
    cases = [case for case in listed_cases if case.name not in stale]
    if not cases:
        raise InputError("Every mask of this consensus is stale. Mend the cases that failed, and fuse them again.")
    remarks = [f"Left out {counted(len(stale), 'case')} whose masks are stale: {listed(stale, 20)}."] if stale else []
    if reviewed:
        states = _states(cases)
        # A structure that is left out of a training label would be learnt as background.
        cases = only_reviewed(cases, whole_cases=style.format in TRAINING_FORMATS)
        if left_out := states - _states(cases):
            kinds = ", ".join(f"{count:,} {state}" for state, count in left_out.items())
            remarks.append(f"--reviewed left out {counted(left_out.total(), 'mask')}: {kinds}.")
    _check_format(style, training, cases)
    training_set = TrainingSet.of(cases, style, training, force) if style.format in TRAINING_FORMATS else None
    with open_job(output, execution, cases, force=force) as job:
        step, indexes, notes = training_set.export(job) if training_set else _export_masks(job, cases, style)
        notes += job.store.withdraw("export", keep=step.files)
        notes += job.store.withdraw("export-index", keep=indexes)
        if style.format == NNUNET:
            notes += stray_images(job.store.folder, step)
        notes += folder_notes(job.store)
    return Outcome(job.store.folder, len(cases), step.computed, failures(step.failed), (*notes, *remarks))


def _states(cases: Sequence[CaseRows]) -> Counter[str]:
    return Counter(row.extra.get(REVIEW, State.OPEN) for case in cases for row in case.rows)


def _check_format(style: Style, training: TrainingOptions, cases: Sequence[CaseRows]) -> None:
    """Refuse what cannot be exported, before any folder is made."""
    if style.format not in TRAINING_FORMATS and replace(training, seed=0) != TrainingOptions():
        raise UsageError(
            "--channels, --labels, --absent, --not-annotated, --hold-out, --rater-labels and --probabilities are for "
            "training sets. Leave them out, or pass `--format nnunet` or `--format monai`."
        )
    if style.format and style.format not in TRAINING_FORMATS:
        try:
            format_named(style.format, "write")
        except UsageError as error:
            raise UsageError(f"{error} For a training set: {', '.join(TRAINING_FORMATS)}.") from error
    style.check_priority(row.structure.name for case in cases for row in case.rows)
    if any(row.role.is_pooled for case in cases for row in case.rows):
        raise UsageError("Pooled votes are nobody's masks. Run `curate fuse`, and export its consensus.parquet.")


def _first_overlapping(job: Job, cases: Sequence[CaseRows], style: Style) -> str | None:
    """Return a case in which a label map could not hold the segments of a file, if there is one."""
    if style.split or style.priority:
        return None
    suspects = [case for case in cases if _shared_files(style, case)]
    works = [Work(case, partial(_has_overlap, style), (__version__, style)) for case in suspects]
    overlaps = job.step("overlaps", works, "Inspecting").values() if works else ()
    return next((case for case, has_overlap in overlaps if has_overlap), None)


def _shared_files(style: Style, case: CaseRows) -> list[list[Row]]:
    """Return the rows of each file whose several segments may overlap, and are to become one label map."""
    files: defaultdict[tuple[Path, str], list[Row]] = defaultdict(list)
    for row in case.rows:
        if "overlap" in format_named(row.mask.format).can and "overlap" not in style.format_for(row).can:
            files[row.mask.files[0], _author(row)].append(row)
    return [rows for rows in files.values() if len(rows) > 1]


def _has_overlap(style: Style, rows: CaseRows, stage: Path) -> bool:
    outputs = _outputs(load_case(rows), rows)
    for file_rows in _shared_files(style, rows):
        own = outputs[_author(file_rows[0])]
        if any_overlap(own[row.structure.name].mask for row in file_rows if row.structure.name in own):
            return True
    return False


def _export_masks(job: Job, cases: Sequence[CaseRows], style: Style) -> tuple[Step, list[str], list[str]]:
    """Write each case's masks, and list them in exported.parquet. Return the same as `TrainingSet.export`."""
    notes = []
    # All cases get one layout, so the overlaps must be known before any is written.
    if overlapping := _first_overlapping(job, cases, style):
        style = replace(style, split=True)
        notes.append(
            f"Structures overlap in case {overlapping}, so each has a file of its own. --priority makes one label map."
        )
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
    return step, [EXPORTED], notes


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
    return [
        written.to_record(row, stage)
        for author, own in _outputs(case, rows).items()
        for row in write_masks(list(own.values()), case.grid, stage / folders[author], style, labels)
    ]


def _outputs(case: Case, rows: CaseRows) -> dict[str, dict[str, OutputMask]]:
    """Return each author's masks by structure, whatever their role."""
    outputs: defaultdict[str, dict[str, OutputMask]] = defaultdict(dict)
    for row in rows.rows:
        if row.role.is_gold:
            outputs[_author(row)][row.structure.name] = OutputMask(row, case.references[row.structure.name])
            continue
        for annotation in case.annotations if row.role.votes else case.others.get(row.role, ()):
            if (annotation.structure, annotation.rater, annotation.read) == (row.structure.name, row.rater, row.read):
                output = OutputMask(row, annotation.mask, annotation.annotated_slices, instances=annotation.instances)
                outputs[_author(row)][output.name] = output
    return outputs
