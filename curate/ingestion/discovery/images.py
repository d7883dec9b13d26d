"""Slices into stacks, and each case's one image."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from curate.files import content_hash
from curate.formats import Found, Source, format_named
from curate.ingestion.discovery.catalogue import Catalogue, Item
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.discovery.patterns import Fields, Pattern
from curate.text import listed


@dataclass(frozen=True, slots=True)
class Hit:
    item: Item
    pattern: Pattern
    readings: Sequence[Fields]
    """The likeliest first."""
    fault: str = ""

    @property
    def fields(self) -> Fields:
        return self.readings[0]

    @property
    def problem(self) -> str:
        return f"{self.item.source.path}: {self.fault}" if self.fault else self.item.problem


def stacked(hits: Sequence[Hit]) -> Iterator[tuple[Hit, Source, tuple[int, ...]]]:
    """Each source with the numbers of its slices. Files that differ only in {slice} are one, in numeric order."""
    stacks: defaultdict[tuple[object, ...], list[tuple[int, Hit]]] = defaultdict(list)
    for hit in hits:
        if "slice" in hit.fields and not hit.item.discovered:
            others = sorted((name, value) for name, value in hit.fields.items() if name != "slice")
            stacks[hit.pattern, hit.item.source.format, *others].append((int(hit.fields["slice"]), hit))
        else:
            yield hit, hit.item.source, ()
    for stack in stacks.values():
        numbers, members = zip(*sorted(stack, key=lambda member: member[0]))
        first, format = members[0], members[0].item.source.format
        if len(set(numbers)) < len(numbers):
            first = replace(first, fault="two files of its stack have one slice number. Narrow the pattern.")
        elif len(numbers) > 1 and "stack" not in format_named(format).can:
            first = replace(first, fault=f"{format} files cannot be stacked as slices. Use {{case2}} for {{slice}}.")
        yield first, Source(format, tuple(member.item.source.files[0] for member in members)), numbers


@dataclass(frozen=True, slots=True)
class _Image:
    source: Source
    slices: tuple[int, ...]
    problem: str


class CaseImages:
    """The images that patterns matched, and those that segmentations refer to."""

    def __init__(self, catalogue: Catalogue, hits: Sequence[Hit]) -> None:
        self._catalogue = catalogue
        referred = {
            identity(found.image): found.case for item in catalogue.items for found in item.found if found.image
        }
        candidates: defaultdict[str, list[_Image]] = defaultdict(list)
        for hit, source, slices in stacked(hits):
            case = hit.fields.get("case") or referred.get(identity(source)) or catalogue.root.name
            candidates[case].append(_Image(source, slices, hit.problem))
        self._images = {
            case: self._one([image for image in images if identity(image.source) in referred] or images)
            for case, images in candidates.items()
        }
        self._cases = {identity(image.source): case for case, image in self._images.items() if not image.problem}

    @property
    def cases(self) -> list[str]:
        return list(self._images)

    def case_of(self, found: Found) -> str:
        """For a mask whose pattern has no {case}."""
        if found.case:
            return self._cases.get(identity(found.image), found.case) if found.image else found.case
        return self.cases[0] if len(self._images) == 1 else self._catalogue.root.name

    def attached(self, entry: Entry) -> Entry:
        """The entry with its case's image, unless its file names one."""
        image = self._images.get(entry.case)
        if image is None or entry.image:
            return entry
        problem = entry.problem or image.problem
        if not problem and entry.slices and image.slices:
            problem = slice_mismatch(entry, image.source, image.slices)
        return replace(entry, image=image.source, problem=problem)

    def _one(self, images: Sequence[_Image]) -> _Image:
        if len(images) == 1 or len({content_hash(image.source.files) for image in images}) == 1:
            return images[0]
        names = listed((self._catalogue.name(image.source.path) for image in images), 3)
        problem = f"several images fit this case: {names}. Narrow --images, or use {{slice}} if they are slices."
        return replace(images[0], problem=next((image.problem for image in images if image.problem), problem))


def slice_mismatch(entry: Entry, other: Source, slices: Sequence[int]) -> str:
    """Stacks have no positions, so only their numbers can show that one is shifted."""
    lacking, surplus = set(slices) - set(entry.slices), set(entry.slices) - set(slices)
    if not lacking and not surplus:
        return ""
    parts = [f"{verb} {listed(some)}" for verb, some in (("lacks", lacking), ("has the extra", surplus)) if some]
    return (
        f"{entry.mask.path}: beside the slices of {other.path}, it {' and '.join(parts)}. "
        "Number both alike, with an empty picture where nothing was drawn."
    )
