"""The report, and the page of one case, as HTML that needs no other file and no network."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from markupsafe import Markup

from curate.report import case_lists, rater_tables
from curate.report.case_lists import QueuedCase
from curate.report.cells import alphabetical, cells_of
from curate.report.pictures import IN_REPORT, ONE_SLICE, Budget, Picture
from curate.report.privacy import Pseudonyms, without_paths
from curate.report.rendering import LineStyles, render_template
from curate.report.study import StudySection
from curate.report.summary import Subject, Tables, summary

if TYPE_CHECKING:
    from curate.auditing.cohort import Audit

type Entry = tuple[str, str]
"""A case and one of its structures."""

PICTURED = 24
"""This many entries at the head of the queue get a picture that can be stepped through."""
PICTURED_FINDINGS = 76
"""This many further entries get a picture of one slice, if they have a finding."""


@dataclass(frozen=True)
class Provenance:
    """What a page says about where it comes from."""

    cohort: str
    date: str
    method: str | None
    """The method that fused the pictured consensus, or None if a majority vote was made for the pictures alone."""
    settings: Mapping[str, object] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)


def pictured(tables: Tables) -> dict[Entry, Budget]:
    """Return the entries of the review queue that get a picture, each with the room that it may take.

    With the limits on the tables, this keeps the page under 20 MB.
    """
    head, rest = tables["cases"][:PICTURED], tables["cases"][PICTURED:]
    with_findings = rest[rest["findings"].fillna(0) > 0][:PICTURED_FINDINGS]
    budgets = dict.fromkeys(zip(head["case"], head["structure"]), IN_REPORT)
    return budgets | dict.fromkeys(zip(with_findings["case"], with_findings["structure"]), ONE_SLICE)


def render(
    audit: Audit, provenance: Provenance, pictures: Sequence[Picture], key: Mapping[str, str] | None = None
) -> str:
    """Return the report. If `key` gives each rater a pseudonym, no real name is in it."""
    tables: Tables = audit
    settings = {name: _setting(value) for name, value in provenance.settings.items()}
    if key is not None:
        pseudonyms = Pseudonyms(key)
        tables = pseudonyms.tables(audit)
        pictures = [pseudonyms.picture(picture) for picture in pictures]
        settings = {name: pseudonyms.label(text) for name, text in settings.items()}
        provenance = replace(provenance, cohort=pseudonyms.label(provenance.cohort))

    findings = tables["findings"]
    whole_queue = case_lists.review_queue(tables)
    queue = case_lists.queue_head(whole_queue)
    sections = rater_tables.structure_sections(tables)
    rater_cases = case_lists.cases_by_rater(tables)
    failures = case_lists.failures(tables)
    by_entry = {(picture["case"], picture["structure"]): picture for picture in pictures}
    links = Links(
        queue,
        by_entry,
        raters=[one.rater for one in rater_cases],
        structures=[section.name for section in sections],
        failed=[failure["case"] for failure in failures],
    )
    return render_template(
        "report.html",
        provenance=replace(provenance, settings=settings),
        pseudonyms=key is not None,
        tables=tables,
        links=links,
        summary=_linked_summary(tables, links),
        agreement=sorted(cells_of(tables["agreement"]), key=lambda row: alphabetical(row["structure"])),
        overview=rater_tables.overview(tables),
        structures=sections,
        study=StudySection(tables),
        rater_cases=rater_cases,
        whole_queue=whole_queue,
        queue=queue,
        pictures=by_entry,
        styles=LineStyles(tables["raters"]["rater"]),
        findings=case_lists.sorted_findings(findings[findings["kind"] != "failed"]),
        failures=failures,
        MAX_ROWS=rater_tables.MAX_ROWS,
    )


def render_case(
    case: str, tables: Tables, provenance: Provenance, pictures: Sequence[Picture], raters: Iterable[str]
) -> str:
    """Return the page of one case from its own audit. `raters` are the cohort's, who share out the colours."""
    queue = case_lists.review_queue(tables)
    return render_template(
        "case.html",
        provenance=provenance,
        case=case,
        entries={entry["structure"]: entry for one in queue for entry in one.entries},
        findings=[finding for one in queue for finding in one.findings],
        ratings=cells_of(tables["ratings"]),
        pictures=pictures,
        styles=LineStyles(raters),
    )


class Links:
    """The ids of the report's parts. They are numbered, so that no name has to be spelled in an address."""

    def __init__(
        self,
        queue: Sequence[QueuedCase],
        pictured: Iterable[Entry],
        raters: Iterable[str],
        structures: Iterable[str],
        failed: Iterable[str],
    ) -> None:
        self._pictures = {entry: f"picture-{number}" for number, entry in enumerate(pictured, 1)}
        cases = dict.fromkeys(failed, "failures") | {case.name: f"case-{case.rank}" for case in queue}
        # A case leads to its first picture if it has one, and otherwise to its row in the queue.
        cases |= {case: target for (case, _), target in reversed(self._pictures.items())}
        self._targets: dict[Subject, dict[str, str]] = {
            "case": cases,
            "rater": {name: f"rater-{number}" for number, name in enumerate(raters, 1)},
            "structure": {name: f"structure-{number}" for number, name in enumerate(structures, 1)},
        }

    def target(self, subject: Subject, name: str, structure: str | None = None) -> str | None:
        """Return the id of the part that shows a case, a rater or a structure, or None if the page has none."""
        if subject == "case" and structure is not None and (name, structure) in self._pictures:
            return self._pictures[name, structure]
        return self._targets[subject].get(name)

    def to(self, subject: Subject, name: str, structure: str | None = None, text: str | None = None) -> Markup:
        """Return the name, or `text`, as a link to that part if there is one."""
        if target := self.target(subject, name, structure):
            return Markup('<a href="#{}">{}</a>').format(target, text or name)
        return Markup.escape(text or name)


def _linked_summary(tables: Tables, links: Links) -> list[Markup]:
    """Return the summary as HTML. Each link is set aside under a number, so that all the other text is escaped."""
    set_aside: list[Markup] = []

    def placeholder(subject: Subject, name: str) -> str:
        set_aside.append(links.to(subject, name))
        return f"\0{len(set_aside) - 1}\0"

    sentences = []
    for text in summary(tables, placeholder):
        parts: list[str] = text.split("\0")
        parts[1::2] = [set_aside[int(number)] for number in parts[1::2]]
        sentences.append(Markup().join(parts))
    return sentences


def _setting(value: object) -> str:
    """Return a setting as text, unless it names a file."""
    if value is None:
        return "none"
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return text if without_paths(text) == text else "(a file)"
