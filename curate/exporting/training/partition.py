"""Which cases of a training set are for training, for validation and for testing."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from curate.errors import ExportError, UsageError
from curate.manifest.patients import folds, held_out, image_patients, patients
from curate.manifest.row import CaseRows
from curate.manifest.splits import Split, split_named
from curate.text import counted, listed


@dataclass(frozen=True)
class Partition:
    splits: Mapping[str, Split]
    """What each case is for."""
    patients: Mapping[str, str]
    """For each case, a text that the cases of its patient share."""
    are_patients_stated: bool
    moved: Collection[str]
    """The training cases that became validation cases, since their patient has others there."""

    @staticmethod
    def of(cases: Sequence[CaseRows], hold_out: float | None, seed: int, force: bool) -> Partition:
        """Follow the `split` column, and add the share `hold_out` of the training patients to the test cases."""
        patient_of = patients(cases, image_patients(cases))
        splits = {case.name: _split(case) for case in cases}
        are_stated = all("patient" in case.columns for case in cases)
        if not force:
            _refuse_tested_patients([case.name for case in cases if "patient" in case.columns], splits, patient_of)
        moved = _with_validated_patient(splits, patient_of, are_stated)
        splits |= dict.fromkeys(moved, Split.VALIDATION)
        if hold_out is not None:
            training = {case: patient_of[case] for case, split in splits.items() if split is Split.TRAIN}
            splits |= dict.fromkeys(held_out(training, hold_out, seed), Split.TEST)
        return Partition(splits, patient_of, are_stated, moved).among(splits)

    def among(self, cases: Collection[str]) -> Partition:
        """Return the partition of these cases alone."""
        splits = {case: self.splits[case] for case in cases}
        if splits and Split.TRAIN not in splits.values():
            raise ExportError("No case is left for training. Check the `split` column.")
        return replace(self, splits=splits, patients={case: self.patients[case] for case in cases})

    def folds(self, seed: int) -> list[set[str]]:
        """Return the validation cases of each fold: those that the user named, or else every case in turn."""
        named = {case for case, split in self.splits.items() if split is Split.VALIDATION}
        if named:
            return [named]
        dealt = folds({case: self.patients[case] for case, split in self.splits.items() if split is Split.TRAIN}, seed)
        return dealt if len(dealt) > 1 else []

    def notes(self, folds: Sequence[Collection[str]]) -> Iterator[str]:
        """Yield what users should know of the partition, and of the patients that it rests on."""
        counts = Counter(self.splits.values())
        yield f"Cases: {', '.join(f'{counts[split]:,} {split}' for split in Split if counts[split])}."
        cases_of: defaultdict[str, list[str]] = defaultdict(list)
        for case, patient in self.patients.items():
            cases_of[patient].append(case)
        several = [cases for cases in cases_of.values() if len(cases) > 1]
        if several and not self.are_patients_stated:
            yield (
                f"By their names or headers, the cases are of {counted(len(cases_of), 'patient')}: "
                f"{listed(several[0], 3)} are one's, for example. A `patient` column overrides that."
            )
        divided = [cases for cases in several if len({self.splits[case] for case in cases}) > 1]
        if divided:
            yield (
                f"The `split` column divides the cases of {counted(len(divided), 'patient')}, such as "
                f"{listed(divided[0], 4)}. Scores on them will be too high."
            )
        if self.moved:
            yield f"Moved to validation, where their patients have other cases: {listed(self.moved)}."
        if not folds:
            yield "All training cases are one patient's, so no folds were made."


def _refuse_tested_patients(cases: Sequence[str], splits: Mapping[str, Split], patient_of: Mapping[str, str]) -> None:
    """Refuse a split that has a test case and another case of one patient among these."""
    tested = {patient_of[case]: case for case in cases if splits[case] is Split.TEST}
    for case in cases:
        if splits[case] is not Split.TEST and patient_of[case] in tested:
            raise UsageError(
                f"The {splits[case]} case {case} and the test case {tested[patient_of[case]]} are one patient's, so "
                "scores would be too high. Mend the column `split` or `patient`. If it is meant, pass --force."
            )


def _with_validated_patient(splits: Mapping[str, Split], patient_of: Mapping[str, str], are_stated: bool) -> list[str]:
    """Return the training cases whose patient also has a validation case."""
    validated = {patient_of[case] for case, split in splits.items() if split is Split.VALIDATION}
    training = [case for case, split in splits.items() if split is Split.TRAIN]
    shared = [case for case in training if patient_of[case] in validated]
    if not are_stated and 2 * len(shared) > len(training):
        raise UsageError(
            f"By their names, most training cases seem to share a patient with a validation case, such as {shared[0]}. "
            "Say whose each case is in a `patient` column, or with {patient} in a pattern."
        )
    return shared


def _split(case: CaseRows) -> Split:
    cell = case.columns.get("split")
    split = Split.TRAIN if cell is None else split_named(str(cell))
    if split is None:
        raise UsageError(
            f"The split of case {case.name} is '{cell}'. Write train, validation or test, or rename the column. "
            f'For a folder, say which it is in a config file, as in [splits] test = ["{cell}"], and run again.'
        )
    return split
