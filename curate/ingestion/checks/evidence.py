"""The measured content of a few cases, and how to compare two masks by it."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from curate.formats import Source
from curate.ingestion.checks.derivation import Derivation
from curate.ingestion.checks.measuring import Content, ImageFacts, MaskFacts, Region, measure_case
from curate.ingestion.discovery.entry import identity
from curate.ingestion.groups import spread
from curate.ingestion.survey import CaseFiles
from curate.metrics.overlap import dice_of_counts
from curate.tasks import Failure, Mapper

MAX_CASES = 6
"""The most cases that are opened to check one reading."""

_ENOUGH_FILES = 24
"""Once two cases and this many masks are chosen, a further case is opened only if it shows a new kind of file."""

_MAX_FILES = 150
_MAX_IMAGES = 24
"""Limits on what is opened of one case."""


@dataclass(frozen=True, eq=False)
class Drawing:
    """What one file, or one named segment of a file, marks in a sampled case."""

    whole: Region
    segments: Sequence[Region] = ()
    """The segments of a file that has several."""
    tapers: bool = False

    @property
    def size(self) -> int:
        return self.whole.size

    @property
    def derivation(self) -> Derivation:
        return Derivation(self.whole.derivation)

    @property
    def parts(self) -> list[Region]:
        """Its segments that are not empty. A file with one segment is its own part."""
        return [region for region in self.segments or [self.whole] if region.size]

    def named(self, name: str) -> Drawing:
        """Return the first of its segments that has this name."""
        return Drawing(next(region for region in self.segments or [self.whole] if region.name == name))

    def keyed(self, keys: Collection[str]) -> list[Drawing]:
        """Return those of its segments that a manifest's row picks."""
        return [Drawing(region) for region in self.parts if region.key.partition(".")[2] in keys]

    def dice(self, other: Drawing) -> float:
        """Return the Dice of the two foregrounds or of their two most similar segments, whichever is higher."""
        ours, theirs = (self.whole, *self.segments), (other.whole, *other.segments)
        return max(_dice(first, second) for first in ours for second in theirs)

    def dice_by_value(self, other: Drawing) -> float:
        """Return the share of both foregrounds to which the two files give the same label value."""
        alike = sum(_shared(a, b) for a in self.parts for b in other.parts if a.value == b.value)
        return dice_of_counts(alike, self.size, other.size)

    def share_inside(self, other: Drawing) -> float:
        """Return the share of its voxels that the other drawing holds."""
        return _shared(self.whole, other.whole) / self.size

    def is_assembled_from(self, others: Sequence[Drawing]) -> bool:
        """Whether it is a label map, and as many other files as it has labels are each one of those or all of them."""
        if len(self.parts) < 2:
            return False
        singles = [other.whole for other in others if len(other.parts) == 1]
        own = [self.whole, *self.parts]
        return sum(any(_dice(region, single) == 1 for single in singles) for region in own) >= len(self.parts)

    def repeats(self, other: Drawing) -> bool:
        """Whether both draw the same lines, even if one splits the other's segments or numbers them differently."""
        if not self.size == other.size == _shared(self.whole, other.whole):
            return False
        coarse, fine = sorted((self.parts, other.parts), key=len)
        for region in coarse:
            inside = [part.size for part in fine if _shared(region, part) == part.size]
            if region.size not in (sum(inside), *inside):
                return False
        return True


def _shared(first: Region, second: Region) -> int:
    return first.size if first is second else first.shared.get(second.key, 0)


def _dice(first: Region, second: Region) -> float:
    shared = _shared(first, second)
    return dice_of_counts(shared, first.size, second.size) if shared else 0.0


def _key(source: Source) -> Hashable:
    """Return a key for a source's content. A SEG's frames are part of it, and the user's reading options are not."""
    return identity(replace(source, options={"frames": source.options.get("frames")}))


class CaseEvidence:
    """The facts of the files of one sampled case."""

    def __init__(self, files: CaseFiles, record: Mapping[str, Any]) -> None:
        self._masks = {
            _key(source): MaskFacts(**facts | {"regions": [Region(**region) for region in facts["regions"]]})
            for source, facts in zip(files.masks, record["masks"])
        }
        self._images = {_key(one.source): ImageFacts(**facts) for one, facts in zip(files.images, record["images"])}

    def covers(self, files: CaseFiles) -> bool:
        """Whether all these files were measured here."""
        masks, images = set(map(_key, files.masks)), {_key(image.source) for image in files.images}
        return masks <= self._masks.keys() and images <= self._images.keys()

    def content(self, mask: Source) -> Content | None:
        """Return what a supposed mask holds, or None if it was not opened."""
        facts = self._masks.get(_key(mask))
        return Content(facts.content) if facts else None

    def drawing(self, mask: Source) -> Drawing | None:
        """Return what a file marks, or None if it is not known as a usable mask."""
        facts = self._masks.get(_key(mask))
        return Drawing(facts.regions[0], facts.regions[1:], facts.tapers) if facts and facts.regions else None

    def image(self, image: Source) -> ImageFacts | None:
        """Return the facts of an image, or None if it was not opened."""
        return self._images.get(_key(image))

    def likeness(self, first: Source, second: Source) -> float:
        """Return how well the fine detail of two images correlates, or 0 if that is not known."""
        facts = self.image(first)
        if not facts or not facts.likeness or not self.image(second):
            return 0.0
        return facts.likeness[list(self._images).index(_key(second))]


@dataclass
class Sampler:
    """Opens cases for the checks, and none twice."""

    run: Mapper
    measured: list[CaseEvidence] = field(default_factory=list)

    def measure[Case](self, cases: Mapping[Case, CaseFiles]) -> dict[Case, CaseEvidence]:
        """Return the evidence of these cases, but for those that a worker could not open."""
        tasks = {case: _bounded(files) for case, files in cases.items()}
        evidence = {case: known for case, files in tasks.items() if (known := self._known(files))}
        new = [case for case in tasks if case not in evidence]
        records = self.run(measure_case, [tasks[case] for case in new], "Checking the layout") if new else ()
        for case, record in zip(new, records):
            if not isinstance(record, Failure):
                evidence[case] = CaseEvidence(tasks[case], record)
                self.measured.append(evidence[case])
        return evidence

    def has_measured(self, mask: Source) -> bool:
        """Whether this file has been opened already, so that its case costs nothing more."""
        return any(evidence.content(mask) for evidence in self.measured)

    def _known(self, files: CaseFiles) -> CaseEvidence | None:
        return next((evidence for evidence in self.measured if evidence.covers(files)), None)


def _bounded(files: CaseFiles) -> CaseFiles:
    return CaseFiles(files.masks[:_MAX_FILES], files.claimed_images[:_MAX_FILES], files.images[:_MAX_IMAGES])


def chosen_cases[Case](kinds: Mapping[Case, Collection[Hashable]], most: int = MAX_CASES) -> list[Case]:
    """Return a few cases that between them show each kind of file, such as each rater, twice if they can.

    `kinds` has an item for each file of each case. Among equally telling cases, those far apart in the cohort win.
    """
    order = list(dict.fromkeys([*spread(list(kinds), most), *spread(list(kinds), 50 * most)]))
    unseen = {kind for case in order for kind in kinds[case]}
    seen_once: set[Hashable] = set()
    chosen: list[Case] = []
    files = 0
    while order and len(chosen) < most and files < _MAX_FILES:
        case = max(order, key=lambda one: (len(unseen.intersection(kinds[one])), len(seen_once & set(kinds[one]))))
        new = unseen.intersection(kinds[case])
        if len(chosen) >= 2 and files >= _ENOUGH_FILES and not new:
            break
        order.remove(case)
        chosen.append(case)
        seen_once = seen_once.difference(kinds[case]) | new
        unseen -= new
        files += len(kinds[case])
    return chosen
