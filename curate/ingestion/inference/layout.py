"""A folder's patterns; or, where something is doubtful, the patterns for each reading of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from curate.errors import UsageError
from curate.ingestion.discovery.catalogue import Catalogue
from curate.ingestion.discovery.matching import Layout, best_match, with_one_parse
from curate.ingestion.discovery.patterns import ANY_DICOM, Pattern
from curate.ingestion.discovery.vocabulary import ANATOMY, Origin, names_nobody, origin_by_name, words_in
from curate.ingestion.inference.columns import cut, shapes
from curate.ingestion.inference.fields import Judge
from curate.ingestion.inference.pairing import Pairing, pair
from curate.ingestion.inference.specimens import CandidateFile, Overlaps, images_and_masks, specimens, spread
from curate.ingestion.inference.spelling import spell
from curate.tasks import Mapper
from curate.text import listed

_SAMPLE = 200


def infer(catalogue: Catalogue, given: Layout, run: Mapper) -> Layout:
    """`given` completed with patterns for the masks, and for the images and references if it has none."""
    items = [item for item in catalogue.files if not (item.found or item.problem or best_match(item, given.references))]
    discovered = any(item.found for item in catalogue.files)
    first_files = {found.image.files[0] for item in catalogue.files for found in item.found if found.image}
    overlaps = Overlaps(run)

    def guess(leaning: str, numbers_are_slices: bool = False) -> _Guess | None:
        images, masks = images_and_masks(specimens(items, numbers_are_slices), given.images, run)
        if not masks:
            return None
        chosen = [image for image in images if not given.images or best_match(image.item, given.images)]
        judge = Judge(overlaps, leaning)
        pairing = pair(chosen, masks, {image for image in chosen if image.source.files[0] in first_files}, judge)
        return _Guess(pairing, images, masks, judge, discovered)

    first = guess("rater")
    if first is None:
        if not discovered:
            raise UsageError(_nothing_found(catalogue))
        return replace(given, masks=[ANY_DICOM])
    if not (doubts := list(first.doubts())):
        return next(first.layouts(given))
    guesses = [first, guess("structure"), guess("rater", True) if first.pairing.may_be_slices else None]
    lines = dict.fromkeys(str(layout) for one in guesses if one for layout in one.layouts(given))
    raise UsageError(
        f"The layout of {catalogue.root} is not clear: {'; '.join(doubts)}. Its masks are such as "
        f"{listed(mask.item.name for mask in spread(first.masks, 3))}. "
        "Add the line that is right, or adapt one (docs/ingest.md explains patterns):\n  " + "\n  ".join(lines)
    )


class _Guess:
    def __init__(
        self,
        pairing: Pairing,
        images: Sequence[CandidateFile],
        masks: Sequence[CandidateFile],
        judge: Judge,
        discovered: bool,
    ) -> None:
        self.pairing, self.masks = pairing, masks
        self._images, self._judge, self._discovered = images, judge, discovered
        self._cases = {"/".join(case) for own in pairing.templates.values() for case in own}
        self._mask_patterns: list[str] = []
        self._gold_patterns: list[str] = []
        self._derived: list[CandidateFile] = []
        self._raters: dict[CandidateFile, str] = {}
        """The rater that the patterns must find, in one mask of each template."""

        several = len(pairing.templates) > 1
        shared = frozenset.intersection(*(words_in(path) for path, _ in pairing.templates)) if several else frozenset()
        kinds = {key: _kind(key[0], shared) if several or discovered else None for key in pairing.templates}
        for (path, suffix), kind in kinds.items():
            if kind == Origin.GOLD:
                self._gold_patterns.append(spell([path], {}, needs_rater=False)[0] + suffix)
            elif kind == Origin.MADE:
                self._derived += pairing.templates[path, suffix].values()
        for group in shapes([key for key, kind in kinds.items() if kind not in (Origin.GOLD, Origin.MADE)]):
            self._read(group)

    def layouts(self, given: Layout) -> Iterator[Layout]:
        masks = [*_patterns(self._mask_patterns), *[ANY_DICOM] * self._discovered]
        references = given.references or _patterns(self._gold_patterns)
        for first in (self.pairing.images[:1], *([rival] for rival in self.pairing.rivals)):
            images = given.images or _patterns([*first, *self.pairing.images[1:]])
            strays = [one for one in self._images if not one.item.discovered and not best_match(one.item, images)]
            caught = [(one, best_match(one.item, masks, self._cases)) for one in (*strays, *self._derived)]
            ignore = [_in_any_case(one, hit.fields.get("case", "")) for one, hit in caught if hit]
            if nobodies := [re.sub(r"\{\w+\}", "*", path) for path in self._nobodies()]:
                yield Layout(masks, images, references, _patterns(ignore + nobodies))
            yield Layout(masks, images, references, _patterns(ignore))

    def doubts(self) -> Iterator[str]:
        yield from self.pairing.doubts
        raters = set(self._raters.values())
        if self.pairing.may_be_slices:
            yield "its numbered pictures may be cases of their own, or the slices of a volume"
        if self._judge.doubts:
            yield f"{listed(self._judge.doubts, 3)} may be raters or structures"
        elif len(raters) == 1 < len(self._raters) and not self._discovered:
            yield "its masks seem to differ in structure, not in rater"
        if nobodies := self._nobodies():
            yield f"{listed(nobodies, 3)} may be no rater's, but a region or a consensus"
        if len(self._cases) > 3 and len(raters) > 0.9 * len(self.masks):
            yield "nearly every file would be by another rater"
        patterns = _patterns([*self._gold_patterns, *self._mask_patterns])
        hits = with_one_parse([hit for mask in self._raters if (hit := best_match(mask.item, patterns, self._cases))])
        found = {hit.file: hit.fields.get("rater", "") for hit in hits}
        if misread := [mask for mask, rater in self._raters.items() if found.get(mask.item) != rater]:
            yield f"no pattern says for sure who made {misread[0].item.name}"
        structures = {part for hit in hits for part in hit.fields.get("structure", "").split("/")}
        folders = {part for pattern in self.pairing.images for part in pattern.split("/")[:-1]}
        if imaged := [name for name in structures & folders if not words_in(name) & ANATOMY]:
            yield f"only {listed(imaged, 3)} has images, so it may be part of a case's name"
        sample = set(spread(self.masks, _SAMPLE)) - set(self._derived)
        lost = sorted(mask.item.name for mask in sample if not best_match(mask.item, patterns))
        if len(lost) > max(1, 0.2 * len(sample)):
            yield f"files such as {lost[0]} look like masks, but of no known case"

    def _nobodies(self) -> list[str]:
        """The templates of those who are called just `mask`, unless others are `mask_2` and `mask_3`."""
        raters = set(self._raters.values())
        nobodies = {one for one in filter(names_nobody, raters) if sum(one in other for other in raters) == 1}
        if len(raters - nobodies) < 2:
            return []
        keys = (
            key for key, own in self.pairing.templates.items() if self._raters.get(next(iter(own.values()))) in nobodies
        )
        return list(map("".join, keys))

    def _read(self, group: Sequence[tuple[str, str]]) -> None:
        pieces, masks = cut([path for path, _ in group]), [self.pairing.templates[key] for key in group]
        fields = self._judge.fields(pieces, masks)
        pattern, raters = spell(pieces, fields)
        named = {key for key in group if words_in(key[0]) & ANATOMY}
        if not raters and 0 < len(named) < len(group):
            # As with ana_liver beside ben.
            self._read(sorted(named))
            self._read(sorted(set(group) - named))
            return
        if not raters and self._discovered:
            # Beside the DICOM raters, each case has one more, who changes from case to case.
            pattern, raters = spell(pieces, {c: "rater" if name == "*" else name for c, name in fields.items()})
        self._mask_patterns.append(pattern + group[0][1])
        for own, rater in zip(masks, raters if len(raters) > 1 else (raters or [""]) * len(group)):
            self._raters[next(iter(own.values()))] = rater


def _kind(template: str, shared: frozenset[str]) -> Origin | None:
    """Words that all masks share, as in a folder GT with a folder for each rater, say nothing of one."""
    tokens = re.findall(r"[^\W_]+(?:[-_ ]\d+\b)?", re.sub(r"\{\w+\}", "/", template))
    return origin_by_name(" ".join(token for token in tokens if words_in(token) - shared))


def _in_any_case(specimen: CandidateFile, case: str) -> str:
    path = specimen.path.replace("{slice}", "*")
    for part in filter(None, case.split("/")):
        path = re.sub(rf"(?<!\d){re.escape(part)}(?!\d)", "*", path)
    return path + specimen.suffix


def _patterns(texts: Sequence[str]) -> list[Pattern]:
    return [Pattern(text) for text in dict.fromkeys(texts)]


def _nothing_found(catalogue: Catalogue) -> str:
    names = [item.name for item in catalogue.files] or [catalogue.name(file) for file in catalogue.others]
    if not names:
        return f"{catalogue.root} holds no files to ingest."
    problem = next((f" {item.problem}" for item in catalogue.files if item.problem), "")
    return (
        f"No masks were found in {catalogue.root}, which holds files such as {listed(spread(names, 3))}.{problem} "
        "If there are some, point to them, as in --masks '{case}/{rater}.nii.gz'; docs/formats.md lists the formats."
    )
