"""The parameters of a public function, as its signature and its numpydoc docstring declare them."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Any, Union, get_args, get_origin

from curate.api.descriptions import SHARED
from curate.results.outcome import Outcome

COMMANDS: dict[str, Callable[..., Outcome]] = {}
"""The commands by name, in the order of their definition. Their messages spell options as the command line does."""

_UNUSUAL_FLAGS = {"output": ("-o", "--output"), "jobs": ("-j", "--jobs"), "parameters": ("--set",)}
_PARAMETERS_TITLE = "Parameters\n----------\n"
_ENTRY = re.compile(r"^(\w+) : .*\n(?:\n? +.*\n)+", re.MULTILINE)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Any
    """The annotation, without any `| None`."""
    default: Any
    keyword_only: bool
    description: str
    """The first paragraph of its entry in the docstring. Later paragraphs are for Python callers alone."""

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def flags(self) -> tuple[str, ...]:
        """The names of this parameter as an option of the command line."""
        return _UNUSUAL_FLAGS.get(self.name, ("--" + self.name.replace("_", "-"),))

    @property
    def off_flag(self) -> str | None:
        """The option that turns this switch off. A switch that is off by default has none."""
        if self.type is bool and self.default is not False:
            return "--no-" + self.name.replace("_", "-")
        return None


@cache
def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Return the function's parameters by name, in the order of its signature."""
    entries = _entries(inspect.getdoc(function) or "")
    return {
        name: Parameter(
            name,
            _without_none(parameter.annotation),
            parameter.default,
            parameter.kind is parameter.KEYWORD_ONLY,
            _first_paragraph(entries.get(name, "")),
        )
        for name, parameter in inspect.signature(function).parameters.items()
    }


def full_docstring(function: Callable[..., Any]) -> str:
    """Return the function's docstring with an entry for each parameter: its own, or else the shared one."""
    start, returns, end = (inspect.getdoc(function) or "").partition("Returns\n-------\n")
    summary, _, own = start.partition(_PARAMETERS_TITLE)
    entries = _entries(SHARED) | _entries(own)
    described = "".join(entries.get(name, "") for name in inspect.signature(function).parameters)
    return f"{summary}{_PARAMETERS_TITLE}{described}\n{returns}{end}"


def summary_of(function: Callable[..., Any]) -> str:
    """Return the part of a public function's docstring that comes before the parameters."""
    return (inspect.getdoc(function) or "").partition(_PARAMETERS_TITLE)[0].strip()


def _entries(text: str) -> dict[str, str]:
    return {entry[1]: entry[0] for entry in _ENTRY.finditer(text)}


def _first_paragraph(entry: str) -> str:
    description = entry.partition("\n")[2]
    return " ".join(description.partition("\n\n")[0].split())


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) is not Union:
        return annotation
    others = [member for member in get_args(annotation) if member is not NoneType]
    return others[0] if len(others) == 1 else annotation
