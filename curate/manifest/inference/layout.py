"""A folder's patterns. The layout is worked out under each reading of what is doubtful, and must come out the same."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from curate.errors import UsageError
from curate.manifest.finding.catalogue import ANY_DICOM, Catalogue
from curate.manifest.finding.matching import Layout, best_hit
from curate.manifest.finding.patterns import Pattern
from curate.manifest.finding.words import ANATOMY, kind_of, words
from curate.manifest.inference.cases import CaseName, Scheme, Templates, best_schemes, locate
from curate.manifest.inference.columns import Column, cut, shapes
from curate.manifest.inference.fields import Judge, lone_rater, spell
from curate.manifest.inference.specimens import Overlaps, Specimen, images_and_masks, named_image, specimens, spread
from curate.manifest.text import listed
from curate.tasks import Mapper


def infer(catalogue: Catalogue, given: Layout, run: Mapper) -> Layout:
    """`given` completed with patterns for the masks, and for the images if it has none."""
    items = [item for item in catalogue.items if not item.found and not item.problem]
    items = [item for item in items if not best_hit(item, given.references)]
    discovered = any(item.found for item in catalogue.items)
    referred = {found.image.files[0] for item in catalogue.items for found in item.found if found.image}
    overlaps = Overlaps(run)

    def guesses(numbers_are_slices: bool) -> list[_Guess]:
        chosen = [item for item in items if best_hit(item, given.images)]
        taken = set(chosen) if len(chosen) < len(items) else set()
        images, masks = images_and_masks(specimens([i for i in items if i not in taken], numbers_are_slices), run)
        if given.images:
            images = specimens(chosen, numbers_are_slices)
        images.sort(key=lambda image: image.source.files[0] not in referred)
        return [
            _Guess(images, masks, Judge(overlaps, leaning), referred, discovered).made()
            for leaning in ("rater", "structure")
            if masks
        ]

    options = guesses(False)
    if not options:
        if not discovered:
            raise UsageError(_nothing_found(catalogue))
        return replace(given, masks=[ANY_DICOM])
    if options[0].may_be_slices:
        options[0].doubts.append("the numbered pictures may be cases of their own, or the slices of a volume")
        options += guesses(True)[:1]
    layouts = {str(layout): layout for guess in options for layout in guess.layouts(given)}
    if doubts := list(dict.fromkeys(doubt for guess in options[:2] for doubt in guess.doubts)):
        examples = listed((mask.item.name for mask in spread(options[0].masks, 3)), 3)
        raise UsageError(
            f"The layout of {catalogue.root} is not clear: {'; '.join(doubts)}. Its masks are such as {examples}. "
            "Add the line that is right, or adapt one (docs/ingest.md explains patterns):\n  " + "\n  ".join(layouts)
        )
    return next(iter(layouts.values()))


@dataclass
class _Guess:
    images: Sequence[Specimen]
    masks: Sequence[Specimen]
    judge: Judge
    referred: set[Path]
    discovered: bool
    image_patterns: list[str] = field(default_factory=list)
    rivals: list[str] = field(default_factory=list)
    """Other patterns that could stand for the first image pattern."""
    mask_patterns: list[str] = field(default_factory=list)
    gold_patterns: list[str] = field(default_factory=list)
    raters: dict[Specimen, str] = field(default_factory=dict)
    """The rater that the patterns must find in one mask of each kind."""
    cases: set[str] = field(default_factory=set)
    derived: list[Specimen] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    may_be_slices: bool = False

    def made(self) -> _Guess:
        templates = self._with_images() or self._without_images()
        self.cases = {"/".join(case) for own in templates.values() for case in own}
        shared = frozenset.intersection(*(words(path) for path, _ in templates)) if len(templates) > 1 else frozenset()
        people = []
        for key, own in templates.items():
            kind = _kind(key[0], shared) if len(templates) > 1 or self.discovered else None
            if kind == "gold":
                self.gold_patterns.append(spell([key[0]], {}, needs_rater=False)[0] + key[1])
            elif kind == "derived":
                self.derived += own.values()
            else:
                people.append(key)
        for group in shapes(people):
            self._read(group, templates)
        self._verify(len(people))
        return self

    def layouts(self, given: Layout) -> Iterator[Layout]:
        masks = [*_patterns(self.mask_patterns), *[ANY_DICOM] * self.discovered]
        references = given.references or _patterns(self.gold_patterns)
        for first in (self.image_patterns[:1], *([rival] for rival in self.rivals)):
            images = given.images or _patterns([*first, *self.image_patterns[1:]])
            strays = [image for image in self.images if not image.item.discovered and not best_hit(image.item, images)]
            caught = [(one, best_hit(one.item, masks, self.cases)) for one in (*strays, *self.derived)]
            ignore = [_anywhere(one, hit.fields.get("case", "")) for one, hit in caught if hit]
            yield Layout(masks, images, references, _patterns(ignore))

    def _with_images(self) -> Templates:
        """A cohort may hold several kinds of image, such as NIfTI for some cases and PNG for others."""
        templates: Templates = {}
        images, masks = list(self.images), list(self.masks)
        while images and masks and (schemes := self._preferred(best_schemes(images, masks))):
            found = locate(masks, schemes[0].images)
            if not found:
                break
            if len(schemes) > 1 and not templates:
                self.rivals = [scheme.pattern for scheme in schemes[1:]]
                self.doubts.append("each case has several images")
            self.image_patterns.append(schemes[0].pattern)
            self.may_be_slices |= _numbered_pictures(schemes[0])
            for key, own in found.items():
                templates.setdefault(key, {}).update(own)
            used = {one for own in (*found.values(), *(scheme.images for scheme in schemes)) for one in own.values()}
            images, masks = ([one for one in some if one not in used] for some in (images, masks))
        return templates

    def _preferred(self, schemes: list[Scheme]) -> list[Scheme]:
        """Of rival images, those that segmentations refer to, or else those that are called images."""
        examples = [list(scheme.images.values()) for scheme in schemes]
        referred = [s for s, own in zip(schemes, examples) if any(i.source.files[0] in self.referred for i in own)]
        return referred or [scheme for scheme, own in zip(schemes, examples) if named_image(own[0])] or schemes

    def _without_images(self) -> Templates:
        """The cases as the largest group of masks shows them; or one case, if that is all there is."""
        paths = {(mask.path, mask.suffix): mask for mask in self.masks}
        group = max(shapes(list(paths)), key=len)
        pieces = cut([path for path, _ in group])
        images = [image for image in self.images if image.source.files[0] in self.referred] or self.images
        judge = replace(self.judge, other="case", doubts=[])
        fields = judge.fields(pieces, [{(): paths[key]} for key in group])
        if len(images) == 1:
            fields = {c: name for c, name in fields.items() if any(map(str.isdecimal, "".join(c.values)))}
        if "case" in fields.values():
            if judge.doubts:
                self.doubts.append(f"{listed(judge.doubts, 3)} may be raters or cases")
            if len(images) > 1:
                self.doubts.append(f"the names of images such as {images[0].item.name} are not found in the masks'")
            columns = _case_columns(pieces, {column for column, name in fields.items() if name == "case"})
            return locate(self.masks, set(zip(*(column.values for column in columns))))
        if images:
            self.image_patterns, *_ = ([image.path + image.suffix] for image in images)
            self.rivals = [image.path + image.suffix for image in images[1:4]]
            self.doubts += ["it is not clear which image the masks belong to"] * (len(images) > 1)
        one: CaseName = ()
        return {key: {one: mask} for key, mask in paths.items()}

    def _read(self, group: Sequence[tuple[str, str]], templates: Templates) -> None:
        pieces = cut([path for path, _ in group])
        fields = self.judge.fields(pieces, [templates[key] for key in group])
        pattern, raters = spell(pieces, fields)
        if "rater" not in fields.values() and not lone_rater(pattern.replace("{rater}", "x")):
            # Nothing else names the rater: ana_liver beside ben, or a different rater for each case.
            named = [key for key in group if words(key[0]) & ANATOMY]
            if 0 < len(named) < len(group):
                self._read(named, templates)
                self._read([key for key in group if key not in named], templates)
                return
            if self.discovered and "*" in fields.values():
                fields = {column: "rater" if name == "*" else name for column, name in fields.items()}
                pattern, raters = spell(pieces, fields)
        self.mask_patterns.append(pattern + group[0][1])
        for key, rater in zip(group, raters * len(group) if len(raters) == 1 else raters or [""] * len(group)):
            self.raters[next(iter(templates[key].values()))] = rater

    def _verify(self, kinds: int) -> None:
        if self.judge.doubts:
            self.doubts.append(f"{listed(self.judge.doubts, 3)} may be raters or structures")
        raters = set(self.raters.values())
        if len(raters) == 1 < kinds and not self.discovered and not self.judge.doubts:
            self.doubts.append("its masks seem to differ in structure, not in rater")
        if len(self.cases) > 3 and len(raters) > 0.9 * len(self.masks):
            self.doubts.append("nearly every file would be by another rater")
        patterns = _patterns([*self.gold_patterns, *self.mask_patterns])
        for mask, rater in self.raters.items():
            hit = best_hit(mask.item, patterns, self.cases)
            if not hit or hit.fields.get("rater", "") != rater:
                self.doubts.append(f"the rater of {mask.item.name} may be {rater or 'unnamed'} or not")
                break
        derived = set(self.derived)
        lost = [mask for mask in spread(self.masks, 200) if mask not in derived and not best_hit(mask.item, patterns)]
        if len(lost) > 0.2 * min(len(self.masks), 200) and len(lost) > 1:
            self.doubts.append(f"files such as {lost[0].item.name} look like masks, but of no known case")


def _case_columns(pieces: list[str | Column], cases: set[Column]) -> list[Column]:
    """Neighbours in one folder or file name are one part of the case's name."""
    columns: list[Column] = []
    for place in range(1, len(pieces), 2):
        column, before = pieces[place], str(pieces[place - 1])
        if not isinstance(column, Column) or column not in cases:
            continue
        if place > 1 and pieces[place - 2] in cases and "/" not in before:
            columns[-1] = Column(tuple(a + before + b for a, b in zip(columns[-1].values, column.values)))
        else:
            start = before.rpartition("/")[2] if place == 1 or "/" in before else ""
            start = start if not words(start) & (ANATOMY | {"seg", "mask", "label"}) else ""
            columns.append(Column(tuple(start + value for value in column.values)))
    return [column for place, column in enumerate(columns) if not column.follows(*columns[:place])][:3]


def _kind(template: str, shared: frozenset[str]) -> str | None:
    """Words that all masks share, as in a folder GT with a folder for each rater, say nothing of one."""
    tokens = re.findall(r"[^\W_]+(?:[-_ ]\d+\b)?", re.sub(r"\{\w+\}", "/", template))
    return kind_of(" ".join(token for token in tokens if words(token) - shared))


def _numbered_pictures(scheme: Scheme) -> bool:
    """Whether cases take their names from a folder and from pictures in it that are numbered without gaps."""
    folders: dict[CaseName, list[int]] = {}
    for case, image in scheme.images.items():
        number = re.search(r"\d{1,9}(?=\D*$)", case[-1])
        if len(case) < 2 or not number or image.suffix not in (".png", ".tif", ".tiff", ".jpg", ".jpeg"):
            return False
        if not image.path.endswith(case[-1]) or len(image.source.files) > 1:
            return False
        folders.setdefault(case[:-1], []).append(int(number[0]))
    return all(max(numbers) - min(numbers) + 1 == len(numbers) > 2 for numbers in folders.values())


def _anywhere(specimen: Specimen, case: str) -> str:
    path = specimen.path.replace("{slice}", "*")
    for part in filter(None, case.split("/")):
        path = path.replace(part, "*", 1)
    return path + specimen.suffix


def _patterns(texts: Sequence[str]) -> list[Pattern]:
    return [Pattern(text) for text in dict.fromkeys(texts)]


def _nothing_found(catalogue: Catalogue) -> str:
    names = [item.name for item in catalogue.items] or [catalogue.name(file) for file in catalogue.others]
    if not names:
        return f"{catalogue.root} holds no files to ingest."
    problem = next((f" {item.problem}" for item in catalogue.items if item.problem), "")
    return (
        f"No masks were found in {catalogue.root}, which holds files such as {listed(spread(names, 3))}.{problem} "
        "If there are some, point to them, as in --masks '{case}/{rater}.nii.gz'; docs/formats.md lists the formats."
    )
