"""Choosing among the images of a case: those that the masks lie on, without overlays and second copies."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from curate.files import content_hash
from curate.ingestion.checks.evidence import CaseEvidence
from curate.ingestion.checks.measuring import ImageFacts
from curate.ingestion.discovery.vocabulary import IMAGE, MODALITY, words_in
from curate.ingestion.groups import grouped
from curate.ingestion.inference.columns import PathTable, Slot, Slots, written
from curate.ingestion.inference.grouping import CaseName
from curate.ingestion.inference.unsorted import is_called_image
from curate.text import listed

_SAME_PICTURE, _SAME_VOLUME = 0.8, 0.97
"""The likeness from which two images are one. JPEG lowers it, and two sequences of one brain are alike."""

_SMOOTH, _NOISY = 0.9, 0.5
"""The smoothness above which an image has no noise, and below which it surely has."""

_LOSSY = (".jpg", ".jpeg")


@dataclass
class ImageChoice:
    """The images to use, and what became of the others."""

    slots: list[Slot]
    patterns: list[str] = field(default_factory=list)
    spelt_out: list[str] = field(default_factory=list)
    """The same with a pattern for each channel, for where {channel} would fit the masks too."""
    left_out: dict[Slot, str] = field(default_factory=dict)
    """Why each of the other slots is not used."""
    doubts: list[str] = field(default_factory=list)
    alternatives: list[list[str]] = field(default_factory=list)
    """The patterns that the other answers to the doubts would give."""
    are_sound: bool = True
    """Whether the masks lie on the images, and those are no overlays."""


def choose_images(slots: Slots, evidence: Mapping[CaseName, CaseEvidence]) -> ImageChoice:
    """Return the patterns of the slots that hold the cases' images."""
    facts = {
        slot: [own for case, file in files.items() if case in evidence and (own := evidence[case].image(file.source))]
        for slot, files in slots.items()
    }
    choice = ImageChoice(list(slots))

    def mostly(slot: Slot, test: Callable[[ImageFacts], bool]) -> bool:
        return 2 * sum(map(test, facts[slot])) >= len(facts[slot]) > 0

    def prefer(test: Callable[[Slot], bool], why: str) -> None:
        """Leave out the slots that fail a test, where their cases have an image that passes it."""
        served = {case for slot in choice.slots if test(slot) for case in slots[slot]}
        for slot in [slot for slot in choice.slots if not test(slot) and not served.isdisjoint(slots[slot])]:
            choice.slots.remove(slot)
            choice.left_out[slot] = why

    def likeness(first: Slot, second: Slot) -> float:
        cases = evidence.keys() & slots[first].keys() & slots[second].keys()
        return median(
            [evidence[case].likeness(slots[first][case].source, slots[second][case].source) for case in cases] or [0]
        )

    prefer(lambda slot: mostly(slot, lambda own: own.holds_masks), "the masks do not lie on their voxels")
    prefer(lambda slot: not mostly(slot, lambda own: own.is_overlay), "masks are drawn on them")
    prefer(lambda slot: not mostly(slot, lambda own: own.is_flat), "they seem to be computed from the masks")
    prefer(lambda slot: mostly(slot, lambda own: own.has_their_size), "they have another size than the masks")
    seen = [slot for slot in choice.slots if facts[slot]]
    choice.are_sound = any(mostly(slot, lambda own: own.holds_masks and not own.is_overlay) for slot in seen)
    are_pictures = any(own.is_picture for slot in seen for own in facts[slot])

    choice.slots.sort(key=lambda slot: (not _is_plain(slot), slot.suffix in _LOSSY, len(slot.template), slot.template))
    if not _are_copies(choice.slots, slots):
        for first, second in itertools.combinations(list(choice.slots), 2):
            is_same = likeness(first, second) >= (_SAME_PICTURE if are_pictures else _SAME_VOLUME)
            if is_same and first in choice.slots:
                if not _is_plain(first) and not second.template.startswith(first.template) and are_pictures:
                    choice.doubts.append(f"{first.pattern} and {second.pattern} are two versions of the same pictures")
                    choice.alternatives.append([second.pattern])
                prefer(second.__ne__, "they are other versions of the same images")
    if are_pictures or not any(_names(slot) & MODALITY for slot in choice.slots if not _is_plain(slot)):
        prefer(_is_plain, "they lie beside the files that are called images")
    _prefer_one_folder(choice, prefer)
    smooth = [
        slot for slot in seen if mostly(slot, lambda own: own.smoothness > _SMOOTH) and not _names(slot) & MODALITY
    ]
    noisy = [slot for slot in choice.slots if mostly(slot, lambda own: own.smoothness < _NOISY)]
    if noisy and (maps := [slot for slot in smooth if slot in choice.slots]):
        choice.doubts.append(f"{maps[0].pattern} has no noise, and may be a dose or another map that was computed")
        choice.alternatives.append([slot.pattern for slot in choice.slots])
        prefer(lambda slot: slot not in maps, "they have no noise, unlike the other images")

    together = [slot for slot in choice.slots if _shares_cases(slot, choice.slots, slots)]
    is_coloured = any(own.is_coloured for slot in together for own in facts[slot])
    if together and is_coloured and not _are_copies(together, slots):
        choice.doubts.append(f"each case has several pictures: {listed((slot.pattern for slot in together), 3)}")
        choice.alternatives += [[slot.pattern] for slot in together[1:4]]
        prefer(lambda slot: slot not in together[1:], "a case has one picture")
        together = []
    cases = {case for slot in together for case in slots[slot]}
    if len(cases) > 1 and all(len(slots[slot]) == 1 for slot in together):
        choice.doubts.append(f"a case has several images, such as {together[0].pattern}, whose names do not recur")
    choice.patterns = [slot.pattern for slot in choice.slots if slot not in together]
    choice.spelt_out = [slot.pattern for slot in choice.slots]
    for group in grouped(together, lambda slot: (slot.frame, slot.suffix)):
        table = PathTable.of([slot.template for slot in group])
        leaders = [column for index, column in enumerate(table.columns) if not column.follows(*table.columns[:index])]
        is_copied = _are_copies(group, slots)
        fields = {column: "channel" if column in leaders and not is_copied else "*" for column in table.columns}
        choice.patterns.append(written(table, fields).text + group[0].suffix)
    return choice


def _names(slot: Slot) -> frozenset[str]:
    return words_in(re.sub(r"\{\w+\}", " ", slot.template))


def _is_plain(slot: Slot) -> bool:
    """Whether a slot is called an image, and not by a modality as one of several would be."""
    name = _names(Slot(slot.template.rpartition("/")[2], ""))
    return is_called_image(slot.template) and bool(_names(slot) & IMAGE) and name <= IMAGE


def _shares_cases(slot: Slot, others: Sequence[Slot], slots: Slots) -> bool:
    return any(other != slot and not slots[slot].keys().isdisjoint(slots[other]) for other in others)


def _are_copies(group: Sequence[Slot], slots: Slots) -> bool:
    """Whether the slots hold the very same file in the case that has most of them, as when each rater got a copy."""
    cases = {case for slot in group for case in slots[slot]}
    case = max(sorted(cases), key=lambda one: sum(one in slots[slot] for slot in group), default=())
    sources = [slots[slot][case].source for slot in group if case in slots[slot]]
    if len(sources) < 2 or len({source.files[0].stat().st_size for source in sources}) > 1:
        return False
    return len({content_hash(source.files) for source in sources}) == 1


def _prefer_one_folder(choice: ImageChoice, prefer: Callable[[Callable[[Slot], bool], str], None]) -> None:
    """Of `raw/T1` and `ready/T1_registered`, keep the second: a name that extends another is a processed version."""

    def parts(slot: Slot) -> tuple[str, list[str]]:
        folder, _, name = slot.template.rpartition("/")
        return folder, re.findall(r"[^\W_]+", name)

    def is_extended(slot: Slot) -> bool:
        folder, name = parts(slot)
        others = [parts(other) for other in choice.slots]
        return any(own != folder and len(longer) > len(name) and set(name) < set(longer) for own, longer in others)

    extended = set(filter(is_extended, choice.slots))
    if len(extended) > 1:
        prefer(lambda slot: slot not in extended, "there are processed versions of them")
