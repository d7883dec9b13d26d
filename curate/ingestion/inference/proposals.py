"""From one way of sorting files into cases to the readings that go with it."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from curate.ingestion.checks.evidence import CaseEvidence, Drawing, Sampler, chosen_cases
from curate.ingestion.checks.voters import SAME_THING, twin_voters, verdicts
from curate.ingestion.discovery.catalogue import is_ignored
from curate.ingestion.discovery.matching import best_match
from curate.ingestion.discovery.patterns import Pattern
from curate.ingestion.discovery.roles import NAMED_AS_MADE
from curate.ingestion.discovery.vocabulary import Origin, origin_by_name, words_in
from curate.ingestion.explaining import LeftOut
from curate.ingestion.groups import grouped
from curate.ingestion.inference.columns import (
    Column,
    PathTable,
    Slot,
    slots_of,
    with_rater_field,
    with_structure_field,
    written,
)
from curate.ingestion.inference.fields import ColumnReader
from curate.ingestion.inference.grouping import CaseName, Grouping
from curate.ingestion.inference.images import ImageChoice, choose_images
from curate.ingestion.inference.unsorted import UnsortedFile
from curate.ingestion.survey import CaseFiles
from curate.manifest.row import ChannelFile
from curate.text import listed, without_numbers

type _SlotKey = Callable[[Slot], Hashable]

_TABLE_KEYS: tuple[_SlotKey, ...] = (
    lambda slot: (slot.frame, slot.suffix),
    lambda slot: (slot.frame, slot.suffix, len(re.findall(r"[-_. ]+", slot.template))),
    lambda slot: slot.frame,
)
"""Which slots get one pattern: as a rule those of one format; else of one length too, as for `ana` beside `ben_liver`;
else those of all formats."""


@dataclass
class Proposal:
    """One reading of a folder, before it is checked."""

    settings: dict[str, Any]
    """The reading as the settings of a config file."""
    origin: str = "Inferred the patterns"
    left_out: list[LeftOut] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What the proposal had to guess."""
    alternatives: list[dict[str, Any]] = field(default_factory=list)
    """The settings that the other answer to each doubt would change."""
    intended: dict[UnsortedFile, tuple[CaseName, Hashable]] = field(default_factory=dict)
    """The case and the rater that the patterns are meant to find in each mask."""


@dataclass
class _MaskPatterns:
    """The patterns of the slots that vote."""

    patterns: list[str] = field(default_factory=list)
    spelt_out: list[str] = field(default_factory=list)
    """The same with a pattern for each rater, for where {rater} would fit the images too."""
    raters: dict[Slot, Hashable] = field(default_factory=dict)
    repeats: list[Slot] = field(default_factory=list)
    is_anonymous: bool = False
    doubts: list[str] = field(default_factory=list)
    replacements: list[tuple[str, str]] = field(default_factory=list)
    """For each doubt, a pattern and what the other answer would put in its place."""


class Proposer:
    """Opens a few cases of one grouping, and proposes readings from what they hold."""

    def __init__(self, grouping: Grouping, sampler: Sampler, beside_dicom: bool = False) -> None:
        self._grouping, self._beside_dicom = grouping, beside_dicom
        self._masks = slots_of(grouping.masks, keep_names=beside_dicom)
        # A scan that was saved in place of one mask is in the masks' slot, and fails its case from there.
        mask_paths = {(placed.template, file.suffix) for file, placed in grouping.masks.items()}
        images = {file: one for file, one in grouping.images.items() if (one.template, file.suffix) not in mask_paths}
        self._images = slots_of(images, numbers_are_serial=True)
        self._doubts: list[str] = []
        self._evidence = self._measured(sampler)
        self.images: ImageChoice = choose_images(self._images, self._evidence)

    def misleading_images(self) -> set[UnsortedFile]:
        """Return the images that named cases without being their images: overlays, or all if none holds the masks."""
        if not self.images.are_sound:
            return set(self._grouping.images)
        chosen = [file for slot in self.images.slots for file in self._images[slot].values()]
        misleading: set[UnsortedFile] = set()
        for files in grouped(chosen, lambda file: self._grouping.images[file].template):
            cases = {file: self._grouping.images[file].case for file in files}
            seen = [self._evidence[case].image(file.source) for file, case in cases.items() if case in self._evidence]
            if seen and all(facts and facts.is_overlay for facts in seen):
                misleading.update(files)
        return misleading

    def proposals(self) -> Iterator[Proposal]:
        """Yield readings that differ only in how they are spelt as patterns, the simplest first."""
        left_out, references = self._no_votes()
        voting = [slot for slot in self._masks if slot not in left_out and slot not in references]
        seen = []
        for within_words, key in itertools.product((False, True), _TABLE_KEYS):
            masks = _MaskPatterns()
            for group in grouped(voting, key):
                self._read(group, masks, within_words)
            self._doubt_lone_slots(voting, masks)
            images = self.images
            spellings = [(masks.patterns, images.patterns), (masks.patterns, images.spelt_out)]
            for spelling in (*spellings, (masks.spelt_out, images.patterns)):
                if spelling[0] and spelling not in seen:
                    seen.append(spelling)
                    yield self._proposal(*spelling, masks, left_out, references)

    def _measured(self, sampler: Sampler) -> dict[CaseName, CaseEvidence]:
        kinds: dict[CaseName, list[Slot]] = {}
        for slots in (self._masks, self._images):
            for slot, files in slots.items():
                for case in files:
                    kinds.setdefault(case, []).append(slot)
        tasks = {}
        for case in chosen_cases(kinds):
            masks, images = (
                [own[case] for own in slots.values() if case in own] for slots in (self._masks, self._images)
            )
            referred = [mask.file.found[0].image if mask.file.found else None for mask in masks]
            sources = [one.source for one in images] or [image for image in referred[:1] if image]
            unnamed = tuple(ChannelFile("", source) for source in sources)
            tasks[case] = CaseFiles(tuple(one.source for one in masks), tuple(referred), unnamed)
        return sampler.measure(tasks)

    def _drawings[Key](self, slots: Mapping[Key, Slot]) -> dict[Hashable, dict[Key, Drawing]]:
        """Return the drawings of these slots in each sampled case, but for the empty ones."""
        return {
            case: {
                key: drawing
                for key, slot in slots.items()
                if case in self._masks[slot]
                and (drawing := evidence.drawing(self._masks[slot][case].source))
                and drawing.size
            }
            for case, evidence in self._evidence.items()
        }

    def _no_votes(self) -> tuple[dict[Slot, str], list[Slot]]:
        """Return the slots that are no rater's, each with the reason; and those of gold masks."""
        origins = _origins(list(self._masks)) if len(self._masks) > 1 or self._beside_dicom else {}
        references = [slot for slot, origin in origins.items() if origin == Origin.GOLD]
        left_out = {slot: NAMED_AS_MADE for slot in origins if slot not in references}
        drawings = self._drawings({slot: slot for slot in self._masks})
        found = verdicts({case: list(own.items()) for case, own in drawings.items()})
        certain = {slot: verdict for slot, verdict in found.items() if verdict.is_certain and slot not in references}
        # One of a numbered series is left to the checks of the whole reading, which know whether it is a rater.
        for series in grouped(self._masks, lambda slot: without_numbers(slot.pattern)):
            if all(slot in certain for slot in series):
                left_out |= {slot: f"they are {certain[slot].value}" for slot in series}
        rest = {slot: slot for slot in self._masks if slot not in left_out and slot not in references}
        alike = Counter((slot.frame, slot.suffix) for slot in rest)
        twins = twin_voters({case: list(own.items()) for case, own in self._drawings(rest).items()})
        for pair in sorted(twins, key=lambda two: sorted(slot.pattern for slot in two)):
            kept, copy = sorted(pair, key=lambda one: (-alike[one.frame, one.suffix], len(one.template), one.pattern))
            # Twins within one table are told apart by a column, and are judged there.
            if (kept.frame, kept.suffix) != (copy.frame, copy.suffix):
                left_out[copy] = "they are copies of other masks"
                if not alike[copy.frame, copy.suffix] == 1 < alike[kept.frame, kept.suffix]:
                    self._doubts = [f"{kept.pattern} and {copy.pattern} hold the same outlines, and only one can vote"]
        return left_out, references

    def _read(self, group: Sequence[Slot], masks: _MaskPatterns, within_words: bool) -> None:
        """Add the pattern of some slots that can be cut into one table."""
        table = PathTable.of([slot.template for slot in group], within_words)
        cases = [self._masks[slot].keys() for slot in group]
        meanings = ColumnReader(table, cases, self._drawings(dict(enumerate(group)))).read()
        if meanings.only:
            rows = range(len(group))
            kept = [group[row] for row in rows if all(one.values[row] == own for one, own in meanings.only.items())]
            masks.repeats += [slot for slot in group if slot not in kept]
            masks.doubts += meanings.doubts
            self._read(kept, masks, within_words)
            return
        suffixes = {slot.suffix for slot in group}
        suffix = min(suffixes) if len(suffixes) == 1 else ".*"
        is_dicom = any(file.file.found for file in self._masks[group[0]].values())

        def pattern(fields: Mapping[Column, str]) -> str:
            text = written(table, fields).text
            if is_dicom:
                return f"{text}.dcm"
            text = with_structure_field(text)
            if self._beside_dicom or "structure" in fields.values() or len(self._masks) > 1:
                text = with_rater_field(text)
            return text + suffix

        masks.patterns.append(pattern(meanings.fields))
        raters = written(table, meanings.fields).raters
        masks.raters |= {slot: raters[row] if raters else group[0] for row, slot in enumerate(group)}
        masks.is_anonymous |= meanings.is_anonymous
        masks.doubts += meanings.doubts
        masks.replacements += [
            (masks.patterns[-1], pattern(meanings.fields | other)) for other in meanings.alternatives
        ]
        if "rater" in meanings.fields.values() and not meanings.is_anonymous:
            own = [f"{{{meanings.fields[one]}}}".replace("{*}", "*") for one in table.columns]
            for row, slot in enumerate(group):
                marks = [one.values[row] if mark == "{rater}" else mark for one, mark in zip(table.columns, own)]
                masks.spelt_out = list(dict.fromkeys([*masks.spelt_out, table.spelt(marks) + slot.suffix]))

    def _doubt_lone_slots(self, voting: Sequence[Slot], masks: _MaskPatterns) -> None:
        """Doubt masks that are filed apart from a whole panel of raters, as a consensus or a region would be."""
        groups = grouped([slot for slot in voting if slot in masks.raters], lambda slot: slot.frame)
        raters = [{masks.raters[slot] for slot in group} for group in groups]
        panels = [group for group, own in zip(groups, raters) if len(own) > 1]
        paneled = {case for group in panels for slot in group for case in self._masks[slot]}
        for group in groups:
            if group not in panels and not paneled.isdisjoint(self._masks[group[0]]):
                masks.doubts.append(f"{listed((slot.pattern for slot in group), 2)} is filed apart from the raters")
                for pattern in masks.patterns:
                    if best_match(next(iter(self._masks[group[0]].values())).file, [Pattern(pattern)]):
                        masks.replacements.append((pattern, ""))

    def _proposal(
        self,
        patterns: list[str],
        images: list[str],
        masks: _MaskPatterns,
        left_out: Mapping[Slot, str],
        references: Sequence[Slot],
    ) -> Proposal:
        reasons = {**left_out, **dict.fromkeys(masks.repeats, "they repeat the outlines of other masks")}
        unused = [(slot, self._masks[slot], why) for slot, why in reasons.items()]
        unused += [(slot, self._images[slot], why) for slot, why in self.images.left_out.items()]
        gold = _reference_patterns(references)
        wanted = [file for slot in (*masks.raters, *references) for file in self._masks[slot].values()]
        wanted += [file for slot in self.images.slots for file in self._images[slot].values()]
        used = [Pattern(text) for text in (*patterns, *gold, *images)]
        ignore = [text for slot, files, _ in unused for text in _ignoring(slot, files.values(), used, wanted)]
        settings = {"masks": patterns, "images": images, "references": gold, "ignore": ignore}
        proposal = Proposal(
            settings=settings | ({"anonymous": True} if masks.is_anonymous else {}),
            left_out=[LeftOut([file.file.name for file in files.values()], why) for _, files, why in unused],
            doubts=[*self._grouping.doubts, *self._doubts, *self.images.doubts, *masks.doubts],
            intended={
                file: (case, rater) for slot, rater in masks.raters.items() for case, file in self._masks[slot].items()
            },
        )
        proposal.alternatives += [{"images": other, "ignore": []} for other in self.images.alternatives]
        for old, new in masks.replacements:
            others = list(filter(None, (new if text == old else text for text in patterns)))
            proposal.alternatives.append({"masks": others})
        return proposal


def _origins(slots: Sequence[Slot]) -> dict[Slot, Origin]:
    """Return the slots whose names say that they are gold, fused or predicted, unless all say so.

    Words that all slots share, as in a folder GT with a folder for each rater, say nothing of one.
    """
    texts = {slot: re.sub(r"\{\w+\}", "/", slot.template) for slot in slots}
    shared = frozenset.intersection(*map(words_in, texts.values())) if len(slots) > 1 else frozenset()
    origins = {}
    for slot, text in texts.items():
        own = [token for token in re.findall(r"[^\W_]+(?:[-_ ]\d+\b)?", text) if words_in(token) - shared]
        if origin := origin_by_name(" ".join(own)):
            origins[slot] = origin
    return origins if len(origins) < len(slots) or len(slots) == 1 else {}


def _reference_patterns(slots: Sequence[Slot]) -> list[str]:
    """Return the patterns of gold masks. Where they differ, it is in their structure."""
    patterns = []
    for group in grouped(slots, lambda slot: (slot.frame, slot.suffix)):
        table = PathTable.of([slot.template for slot in group])
        text = written(table, dict.fromkeys(table.columns, "structure")).text
        patterns.append(with_structure_field(text) + group[0].suffix)
    return patterns


def _ignoring(
    slot: Slot, files: Collection[UnsortedFile], used: Sequence[Pattern], wanted: Sequence[UnsortedFile]
) -> list[str]:
    """Return what `ignore` needs so that the used patterns do not take a slot's files, without losing wanted ones."""
    if not best_match(next(iter(files)).file, used):
        return []
    text = re.sub(r"\{\w+\}", "*", slot.pattern)
    if not any(is_ignored(one.file.name, [Pattern(text)]) for one in wanted):
        return [text]
    return [one.path.replace("{slice}", "*") + one.suffix for one in files]


def with_segment_raters(proposal: Proposal, names: Mapping[Hashable, Mapping[str, Drawing]]) -> Iterator[Proposal]:
    """Yield the proposal with each pattern that finds raters within the segments' names.

    `names` has the named segments of each sampled case.
    """
    everyone = sorted({name for own in names.values() for name in own})
    partnered = sorted(
        {
            name
            for own in names.values()
            for name, other in itertools.permutations(own, 2)
            if own[name].dice(own[other]) >= SAME_THING
        }
    )
    if not partnered:
        return
    cases = [[case for case, own in names.items() if name in own] for name in partnered]
    rows = {case: {row: own[name] for row, name in enumerate(partnered) if name in own} for case, own in names.items()}
    for within_words in (False, True):
        table = PathTable.of([name.replace("/", "\0") for name in partnered], within_words)
        meanings = ColumnReader(table, cases, rows).read()
        if "rater" in meanings.fields.values():
            text = with_structure_field(written(table, meanings.fields).text).replace("\0", "/")
            if "{structure" not in text:
                # What all names begin or end with is their structure.
                text = re.sub(r"^[^{*]*[^\W_](?=[\W_]*\{)|(?<=\}[-_. ])[^{*]+$", "{structure}", text, count=1)
            # `Spinal_Cord` fits `{structure}_{rater}` too, but nobody else drew it.
            drop = [name for name in everyone if name not in partnered and Pattern(text).fits(name)]
            settings = {**proposal.settings, "segments": [text], "drop": drop}
            settings["anonymous"] = meanings.is_anonymous or None
            yield replace(proposal, settings=settings, doubts=[*proposal.doubts, *meanings.doubts], intended={})
