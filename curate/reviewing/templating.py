"""The templates of the app and of the pages that are sent back."""

from functools import cache
from typing import Any

import jinja2

from curate.report.rendering import environment


@cache
def templates() -> jinja2.Environment:
    """Return the report's environment, with this package's templates added."""
    packages = [jinja2.PackageLoader("curate.reviewing"), jinja2.PackageLoader("curate.report")]
    return environment().overlay(loader=jinja2.ChoiceLoader(packages))


def render_part(name: str, *arguments: Any) -> str:
    """Return one of the macros of parts.html, rendered."""
    return str(getattr(templates().get_template("parts.html").module, name)(*arguments))
