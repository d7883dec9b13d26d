"""From patterns to entries."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from curate.errors import UsageError
from curate.formats import Found, Source, format_named
from curate.manifest.finding.catalogue import Catalogue, Item
from curate.manifest.finding.entry import Entry
from curate.manifest.finding.images import CaseImages, Hit, stacked
from curate.manifest.finding.patterns import Fields, Pattern
from curate.manifest.finding.words import kind_of
from curate.manifest.text import counted, listed

REFERENCE = "reference"
"""The rater of gold masks."""


@dataclass(frozen=True)
class Layout:
    masks: Sequence[Pattern] = ()
    images: Sequence[Pattern] = ()
    references: Sequence[Pattern] = ()

    @property
    def patterns(self) -> list[Pattern]:
        return [*self.masks, *self.images, *self.references]

    def __str__(self) -> str:
        """As options that can be pasted into a shell."""
        kinds = {"masks": self.masks, "images": self.images, "references": self.references}
        quoted = ((kind, pattern.text.replace("'", "'\\''")) for kind in kinds for pattern in kinds[kind])
        return " ".join(f"--{kind} '{text}'" for kind, text in quoted)


def match(catalogue: Catalogue, layout: Layout, notes: list[str]) -> tuple[list[Entry], CaseImages]:
    """Each file goes to the pattern that describes it most exactly."""
    as_image = {
        item: hit
        for item in catalogue.items
        if layout.images and _can(item, "read_image") and (hit := _best(item, layout.images))
    }
    cases = {hit.fields["case"] for hit in as_image.values() if "case" in hit.fields}
    masks = []
    for item in catalogue.items:
        if _can(item, "read") and (hit := _best(item, [*layout.references, *layout.masks], cases)):
            if item in as_image and not _rather_mask(hit, as_image[item], cases):
                continue
            as_image.pop(item, None)
            masks.append(hit)
    for kind, hits in (("masks", masks), ("images", list(as_image.values())), ("references", masks)):
        _check_used(catalogue, kind, getattr(layout, kind), {hit.pattern for hit in hits}, notes)
    images = CaseImages(catalogue, list(as_image.values()))
    entries = [entry for hit, mask, slices in stacked(masks) for entry in _entries(hit, mask, slices, layout, images)]
    named = {_rater_of(pattern) for pattern in layout.masks if "rater" not in pattern.fields}
    return _without_impostors(entries, named, catalogue, notes), images


def _can(item: Item, ability: str) -> bool:
    if item.discovered:
        return bool(item.problem) or bool(item.found) == (ability == "read")
    return ability in format_named(item.source.format).can


def _best(item: Item, patterns: Sequence[Pattern], cases: Collection[str] = ()) -> Hit | None:
    """A pattern with no field at all, like `**/*.dcm`, leaves to others whatever they can name."""
    hits = [Hit(item, pattern, fields) for pattern in patterns if (fields := item.match(pattern, cases)) is not None]
    return max(hits, key=lambda hit: (hit.pattern.weight, bool(hit.fields)), default=None)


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
    if any(file.suffix.lower() == suffix != "" for file in catalogue.others) or (
        alike
        and kind != "images"
        and not any(_can(item, "read") for item in catalogue.items if item.name.lower().endswith(suffix))
    ):
        raise UsageError(f"{message} Its {suffix} files cannot be read as {kind}; the formats are in docs/formats.md.")
    examples = alike or [item.name for item in catalogue.items]
    raise UsageError(
        f"{message} It holds files such as {listed(examples[:: len(examples) // 3 + 1]) or 'none'}. A pattern spells "
        "out the whole path from that folder; write {case}/{case2} for a case that takes two folders."
    )


def _entries(hit: Hit, mask: Source, slices: tuple[int, ...], layout: Layout, images: CaseImages) -> Iterator[Entry]:
    fields: Fields = hit.fields
    is_reference = hit.pattern in layout.references
    if hit.item.problem and "case" not in fields:
        return
    for found in hit.item.found or [Found("", mask, None)]:
        entry = Entry(
            case=fields.get("case") or images.case_of(found),
            rater=fields.get("rater") or (REFERENCE if is_reference else found.rater or _rater_of(hit.pattern)),
            mask=found.mask,
            image=found.image,
            role="reference" if is_reference else found.role,
            read=fields.get("read") or ("1" if "rater" in fields else found.read),
            structure=fields.get("structure", ""),
            slices=slices,
            problem=hit.problem,
        )
        yield images.attached(entry)


def _rater_of(pattern: Pattern) -> str:
    """`{case}/first.png` is by the rater "first"."""
    parts = (re.sub(r"^[\W_]+|[\W_]+$", "", part) for part in reversed(pattern.literal.split("/")))
    return next(filter(None, parts), "rater")


def _without_impostors(
    entries: Sequence[Entry], named: Collection[str], catalogue: Catalogue, notes: list[str]
) -> list[Entry]:
    """A wide pattern also catches gold masks, images and fused masks. Those that a pattern names are meant."""
    raters = {entry.rater for entry in entries if entry.role == "rater"}
    kinds = {rater: kind_of(rater) for rater in raters - set(named)}
    people = [rater for rater in raters if not kinds.get(rater)]
    if all(rater.isupper() and len(rater) <= 3 for rater in people):
        if doubtful := [rater for rater, kind in kinds.items() if kind and (not people or len(rater) <= 3)]:
            notes.append(f"Counted as raters, despite their names: {listed(doubtful)}. If wrong, use --ignore.")
            kinds = {rater: kind for rater, kind in kinds.items() if rater not in doubtful}
    has_references = any(entry.role == "reference" for entry in entries)
    golds = [rater for rater, kind in kinds.items() if kind == "gold"]
    kept, others = [], defaultdict(list)
    for entry in entries:
        kind = "derived" if entry.role == "consensus" else kinds.get(entry.rater) if entry.role == "rater" else None
        if kind is None:
            kept.append(entry)
        elif kind == "gold" and len(golds) == 1 and not has_references:
            kept.append(replace(entry, role="reference"))
            others["Taken as references, which never vote, since they look like gold masks"].append(entry)
        else:
            what = {"derived": "fused or predicted masks", "gold": "gold masks", "image": "images"}[kind]
            others[f"Left out, since they look like {what}"].append(entry)
    for what, some in others.items():
        notes.append(
            f"{what}: {counted(len(some), 'file')} such as {catalogue.name(some[0].mask.path)}. "
            "To count them as a rater's, list them in a --table, or give a --masks pattern that spells out their name."
        )
    return kept
