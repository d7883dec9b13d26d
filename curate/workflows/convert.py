"""`curate convert`: writing one segmentation in another format."""

from pathlib import Path

from curate.exporting.convert import convert_file
from curate.exporting.masks import Style
from curate.ingestion.options import IngestOptions
from curate.results.outcome import Outcome


def convert(
    source: Path, output: Path, image: Path | None, reading: IngestOptions, style: Style, overwrite: bool
) -> Outcome:
    """Write `source` in the format of `output`'s suffix, on the grid of `image` if that is given."""
    written, notes = convert_file(source, output, image, style, reading.reading(), overwrite)
    return Outcome(written, 1, 1, notes=notes)
