"""The functions that work on one file or one case."""

import difflib
from typing import Unpack

from curate.api.arguments import Arguments, Converting, Where, path
from curate.errors import UsageError
from curate.exporting.convert import convert_file
from curate.exporting.masks import Style
from curate.exporting.placing import placing
from curate.ingestion.options import IngestOptions
from curate.results.outcome import Outcome


def convert(
    source: Where, output: Where, image: Where | None = None, overwrite: bool = False, **arguments: Unpack[Converting]
) -> Outcome:
    """Write one segmentation in the format of `output`'s suffix, on the grid of `image` if that is given."""
    given = Arguments(arguments, Converting)
    style, reading = given.build(Style), given.build(IngestOptions).reading()
    drawn_on = None if image is None else path(image)
    written, notes = convert_file(path(source), path(output), drawn_on, style, reading, overwrite)
    return Outcome(written, 1, 1, notes=notes)


def show(manifest: Where, case: str, output: Where, overwrite: bool = False) -> Outcome:
    """Draw one case as an HTML page, with its consensus if a consensus.parquet lies beside the manifest."""
    from curate.api.cohorts import cases_of
    from curate.report.page import render_case
    from curate.results.picturing import cases_in, picture_case
    from curate.workflows.fuse import CONSENSUS

    manifest, output = path(manifest), path(output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"A case is drawn as a web page. Give -o a name that ends in .html, not {output}.")
    cases, fused = {case.name: case for case in cases_of(manifest)}, manifest.with_name(CONSENSUS)
    if case not in cases:
        # A spreadsheet turns 007 into 7.
        likely = [name for name in cases if name.lstrip("0") == str(case)]
        likely = likely or difflib.get_close_matches(str(case), cases) or list(cases)[:3]
        raise UsageError(f"{manifest} has no case '{case}'. Did you mean: {', '.join(likely)}?")
    consensus = cases_in(fused).get(case) if fused.exists() and fused != manifest else None
    page = render_case(case, list(picture_case(cases[case], consensus).values()))
    with placing(output.parent, overwrite, [manifest]) as stage:
        (stage / output.name).write_text(page, encoding="utf-8")
    return Outcome(output, 1, 1)
