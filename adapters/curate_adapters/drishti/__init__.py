"""DRISHTI-GS (Sivaswamy et al., 2014): soft maps of four experts' pooled votes, and their average boundaries."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from curate.formats import Discovery, Found, Segmentation, Source, Written
from curate.model import Role
from curate.tasks import Mapper

NAME = re.compile(r"(?P<case>[^.].*)_(?P<part>OD|cup)(?:(?P<soft>segSoftmap\.png)|AvgBoundary\.txt)", re.IGNORECASE)
_EXTRAS = re.compile(r"(?P<case>.+)_(?:cdrValues|diskCenter)\.txt", re.IGNORECASE)
_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".tif": "tiff", ".tiff": "tiff"}


def structure_of(name: re.Match[str]) -> str:
    return "cup" if name["part"].lower() == "cup" else "disc"


def soft_map(folder: Path, case: str, structure: str) -> Path:
    return folder / "SoftMap" / f"{case}_{'cup' if structure == 'cup' else 'OD'}segSoftmap.png"


def boundary(folder: Path, case: str, structure: str) -> Path:
    return folder / "AvgBoundary" / f"{case}_{'Cup' if structure == 'cup' else 'OD'}AvgBoundary.txt"


def discover(root: Path, files: Sequence[Path], run: Mapper) -> Discovery:
    """Return the soft maps and boundaries among the files, each with the nearest picture named after its case."""
    masks = {path: name for path in sorted(files) if (name := NAME.fullmatch(path.name))}
    cases = {name["case"] for name in masks.values()}
    pictures = defaultdict(list)
    for path in sorted(files):
        if path.stem in cases and path.suffix.lower() in _IMAGES:
            pictures[path.stem].append(path)

    found, problems = [], {}
    images: dict[str, Source] = {}
    first: dict[tuple[str, str, bool], Path] = {}
    for path, name in masks.items():
        case, soft = name["case"], bool(name["soft"])
        twin = first.setdefault((case, structure_of(name), soft), path)
        if twin != path:
            problems[path] = f"it repeats {twin}, which was used instead. Keep one of them."
            continue
        if case not in images and pictures[case]:
            nearest = max(pictures[case], key=lambda picture: len(os.path.commonpath([picture, path])))
            images[case] = Source(_IMAGES[nearest.suffix.lower()], (nearest,))
        rater, role = ("experts", Role.POOLED) if soft else ("average boundary", Role.REFERENCE)
        found.append(Found(case, Source("drishti", (path,)), images.get(case), rater, role))

    extras = (path for path in files if (extra := _EXTRAS.fullmatch(path.name)) and extra["case"] in cases)
    claimed = frozenset([*masks, *extras, *(path for own in pictures.values() for path in own)])
    return Discovery(tuple(found), tuple(images.values()), claimed, problems)


# `discover` runs on every folder, so the picture libraries load only when a file needs them.
def read(source: Source, image: Source | None) -> Segmentation:
    from curate_adapters.drishti import soft_maps

    return soft_maps.read(source, image)


def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    from curate_adapters.drishti import soft_maps

    return soft_maps.write(segmentation, stem)
