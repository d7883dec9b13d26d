"""Making test cases of a random share of the patients, before any model can learn from them."""

from dataclasses import replace

from curate.manifest.patients import held_out, image_patients, patients
from curate.manifest.schema import Manifest
from curate.manifest.splits import Split, split_named
from curate.settled import Settled
from curate.text import counted, listed


def with_held_out(manifest: Manifest, share: float, seed: int, settled: Settled, notes: list[str]) -> Manifest:
    """Return the manifest with `test` in the `split` column for this share of the training cases' patients.

    A patient stays on the side to which they were first dealt, whoever joins the cohort later.
    """
    cases = [case for case in manifest.cases() if split_named(str(case.columns.get("split", "train"))) is Split.TRAIN]
    patient_of = patients(cases, image_patients(cases))
    drawn = held_out(patient_of, share, seed)
    topic = f"held out {share} {seed}"
    earlier = {patient_of[case]: is_test for case, is_test in settled.topic(topic).items() if case in patient_of}
    splits = {}
    for case, patient in patient_of.items():
        is_test = settled.decide(topic, case, earlier.get(patient, case in drawn))
        splits[case] = str(Split.TEST if is_test else Split.TRAIN)
    test_cases = [case for case, split in splits.items() if split == Split.TEST]
    notes.append(f"Held out {counted(len(test_cases), 'case')} for testing: {listed(test_cases)}.")
    return Manifest(
        [
            replace(row, extra={**row.extra, "split": splits[row.case]}) if row.case in splits else row
            for row in manifest.rows
        ]
    )
