"""From patterns to entries."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from curate.errors import UsageError
from curate.formats import Found, Source
from curate.manifest.finding.catalogue import Catalogue, Item
from curate.manifest.finding.entry import Entry
from curate.manifest.finding.images import CaseImages, Hit, stacked
from curate.manifest.finding.patterns import Fields, Pattern
from curate.manifest.finding.people import names_from_paths, rater_of, without_impostors
from curate.manifest.text import listed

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
    cases = {hit.fields["case"] for hit in as_image.values() if "case" in hit.fields}
    masks = []
    for item in catalogue.items:
        if item.can("read") and (hit := best_hit(item, [*layout.references, *layout.masks], cases)):
            if item in as_image and not _rather_mask(hit, as_image[item], cases):
                continue
            as_image.pop(item, None)
            masks.append(hit)
    for kind, hits in (("masks", masks), ("images", list(as_image.values())), ("references", masks)):
        _check_used(catalogue, kind, getattr(layout, kind), {hit.pattern for hit in hits}, notes)
    images = CaseImages(catalogue, list(as_image.values()))
    unnamed = any(hit.item.found and "rater" not in hit.fields for hit in masks)
    names = names_from_paths(catalogue, notes) if unnamed else {}
    entries = [
        images.attached(replace(entry, slices=slices))
        for hit, mask, slices in stacked(masks)
        for entry in _entries(hit, mask, hit.pattern in layout.references, names.get(hit.item), images)
    ]
    named = {rater_of(pattern) for pattern in layout.masks if "rater" not in pattern.fields}
    return without_impostors(entries, named, catalogue, notes), images


def best_hit(item: Item, patterns: Sequence[Pattern], cases: Collection[str] = ()) -> Hit | None:
    """A pattern with no field at all, like `**/*.dcm`, leaves to others whatever they can name."""
    hits = [Hit(item, pattern, fields) for pattern in patterns if (fields := item.match(pattern, cases)) is not None]
    return max(hits, key=lambda hit: (hit.pattern.weight, len(hit.fields)), default=None)


def _rather_mask(mask: Hit, image: Hit, cases: Collection[str]) -> bool:
    """`01_a.png` fits `{case}.png` too, but there is an image `01.png`."""
    case = mask.fields.get("case")
    return (case in cases and case != image.fields.get("case")) or mask.pattern.weight > image.pattern.weight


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
            role="reference" if is_reference else found.role,
            read=fields.get("read") or ("1" if "rater" in fields else found.read),
            structure=fields.get("structure", ""),
            problem=hit.problem,
        )
