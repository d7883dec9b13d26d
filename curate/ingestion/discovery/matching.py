"""From patterns to entries."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from curate.errors import UsageError
from curate.formats import Found, Source
from curate.ingestion.discovery.catalogue import Catalogue, Item
from curate.ingestion.discovery.entry import Entry
from curate.ingestion.discovery.images import CaseImages, Hit, stacked
from curate.ingestion.discovery.patterns import Fields, Pattern
from curate.ingestion.discovery.people import names_from_paths, rater_of, without_impostors
from curate.ingestion.discovery.spellings import with_cases_joined, with_strays_returned, with_versions_refused
from curate.model import Role
from curate.text import listed

REFERENCE = "reference"
"""The rater of gold masks."""


@dataclass(frozen=True)
class Layout:
    masks: Sequence[Pattern] = ()
    images: Sequence[Pattern] = ()
    references: Sequence[Pattern] = ()
    ignore: Sequence[Pattern] = ()

    @property
    def patterns(self) -> list[Pattern]:
        return [*self.masks, *self.images, *self.references]

    def __str__(self) -> str:
        """As options that can be pasted into a shell."""
        kinds = {"masks": self.masks, "images": self.images, "references": self.references, "ignore": self.ignore}
        quoted = ((kind, pattern.text.replace("'", "'\\''")) for kind in kinds for pattern in kinds[kind])
        return " ".join(f"--{kind} '{text}'" for kind, text in quoted)


def match(catalogue: Catalogue, layout: Layout, notes: list[str]) -> tuple[list[Entry], CaseImages]:
    """Each file goes to the pattern that describes it most exactly."""
    as_image = {
        item: hit
        for item in catalogue.items
        if layout.images and item.can("read_image") and (hit := best_hit(item, layout.images))
    }

    def mask_hits() -> dict[Item, Hit]:
        cases, patterns = _cases(as_image), [*layout.references, *layout.masks]
        return {item: hit for item in catalogue.items if item.can("read") and (hit := best_hit(item, patterns, cases))}

    as_mask = mask_hits()
    if no_images := _rather_masks(as_mask, as_image):
        as_image = {item: hit for item, hit in as_image.items() if item not in no_images}
        as_mask = mask_hits()
    masks = agreed([hit for item, hit in as_mask.items() if item not in as_image])
    for kind, hits in (("masks", masks), ("images", list(as_image.values())), ("references", masks)):
        _check_used(catalogue, kind, getattr(layout, kind), {hit.pattern for hit in hits}, notes)
    images = CaseImages(catalogue, list(as_image.values()))
    unnamed = any(hit.item.found and "rater" not in hit.fields for hit in masks)
    masks = _with_orphans_housed(masks, images.cases)
    cases = {hit.item: hit.fields["case"] for hit in masks if "case" in hit.fields}
    names = names_from_paths(catalogue, cases, notes) if unnamed else {}
    entries = [
        replace(entry, slices=slices)
        for hit, mask, slices in stacked(masks)
        for entry in _entries(hit, mask, hit.pattern in layout.references, names.get(hit.item), images)
    ]
    named = {rater_of(pattern) for pattern in layout.masks if "rater" not in pattern.fields}
    entries = with_strays_returned(with_cases_joined(entries, images.cases, notes), set(images.cases), notes)
    entries = list(map(images.attached, entries))
    return with_versions_refused(without_impostors(entries, named, catalogue, notes), named), images


def best_hit(item: Item, patterns: Sequence[Pattern], cases: Collection[str] = ()) -> Hit | None:
    """A pattern with no field at all, like `**/*.dcm`, leaves to others whatever they can name."""
    hits = [Hit(item, pattern, readings) for pattern in patterns if (readings := item.readings(pattern, cases))]
    return max(hits, key=lambda hit: (hit.pattern.weight, len(hit.fields)), default=None)


def agreed(hits: Sequence[Hit]) -> list[Hit]:
    """Where a name splits in several ways, prefer a rater known from plainer names, then work that others did too."""

    def work(fields: Fields) -> tuple[str | None, ...]:
        return fields.get("case"), fields.get("structure")

    known = {hit.fields.get("rater") for hit in hits if len(hit.readings) == 1}
    raters: defaultdict[tuple[str | None, ...], set[str | None]] = defaultdict(set)
    for hit in hits:
        for fields in hit.readings:
            raters[work(fields)].add(fields.get("rater"))

    def support(fields: Fields) -> tuple[bool, bool]:
        return fields.get("rater") in known, len(raters[work(fields)]) > 1

    return [replace(hit, readings=[max(hit.readings, key=support)]) if hit.readings[1:] else hit for hit in hits]


def _with_orphans_housed(hits: Sequence[Hit], imaged: Collection[str]) -> list[Hit]:
    """A SEG in the folder of a case whose image is missing belongs to that case, though no series says so."""
    bare = {hit.fields["case"] for hit in hits if "case" in hit.fields} - set(imaged)

    def housed(hit: Hit) -> Hit:
        if "case" in hit.fields or not hit.item.found or hit.item.found[0].image:
            return hit
        homes = bare.intersection(hit.item.stem.split("/"))
        return replace(hit, readings=[{**hit.fields, "case": homes.pop()}]) if len(homes) == 1 else hit

    return list(map(housed, hits))


def _cases(hits: Mapping[Item, Hit]) -> set[str]:
    return {hit.fields["case"] for hit in hits.values() if "case" in hit.fields}


def _rather_masks(as_mask: Mapping[Item, Hit], as_image: Mapping[Item, Hit]) -> set[Item]:
    """`01_a.png` fits `{case}.png` too, but there is an image `01.png`. It is an image if others' raters drew on it."""
    cases, both = _cases(as_image), as_mask.keys() & as_image.keys()
    named = {item: (as_mask[item].fields.get("case"), as_image[item].fields.get("case")) for item in both}
    doubtful = {item: own for item, (case, own) in named.items() if case in cases and case != own}
    unsure = set(doubtful.values())
    drawn = {(hit.fields.get("case"), hit.fields.get("rater")) for hit in as_mask.values()}
    raters = {rater for case, rater in drawn if case in cases and case not in unsure}
    annotated = {case for case, rater in drawn if rater in raters}
    closer = {item for item in both if as_mask[item].pattern.weight > as_image[item].pattern.weight}
    # `03_a.png` has lost its image: it has a known rater, and is not named like the cases that have masks.
    shapes = {re.sub(r"\d+", "#", case) for case in cases & annotated}
    orphans = {
        item
        for item, (_, own) in named.items()
        if as_mask[item].fields.get("rater") in raters and re.sub(r"\d+", "#", own or "") not in shapes
    }
    return closer | orphans | {item for item, own in doubtful.items() if own not in annotated}


def _check_used(
    catalogue: Catalogue, kind: str, patterns: Sequence[Pattern], used: Collection[Pattern], notes: list[str]
) -> None:
    idle = [pattern for pattern in patterns if pattern not in used]
    if not idle:
        return
    message = f"No file in {catalogue.root} fits {Layout(**{kind: idle})}."
    if len(idle) < len(patterns):
        notes.append(message)
        return
    suffix = Path(idle[0].text).suffix.lower()
    alike = [item.name for item in catalogue.items if item.name.lower().endswith(suffix)]
    readable = any(item.can("read") for item in catalogue.items if item.name.lower().endswith(suffix))
    if any(file.suffix.lower() == suffix != "" for file in catalogue.others) or (
        alike and not readable and kind != "images"
    ):
        raise UsageError(f"{message} Its {suffix} files cannot be read as {kind}; the formats are in docs/formats.md.")
    examples = alike or [item.name for item in catalogue.items]
    raise UsageError(
        f"{message} It holds files such as {listed(examples[:: len(examples) // 3 + 1]) or 'none'}. A pattern spells "
        "out the whole path from that folder; write {case}/{case2} for a case that takes two folders."
    )


def _entries(hit: Hit, mask: Source, is_reference: bool, name: str | None, images: CaseImages) -> Iterator[Entry]:
    fields: Fields = hit.fields
    if hit.item.problem and "case" not in fields:
        return
    for found in hit.item.found or [Found("", mask, None)]:
        yield Entry(
            case=fields.get("case") or images.case_of(found),
            rater=fields.get("rater") or (REFERENCE if is_reference else name or found.rater or rater_of(hit.pattern)),
            mask=found.mask,
            image=found.image,
            role=Role.REFERENCE if is_reference else found.role,
            read=fields.get("read") or ("1" if "rater" in fields else found.read),
            structure=fields.get("structure", ""),
            problem=hit.problem,
        )
