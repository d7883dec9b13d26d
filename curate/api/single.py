"""The functions that work on one file or one case."""

from typing import Unpack

from curate.api.arguments import Arguments, Converting, Where, path
from curate.exporting.masks import Style
from curate.ingestion.options import IngestOptions
from curate.results.outcome import Outcome
from curate.workflows.convert import convert as workflow


def convert(
    source: Where, output: Where, image: Where | None = None, overwrite: bool = False, **arguments: Unpack[Converting]
) -> Outcome:
    """Write one segmentation in the format of `output`'s suffix, on the grid of `image` if that is given."""
    given = Arguments(arguments, Converting)
    drawn_on = None if image is None else path(image)
    return workflow(path(source), path(output), drawn_on, given.build(IngestOptions), given.build(Style), overwrite)


def show(manifest: Where, case: str, output: Where, overwrite: bool = False) -> Outcome:
    """Draw one case as an HTML page, with its consensus if a consensus.parquet lies beside the manifest."""
    from curate.workflows.show import show as workflow

    return workflow(path(manifest), case, path(output), overwrite)
