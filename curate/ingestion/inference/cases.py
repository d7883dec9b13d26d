"""Where the names of cases stand in the masks' paths."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from curate.ingestion.discovery.vocabulary import MASK, RATER, words_in
from curate.ingestion.inference.specimens import CandidateFile

type CaseName = tuple[str, ...]
type Templates = dict[tuple[str, str], dict[CaseName, CandidateFile]]
"""For each path with {case} in it, and its suffix, the mask of each case."""

RUN = re.compile(r"\{slice\}|\d+|[^\W\d_]+|.", re.DOTALL)
_RATER = RATER | {"r"}


def placeholder(field: str, part: int) -> str:
    return f"{{{field}{part + 1 if part else ''}}}"


class Finder:
    def __init__(self, cases: Collection[CaseName]) -> None:
        self._cases = cases
        self._parts = [set(values) for values in zip(*cases)]
        self._lengths = [{len(value) for value in values} for values in self._parts]

    def readings(self, path: str) -> Iterator[tuple[CaseName, str]]:
        """Each case whose name stands in `path`, with each way to put {case} in its place."""
        bounds = {0, *itertools.accumulate(map(len, RUN.findall(path)))}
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


def locate(masks: Sequence[CandidateFile], cases: Collection[CaseName]) -> Templates:
    """Where a number could be a case or a rater, the word before it decides, or else what most cases share."""
    finder = Finder(cases)
    readings = {mask: list(finder.readings(mask.path)) for mask in masks}
    support = Counter(template for own in readings.values() for _, template in own)
    shapes = {template: re.sub(r"\d+(?![^{]*\})", "#", template) for template in support}
    alike: Counter[str] = Counter()
    for template, count in support.items():
        alike[shapes[template]] += count

    def rank(reading: tuple[CaseName, str]) -> tuple[int, ...]:
        case, template = reading
        numbered = _labels(template) if case[0].isdecimal() else frozenset()
        shared = support[template], alike[shapes[template]]
        return not numbered & _RATER, *shared, not numbered & MASK, template.count("{"), len("".join(case))

    templates: Templates = defaultdict(dict)
    for mask, own in readings.items():
        if own:
            case, template = max(own, key=rank)
            templates[template, mask.suffix][case] = mask

    return _without_chance(templates, shapes)


def fitting(templates: Iterable[str]) -> Callable[[str], object]:
    """Tells whether a path is one of these with any text for its case, and any number for a #."""
    either = "|".join(map(re.escape, sorted(templates)))
    return re.compile(re.sub(r"\\\{case\d?\\\}", "[^/]+", either).replace("\\#", r"\d+")).fullmatch


def _labels(template: str) -> frozenset[str]:
    """The words that stand right before the case."""
    return words_in(" ".join(re.findall(r"([^\W\d_]+)[-_ ]?\{case", template)))


def _without_chance(templates: Templates, shapes: Mapping[str, str]) -> Templates:
    """In `7/rater-1`, case 1 is found by chance if case 7 has no image."""
    counts = Counter(shapes[path] for (path, _), own in templates.items() for _ in own)
    usual = max(counts, key=lambda shape: (not _labels(shape) & _RATER, counts[shape]), default="")
    like_usual, like_others = fitting([usual]), fitting(shape for shape in counts if not _labels(shape) & _RATER)

    def by_chance(path: str, own: Mapping[CaseName, CandidateFile]) -> bool:
        fits = like_others if _labels(path) & _RATER else like_usual
        return shapes[path] != usual and all(case[0].isdecimal() and fits(mask.path) for case, mask in own.items())

    return {key: own for key, own in sorted(templates.items()) if not by_chance(key[0], own)}


def _subsets(starts: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.chain.from_iterable(itertools.combinations(starts, size + 1) for size in range(len(starts)))
