"""The config files of well-known data sets and annotation tools, which come with curate."""

import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from curate.ingestion.config import Config
from curate.ingestion.discovery.catalogue import Catalogue, is_ignored
from curate.ingestion.discovery.matching import Layout, best_match
from curate.ingestion.explaining import LeftOut
from curate.ingestion.groups import spread
from curate.ingestion.inference.proposals import Proposal

_PACKAGE = Path(__file__).parents[2]

_SAMPLE = 300

_FITTING = 0.9
"""The share of a folder's files that a recipe must account for before any file is opened for it."""


@cache
def recipes() -> dict[str, Config]:
    """Return the recipes by name. A wheel has them in the package, and a checkout in manifests/."""
    folders = (_PACKAGE / "recipes", _PACKAGE.parent / "manifests" / "recipes")
    paths = sorted(path for folder in folders for path in folder.glob("*.toml"))
    return {path.stem: Config.of_settings(tomllib.loads(path.read_text(encoding="utf-8"))) for path in paths}


def recipe_proposals(catalogue: Catalogue) -> Iterator[Proposal]:
    """Yield a proposal for each recipe whose patterns fit the folder's names."""
    sample = spread([file for file in catalogue.files if file.folder is None], _SAMPLE)
    for name, recipe in recipes().items():
        layout = Layout.of(recipe, catalogue.root)
        if not any(file.may_be_mask and best_match(file, layout.masks) for file in sample):
            continue
        known = sum(is_ignored(file.name, layout.ignore) or bool(best_match(file, layout.patterns)) for file in sample)
        if known >= _FITTING * len(sample):
            ignored = [file.name for file in catalogue.files if is_ignored(file.name, layout.ignore)]
            left_out = [
                LeftOut(ignored, "the recipe knows them as no rater's masks, or as other versions of the images")
            ]
            yield Proposal(dict(recipe.settings), f"Followed the recipe {name}.toml", left_out)
