"""The decorators of the public functions, which check what comes in and translate the advice that goes out."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from curate.api.arguments import checked_arguments
from curate.api.translation import Translator
from curate.errors import CurateError
from curate.findings import Finding
from curate.results.outcome import Outcome

COMMANDS: dict[str, Callable[..., Outcome]] = {}
"""The commands by name, without the translation: their messages name options as the command line spells them."""


def public[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Check the function's arguments against its signature, and put its errors and notes into Python's terms."""
    return _translating(_checking(function))


def command[**Params](function: Callable[Params, Outcome]) -> Callable[Params, Outcome]:
    """Make the function public, and also a command of the command line."""
    COMMANDS[function.__name__] = _checking(function)
    return public(function)


def _checking[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    @functools.wraps(function)
    def check_and_call(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        by_name: Callable[..., Result] = function
        return by_name(**checked_arguments(function, args, kwargs))

    return check_and_call


def _translating[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    @functools.wraps(function)
    def call_and_translate(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        translator = Translator(COMMANDS, _texts([*args, *kwargs.values()]))
        try:
            result = function(*args, **kwargs)
        except CurateError as error:
            error.args = (translator.translate(str(error)),)
            raise
        if not isinstance(result, Outcome):
            return result
        notes = tuple(map(translator.translate, result.notes))
        failed = tuple(_translated_finding(finding, translator) for finding in result.failed)
        return cast(Result, replace(result, notes=notes, failed=failed))

    return call_and_translate


def _texts(arguments: Sequence[Any]) -> list[str]:
    return [os.path.expanduser(value) for value in arguments if isinstance(value, str | os.PathLike)]  # noqa: PTH111


def _translated_finding(finding: Finding, translator: Translator) -> Finding:
    """Translate a finding that quotes an error. The other findings name no options."""
    if "cause" not in finding.values:
        return finding
    return replace(finding, values={**finding.values, "cause": translator.translate(finding.values["cause"])})
