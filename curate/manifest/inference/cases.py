"""Which part of an image's path names its case, and where that name stands in the masks' paths."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from curate.files import content_hash
from curate.manifest.finding.words import FILLER, IMAGE, MASK, MODALITY, RATER, words
from curate.manifest.inference.specimens import Specimen, spread

CaseName: TypeAlias = tuple[str, ...]
Templates: TypeAlias = dict[tuple[str, str], dict[CaseName, Specimen]]
"""For each path with {case} in it, and its suffix, the mask of each case."""

_RUN = re.compile(r"\{slice\}|\d+|[^\W\d_]+|.", re.DOTALL)
_SAMPLE = 60
_FEW = 12


def placeholder(field: str, part: int) -> str:
    return f"{{{field}{part + 1 if part else ''}}}"


@dataclass(frozen=True, eq=False)
class Scheme:
    """One way to name cases after their images."""

    pattern: str
    images: dict[CaseName, Specimen]


class Finder:
    def __init__(self, cases: Collection[CaseName]) -> None:
        self._cases = cases
        self._parts = [set(values) for values in zip(*cases)]
        self._lengths = [{len(value) for value in values} for values in self._parts]

    def readings(self, path: str) -> Iterator[tuple[CaseName, str]]:
        """Each case whose name stands in `path`, with each way to put {case} in its place."""
        bounds = {0, *itertools.accumulate(map(len, _RUN.findall(path)))}
        places: list[dict[str, list[int]]] = [{} for _ in self._parts]
        for found, values, lengths in zip(places, self._parts, self._lengths):
            for start, length in itertools.product(sorted(bounds), lengths):
                if start + length in bounds and (value := path[start : start + length]) in values:
                    found.setdefault(value, []).append(start)
        for case in itertools.product(*places):
            if case in self._cases:
                for chosen in itertools.product(*(_subsets(found[value][:3]) for found, value in zip(places, case))):
                    spans = sorted((start, part) for part, starts in enumerate(chosen) for start in starts)
                    template, end = "", 0
                    for start, part in spans:
                        if start < end:
                            break
                        template += path[end:start] + placeholder("case", part)
                        end = start + len(case[part])
                    else:
                        yield case, template + path[end:]


def locate(masks: Sequence[Specimen], cases: Collection[CaseName]) -> Templates:
    """Where a number could be a case or a rater, the reading that most cases share wins."""
    finder = Finder(cases)
    readings = {mask: list(finder.readings(mask.path)) for mask in masks}
    support = Counter(template for own in readings.values() for _, template in own)
    shapes = {template: re.sub(r"\d+(?![^{]*\})", "#", template) for template in support}
    alike: Counter[str] = Counter()
    for template, count in support.items():
        alike[shapes[template]] += count

    def rank(reading: tuple[CaseName, str]) -> tuple[int, ...]:
        case, template = reading
        before = [words(lead) for lead in re.findall(r"([^\W\d_]+)[-_ ]?\{case", template)]
        numbers_raters = case[0].isdecimal() and any(said & (RATER | MASK) for said in before)
        return support[template], alike[shapes[template]], not numbers_raters, template.count("{"), len("".join(case))

    templates: Templates = defaultdict(dict)
    for mask, own in readings.items():
        if own:
            case, template = max(own, key=rank)
            templates[template, mask.suffix][case] = mask

    # In `7/rater-1`, case 1 is found by chance if case 7 has no image.
    strongest = sorted(templates, key=lambda key: (-len(templates[key]), key))
    wide = [(key, re.compile(re.sub(r"\\\{case\d?\\\}", "[^/]+", re.escape(key[0])))) for key in strongest[:50]]

    def by_chance(key: tuple[str, str]) -> bool:
        stronger = [expression for other, expression in wide if len(templates[other]) > len(templates[key])]
        same_place = [other for other, _ in wide[:1] if other[0].find("{case") == key[0].find("{case")]
        masks = templates[key].values()
        return (
            not same_place
            and all(any(one.fullmatch(mask.path) for one in stronger) for mask in masks)
            and all(part.isdecimal() for case in templates[key] for part in case)
        )

    return {key: templates[key] for key in sorted(templates) if not by_chance(key)}


def best_schemes(images: Sequence[Specimen], masks: Sequence[Specimen]) -> list[Scheme]:
    """The scheme that finds most masks' cases, and then any that does as well with other images."""
    sample = spread(masks, _SAMPLE)
    scored = []
    for scheme in _schemes(images):
        finder = Finder(scheme.images)
        cases = {mask: max((case for case, _ in finder.readings(mask.path)), default=None) for mask in sample}
        paired = {mask: scheme.images[case] for mask, case in cases.items() if case}
        if len(paired) >= (0.8 * len(sample) if len(images) == 1 else 1):
            scored.append((scheme, paired))
    most = max((len(paired) for _, paired in scored), default=0)
    # A shorter name may find a few more masks by chance.
    good = [(scheme, paired) for scheme, paired in scored if len(paired) >= 0.8 * most]
    best: list[tuple[Scheme, dict[Specimen, Specimen]]] = []
    for scheme, paired in sorted(good, key=lambda one: -len(one[0].images)):
        used = set(scheme.images.values())
        if not any(used & set(other.images.values()) for other, _ in best) and (
            not best or set(paired) & set(best[0][1])
        ):
            best.append((scheme, paired))
    return [scheme for scheme, _ in best]


def _schemes(images: Sequence[Specimen]) -> Iterator[Scheme]:
    """The simplest first: fewer parts, deeper parts, and less of them cut off."""
    for group in _groups(images):
        columns = list(zip(*(image.path.split("/") for image in group)))
        places = [place for place, column in enumerate(columns) if len(set(column)) > 1 or len(group) == 1][::-1][:5]
        cuts = {place: list(_cuts(columns[place])) for place in places}
        for count in range(1, 2 if len(group) == 1 else 4):
            for chosen in map(sorted, itertools.combinations(places, count)):
                for ends in itertools.islice(itertools.product(*(cuts[place] for place in chosen)), 40):
                    parts = [
                        [value[len(head) : len(value) - len(tail)] for value in columns[place]]
                        for place, (head, tail) in zip(chosen, ends)
                    ]
                    named = dict(zip(zip(*parts), group))
                    if len(named) < len(group) and not _copies(group, list(zip(*parts)), named):
                        break
                    texts = [column[0] if len(set(column)) == 1 else _wild(column, parts) for column in columns]
                    for part, (place, (head, tail)) in enumerate(zip(chosen, ends)):
                        texts[place] = head + placeholder("case", part) + tail
                    yield Scheme("/".join(texts) + group[0].suffix, named)


def _wild(column: Sequence[str], parts: Sequence[Sequence[str]]) -> str:
    """A folder or file name that varies, but does not name the case."""
    for part, values in enumerate(parts):
        texts = {text.replace(value, placeholder("case", part), 1) for text, value in zip(column, values)}
        if len(texts) == 1:
            return texts.pop()
    return "*{slice}" if all(text.endswith("{slice}") for text in column) else "*"


def _copies(group: Sequence[Specimen], names: Sequence[CaseName], named: dict[CaseName, Specimen]) -> bool:
    """Whether images of one name are one image, as when each rater was sent a copy."""
    first, second = next((image, named[name]) for image, name in zip(group, names) if named[name] is not image)
    try:
        sizes = {image.source.files[0].stat().st_size for image in (first, second)}
        return len(sizes) == 1 and content_hash(first.source.files) == content_hash(second.source.files)
    except OSError:
        return False


def _groups(images: Sequence[Specimen]) -> Iterator[Sequence[Specimen]]:
    """Images at one depth; then those among them that share a folder or a word, such as a modality."""
    depths: defaultdict[tuple[int, str], list[Specimen]] = defaultdict(list)
    for image in images:
        depths[image.path.count("/"), image.suffix].append(image)
    for group in depths.values():
        yield group
        keys = [[*image.path.split("/"), *_ends(image.path.rpartition("/")[2])] for image in group]
        seen = {frozenset(group)}
        for column in zip(*keys):
            if 1 < len(values := sorted(set(column))) <= _FEW:
                for value in values:
                    some = [image for image, key in zip(group, column) if key == value]
                    if frozenset(some) not in seen:
                        seen.add(frozenset(some))
                        yield some


def _ends(stem: str) -> tuple[str, str, str]:
    tokens = re.split(r"[-_. ]", stem)
    return tokens[0], tokens[-1], re.sub(r"\d+", "", stem)


def _cuts(values: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The texts that can be cut from both ends of all values, leaving a name: `img_` and `_0000`."""
    runs = [_RUN.findall(value) for value in set(values)]
    heads = ["", *itertools.accumulate(os.path.commonprefix(runs))]
    tails = ["", *itertools.accumulate(os.path.commonprefix([run[::-1] for run in runs]), lambda a, b: b + a)]
    shortest = min(values, key=len)
    for head, tail in sorted(itertools.product(heads, tails), key=lambda ends: len("".join(ends))):
        name = shortest[len(head) : max(0, len(shortest) - len(tail))]
        says_something = re.search(r"\d", name) or words(name) - IMAGE - MODALITY - FILLER
        if name[:1].isalnum() and name[-1:].isalnum() and "{" not in name and says_something:
            yield head, tail


def _subsets(starts: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.chain.from_iterable(itertools.combinations(starts, size + 1) for size in range(len(starts)))
