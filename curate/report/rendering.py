"""The template environment of the report, of the pages for one case or one rater, and of the review app."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2

from curate.findings import KINDS
from curate.metrics.registry import AUDITED
from curate.report.cells import alphabetical
from curate.report.pictures import Picture
from curate.report.plots import round_below
from curate.report.summary import some
from curate.text import counted

COLOURS, DASHES = 12, 5
"""The stylesheet has this many of each. They have no common factor, so 60 raters get lines that all differ."""


class LineStyles:
    """Gives each rater of a cohort one colour and dash, which they keep in every picture."""

    def __init__(self, raters: Iterable[str]) -> None:
        self._places = {rater: place for place, rater in enumerate(sorted(set(raters), key=alphabetical))}

    def classes(self, rater: str) -> str:
        """Return the CSS classes of the rater's line. Levels of pooled votes get theirs when they are first drawn."""
        place = self._places.setdefault(rater, len(self._places))
        return f"rater colour-{place % COLOURS} dash-{place % DASHES}"


def render_template(name: str, **values: Any) -> str:
    return environment().get_template(name).render(values)


def load_templates() -> None:
    """Compile the templates now, so that rendering need not."""
    for name in environment().list_templates():
        environment().get_template(name)


@cache
def environment(*packages: str) -> jinja2.Environment:
    """Return the report's templates and those of the packages. Every value is escaped; an unknown name is an error."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in ("curate.report", *packages)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "counted": counted,
        "some": some,
        "round_below": round_below,
        "legend_order": _legend_order,
        "figure": _figure,
    }
    templates.globals |= {"KINDS": KINDS, "MEASURES": AUDITED}
    return templates


def _legend_order(picture: Picture) -> list[int]:
    """Return the numbers of the picture's contours in the order of their raters' names."""
    return sorted(range(len(picture["raters"])), key=lambda layer: alphabetical(picture["raters"][layer]["name"]))


def _figure(value: float | None, style: str = ".2f") -> str:
    """Return a number with a true minus sign, or a dash if it is undefined."""
    if value is None:
        return "–"
    return format(value, style).replace("-", "−")
