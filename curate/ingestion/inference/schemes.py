"""Which part of an image's path names its case."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from curate.files import content_hash
from curate.ingestion.discovery.vocabulary import FILLER, IMAGE, MODALITY, words_in
from curate.ingestion.inference.cases import RUN, CaseName, Finder, fitting, placeholder
from curate.ingestion.inference.columns import shared_start
from curate.ingestion.inference.specimens import CandidateFile, spread

_SAMPLE = 60
_FEW = 12


@dataclass(frozen=True, eq=False)
class Scheme:
    """One way to name cases after some of the images."""

    pattern: str
    cases: dict[CaseName, CandidateFile]
    images: Sequence[CandidateFile]


def best_schemes(images: Sequence[CandidateFile], masks: Sequence[CandidateFile]) -> list[Scheme]:
    """The scheme that finds most masks' cases, and then any that does as well for them with other images."""
    sample = spread(masks, _SAMPLE)
    found: dict[Scheme, dict[CandidateFile, int]] = {}
    for scheme in _schemes(images) if sample else ():
        finder = Finder(scheme.cases)
        lengths = {
            mask: max((len("".join(case)) for case, _ in finder.readings(mask.path)), default=0) for mask in sample
        }
        if sum(map(bool, lengths.values())) >= (_needed(scheme, len(sample)) if len(images) == 1 else 1):
            found[scheme] = lengths

    def explained(scheme: Scheme) -> set[CandidateFile]:
        """`eye-1/a.png` is not of the image `brain-1` if there is an image `eye-1`."""
        own = set(scheme.images)
        others = [found[other] for other in found if len(other.images) > 1 and own.isdisjoint(other.images)]
        return {mask for mask, length in found[scheme].items() if length >= max([1, *(one[mask] for one in others)])}

    paired = {scheme: explained(scheme) for scheme in found}
    most = max(map(len, paired.values()), default=0)
    best: list[Scheme] = []
    for scheme in sorted(paired, key=lambda scheme: -len(scheme.images)):
        # A shorter name may find a few more masks by chance.
        if len(paired[scheme]) >= max(1, 0.8 * most) and all(set(scheme.images).isdisjoint(one.images) for one in best):
            scheme = next(one for one in paired if one.images is scheme.images and _suffices(one, paired[scheme]))
            is_rival = best and paired[scheme] & paired[best[0]] and 2 * len(scheme.cases) > len(best[0].cases)
            best += [scheme] if is_rival or not best else []
    return best


def _suffices(scheme: Scheme, masks: Collection[CandidateFile]) -> bool:
    """Whether it accounts for these masks, if those that it does not find are of cases without an image."""
    finder = Finder(scheme.cases)
    fits = fitting({template for mask in masks for _, template in finder.readings(mask.path)})
    return sum(bool(fits(mask.path)) for mask in masks) >= 0.8 * len(masks)


def _needed(scheme: Scheme, masks: int) -> float:
    """A lone image names most masks, unless it has a case's whole name and the other cases lack their images."""
    [(name,)] = scheme.cases
    return min(0.8 * masks, 2 if re.search(r"\d", name) and name in scheme.images[0].path.split("/") else masks)


def _schemes(images: Sequence[CandidateFile]) -> Iterator[Scheme]:
    """The simplest first: fewer parts, deeper parts, and less of them cut off."""
    for group, varying in _groups(images):
        columns = list(zip(*(image.path.split("/") for image in group)))
        places = [place for place, column in enumerate(columns) if len(set(column)) > 1] or varying
        places = places[::-1][:5]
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
                    yield Scheme("/".join(texts) + group[0].suffix, named, group)


def _wild(column: Sequence[str], parts: Sequence[Sequence[str]]) -> str:
    """A folder or file name that varies, but does not name the case."""
    for part, values in enumerate(parts):
        texts = {text.replace(value, placeholder("case", part), 1) for text, value in zip(column, values)}
        if len(texts) == 1:
            return texts.pop()
    return "*{slice}" if all(text.endswith("{slice}") for text in column) else "*"


def _copies(group: Sequence[CandidateFile], names: Sequence[CaseName], named: dict[CaseName, CandidateFile]) -> bool:
    """Whether images of one name are one image, as when each rater was sent a copy."""
    first, second = next((image, named[name]) for image, name in zip(group, names) if named[name] is not image)
    try:
        sizes = {image.source.files[0].stat().st_size for image in (first, second)}
        return len(sizes) == 1 and content_hash(first.source.files) == content_hash(second.source.files)
    except OSError:
        return False


def _groups(images: Sequence[CandidateFile]) -> Iterator[tuple[Sequence[CandidateFile], list[int]]]:
    """Images at one depth; then those among them that share a folder or a word, such as a modality.

    Each group comes with the places in its paths that could name the case of a lone image.
    """
    depths: defaultdict[tuple[int, str], list[CandidateFile]] = defaultdict(list)
    for image in images:
        depths[image.path.count("/"), image.suffix].append(image)
    for group in depths.values():
        columns = zip(*(image.path.split("/") for image in group))
        varying = [place for place, column in enumerate(columns) if len(set(column)) > 1 or len(group) == 1]
        yield group, varying
        keys = [[*image.path.split("/"), *_ends(image.path.rpartition("/")[2])] for image in group]
        seen = {frozenset(group)}
        for column in zip(*keys):
            if 1 < len(values := sorted(set(column))) <= _FEW:
                for value in values:
                    some = [image for image, key in zip(group, column) if key == value]
                    if frozenset(some) not in seen:
                        seen.add(frozenset(some))
                        yield some, varying


def _ends(stem: str) -> tuple[str, str, str]:
    tokens = re.split(r"[-_. ]", stem)
    return tokens[0], tokens[-1], re.sub(r"\d+", "", stem)


def _cuts(values: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The texts that can be cut from both ends of all values, leaving a name: `img_` and `_0000`."""
    runs = [RUN.findall(value) for value in set(values)]
    heads = ["", *itertools.accumulate(shared_start(runs))]
    tails = ["", *itertools.accumulate(shared_start(run[::-1] for run in runs), lambda a, b: b + a)]
    shortest = min(values, key=len)
    for head, tail in sorted(itertools.product(heads, tails), key=lambda ends: len("".join(ends))):
        name = shortest[len(head) : max(0, len(shortest) - len(tail))]
        says_something = re.search(r"\d", name) or words_in(name) - IMAGE - MODALITY - FILLER
        # Without its number, the name of a lone image would fit the masks of every other case.
        loses_number = len(runs) == 1 and re.search(r"\d", shortest) and not re.search(r"\d", name)
        if not loses_number and name[:1].isalnum() and name[-1:].isalnum() and "{" not in name and says_something:
            yield head, tail
