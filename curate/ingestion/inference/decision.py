"""Checking each proposed reading, and acting only if exactly one passes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from curate.errors import UsageError
from curate.ingestion.checks.evidence import Drawing, Sampler
from curate.ingestion.checks.objections import Objection, Severity
from curate.ingestion.checks.readings import Report, check_reading
from curate.ingestion.checks.voters import SAME_THING
from curate.ingestion.config import Config
from curate.ingestion.discovery.catalogue import Catalogue, DataFile, is_ignored
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.matching import Layout, best_match
from curate.ingestion.discovery.patterns import ANY_DICOM, Pattern
from curate.ingestion.discovery.search import Inventory, search
from curate.ingestion.discovery.vocabulary import ANATOMY, words_in
from curate.ingestion.explaining import LeftOut, answered, overview, question
from curate.ingestion.groups import spread
from curate.ingestion.inference.doubts import (
    doubts_about,
    groupings_without_images,
    may_be_slices,
    one_case_doubts,
    shares_images,
)
from curate.ingestion.inference.grouping import Grouping, Placed, groupings_by_images, one_case
from curate.ingestion.inference.proposals import Proposal, Proposer, with_segment_raters
from curate.ingestion.inference.recipes import recipe_proposals
from curate.ingestion.inference.unsorted import UnsortedFile, images_and_masks, unsorted_files
from curate.ingestion.naming.label_tables import find_label_tables
from curate.manifest.splits import split_named
from curate.text import listed, without_numbers

_MAX_GROUPINGS = 5
"""How many ways of sorting the files into cases are tried on their content."""

_RETRIES = 2
"""How many kinds of overlay or preview are set aside in search of the true images."""

_RIVAL = 0.75
"""A grouping competes with one that passes only if it finds this share of its cases."""

_WORSE, _WORSE_THAN_ANY = 1.25, 2
"""Raters who differ this many times as much as under another reading are different patients under this one.
The reading that the paths favour is given up only at the second factor."""


@dataclass
class Reading:
    """A proposal, and what the checks made of it."""

    proposal: Proposal
    config: Config
    entries: list[Entry]
    report: Report
    objections: list[Objection]
    """Those that keep it from passing."""
    grouping: Grouping | None = None
    alternatives: list[Config] = field(default_factory=list)

    @property
    def votes(self) -> frozenset[frozenset[Path]]:
        """Its voting files, grouped by case and rater, each with its image. Readings that agree in these are one."""
        groups: defaultdict[tuple[str, str], set[Path]] = defaultdict(set)
        for entry in self.entries:
            groups[entry.case, entry.rater].update(source.files[0] for source in (entry.mask, entry.image) if source)
        return frozenset(map(frozenset, groups.values()))


def infer(inventory: Inventory, given: Config, sampler: Sampler, is_final: bool) -> Reading:
    """Return the one reading of a folder that passes the checks, or raise UnclearLayout with the likeliest.

    Unless the reading `is_final`, raters may name one structure differently: `curate check` says how to match them.
    """
    return _Inference(inventory, _with_label_tables(given, inventory.catalogue), sampler, is_final).decided()


def _with_label_tables(config: Config, catalogue: Catalogue) -> Config:
    if config.labels or config.everyone.structures:
        return config
    names = [catalogue.name(path) for path in find_label_tables(catalogue)]
    if len(names) > 1 and len({Path(name).name for name in names}) == 1:
        names = [f"**/{Path(names[0]).name}"]
    return config.changed(labels=[re.sub("[{}]", "*", name) for name in names])


class _Inference:
    """The search for the reading of one folder."""

    def __init__(self, inventory: Inventory, given: Config, sampler: Sampler, is_final: bool) -> None:
        self._is_final = is_final
        self._inventory, self._given, self._sampler = inventory, given, sampler
        self._catalogue = inventory.catalogue
        self._layout = Layout.of(given, self._catalogue.root)
        self._segmentations = [file for file in self._catalogue.files if file.found]
        self._images: list[UnsortedFile] = []
        self._masks: list[UnsortedFile] = []

    def decided(self) -> Reading:
        """Try the recipes first, since they know more than the files can show, and then the paths."""
        by_recipe = [one for one in map(self._checked, recipe_proposals(self._catalogue)) if self._suits(one)]
        if len({reading.votes for reading in by_recipe}) == 1:
            return by_recipe[0]
        readings = self._from_paths()
        if not self._is_final and all(reading.objections for reading in readings):
            for reading in [one for one in readings if not (one.config.segments or one.config.anonymous)]:
                reading.objections = [one for one in reading.objections if "structures" not in one.remedy]
        distinct = {reading.votes: reading for reading in reversed(readings) if not reading.objections}
        passing = _undominated([*reversed(distinct.values())])
        if len(passing) == 1:
            return passing[0]
        if passing:
            text = "its files can be sorted into cases in several ways, and their content suits each"
            passing[0].objections.append(Objection(Severity.DOUBTS, text))
        raise self._question(passing or sorted(readings, key=_unlikeliness))

    def _suits(self, reading: Reading) -> bool:
        """Whether a recipe passes, and leaves no room for a folder that only looks like its data set."""
        report, raters = reading.report, {entry.rater for entry in reading.entries if entry.role.is_rater}
        if reading.objections or report.are_nested or (report.agreement or 0) < SAME_THING:
            return False
        known = {name for some in reading.proposal.left_out for name in some.names} | self._used(reading.entries)
        patterns = Layout.of(reading.config, self._catalogue.root).patterns
        strays = [file for file in self._catalogue.files if file.folder is None and file.name not in known]
        if 2 * sum(not best_match(file, patterns) for file in strays) >= len({entry.case for entry in reading.entries}):
            return False
        splits = {entry.extra["split"] for entry in reading.entries if "split" in entry.extra}
        structures = {entry.structure for entry in reading.entries}
        is_lone_number = len(structures) == 1 and re.search(r"\d", min(structures))
        if is_lone_number or not all(map(split_named, splits)):
            return False
        if reading.config.patterns["images"] and not any(entry.image for entry in reading.entries):
            reading.config = reading.config.changed(images=[])
        # A name such as `ana_2` may hold a repeat or a structure, of which the recipe knows nothing.
        is_one_word = all(re.fullmatch(r"[^\W_]+", rater) for rater in raters)
        is_one_series = len(set(map(without_numbers, raters))) == 1 == without_numbers(min(raters)).count("#")
        return reading.config.anonymous or bool(reading.config.segments) or is_one_word or is_one_series

    def _from_paths(self) -> list[Reading]:
        files = [
            file
            for file in self._catalogue.files
            if not (file.found or file.problem or best_match(file, [*self._layout.roles]))
        ]
        images = self._sort(files)
        if not self._masks:
            if not self._segmentations:
                raise UsageError(_nothing_found(self._catalogue))
            return [self._first_passing(self._dicom_proposals(), None)]
        readings = self._by_images(images) or self._without_pairs(images)
        for reading in readings:
            if reading.grouping and may_be_slices(reading.grouping):
                volumes = self._by_images(self._sort(files, numbers_are_slices=True))[:1]
                if volumes and _are_volumes(volumes[0]):
                    return volumes
                text = "its numbered pictures may be cases of their own, or the slices of a volume"
                reading.objections.append(Objection(Severity.DOUBTS, text))
                reading.alternatives += [one.config for one in volumes]
                return [reading]
        return readings

    def _sort(self, files: Sequence[DataFile], numbers_are_slices: bool = False) -> list[UnsortedFile]:
        """Tell the images from the masks, and return those images that may be used."""
        given = self._layout.images
        self._images, self._masks = images_and_masks(
            unsorted_files(files, numbers_are_slices), given, self._sampler.run
        )
        referred_to = {found.image.files[0] for file in self._segmentations for found in file.found if found.image}
        usable = [image for image in self._images if not given or best_match(image.file, given)]
        return [image for image in usable if image.source.files[0] in referred_to] or usable

    def _by_images(self, images: Sequence[UnsortedFile], retries: int = _RETRIES) -> list[Reading]:
        """Return a reading for each way to pair masks with images that deserves one, those with most cases first."""
        sound: list[tuple[Grouping, Reading]] = []
        unsound: list[Reading] = []
        with_copies: list[Grouping] = []
        for grouping in groupings_by_images(images, self._masks):
            most_cases = max((len(one.cases) for one, own in sound if not own.objections and _compares(own)), default=0)
            is_last_resort = len(grouping.cases) == 1
            if len(sound) + len(unsound) >= _MAX_GROUPINGS or len(grouping.cases) < _RIVAL * most_cases:
                break
            if is_last_resort and (sound or with_copies):
                break
            if shares_images(grouping):
                with_copies.append(grouping)
                continue
            # Fewer cases would make channels of images that have their own masks.
            finer = [own for one, own in sound if one.refines(grouping)]
            if any(map(_compares, finer)):
                continue
            if is_last_resort:
                grouping.doubts += one_case_doubts(list(grouping.images), self._masks)
            proposer = Proposer(grouping, self._sampler, bool(self._segmentations))
            misleading = proposer.misleading_images()
            reading = self._first_passing(itertools.islice(proposer.proposals(), 1 if misleading else None), grouping)
            if not misleading:
                sound.append((grouping, reading))
            else:
                unsound.append(reading)
                # Overlays are named after their masks, and so fit them better than the true images do.
                others = [image for image in images if image not in misleading]
                if others and retries and not sound and (better := self._by_images(others, retries - 1)):
                    why = "masks are drawn on them, or do not lie on their voxels"
                    for one in better:
                        one.proposal.left_out.append(LeftOut([image.file.name for image in misleading], why))
                    if any(not one.objections for one in better):
                        return better
                    unsound[:0], retries = better, 0
            if finer and _compares(reading):
                doubt = Objection(Severity.DOUBTS, "each image may have one rater, or several raters may share images")
                for one in (reading, *finer):
                    one.objections.append(doubt)
        if not sound and not unsound and with_copies:
            return [self._read(with_copies[0])]
        return [reading for _, reading in sound] or unsound

    def _without_pairs(self, images: Sequence[UnsortedFile]) -> list[Reading]:
        """Return the readings of a folder whose masks do not hold their images' names, or that has no images."""
        whole = one_case(images, self._masks)
        whole.doubts += one_case_doubts(images, self._masks)
        readings = []
        for grouping in groupings_without_images(self._masks, self._sampler.run)[: _MAX_GROUPINGS - 1]:
            if images:
                grouping.doubts.append(f"the names of images such as {images[0].file.name} are not in the masks' names")
            readings.append(self._read(grouping))
            readings[-1].alternatives += [self._read(rival).config for rival in grouping.rivals]
        if len(images) == 1 or not any(one.report.agreement for one in readings):
            readings.insert(0, self._read(whole))
            unknown = {one.structure for one in readings[0].entries if not words_in(one.structure) & ANATOMY} - {""}
            if len(unknown) > 1 and not images:
                readings[0].objections.append(Objection(Severity.DOUBTS, f"{listed(unknown, 3)} may be cases"))
        return readings

    def _read(self, grouping: Grouping) -> Reading:
        return self._first_passing(Proposer(grouping, self._sampler, bool(self._segmentations)).proposals(), grouping)

    def _dicom_proposals(self) -> Iterator[Proposal]:
        """Yield the readings of segmentations that name their images: by their creators, or else by their paths."""
        plain = Proposal({"masks": [ANY_DICOM.text]}, "Found the masks by their format's own layout")
        raters = [file for file in self._segmentations if file.found[0].role.is_rater]
        has_one_creator = len({file.found[0].rater for file in raters}) == 1 < len(raters)
        if has_one_creator and not _named_segments(self._checked(plain).report):
            files = unsorted_files(raters)
            grouping = Grouping({one: Placed((one.file.found[0].case,), one.path) for one in files}, {})
            for proposal in Proposer(grouping, self._sampler).proposals():
                if all(re.search(r"\{(structure|part|read)", text) for text in proposal.settings["masks"]):
                    yield proposal
        yield plain

    def _first_passing(self, proposals: Iterator[Proposal], grouping: Grouping | None) -> Reading:
        """Return the first of some spellings of one reading that passes, or else the one that comes nearest."""
        readings = []
        for proposal in proposals:
            if grouping and self._segmentations:
                proposal.settings["masks"] = [*proposal.settings["masks"], ANY_DICOM.text]
            for reading in self._refinements(proposal):
                if not reading.objections:
                    return replace(reading, grouping=grouping)
                readings.append(reading)
        if not readings:
            raise UsageError(f"No rater's mask is left in {self._catalogue.root}.")
        return replace(min(readings, key=_unlikeliness), grouping=grouping)

    def _refinements(self, proposal: Proposal) -> Iterator[Reading]:
        """Yield a proposal as it stands, then with raters within the segments' names, then with anonymous readers."""
        reading = self._checked(proposal)
        yield reading
        if not self._given.segments:
            yield from map(self._checked, with_segment_raters(proposal, _named_segments(reading.report)))
        if any("anonymous" in objection.remedy for objection in reading.objections):
            # Readers are numbered for each structure, and only a pattern makes the segments' names into structures.
            by_name = {} if any(entry.structure for entry in reading.entries) else {"segments": ["{structure}"]}
            yield self._checked(replace(proposal, settings=proposal.settings | by_name | {"anonymous": True}))

    def _checked(self, proposal: Proposal) -> Reading:
        """Apply a proposal's patterns to the names of all files, and check the result on a few cases."""
        config = self._config(proposal.settings)
        found = search(self._inventory, config, [], strict=False)
        if strays := self._stray_images(found.entries):
            proposal.settings["ignore"] = [*proposal.settings.get("ignore", ()), *strays]
            config = self._config(proposal.settings)
            found = search(self._inventory, config, [], strict=False)
        entries = found.entries
        named = Layout.of(config, self._catalogue.root).named_raters if not proposal.intended else ()
        report = check_reading(entries, config, named, self._sampler)
        excluded = {one.rater for one in _exclusions(report)}
        doubts = [*proposal.doubts, *doubts_about(proposal, config, found, excluded)]
        doubts += self._unexplained(proposal, entries, config)
        objections = [Objection(Severity.DOUBTS, doubt) for doubt in doubts]
        objections += [one for one in report.objections if one.severity not in (Severity.EXCLUDES, Severity.REPORTS)]
        alternatives = [self._config(proposal.settings | changes) for changes in proposal.alternatives]
        return Reading(proposal, config, entries, report, objections, None, alternatives)

    def _stray_images(self, entries: Sequence[Entry]) -> list[str]:
        """Return patterns for the images that a pattern of masks caught, under a rater or case that has no mask."""
        images = {image.source.files[0]: image for image in self._images}
        masks = [entry for entry in entries if entry.mask.files[0] not in images]
        raters, cases = {entry.rater for entry in masks}, {entry.case for entry in masks}
        wanted = {self._catalogue.name(one.files[0]) for entry in masks for one in (entry.mask, entry.image) if one}

        @cache
        def is_harmless(text: str) -> bool:
            pattern = [Pattern(text)]
            return not any(is_ignored(name, pattern) for name in wanted)

        strays = []
        for entry in entries:
            if entry.rater not in raters or entry.case not in cases:
                image = images[entry.mask.files[0]]
                path = image.path.replace("{slice}", "*")
                wider = (path.replace(entry.case, "*") + image.suffix, re.sub(r"\d+", "*", path) + image.suffix)
                strays.append(next(filter(is_harmless, wider), path + image.suffix))
        return list(dict.fromkeys(strays))

    def _config(self, settings: dict[str, object]) -> Config:
        """Return the user's config with the settings that it does not have. Patterns to ignore add up."""
        given = {key: value for key, value in self._given.settings.items() if value != []}
        ignore = Config.of_settings({"ignore": settings.get("ignore", [])}).patterns["ignore"]
        return Config().changed(**{**settings, **given, "ignore": [*self._given.patterns["ignore"], *ignore]})

    def _used(self, entries: Sequence[Entry]) -> set[str]:
        return {self._catalogue.name(path) for entry in entries for path in entry.mask.files}

    def _unexplained(self, proposal: Proposal, entries: Sequence[Entry], config: Config) -> Iterator[str]:
        """Doubt a reading that has no use for many masks, since a whole rater may be among them."""
        known = self._used(entries) | {name for some in proposal.left_out for name in some.names}
        patterns = Layout.of(config, self._catalogue.root).patterns
        lost = [one.file for one in self._masks if one.file.name not in known and not best_match(one.file, patterns)]
        if len(lost) >= max(2, min(len({entry.case for entry in entries}) / 2, 10)):
            yield f"files such as {lost[0].name} look like masks, but of no known case"
        elif lost:
            proposal.left_out.append(LeftOut([file.name for file in lost], "they belong to no known case"))

    def _question(self, readings: Sequence[Reading]) -> UsageError:
        likeliest = readings[0]
        answers = [answered(one.config, [*one.objections, *_exclusions(one.report)]) for one in readings]
        others = [answered(config, likeliest.objections) for config in likeliest.alternatives]
        entries = search(self._inventory, answers[0], [], strict=False).entries
        # The answer is checked as the user's own will be, so that the file works as it stands.
        further = check_reading(entries, answers[0], (), self._sampler).objections
        likeliest.objections += [one for one in further if one.severity == Severity.STOPS]
        answers[0] = answered(answers[0], likeliest.objections)
        table = overview(entries, {entry.structure for entry in entries} - {""}, likeliest.proposal.left_out)
        plausible = [answer for answer, one in zip(answers[1:], readings[1:]) if one.report.agreement]
        return question(self._catalogue.root, likeliest.objections, [answers[0], *others, *plausible[:2]], table)


def _are_volumes(reading: Reading) -> bool:
    """Whether in several cases the masks grow and shrink again from picture to picture, as an organ does."""
    drawings = [vote.drawing for own in reading.report.votes.values() for vote in own]
    return len(reading.report.votes) > 1 and all(drawing.tapers for drawing in drawings) and bool(drawings)


def _exclusions(report: Report) -> list[Objection]:
    return [one for one in report.objections if one.severity == Severity.EXCLUDES]


def _compares(reading: Reading) -> bool:
    """Whether some case has two raters of one structure."""
    return reading.report.agreement is not None


def _unlikeliness(reading: Reading) -> tuple[float, ...]:
    """Return a sort key: readings that the content contradicts last, and then those with more open questions."""
    # A warning about one rater's role says nothing against the patterns.
    contradicted = sum(
        one.severity == Severity.STOPS or (one.severity == Severity.WARNS and not one.rater)
        for one in reading.objections
    )
    agreement = round(reading.report.agreement or 0, 1)
    return bool(reading.objections), contradicted, not _compares(reading), len(reading.objections), -agreement


def _undominated(passing: Sequence[Reading]) -> list[Reading]:
    """Return the readings under which raters agree about as well as under any, and of those the best tied by paths."""
    passing = list(filter(_compares, passing)) or passing
    differences = [1 - (one.report.agreement or 0) for one in passing]
    factors = [_WORSE_THAN_ANY, *[_WORSE] * (len(passing) - 1)]
    passing = [one for one, own, factor in zip(passing, differences, factors) if own <= factor * min(differences)]
    nearness = [one.grouping.nearness if one.grouping else () for one in passing]
    return [one for one, own in zip(passing, nearness) if own == max(nearness)]


def _named_segments(report: Report) -> dict[Hashable, dict[str, Drawing]]:
    """Return the named segments of each sampled case, unless some name is in two files, which are then the raters."""
    names: dict[Hashable, dict[str, Drawing]] = {}
    for case, votes in report.votes.items():
        parts = [part for vote in votes for part in vote.drawing.parts if part.name]
        names[case] = {part.name: Drawing(part) for part in parts}
        if len(names[case]) < len(parts):
            return {}
    return names


def _nothing_found(catalogue: Catalogue) -> str:
    names = [file.name for file in catalogue.files] or [catalogue.name(path) for path in catalogue.others]
    if not names:
        return f"{catalogue.root} holds no files to ingest."
    problem = next((f" {file.problem}" for file in catalogue.files if file.problem), "")
    return (
        f"No masks were found in {catalogue.root}, which holds files such as {listed(spread(names, 3))}.{problem} If "
        "there are some, point to them, as in `--masks '{case}/{rater}.nii.gz'`. "
        "docs/reference/formats.md lists the formats."
    )
