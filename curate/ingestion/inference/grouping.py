"""Proposing which files belong to one case: by the names that images and masks share, or else by the masks' own."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from curate.ingestion.discovery.variants import loosely
from curate.ingestion.discovery.vocabulary import MODALITY, PATIENT, SITE, words_in
from curate.ingestion.groups import sets_by_key
from curate.ingestion.inference.case_names import (
    Context,
    Locations,
    NameRule,
    Occurrence,
    cuts,
    distinct_rules,
    locate,
    related_to,
    sample_of,
    template,
    tokens_of,
)
from curate.ingestion.inference.unsorted import UnsortedFile
from curate.manifest.splits import split_named
from curate.text import listed

type CaseName = tuple[str, ...]
type Partition = frozenset[frozenset[UnsortedFile]]

_MAX_PIECES = 8
"""How many of the best pieces are combined into names of two and three parts."""

_MAX_JOINT = 4
"""How many of the best ways of naming cases are completed by a second one."""

_EXPLAINED = 0.3
"""A way of naming cases must account for this share of the masks. The others may be derived, and named otherwise."""


@dataclass(frozen=True)
class Placed:
    """A file's case, and its path with {case} in place of that case's name."""

    case: CaseName
    template: str


@dataclass(frozen=True)
class NamePart:
    """A piece of the images' paths, and how it is found in the masks' paths."""

    rule: NameRule
    ruled_out: frozenset[Context] = frozenset()
    is_loose: bool = False
    """Whether capitals and leading zeros may differ."""


@dataclass
class Grouping:
    """One way to sort masks and images into cases."""

    masks: dict[UnsortedFile, Placed]
    images: dict[UnsortedFile, Placed]
    nearness: tuple[float, ...] = ()
    """How closely the paths tie masks to images: by sharing a folder, and by whole names."""
    doubts: list[str] = field(default_factory=list)
    rivals: list[Grouping] = field(default_factory=list)
    """The groupings that the other answer to a doubt would give."""

    @property
    def cases(self) -> set[CaseName]:
        return {placed.case for placed in self.masks.values()}

    def refines(self, other: Grouping) -> bool:
        """Whether it has more cases than the other, each of which lies within one of the other's."""
        pairs = {(own.case, other.masks[mask].case) for mask, own in self.masks.items() if mask in other.masks}
        return len({ours for ours, _ in pairs}) == len(pairs) > len({theirs for _, theirs in pairs})


def groupings_by_images(images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile]) -> Iterator[Grouping]:
    """Yield the ways to pair masks with images by a name that both paths hold, those with most cases first."""
    sample = sample_of(masks)
    related = related_to(images, sample)
    options = _options(related, sample)
    if joint := _joint_options(options, related, sample):
        first = _grouping(joint[0], images, masks)
        second = _grouping(joint[1], *_others(first, images, masks))
        if first.cases.isdisjoint(second.cases):
            yield Grouping(first.masks | second.masks, first.images | second.images, first.nearness)
    for parts in options:
        if (grouping := _grouping(parts, images, masks)).masks:
            yield grouping


def _options(images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile]) -> list[Sequence[NamePart]]:
    found = _best_parts(images, masks, is_loose=False)
    if not any(len(set(where.names.values())) > 1 for where in found.values()):
        found = _best_parts(images, masks, is_loose=True) or found
    return _combinations(found, images)


def _others(
    grouping: Grouping, images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile]
) -> tuple[list[UnsortedFile], list[UnsortedFile]]:
    """Return the images and the masks that a grouping has no place for."""
    return [one for one in images if one not in grouping.images], [one for one in masks if one not in grouping.masks]


def _joint_options(
    options: Sequence[Sequence[NamePart]], images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile]
) -> tuple[Sequence[NamePart], Sequence[NamePart]] | None:
    """Return two ways of naming cases that together find more than any one, as when two sites filed differently."""
    most_cases = 0
    for parts in options[:_MAX_JOINT]:
        first = _grouping(parts, images, masks)
        most_cases = max(most_cases, len(first.cases))
        other_images, other_masks = _others(first, images, masks)
        if not other_images or not other_masks:
            continue
        for other_parts in _options(other_images, other_masks)[:1]:
            second = _grouping(other_parts, other_images, other_masks)
            words = [tokens_of(mask.path) for mask in first.masks]
            repeated = sum(any(tokens_of("/".join(case)) <= own for own in words) for case in second.cases)
            finds_more = len(first.cases) + len(second.cases) > most_cases and 2 * len(second.masks) > len(other_masks)
            if finds_more and 2 * repeated <= len(second.cases):
                return parts, other_parts
    return None


def groupings_by_masks(masks: Sequence[UnsortedFile]) -> list[Grouping]:
    """Return the ways to sort masks into several cases of several files by a piece of their own paths."""
    sample = sample_of(masks)
    best: dict[Partition, tuple[tuple[float, ...], NameRule]] = {}
    for rule, values in distinct_rules(sample).items():
        partition = _partition(values)
        in_company = sum(len(group) for group in partition if len(group) > 1)
        if len(partition) > 1 and in_company >= 0.7 * len(sample):
            is_whole = rule.cut == 0
            rank = is_whole, -rule.names, -len(set(map(_ending, values.values()))), sum(map(len, values.values()))
            if partition not in best or rank > best[partition][0]:
                best[partition] = rank, rule
    rules = [rule for _, rule in best.values()]

    def likelihood(rule: NameRule) -> tuple[int, ...]:
        names = {rule.of(mask.path) for mask in sample}
        return rule.cut == 0, all(re.search(r"\d", name) for name in names if name), len(names)

    likeliest = sorted(rules, key=likelihood, reverse=True)[:_MAX_PIECES]
    return [_grouping([NamePart(rule)], masks, masks, has_images=False) for rule in likeliest]


def one_case(images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile]) -> Grouping:
    """Return the grouping in which all files belong to a single case."""
    return Grouping({one: Placed((), one.path) for one in masks}, {one: Placed((), one.path) for one in images})


def _ending(name: str) -> str:
    """Return the letters that a name ends in."""
    return re.sub(r".*[\W\d_]", "", name)


def _partition(cases: Mapping[UnsortedFile, Hashable]) -> Partition:
    groups = sets_by_key((case, file) for file, case in cases.items())
    return frozenset(map(frozenset, groups.values()))


def _in_masks(part: NamePart, images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile]) -> Locations:
    """Find the images' names in the masks' paths, first where a mask lies in the folder of that name."""
    folders: defaultdict[str, set[str]] = defaultdict(set)
    for image in images:
        if name := part.rule.of(image.path):
            folders[name].add(part.rule.folder_of(image.path))
            # In `p1/p1_ct`, the folder speaks for the name too.
            before, repeat, _ = f"/{image.path}".rpartition(f"/{name}/")
            folders[name].add(f"{before}{repeat}"[1:])
    names = {name: name for name in folders}
    if part.is_loose:
        loose = {loosely(name): name for name in folders}
        texts = {text for mask in masks for name in mask.path.split("/") for text in cuts(name)}
        names |= {text: loose[loosely(text)] for text in texts - names.keys() if loosely(text) in loose}

    def is_near(mask: UnsortedFile, found: Occurrence) -> bool:
        end = f"{mask.path}/".index("/", found.span[1])
        return f"{mask.path[:end]}/" in folders[found.name]

    return locate(masks, names, is_near, part.ruled_out)


class _Option(NamedTuple):
    """A part that the masks' paths hold."""

    rank: tuple[float, ...]
    part: NamePart
    where: Locations
    images: frozenset[tuple[UnsortedFile, str]]
    """The images that it gives to the masks, each with its case."""


def _best_parts(
    images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile], is_loose: bool
) -> dict[NamePart, Locations]:
    """Return the pieces of the images' paths that the masks' paths hold: the best for each way of sorting the masks."""
    text = "\n".join(mask.path for mask in masks)
    alike: defaultdict[Partition, list[_Option]] = defaultdict(list)
    for rule, values in distinct_rules(images).items():
        if not is_loose and not any(value in text for value in set(values.values())):
            continue
        part = NamePart(rule, is_loose=is_loose)
        first = _in_masks(part, images, masks)
        options = {part: first}
        if not first.hinted and any(name.isdecimal() for name in first.names.values()):
            rival = NamePart(rule, first.first_contexts, is_loose)
            options[rival] = _in_masks(rival, images, masks)
        for option, where in options.items():
            if where.names and len(where.names) + where.alike >= _EXPLAINED * len(masks):
                names = set(where.names.values())
                imaged = sum(value in names for value in values.values())
                length = sum(map(len, names)) / len(names)
                rank = where.hinted > 0.5, imaged, -rule.names, rule.cut == 0, length
                pairs = frozenset(pair for pair in values.items() if pair[1] in names)
                alike[_partition(where.names)].append(_Option(rank, option, where, pairs))
    found = {}
    for same_cases in alike.values():
        best = max(same_cases, key=lambda one: one.rank)
        found[best.part] = best.where
        # In `1_3.nii`, either number may be the patient's, and the two would pair the masks with different images.
        for other in same_cases:
            if other.rank == best.rank and other.where.names == best.where.names and other.images != best.images:
                found[other.part] = other.where
    return found


def _combinations(found: Mapping[NamePart, Locations], images: Sequence[UnsortedFile]) -> list[Sequence[NamePart]]:
    """Return single parts, and sets of parts that tell more cases apart than any of their subsets."""

    def cases(parts: Sequence[NamePart]) -> dict[UnsortedFile, CaseName]:
        known = {tuple(part.rule.of(image.path) for part in parts) for image in images}
        named = {mask: tuple(found[part].names.get(mask, "") for part in parts) for mask in found[parts[0]].names}
        return {mask: case for mask, case in named.items() if case in known}

    def count(parts: Sequence[NamePart]) -> int:
        return len(set(cases(parts).values()))

    # The 1 of `T1` is no part of a case's name, although a `rater1` holds it.
    of_words = [part for part in found if part.rule.takes_words and count([part]) > 1]
    combinable = sorted(of_words, key=lambda part: -len(found[part].names))[:_MAX_PIECES]
    depth = max((image.path.count("/") + 1 for image in images), default=1)
    combinable.sort(key=lambda part: (part.rule.index % depth, part.rule.cut))
    options: list[Sequence[NamePart]] = [[part] for part in found]
    partitions = {_partition(cases(parts)) for parts in options}
    for parts in (*itertools.combinations(combinable, 2), *itertools.combinations(combinable, 3)):
        named = cases(parts)
        is_finer = all(count(parts) > count(fewer) for fewer in itertools.combinations(parts, len(parts) - 1))
        if is_finer and _partition(named) not in partitions:
            partitions.add(_partition(named))
            options.append(parts)

    def rank(parts: Sequence[NamePart]) -> tuple[float, ...]:
        where = [found[part] for part in parts]
        return count(parts), min(one.hinted for one in where), len(cases(parts)), min(one.whole for one in where)

    return sorted(options, key=rank, reverse=True)


def _grouping(
    parts: Sequence[NamePart], images: Sequence[UnsortedFile], masks: Sequence[UnsortedFile], has_images: bool = True
) -> Grouping:
    """Sort all files into cases by these parts of the images' paths. Without images, the masks stand in for them."""
    known = {tuple(part.rule.of(image.path) for part in parts) for image in images}

    def by_own_piece(files: Sequence[UnsortedFile], part: NamePart, names: Collection[str]) -> Locations:
        def is_own(file: UnsortedFile, found: Occurrence) -> bool:
            in_place = len(part.rule.folder_of(file.path)) > found.span[1]
            return part.rule.of(file.path) == found.name and in_place

        return locate(files, {name: name for name in names if name}, is_own)

    in_images = [by_own_piece(images, part, {case[index] for case in known}) for index, part in enumerate(parts)]
    if not has_images:
        return Grouping(_placed(masks, in_images, known), {})
    in_masks = [_in_masks(part, images, masks) for part in parts]
    nearness = min(where.hinted for where in in_masks), min(where.whole for where in in_masks)
    placed_masks = _placed(masks, in_masks, known)
    placed_images = _placed(images, in_images, {one.case for one in placed_masks.values()})
    return _with_outer_field(Grouping(placed_masks, placed_images, nearness))


def _with_outer_field(grouping: Grouping) -> Grouping:
    """Return the grouping with {split} or {patient} for the first of the two parts of its cases' names.

    Ingest puts that part before the case's name again, where the name needs it.
    """
    names = ["/".join(case).split("/") for case in grouping.cases]
    if not names or any(len(name) != 2 for name in names) or len({name[1] for name in names}) == len(names):
        return grouping
    if all(words_in(second) & MODALITY for _, second in names):
        seconds = listed((second for _, second in names), 3)
        grouping.doubts.append(f"{seconds} may be cases of their own, or the channels of one case")
    if all(split_named(first) for first, _ in names):
        outer = "{split}"
    elif any(words_in(second) & PATIENT for _, second in names) or not _may_be_patients(names):
        return grouping
    else:
        outer = "{patient}"
    for files in (grouping.masks, grouping.images):
        for file, placed in files.items():
            files[file] = Placed(placed.case, placed.template.replace("{case}", outer).replace("{case2}", "{case}"))
    return grouping


def _may_be_patients(names: Sequence[Sequence[str]]) -> bool:
    """Whether the first parts of the names are numbered or many. A few words are rather sites or scanners."""
    firsts = {name[0] for name in names}
    if any(words_in(first) & SITE for first in firsts):
        return False
    return len(firsts) > len({name[1] for name in names}) or all(re.search(r"\d", first) for first in firsts)


def _placed(
    files: Sequence[UnsortedFile], parts: Sequence[Locations], known: Collection[CaseName]
) -> dict[UnsortedFile, Placed]:
    placed = {}
    for file in files:
        case = tuple(where.names.get(file, "") for where in parts)
        if all(case) and case in known and (text := template(file.path, [where.spans[file] for where in parts])):
            placed[file] = Placed(case, text)
    return placed
