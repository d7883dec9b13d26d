"""The images and masks of an unknown folder, told apart, and a way to see whether two masks show one thing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from curate.alignment import align, covering
from curate.errors import GeometryError
from curate.formats import Segmentation, Source, format_named, read_image, read_segmentation
from curate.grid import Box
from curate.ingestion.discovery.catalogue import DataFile
from curate.ingestion.discovery.matching import best_match
from curate.ingestion.discovery.patterns import Pattern
from curate.ingestion.discovery.vocabulary import DERIVED, FILLER, GOLD, IMAGE, MASK, MODALITY, RATER, words_in
from curate.mask import Mask
from curate.tasks import Failure, Mapper

T = TypeVar("T")

_NAMED_SLICE = re.compile(r"(?<![^\W\d_])((?:slice|sl|z)[-_ ]?)\d+(?=[^/]*$)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"()\d+(?=[^/\d]*$)")
_PROBES = 3


@dataclass(frozen=True, eq=False, slots=True)
class CandidateFile:
    """One file, stack or series."""

    path: str
    """Without the suffix; a stack's has {slice} in it."""
    suffix: str
    item: DataFile
    source: Source

    @property
    def may_be_slice(self) -> bool:
        return len(self.source.files) == 1 and "stack" in format_named(self.source.format).can


def specimens(items: Sequence[DataFile], numbers_are_slices: bool) -> list[CandidateFile]:
    stacks: defaultdict[tuple[str, str], list[DataFile]] = defaultdict(list)
    found = []
    for item in items:
        # Patterns cannot spell braces.
        stem, folder = (re.sub("[{}]", "*", text) for text in (item.stem, item.folder or ""))
        if item.folder is not None and len(item.source.files) > 1:
            found.append(CandidateFile(folder if folder != "." else "*", "", item, item.source))
        elif "stack" in format_named(item.source.format).can:
            number = _LAST_NUMBER if numbers_are_slices else _NAMED_SLICE
            stacks[number.sub(r"\1{slice}", stem, 1), item.suffix].append(item)
        else:
            found.append(CandidateFile(stem, item.suffix, item, item.source))
    for (path, suffix), own in stacks.items():
        files = tuple(item.source.files[0] for item in sorted(own, key=lambda item: (len(item.name), item.name)))
        found.append(CandidateFile(path, suffix, own[0], Source(own[0].source.format, files)))
    return found


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count` of them, from first to last."""
    return (
        [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).round()).astype(int)]
        if items
        else []
    )


def named_image(specimen: CandidateFile) -> bool:
    """Whether its own name, or its folder's, says that it is an image and nothing else."""
    for name in specimen.path.split("/")[-2:]:
        said = words_in(name.replace("{slice}", ""))
        if (
            said & IMAGE | said & MODALITY
            and not said - IMAGE - MODALITY - (FILLER - MASK)
            and not re.search(r"\d\d", name)
        ):
            return name == specimen.path.rpartition("/")[2] or not re.search(r"\d", name)
    return False


def images_and_masks(
    found: Sequence[CandidateFile], given: Sequence[Pattern], run: Mapper
) -> tuple[list[CandidateFile], list[CandidateFile]]:
    """Files whose names differ only in their numbers are judged by a few of them, if those agree."""
    verdicts: dict[CandidateFile, bool | None] = {specimen: _is_image_by_name(specimen) for specimen in found}
    # A pattern such as `{case}.png` may fit the masks as well.
    if len(declared := [specimen for specimen in found if best_match(specimen.item, given)]) < len(found):
        verdicts.update(dict.fromkeys(declared, True))
    families: defaultdict[str, list[CandidateFile]] = defaultdict(list)
    for specimen in found:
        if verdicts[specimen] is None:
            families[re.sub(r"\d+", "#", specimen.path) + specimen.suffix].append(specimen)

    def probe(some: Sequence[CandidateFile]) -> None:
        outcomes = run(is_textured, [specimen.source for specimen in some], "Telling images from masks") if some else ()
        verdicts.update((one, None if isinstance(seen, Failure) else seen) for one, seen in zip(some, outcomes))

    chosen = {name: [*family[:_PROBES], *spread(family[_PROBES:], _PROBES)] for name, family in families.items()}
    probe([specimen for some in chosen.values() for specimen in some])
    seen = {name: {verdicts[specimen] for specimen in some} - {None} for name, some in chosen.items()}
    probe(
        [one for name, family in families.items() if len(seen[name]) > 1 for one in family if one not in chosen[name]]
    )
    for name, family in families.items():
        if len(seen[name]) == 1:
            verdicts.update(dict.fromkeys(family, min(seen[name])))  # type: ignore[type-var]

    # A drawn or simulated image can be as flat as a mask.
    textured = {specimen.path.rpartition("/")[0] for specimen in found if verdicts[specimen]}
    for family in families.values():
        for specimen in family:
            folder, _, stem = specimen.path.rpartition("/")
            among_images = words_in(folder.rpartition("/")[2]) & IMAGE
            named_after_its_image = re.search(r"\d", stem) and (
                textured or (words_in(stem) & IMAGE and not among_images)
            )
            if named_image(specimen) and folder not in textured and not named_after_its_image:
                verdicts[specimen] = True
    masks = [one for one in found if not verdicts[one] and "read" in format_named(one.source.format).can]
    return [specimen for specimen in found if verdicts[specimen]], masks


def _is_image_by_name(specimen: CandidateFile) -> bool | None:
    can = format_named(specimen.source.format).can
    *_, folder, stem = f"/{specimen.path}".split("/")
    if specimen.item.discovered or "read_image" not in can:
        return "read_image" in can
    if words_in(stem) & (MASK | RATER | GOLD | DERIVED) and not words_in(f"{folder} {stem}") & IMAGE:
        return False
    return True if "read" not in can or (stem.isalpha() and stem.lower() in IMAGE) else None


def is_textured(source: Source) -> bool:
    """Whether the middle slice varies from pixel to pixel, as images do and masks do not."""
    image = read_image(source)
    middle, rows, columns = image.grid.shape[0] // 2, *image.grid.shape[1:]
    plane = np.nan_to_num(image.read(Box((middle, 0, 0), (middle + 1, rows, columns)))[0, :, :, :3]).mean(axis=2)
    plane = plane[:: max(1, rows // 128)]
    values, counts = np.unique(plane, return_counts=True)
    is_probability = values[0] >= 0 and values[-1] <= 1 and (np.minimum(plane, 1 - plane) < 0.05).mean() > 0.8
    content = plane[:, 1:] != values[counts.argmax()]
    return bool(len(values) > 16 and not is_probability and (plane[:, 1:] != plane[:, :-1])[content].mean() > 0.3)


@dataclass
class Overlaps:
    run: Mapper
    known: dict[tuple[CandidateFile, CandidateFile], float | None] = field(default_factory=dict)

    def mean(self, pairs: Sequence[tuple[CandidateFile, CandidateFile]]) -> float | None:
        """Their mean Dice; None if no pair could be compared."""
        new = [pair for pair in pairs if pair not in self.known]
        outcomes = self.run(overlap, [(a.source, b.source) for a, b in new], "Comparing masks") if new else ()
        self.known.update((pair, None if isinstance(dice, Failure) else dice) for pair, dice in zip(new, outcomes))
        scores = [dice for pair in pairs if (dice := self.known[pair]) is not None]
        return sum(scores) / len(scores) if scores else None


def overlap(pair: tuple[Source, Source]) -> float | None:
    contents = [read_segmentation(Source(source.format, source.files, {"threshold": 0.5})) for source in pair]
    try:
        grid = covering([content.grid for content in contents])
        first, second = (align(content.grid, grid).mask(_objects(content)) for content in contents)
    except GeometryError:
        return 0.0
    return 2 * first.overlap(second) / (first.count + second.count) if first and second else None


def _objects(content: Segmentation) -> Mask:
    """Polarity is not settled yet, so what fills opposite corners is taken for background."""
    mask = Mask.union(segment.mask for segment in content.segments)
    corners = np.array([(0, 0, 0), np.subtract(content.grid.shape, 1)])
    return Mask.of(~mask.dense()) if mask.contains(corners).all() else mask
