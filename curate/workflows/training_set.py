"""`curate export` with the format nnunet or monai: writing a cohort as a training set."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from curate import __version__
from curate.errors import ExportError, UsageError
from curate.exporting.masks import Style
from curate.exporting.names import file_names
from curate.exporting.training import listings
from curate.exporting.training.case import CaseWriter, InspectedCase, WrittenCase, inspect_case
from curate.exporting.training.channels import chosen_channels
from curate.exporting.training.options import NNUNET, TrainingOptions
from curate.exporting.training.partition import Partition
from curate.exporting.training.probabilities import COLUMN, probability_source
from curate.exporting.training.rows import labelling_rows, raters_values, with_absences_settled
from curate.exporting.training.scheme import LabelScheme, fixed_values
from curate.manifest.patients import FOLDS
from curate.manifest.row import CaseRows
from curate.manifest.schema import Manifest
from curate.manifest.splits import Split
from curate.results import fingerprints
from curate.results.job import Job, Step, Work
from curate.text import counted, listed
from curate.workflows.cohorts import read_manifest

DATASET = "dataset.json"
SPLITS = "splits_final.json"


@dataclass(frozen=True)
class TrainingSet:
    """A cohort that was found fit to become a training set, with the user's choices."""

    cases: Sequence[CaseRows]
    """The rows that become each case's labels."""
    style: Style
    options: TrainingOptions
    fixed_values: Mapping[str, int]
    partition: Partition
    raters: Mapping[str, CaseRows]
    """The raters' own masks of each case, if they are to be written too."""

    @staticmethod
    def of(cases: Sequence[CaseRows], style: Style, options: TrainingOptions, force: bool) -> TrainingSet:
        """Return the training set of these cases. Whatever the rows alone show to be wrong is refused here."""
        if style.split:
            raise UsageError("A training set has one label map a case. Leave out --split.")
        if style.format == NNUNET and (options.rater_labels or options.probabilities):
            raise UsageError("nnU-Net trains on one label map a case. For soft labels, use `--format monai`.")
        cases = with_absences_settled(labelling_rows(cases), options.absent, options.not_annotated)
        rows = [row for case in cases for row in case.rows]
        if options.probabilities and not any(row.extra.get(COLUMN) for row in rows):
            raise UsageError("This manifest has no probability maps. Fuse with --probabilities, and export again.")
        structures = {row.structure.name for row in rows}
        return TrainingSet(
            cases=cases,
            style=style,
            options=options,
            fixed_values=fixed_values(options.labels, structures, consecutive=style.format == NNUNET),
            partition=Partition.of(cases, options.hold_out, options.seed, force),
            raters=_raters(options.rater_labels, cases) if options.rater_labels else {},
        )

    def export(self, job: Job) -> tuple[Step, list[str], list[str]]:
        """Write it. Return what became of each case, the names of the files that list them, and notes.

        The masks are read twice, since the label values depend on how the structures overlap in all cases.
        """
        job.store.claim([DATASET, SPLITS] if self.style.format == NNUNET else [DATASET])
        priority = self.style.priority
        works = [Work(case, partial(inspect_case, priority), (__version__, priority)) for case in self.cases]
        inspection = job.step("inspection", works, "Inspecting")
        _check_any_done(inspection)
        inspected: dict[str, InspectedCase] = dict(inspection.values())
        cases = [case for case in self.cases if case.name in inspected]

        notes: list[str] = []
        writer = self._writer(cases, inspected, notes)
        names = file_names(case.name for case in cases)
        works = [self._work(writer, case, names[case.name]) for case in cases]
        step = job.step("export", works, "Exporting", index="export-index")
        _check_any_done(step)
        step.failed |= inspection.failed

        written: dict[str, WrittenCase] = dict(step.values())
        inspected = {name: inspected[name] for name in written}
        partition = self.partition.among(written)
        folds = partition.folds(self.options.seed)
        channels = listings.channel_table(written)
        folder = job.store.folder
        contents: dict[str, Any] = {}
        if self.style.format == NNUNET:
            training = {case: names[case] for case in written if partition.splits[case] is not Split.TEST}
            reader = listings.nnunet_reader(inspected.values(), writer.keeps_orientation)
            contents[DATASET] = listings.nnunet_dataset(writer.scheme, channels, len(training), reader)
            if folds:
                contents[SPLITS] = listings.nnunet_splits(training, folds)
        else:
            contents[DATASET] = listings.decathlon_datalist(
                folder.name, writer.scheme, channels, written, partition.splits, folds
            )
        with job.store.writing("export-index") as stage:
            for name, content in contents.items():
                (stage / name).write_text(json.dumps(content, indent=2) + "\n")

        notes += _on_content(contents[DATASET]["labels"], channels, writer.scheme, inspected)
        notes += partition.notes(folds)
        if self.options.hold_out and any(row.role.is_fused for case in cases for row in case.rows):
            notes.append(
                "If the method that fused these labels has a model, it learned from the test cases too. To keep them "
                "out of it, give --hold-out to `curate run` or `curate ingest` instead."
            )
        if self.style.format == NNUNET:
            notes += _on_nnunet(folder, len(folds))
        return step, list(contents), notes

    def _writer(
        self, cases: Sequence[CaseRows], inspected: Mapping[str, InspectedCase], notes: list[str]
    ) -> CaseWriter:
        relations = {name: found["relations"] for name, found in inspected.items()}
        channels = {name: found["channels"] for name, found in inspected.items()}
        are_flat = all(found["is_flat"] for found in inspected.values())
        are_stored_alike = len({tuple(found["axes"]) for found in inspected.values()}) == 1
        return CaseWriter(
            scheme=LabelScheme.of(relations, raters_values(cases), self.fixed_values, self.style.priority),
            channels=chosen_channels(channels, self.options.channels, notes),
            # A reader that turns volumes upright would stand single slices on different edges.
            keeps_orientation=not are_flat or are_stored_alike,
            thickens_slices=are_flat and self.style.format == NNUNET,
            probabilities=self.options.probabilities,
        )

    def _work(self, writer: CaseWriter, case: CaseRows, name: str) -> Work:
        is_test = self.partition.splits[case.name] is Split.TEST
        raters = self.raters.get(case.name)
        settings: list[object] = [__version__, writer, name, is_test]
        if raters:
            settings += [fingerprints.of_case(raters), [row.extra.get("raters") for row in case.rows]]
        if writer.probabilities:
            maps = filter(None, map(probability_source, case.rows))
            settings.append(fingerprints.of_files(file for source in maps for file in source.files))
        return Work(case, partial(writer, name, is_test, raters), settings)


def stray_images(folder: Path, step: Step) -> Iterator[str]:
    """Yield a note on each training image in the folder that this export did not write."""
    for path in sorted(folder.glob("imagesTr/*.nii.gz")):
        name = path.relative_to(folder).as_posix()
        if name not in step.files:
            yield f"{name} is no part of this dataset, and nnU-Net will refuse the folder until it is moved away."


def _raters(path: Path, cases: Sequence[CaseRows]) -> dict[str, CaseRows]:
    """Return the raters' rows of each case from the manifest at `path`."""
    rows = [row for row in read_manifest(path).rows if row.role.is_rater]
    raters = {case.name: case for case in Manifest(rows).cases()}
    lacking = [case.name for case in cases if case.name not in raters]
    if lacking:
        raise UsageError(
            f"{path} has no rater's mask of {listed(lacking)}. Give --rater-labels the manifest that was fused."
        )
    return raters


def _check_any_done(step: Step) -> None:
    if not step.done:
        cause = next(iter(step.failed.values()), "no mask may be a training label.")
        raise ExportError(f"No case could be exported. The first: {cause}")


def _on_content(
    labels: Mapping[str, Any],
    channels: Sequence[Mapping[str, str]],
    scheme: LabelScheme,
    inspected: Mapping[str, InspectedCase],
) -> Iterator[str]:
    yield f"Labels: {json.dumps(labels, ensure_ascii=False)}."
    described = ", ".join(f"{channel['name']} ({channel['normalisation']})" for channel in channels)
    yield f"Channels, with their normalisation: {described}."
    if [channel["name"] for channel in channels] == ["image"]:
        yield 'Not every image holds air in Hounsfield units. If all are CT, name the channel "CT" in dataset.json.'
    complete = Counter(name for found in inspected.values() for name in found["relations"]["complete"])
    lacking = [
        f"{name} in {len(inspected) - complete[name]}" for name in scheme.values if complete[name] < len(inspected)
    ]
    if lacking:
        yield (
            f"Not annotated, wholly or on some slices: {', '.join(lacking)} of {len(inspected)} cases. The voxels that "
            "these could occupy are labelled 'ignore'. To train without a structure, drop it in a --config."
        )


def _on_nnunet(folder: Path, fold_count: int) -> Iterator[str]:
    if 0 < fold_count < FOLDS:
        yield (
            f"{SPLITS} has {counted(fold_count, 'fold')}. Train no higher one: for that, nnU-Net would split the cases "
            "at random, whoever their patients are."
        )
    if not re.fullmatch(r"Dataset\d{3}_.+", folder.name):
        yield "nnU-Net looks for a folder such as Dataset001_Liver in $nnUNet_raw. Rename this one, or export there."
