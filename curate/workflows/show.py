"""`curate show`: drawing one case as a web page."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from curate.auditing.case import audit_case
from curate.auditing.cohort import audit_cohort
from curate.errors import UsageError
from curate.exporting.placing import placing
from curate.manifest.row import CaseRows, without_candidates
from curate.report.page import render_case
from curate.report.pictures import ON_ITS_OWN
from curate.results.outcome import Outcome
from curate.results.picturing import cases_in, load_with_consensus, majority_vote, picture_case, provenance_of
from curate.results.receipts import CONSENSUS
from curate.screening.screen import screen
from curate.votes.rules import Rules
from curate.workflows.cohorts import ManifestSource, cases_of, described


def show(manifest: ManifestSource, case: str, output: Path, overwrite: bool) -> Outcome:
    """Draw a case with its findings and scores, and with the consensus beside the manifest or else a majority vote."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"A case is drawn as a web page. Give -o a name that ends in .html, not {output}.")
    cases = {rows.name: rows for rows in without_candidates(cases_of(manifest))}
    if case not in cases:
        likely = ", ".join(_similar_names(str(case), cases))
        raise UsageError(f"{described(manifest)} has no case '{case}'. Did you mean: {likely}?")

    consensus, inputs = {}, []
    if isinstance(manifest, Path):
        inputs.append(manifest)
        if manifest.name != CONSENSUS:
            consensus = cases_in(manifest.with_name(CONSENSUS))
    page = _page(cases[case], list(cases.values()), consensus)
    with placing(output.parent, overwrite, inputs) as stage:
        (stage / output.name).write_text(page, encoding="utf-8")
    return Outcome(output, 1, 1)


def _page(rows: CaseRows, cohort: Sequence[CaseRows], consensus: Mapping[str, CaseRows]) -> str:
    rules = Rules()
    case, masks = load_with_consensus(rows, consensus.get(rows.name))
    tables = audit_cohort([audit_case(case, screen(case, rules), rules)])
    budgets = dict.fromkeys(case.structures, ON_ITS_OWN)
    pictures = picture_case(case, masks if consensus else majority_vote(case, rules), rules, budgets)
    raters = {row.rater for other in cohort for row in other.rows if row.role.is_rater}
    return render_case(case.name, tables, provenance_of(cohort, consensus), list(pictures.values()), raters)


def _similar_names(typed: str, names: Collection[str]) -> list[str]:
    # A spreadsheet turns 007 into 7.
    padded = [name for name in names if name.lstrip("0") == typed]
    return padded or difflib.get_close_matches(typed, names) or list(names)[:3]
