"""Which cases are one patient's, so that no patient is on both sides of a split."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from curate.errors import CurateError, UsageError
from curate.formats import Source, format_named, read_image
from curate.manifest.row import CaseRows
from curate.manifest.splits import split_named
from curate.text import counted

FOLDS = 5
"""nnU-Net trains this many folds."""

_NAME_PART = re.compile(r"\d+|[^\W\d_]+")
_PATIENT_WORDS = frozenset({"patient", "patientin", "paciente", "pat", "pt", "subject", "subj", "sub", "participant"})
_SITE_WORDS = frozenset({"center", "centre", "site", "hospital", "clinic", "klinik", "zentrum", "scanner", "batch"})
_VISIT = re.compile(r"(19|20)\d{2}(\d{4})?|visit|v|ses|session|tp|baseline|bl|follow(up)?|fu|pre|post|left|right|od|os")
"""What follows a patient's name in the name of a case: a date, a visit, or a side."""

_LEADING_VISIT = re.compile(
    r"^((visit|ses|session|tp|time_?point|week|month|year)[-_ ]?\d+"
    r"|baseline|follow[-_ ]?up\d*|pre|post|left|right)[\W_]+",
    re.IGNORECASE,
)
"""Where cases are filed by visit first, this comes before the patient's name."""


def patients(cases: Sequence[CaseRows], identifiers: Mapping[str, str] = {}) -> dict[str, str]:
    """Return, for each case, a text that all cases of its patient share.

    The `patient` column decides. A case without one joins the cases whose names begin alike, or that have the same
    entry in `identifiers`. A doubt joins cases, since that can only make a split more strict.
    """
    stated = {case.name: str(case.columns["patient"]) for case in cases if "patient" in case.columns}
    groups = patients_from_names([case.name for case in cases])
    known = {case: identifiers[case] for case in groups if identifiers.get(case)}
    # Some programs that remove identifiers give all patients the same one.
    if len(set(known.values())) > 1:
        first_case: dict[str, str] = {}
        for case, identifier in known.items():
            old, new = groups[case], groups[first_case.setdefault(identifier, case)]
            if old != new:
                groups = {name: new if group == old else group for name, group in groups.items()}
    # A column may be filled in for only some of a patient's visits.
    stated_in: defaultdict[str, set[str]] = defaultdict(set)
    for case, patient in stated.items():
        stated_in[groups[case]].add(patient)
    renamed = {group: min(own) for group, own in stated_in.items() if len(own) == 1}
    return {case: renamed.get(group, group) for case, group in groups.items()} | stated


def independent_patients(cases: Sequence[CaseRows]) -> dict[str, str]:
    """Return each case's patient for intervals and tests, where joining cases in doubt would cost the interval.

    A guess that leaves only a handful of patients has more likely found sites or batches, unless the names say
    that they are patients. The cases that it joined then stay apart.
    """
    found = patients(cases, image_patients(cases))
    guessed = {case.name for case in cases if "patient" not in case.columns}
    if len(set(found.values())) >= FOLDS:
        return found
    unsure = {case for case in guessed if _PATIENT_WORDS.isdisjoint(_NAME_PART.findall(found[case].casefold()))}
    return {case: patient for case, patient in found.items() if case not in unsure}


def patients_note(patient_of: Mapping[str, str]) -> list[str]:
    """Return a sentence that says that some cases are one patient's, or none if no two are."""
    shared = len(patient_of) - len(set(patient_of.values()))
    if not shared:
        return []
    return [
        f"Intervals take {len(patient_of):,} cases to be of {counted(len(patient_of) - shared, 'patient')}. "
        "If that is wrong, say whose each case is in a column `patient`."
    ]


def image_patients(cases: Sequence[CaseRows]) -> dict[str, str]:
    """Return the patient's identifier in the header of each case's series. It must not be stored or shown."""
    if all("patient" in case.columns for case in cases):
        return {}
    identifiers = {}
    for case in cases:
        if case.image and "series" in format_named(case.image.format).can:
            # One file is enough. If it is damaged, loading the case will say so.
            options = case.image.options if len(case.image.files) == 1 else {}
            with suppress(CurateError):
                identifiers[case.name] = read_image(Source(case.image.format, case.image.files[:1], options)).patient
    return identifiers


def patients_from_names(names: Collection[str]) -> dict[str, str]:
    """Return the part of each name that seems to name the patient, as `sub-01` does in `sub-01_ses-2`."""
    stems = {name: _LEADING_VISIT.sub("", name) for name in names}
    by_first_word: defaultdict[str, list[str]] = defaultdict(list)
    for stem in set(stems.values()):
        by_first_word[_first_word(stem)].append(stem)
    patient_of_stem = {}
    for alike in by_first_word.values():
        parts = {stem: list(_NAME_PART.finditer(stem)) for stem in alike}
        values_at: defaultdict[int, set[str]] = defaultdict(set)
        for own_parts in parts.values():
            for index, part in enumerate(own_parts):
                values_at[index].add(part[0].casefold())
        for stem, own_parts in parts.items():
            last = _last_patient_part([part[0].casefold() for part in own_parts], values_at, len(by_first_word))
            patient_of_stem[stem] = stem if last is None else stem[: own_parts[last].end()]
    return {name: patient_of_stem[stem] for name, stem in stems.items()}


def _first_word(name: str) -> str:
    """Return the word with which a name begins, or an empty text if it begins with a number."""
    found = _NAME_PART.search(name)
    return found[0].casefold() if found and not found[0].isdecimal() else ""


def _last_patient_part(words: Sequence[str], values_at: Mapping[int, Collection[str]], first_words: int) -> int | None:
    """Return the index of the last word or number that names the patient, or None if the whole name does.

    `values_at` holds what the names with the same first word have at each index, and the cohort's names have
    `first_words` different first words.
    """
    for index in range(1, len(words)):
        if words[index - 1] in _PATIENT_WORDS:
            return index
    for index, word in enumerate(words[:-1]):
        before = words[index - 1] if index else ""
        is_site = word in _SITE_WORDS or before in _SITE_WORDS
        is_split = split_named(word) or (split_named(before) and not word.isdecimal())
        if is_site or is_split:
            continue
        tells_cases_apart = len(values_at[index]) > 1 or first_words > 1
        precedes_visit = _VISIT.fullmatch(words[index + 1]) is not None
        if word.isdecimal() and (tells_cases_apart or precedes_visit):
            return index
        # A word that takes only a few values is rather a diagnosis or a source than a patient, unless a visit follows.
        value_count = first_words if index == 0 else len(values_at[index])
        if value_count >= FOLDS or (tells_cases_apart and precedes_visit):
            return index
    return None


def held_out(patient_of: Mapping[str, str], share: float, seed: int) -> set[str]:
    """Return the cases of a random share of the patients. At least one is drawn, and at least one is left."""
    if not 0 < share < 1:
        raise UsageError(f"--hold-out is a share between 0 and 1, such as 0.2, not {share:g}.")
    everyone = _shuffled(set(patient_of.values()), seed)
    if len(everyone) < 2:
        raise UsageError("--hold-out needs two patients or more. If there are, name them in a `patient` column.")
    count = min(max(round(share * len(everyone)), 1), len(everyone) - 1)
    drawn = set(everyone[:count])
    return {case for case, patient in patient_of.items() if patient in drawn}


def folds(patient_of: Mapping[str, str], seed: int) -> list[set[str]]:
    """Deal the cases into folds of about equal size, each patient's into one. Few patients make fewer folds."""
    cases_of: defaultdict[str, list[str]] = defaultdict(list)
    for case, patient in patient_of.items():
        cases_of[patient].append(case)
    dealt: list[set[str]] = [set() for _ in range(min(FOLDS, len(cases_of)))]
    for patient in sorted(_shuffled(cases_of, seed), key=lambda patient: -len(cases_of[patient])):
        min(dealt, key=len).update(cases_of[patient])
    return dealt


def _shuffled(names: Iterable[str], seed: int) -> list[str]:
    """Return the names in a random order, in which any two keep their places when others are added."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed} {name}".encode(errors="replace")).digest())
