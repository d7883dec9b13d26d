"""The files of an unknown folder, with slices joined into stacks, and images told from masks by their content."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from curate.formats import Source, format_named
from curate.ingestion.checks.pixels import is_textured
from curate.ingestion.discovery.catalogue import DataFile
from curate.ingestion.discovery.matching import best_match
from curate.ingestion.discovery.patterns import Pattern
from curate.ingestion.discovery.vocabulary import FILLER, IMAGE, MASK, MODALITY, words_in
from curate.ingestion.groups import lists_by_key, spread
from curate.tasks import Failure, Mapper
from curate.text import without_numbers

_NAMED_SLICE = re.compile(r"(?<![^\W\d_])((?:slice|sl|z)[-_ ]?)\d+(?=[^/]*$)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"()\d+(?=[^/\d]*$)")

_PROBES = 3
"""How many files are looked at from the start of a family of names, and as many again from all over it."""


@dataclass(frozen=True, eq=False, slots=True)
class UnsortedFile:
    """One file, stack or series that may be an image or a mask."""

    path: str
    """Its name as a pattern spells it, without the suffix. A stack's has {slice}, and a series has its folder's."""
    suffix: str
    file: DataFile
    """Its first file."""
    source: Source

    @property
    def may_be_slice(self) -> bool:
        """Whether it is a single picture."""
        return len(self.source.files) == 1 and "stack" in format_named(self.source.format).can


def unsorted_files(files: Sequence[DataFile], numbers_are_slices: bool = False) -> list[UnsortedFile]:
    """Return the files with pictures such as `slice-3` stacked; or on request, all pictures that end in a number."""
    slice_number = _LAST_NUMBER if numbers_are_slices else _NAMED_SLICE
    stacks: defaultdict[tuple[str, str], list[DataFile]] = defaultdict(list)
    found = []
    for file in files:
        # Patterns cannot spell braces.
        stem, folder = (re.sub("[{}]", "*", text) for text in (file.stem, file.folder or ""))
        if folder and len(file.source.files) > 1:
            found.append(UnsortedFile("*" if folder == "." else folder, "", file, file.source))
        elif "stack" in format_named(file.source.format).can:
            stacks[slice_number.sub(r"\1{slice}", stem, count=1), file.suffix].append(file)
        else:
            found.append(UnsortedFile(stem, file.suffix, file, file.source))
    for (path, suffix), own in stacks.items():
        slices = tuple(file.source.files[0] for file in sorted(own, key=lambda file: (len(file.name), file.name)))
        found.append(UnsortedFile(path, suffix, own[0], Source(own[0].source.format, slices)))
    return found


def images_and_masks(
    files: Sequence[UnsortedFile], given: Sequence[Pattern], run: Mapper
) -> tuple[list[UnsortedFile], list[UnsortedFile]]:
    """Return the images and the masks. The user's patterns of images count, unless they fit every file."""
    declared = {one for one in files if best_match(one.file, given)}
    images = {one for one in files if not one.file.may_be_mask}
    if len(declared) < len(files):
        images |= declared
    images |= _textured([one for one in files if one not in images and one.file.may_be_image], run)
    if not images:
        # A drawn or simulated image can be as flat as a mask, and then only its name can tell.
        images = {one for one in files if is_called_image(one.path)}
    return [one for one in files if one in images], [one for one in files if one not in images]


def is_called_image(path: str) -> bool:
    """Whether a file's name, or its folder's, says that it is an image and nothing else."""
    *_, folder, name = f"/{path}".replace("{slice}", "").split("/")
    for text in (re.sub(r"\{\w+\}", "", text) for text in (name, folder)):
        said = words_in(text)
        # `img1` may be a mask that is named after its image, but `t1` is a sequence.
        is_numbered = re.search(r"\d\d" if said & MODALITY else r"\d", text)
        if said & (IMAGE | MODALITY) and said <= IMAGE | MODALITY | (FILLER - MASK) and not is_numbered:
            return True
    return False


def _textured(files: Sequence[UnsortedFile], run: Mapper) -> set[UnsortedFile]:
    """Return the files that look like images. Names that differ only in numbers are judged by a few, if those agree."""
    families = lists_by_key((without_numbers(one.path) + one.suffix, one) for one in files)
    seen: dict[UnsortedFile, bool] = {}

    def probe(some: Sequence[UnsortedFile]) -> None:
        outcomes = run(is_textured, [one.source for one in some], "Telling images from masks") if some else ()
        seen.update((one, outcome) for one, outcome in zip(some, outcomes) if not isinstance(outcome, Failure))

    def verdicts(family: Sequence[UnsortedFile]) -> set[bool]:
        return {seen[one] for one in family if one in seen}

    probe([one for family in families.values() for one in (*family[:_PROBES], *spread(family[_PROBES:], _PROBES))])
    probe([one for family in families.values() if len(verdicts(family)) > 1 for one in family if one not in seen])
    unanimous = {one for family in families.values() if verdicts(family) == {True} for one in family}
    return unanimous | {one for one, is_image in seen.items() if is_image}
