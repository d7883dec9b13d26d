"""`curate export --format nnunet`: writing a cohort as a training set."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from curate import __version__
from curate.errors import ExportError, UsageError
from curate.exporting import nnunet
from curate.exporting.labels import Labels
from curate.exporting.masks import Style
from curate.exporting.names import file_names
from curate.manifest.loading import load_case
from curate.manifest.row import CaseRows
from curate.model import Role
from curate.results.job import Job, Step, Work

DATASET = "dataset.json"


def check_training_set(style: Style, cases: Sequence[CaseRows]) -> None:
    """Refuse a cohort that does not give one label map for each case."""
    if style.split:
        raise UsageError("A training set has one label map a case. Leave out --split.")
    for case in cases:
        masks = {(row.structure.name, row.rater, row.read) for row in _labelling_rows(case).rows}
        if len(masks) > len({structure for structure, _, _ in masks}):
            raise UsageError(
                f"A training set has one mask a structure, but case {case.name} has several raters'. "
                "Run `curate fuse`, and export its consensus.parquet."
            )


def export_training_set(job: Job, cases: Sequence[CaseRows], style: Style) -> tuple[Step, list[str]]:
    """Write the images, the label maps and dataset.json. Return what became of each case, and notes.

    The cases are read twice, since the label values depend on how the structures overlap in all of them.
    """
    job.store.claim([DATASET])
    cases = [_labelling_rows(case) for case in cases]
    settings = (__version__, style.priority)
    surveys = job.step("survey", [Work(case, partial(_survey_case, style), settings) for case in cases], "Surveying")
    cases = [case for case in cases if case.name in surveys.done]
    numbers = Labels.of(row for case in cases for row in case.rows).numbers
    scheme = nnunet.Scheme.of(surveys.values(), numbers, style.priority)

    names = file_names(case.name for case in cases)
    works = [
        Work(case, partial(_write_case, scheme, names[case.name]), (settings, scheme, names[case.name]))
        for case in cases
    ]
    step = job.step("export", works, "Exporting", index="export-index")
    step.failed |= surveys.failed
    if not step.done:
        raise ExportError(f"No case could be exported. The first: {next(iter(step.failed.values()))}")
    dataset = scheme.dataset([value for _, value in step.values()])
    with job.store.writing("export-index") as stage:
        (stage / DATASET).write_text(json.dumps(dataset, indent=2) + "\n")

    complete = Counter(name for case, found in surveys.values() if case in step.done for name in found["complete"])
    lacking = {name: len(step.done) - complete[name] for name in scheme.values if complete[name] < len(step.done)}
    return step, list(_notes(job.store.folder, dataset, lacking))


def stray_images(folder: Path, step: Step) -> Iterator[str]:
    """Yield a note on each image in the folder that this export did not write."""
    for path in sorted(folder.glob("imagesTr/*.nii.gz")):
        name = path.relative_to(folder).as_posix()
        if name not in step.files:
            yield f"{name} is no part of this dataset, and nnU-Net will refuse the folder until it is moved away."


def _labelling_rows(case: CaseRows) -> CaseRows:
    """Return the rows that become the case's labels. Gold masks do so only if it has no others."""
    usable = [row for row in case.rows if row.role.is_truth]
    voting = tuple(row for row in usable if row.role.votes)
    return replace(case, rows=voting or tuple(replace(row, role=Role.RATER) for row in usable))


def _survey_case(style: Style, rows: CaseRows, stage: Path) -> Any:
    return nnunet.survey(load_case(rows), style.priority)


def _write_case(scheme: nnunet.Scheme, name: str, rows: CaseRows, stage: Path) -> Any:
    assert rows.image, "The survey fails a case without an image."
    return scheme.write_case(load_case(rows), rows.image, stage, name)


def _notes(folder: Path, dataset: Mapping[str, Any], lacking: Mapping[str, int]) -> Iterator[str]:
    """Yield the notes on a dataset. `lacking` counts, for each structure, the cases that do not annotate it fully."""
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
