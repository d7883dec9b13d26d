"""DRISHTI-GS (Sivaswamy et al., 2014): soft maps of four experts' pooled votes, and their average boundaries."""

from pathlib import Path

from curate.formats import Segmentation, Source, Written
from curate_adapters.drishti.layout import discover

__all__ = ["discover", "read", "write"]


# `discover` runs on every folder, so the picture libraries load only when a file needs them.
def read(source: Source, image: Source | None) -> Segmentation:
    from curate_adapters.drishti import soft_maps

    return soft_maps.read(source, image)


def write(segmentation: Segmentation, stem: Path, like: Source | None, image: Source | None) -> Written:
    from curate_adapters.drishti import soft_maps

    return soft_maps.write(segmentation, stem)
