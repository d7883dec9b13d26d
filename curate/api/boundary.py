"""The decorators of the public functions, which check what comes in and translate the advice that goes out."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from curate.api.arguments import checked_arguments
from curate.api.signatures import COMMANDS, full_docstring
from curate.api.translation import translate
from curate.errors import CurateError
from curate.findings import Finding
from curate.results.outcome import Outcome


def public[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Complete the function's docstring, check its arguments, and put its errors and notes into Python's terms."""
    function.__doc__ = full_docstring(function)
    by_name: Callable[..., Result] = function

    @functools.wraps(function)
    def call(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        try:
            result = by_name(**checked_arguments(function, args, kwargs))
        except CurateError as error:
            error.args = (translate(str(error)),)
            raise
        if not isinstance(result, Outcome):
            return result
        notes, failed = tuple(map(translate, result.notes)), tuple(map(_translated, result.failed))
        return cast(Result, replace(result, notes=notes, failed=failed))

    return call


def command[**Params](function: Callable[Params, Outcome]) -> Callable[Params, Outcome]:
    """Make the function public, and also a command of the command line."""
    COMMANDS[function.__name__] = function
    return public(function)


def _translated(finding: Finding) -> Finding:
    """Translate a finding that quotes an error. The other findings name no options."""
    if "cause" not in finding.values:
        return finding
    return replace(finding, values={**finding.values, "cause": translate(finding.values["cause"])})
