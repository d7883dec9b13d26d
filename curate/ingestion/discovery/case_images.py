"""Files that patterns matched: slices joined into stacks, and the image of each case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from curate.files import content_hash
from curate.formats import Found, Source, format_named
from curate.ingestion.discovery.catalogue import Catalogue, DataFile
from curate.ingestion.discovery.entry import Entry, identity
from curate.ingestion.discovery.patterns import Fields, Pattern
from curate.text import listed


@dataclass(frozen=True, slots=True)
class Match:
    """A file, and the pattern that describes it."""

    file: DataFile
    pattern: Pattern
    parses: Sequence[Fields]
    """The ways in which the pattern splits the file's name, the likeliest first."""

    @property
    def fields(self) -> Fields:
        return self.parses[0]


@dataclass(frozen=True, slots=True)
class Stack:
    """An image or a mask: one file, one series, or pictures that differ only in {slice}."""

    match: Match
    """The match of its first file."""
    source: Source
    slices: tuple[int, ...]
    """The numbers in the names of its pictures."""
    problem: str


def stacked(matches: Sequence[Match]) -> Iterator[Stack]:
    """Yield each image or mask once. Files that differ only in {slice} are joined in numeric order."""
    groups: defaultdict[tuple[object, ...], list[Match]] = defaultdict(list)
    for match in matches:
        if "slice" in match.fields and not match.file.discovered:
            others = sorted((name, value) for name, value in match.fields.items() if name != "slice")
            groups[match.pattern, match.file.source.format, *others].append(match)
        else:
            yield Stack(match, match.file.source, (), match.file.problem)
    for group in groups.values():
        group.sort(key=lambda match: int(match.fields["slice"]))
        numbers = tuple(int(match.fields["slice"]) for match in group)
        first = group[0].file.source
        problem = ""
        if len(set(numbers)) < len(numbers):
            problem = f"{first.path}: two files of its stack have one slice number. Narrow the pattern."
        elif len(numbers) > 1 and "stack" not in format_named(first.format).can:
            problem = f"{first.path}: {first.format} files cannot be stacked as slices. Use {{case2}} for {{slice}}."
        yield Stack(
            group[0], Source(first.format, tuple(match.file.source.files[0] for match in group)), numbers, problem
        )


class CaseImages:
    """The image of each case, from the files that the patterns of images matched."""

    def __init__(self, catalogue: Catalogue, matches: Sequence[Match]) -> None:
        self._catalogue = catalogue
        referred_to = {
            identity(found.image): found.case for file in catalogue.files for found in file.found if found.image
        }
        candidates: defaultdict[str, list[Stack]] = defaultdict(list)
        for image in stacked(matches):
            case = image.match.fields.get("case") or referred_to.get(identity(image.source)) or catalogue.root.name
            candidates[case].append(image)
        # A series that a segmentation refers to goes before the case's other images.
        self._images = {
            case: self._only([image for image in images if identity(image.source) in referred_to] or images)
            for case, images in candidates.items()
        }
        self._cases = {identity(image.source): case for case, image in self._images.items() if not image.problem}

    @property
    def cases(self) -> list[str]:
        """The cases that have an image."""
        return list(self._images)

    def case_of(self, found: Found) -> str:
        """Return the case of a mask whose pattern has no {case}."""
        if found.case and found.image:
            return self._cases.get(identity(found.image), found.case)
        if found.case:
            return found.case
        return self.cases[0] if len(self._images) == 1 else self._catalogue.root.name

    def attached(self, entry: Entry) -> Entry:
        """Return the entry with its case's image, unless it has one already."""
        image = self._images.get(entry.case)
        if image is None or entry.image:
            return entry
        problem = entry.problem or image.problem
        if not problem and entry.slices and image.slices:
            problem = slice_mismatch(entry, image.source, image.slices)
        return replace(entry, image=image.source, problem=problem)

    def _only(self, images: Sequence[Stack]) -> Stack:
        """Return the first of a case's images, with a problem unless the others are copies of it."""
        if len(images) == 1 or len({content_hash(image.source.files) for image in images}) == 1:
            return images[0]
        names = listed((self._catalogue.name(image.source.path) for image in images), 3)
        several = f"several images fit this case: {names}. Narrow --images, or use {{slice}} if they are slices."
        return replace(images[0], problem=next((image.problem for image in images if image.problem), several))


def slice_mismatch(entry: Entry, image: Source, image_slices: Sequence[int]) -> str:
    """Say how a stack's numbers differ from its image's, if they do. Nothing else can show that it is shifted."""
    lacking, surplus = set(image_slices) - set(entry.slices), set(entry.slices) - set(image_slices)
    if not lacking and not surplus:
        return ""
    parts = [f"{verb} {listed(some)}" for verb, some in (("lacks", lacking), ("has the extra", surplus)) if some]
    return (
        f"{entry.mask.path}: beside the slices of {image.path}, it {' and '.join(parts)}. "
        "Number both alike, with an empty picture where nothing was drawn."
    )
