"""Whether each mask was given its own image, and one that does not give the answer away."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from curate.formats import Source
from curate.ingestion.checks.evidence import CaseEvidence, spread
from curate.ingestion.checks.objections import Objection, Severity
from curate.ingestion.discovery.catalogue import needs_discovery, suffix_of
from curate.ingestion.discovery.entry import Entry, identity

_PATHS = 500
"""How many masks are tested for a nearer image."""

_WITHOUT_IMAGES = "As it stands, this file fuses the masks without images."
_TRUST_IMAGES = 'If the images were right, name them again and add trust = ["images"].'


def images_of(entry: Entry) -> list[Source]:
    """Return all images of an entry's case."""
    return [channel.source for channel in entry.channels] or ([entry.image] if entry.image else [])


def nearer_images(entries: Sequence[Entry]) -> Iterator[Objection]:
    """Object if masks lie in the folder of another case's image, and not in that of their own."""
    cases_under: defaultdict[Path, set[str]] = defaultdict(set)
    images = {entry.case: entry.image for entry in entries if entry.image}
    for case, image in images.items():
        for folder in image.path.parents:
            cases_under[folder].add(case)
    # A segmentation that refers to its image knows better than any folder.
    tested = spread(
        [entry for entry in entries if entry.image and not needs_discovery(suffix_of(entry.mask.files[0]))], _PATHS
    )
    misled = []
    for entry in tested:
        nearest = next((cases_under[folder] for folder in entry.mask.path.parents if folder in cases_under), set())
        if len(nearest) == 1 and entry.case not in nearest:
            misled.append((entry, images[min(nearest)]))
    if len(misled) > 0.25 * len(tested):
        entry, nearer = misled[0]
        text = (
            f"{entry.mask.path} would get the image {images[entry.case].path}, although {nearer.path} is nearer to it"
        )
        otherwise = (
            f"{_WITHOUT_IMAGES} Let {{case}} stand for the folder that a mask and its image share. {_TRUST_IMAGES}"
        )
        yield Objection(Severity.STOPS, text, remedy={"images": []}, otherwise=otherwise)


def unfit_images(sample: Mapping[str, Sequence[Entry]], evidence: Mapping[str, CaseEvidence]) -> Iterator[Objection]:
    """Object to images that give the answer away, since a model that is trained on them learns only to copy it."""
    seen: Counter[str] = Counter()
    examples: dict[str, Source] = {}
    for case, entries in sample.items():
        images = {identity(image): image for entry in entries for image in images_of(entry)}.values()
        facts = [(image, own) for image in images if (own := evidence[case].image(image))]
        found = {"has the masks' outlines drawn on it": [image for image, own in facts if own.is_overlay]}
        if not all(own.is_flat for _, own in facts):
            found["looks like a mask or a map of distances, beside the case's other images"] = [
                image for image, own in facts if own.is_flat
            ]
        for what, some in found.items():
            if some:
                seen[what] += 1
                examples.setdefault(what, some[0])
    for what, count in seen.items():
        if 2 * count > sum(any(entry.image for entry in entries) for entries in sample.values()):
            otherwise = f"{_WITHOUT_IMAGES} If there are other images, let `images` name only those. {_TRUST_IMAGES}"
            yield Objection(Severity.STOPS, f"the image {examples[what].path} {what}", None, {"images": []}, otherwise)
