"""`curate show`: drawing one case as a web page."""

import difflib
from collections.abc import Collection
from pathlib import Path

from curate.errors import UsageError
from curate.exporting.placing import placing
from curate.report.page import render_case
from curate.results.outcome import Outcome
from curate.results.picturing import cases_in, picture_case
from curate.workflows.cohorts import ManifestSource, cases_of, described
from curate.workflows.fuse import CONSENSUS


def show(manifest: ManifestSource, case: str, output: Path, overwrite: bool) -> Outcome:
    """Draw a case, with its consensus if a consensus.parquet lies beside the manifest's file."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"A case is drawn as a web page. Give -o a name that ends in .html, not {output}.")
    cases = {rows.name: rows for rows in cases_of(manifest)}
    if case not in cases:
        likely = ", ".join(_similar_names(str(case), cases))
        raise UsageError(f"{described(manifest)} has no case '{case}'. Did you mean: {likely}?")

    consensus, inputs = None, []
    if isinstance(manifest, Path):
        inputs.append(manifest)
        fused = manifest.with_name(CONSENSUS)
        if fused.exists() and fused != manifest:
            consensus = cases_in(fused).get(case)
    page = render_case(case, list(picture_case(cases[case], consensus).values()))
    with placing(output.parent, overwrite, inputs) as stage:
        (stage / output.name).write_text(page, encoding="utf-8")
    return Outcome(output, 1, 1)


def _similar_names(typed: str, names: Collection[str]) -> list[str]:
    # A spreadsheet turns 007 into 7.
    padded = [name for name in names if name.lstrip("0") == typed]
    return padded or difflib.get_close_matches(typed, names) or list(names)[:3]
