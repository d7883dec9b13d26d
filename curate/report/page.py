"""The report as one HTML page that needs no other file and no network."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2

from curate.findings import KINDS
from curate.metrics.registry import MEASURES
from curate.report import sections
from curate.report.plots import round_below
from curate.report.privacy import disguised, without_paths
from curate.report.summary import Tables, summary
from curate.text import counted

PICTURED = 24
"""With `pictures.MAX_BYTES` and `sections.MAX_ROWS`, this keeps the page under 20 MB."""

COLOURS = 7
"""In the stylesheet."""


def pictured(tables: Tables) -> list[tuple[str, str]]:
    """The cases and structures at the head of the review queue."""
    return list(tables["cases"][["case", "structure"]][:PICTURED].itertuples(index=False, name=None))


def render(
    tables: Tables, run: Mapping[str, Any], pictures: Sequence[Mapping[str, Any]], pseudonyms: bool = False
) -> str:
    """The page. With `pseudonyms`, raters are named as in `privacy.pseudonym_key(tables)`."""
    settings = {name: _setting(value) for name, value in {"method": run["method"], **run["parameters"]}.items()}
    if pseudonyms:
        tables, pictures, settings = disguised(tables, pictures, settings)
    tables = sections.with_best_dice(tables)
    findings = sections.findings(tables, failed=False)
    return _render(
        "report.html",
        summary=summary(tables),
        tables=tables,
        agreement=sorted(sections.records(tables["agreement"]), key=lambda row: sections.natural(row["structure"])),
        overview=sections.overview(tables),
        structures=sections.structures(tables),
        queue=sections.queue(tables, findings),
        pictures={(picture["case"], picture["structure"]): picture for picture in pictures},
        names=_names(pictures),
        findings=findings,
        failures=sections.findings(tables, failed=True),
        settings=settings,
        run=run,
        pseudonyms=pseudonyms,
    )


def render_case(case_name: str, pictures: Sequence[Mapping[str, Any]]) -> str:
    """A page with one case's pictures alone."""
    return _render("case.html", case=case_name, pictures=pictures, names=_names(pictures))


def _names(pictures: Sequence[Mapping[str, Any]]) -> list[str]:
    return sorted({rater["name"] for picture in pictures for rater in picture["raters"]}, key=sections.natural)


def _legend(picture: Mapping[str, Any], names: Sequence[str]) -> list[dict[str, Any]]:
    """Each rater's layer and line style, which is the same in every picture while there are colours enough."""
    raters = sorted(enumerate(picture["raters"]), key=lambda entry: sections.natural(entry[1]["name"]))
    return [
        {**rater, "layer": layer, "style": names.index(rater["name"]) if len(names) <= COLOURS else place}
        for place, (layer, rater) in enumerate(raters)
    ]


def _setting(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return "none" if value is None else text if without_paths(text) == text else "(a file)"


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("curate.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "round_below": round_below, "legend": _legend, "figure": _figure}
    meanings = {name: measure.meaning for name, measure in MEASURES.items()}
    environment.globals |= {"KINDS": KINDS, "MEASURES": meanings, "MAX_ROWS": sections.MAX_ROWS, "COLOURS": COLOURS}
    return environment


def _figure(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else format(value, style).replace("-", "−")
