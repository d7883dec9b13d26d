"""Naming the rater of a mask whose pattern has no {rater}."""

import re
from collections.abc import Mapping

from curate.ingestion.discovery.catalogue import Catalogue, DataFile
from curate.ingestion.discovery.patterns import Pattern
from curate.ingestion.discovery.vocabulary import ANATOMY, FILLER, MODALITY, SIDE, origin_by_name, words_in

_DICOM_WORDS = frozenset({"rs", "rt", "rtstruct", "rtss", "struct", "structure", "set", "dicom", "dcm"})
_NOT_A_NAME = FILLER | MODALITY | ANATOMY | _DICOM_WORDS | {side for side in SIDE if len(side) > 1}
_UID = re.compile(r"\d+(\.\d+){3,}")


def rater_of(pattern: Pattern) -> str:
    """Return the pattern's last fixed text, so that `{case}/first.png` is by the rater "first"."""
    parts = (re.sub(r"^[\W_]+|[\W_]+$", "", part) for part in reversed(pattern.literal.split("/")))
    return next(filter(None, parts), "rater")


def names_from_paths(catalogue: Catalogue, cases: Mapping[DataFile, str], notes: list[str]) -> dict[DataFile, str]:
    """Return a rater's name, taken from its path, for each self-describing segmentation that needs one.

    A file needs one if it names no creator, if it is filed as gold or as a consensus, or if all files name the same
    creator, who is then the program or the person that exported them.
    """
    files = [file for file in catalogue.files if file.found and file.found[0].role.is_rater]
    names = {file: _name_from_path(file, catalogue, cases.get(file, "")) for file in files}
    names_vary = len(set(names.values())) > 1
    creators = {file.found[0].rater for file in files}
    some_case_has_several = len({file.found[0].case for file in files}) < len(files)
    if len(creators) == 1 and any(creators) and names_vary and some_case_has_several:
        notes.append("All segmentations name one creator, so their raters were named after their paths.")
        return names
    return {
        file: name for file, name in names.items() if not file.found[0].rater or (names_vary and origin_by_name(name))
    }


def _name_from_path(file: DataFile, catalogue: Catalogue, case: str) -> str:
    """Return what is left of the path without its image's or its case, UIDs, and the words that any mask has."""
    image = file.found[0].image
    shared = (catalogue.name(image.path).removesuffix(file.suffix) if image else case).split("/")
    text = "/".join(part for part in file.stem.split("/") if part not in shared)
    numbered_parts = [part for part in shared if re.search(r"\d", part)]
    for part in sorted(numbered_parts, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", "", text, count=1)
    tokens = re.findall(r"[^\W_]+", _UID.sub("", text))
    telling = [token for token in tokens if words_in(token) - _NOT_A_NAME or token.isdecimal()]
    numbered = [token for token in tokens if not token.isalpha() and not words_in(token) & ANATOMY]
    return "-".join(telling or numbered) or "unnamed"
