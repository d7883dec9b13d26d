"""The page and the table that send masks back to one rater. They name none of the rater's colleagues."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from curate.decisions import hashes
from curate.decisions.hashes import Hashes
from curate.decisions.rulings import Decision
from curate.errors import CurateError
from curate.findings import Finding, Names
from curate.manifest.row import CaseRows
from curate.report.page import Provenance
from curate.report.pictures import IN_REPORT, ONE_SLICE, Picture
from curate.report.privacy import Pseudonyms
from curate.report.rendering import LineStyles, environment
from curate.report.spreadsheet import rows_to_csv
from curate.results.picturing import load_with_consensus, picture_case
from curate.screening.screen import screen
from curate.votes.rules import Rules

FULL_PICTURES = 30
"""A rater's first pictures can be stepped through. The others have one slice, so that the page can still be mailed."""
UNREADABLE = "The files of this case could not be read."
NO_FINDING = "The reviewer asks for another look."


class SentMask(NamedTuple):
    """One mask that goes back to its rater, with real names."""

    decision: Decision
    structure: str
    findings: Sequence[Finding]
    picture: Picture | None
    """None if the case cannot be read."""


def masks_to_send(
    rows: CaseRows, consensus: CaseRows | None, decisions: Sequence[Decision], rules: Rules, in_full: bool
) -> list[SentMask]:
    """Return the masks of one case that these decisions send back, except those that have changed since."""
    files = hashes.of_files(rows)
    try:
        case, fused = load_with_consensus(rows, consensus)
    except CurateError:
        return [SentMask(one, one.structure, (), None) for one in decisions if not one.is_outdated(Hashes(files))]
    wanted = [
        (decision, structure)
        for decision in decisions
        for structure in case.structures
        if decision.covers(structure)
        and not decision.is_outdated(Hashes(files, hashes.of_raters(case, structure)))
        # A structure that is named is sent even to a rater who has not drawn it, which may be the very fault.
        and (decision.structure or any(read.rater == decision.rater for read in case.of(structure)))
    ]
    budgets = {structure: IN_REPORT if in_full else ONE_SLICE for _, structure in wanted}
    pictures, findings = picture_case(case, fused, rules, budgets), screen(case, rules)
    return [
        SentMask(
            decision,
            structure,
            [one for one in findings if one.structure == structure and one.rater in (decision.rater, None)],
            pictures[structure],
        )
        for decision, structure in wanted
    ]


def files_for(
    rater: str, sent: Sequence[SentMask], raters: Collection[str], provenance: Provenance
) -> Mapping[str, bytes]:
    """Return the rater's page and table, by file name. `raters` are all those whose names are to be hidden."""
    # The numbers are dealt anew for every page, so that raters cannot work them out by comparing pages.
    colleagues = [name for name in raters if name != rater]
    secrets.SystemRandom().shuffle(colleagues)
    key = {name: f"colleague {number}" for number, name in enumerate(colleagues, 1)} | {rater: rater}
    pseudonyms = Pseudonyms(key)
    rows = [
        {
            "case": pseudonyms.label(one.decision.case),
            "structure": pseudonyms.label(one.structure),
            "reason": _reason(one, pseudonyms.names),
            "note": pseudonyms.label(one.decision.note),
        }
        for one in sent
    ]
    template = environment("curate.reviewing").get_template("sent_back.html")
    page = template.render(
        rater=rater,
        cohort=pseudonyms.label(provenance.cohort),
        date=provenance.date,
        entries=[(row, one.picture and pseudonyms.picture(one.picture)) for row, one in zip(rows, sent)],
        styles=LineStyles(key.values()),
    )
    return {"cases.html": page.encode(), "cases.csv": rows_to_csv([rows[0].keys(), *(row.values() for row in rows)])}


def _reason(sent: SentMask, names: Names) -> str:
    if sent.picture is None:
        return UNREADABLE
    return " ".join(finding.describe(names) for finding in sent.findings) or NO_FINDING
