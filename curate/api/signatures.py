"""The parameters of a public function, as its signature and its numpydoc docstring declare them."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Any, Union, get_args, get_origin

_UNUSUAL_FLAGS = {"output": ("-o", "--output"), "jobs": ("-j", "--jobs"), "parameters": ("--set",)}
_SECTION_TITLE = re.compile(r"^(\w[\w ]*)\n-+\n", re.MULTILINE)
_PARAMETER_ENTRY = re.compile(r"^(\w+) : .*\n((?: +.*\n)*)", re.MULTILINE)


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
    descriptions = documented_parameters(function)
    return {
        name: Parameter(
            name,
            _without_none(parameter.annotation),
            parameter.default,
            parameter.kind is parameter.KEYWORD_ONLY,
            descriptions.get(name, ""),
        )
        for name, parameter in inspect.signature(function).parameters.items()
    }


def documented_parameters(function: Callable[..., Any]) -> dict[str, str]:
    """Return the first paragraph of each entry under "Parameters" in the function's docstring, as one line."""
    entries = _PARAMETER_ENTRY.findall(docstring_sections(function).get("Parameters", ""))
    return {name: " ".join(text.split()) for name, text in entries}


def docstring_sections(function: Callable[..., Any]) -> dict[str, str]:
    """Return the text under each title of a numpydoc docstring. The text before the first title is the "Summary"."""
    summary, *rest = _SECTION_TITLE.split((inspect.getdoc(function) or "") + "\n")
    return {"Summary": summary.strip(), **dict(zip(rest[::2], rest[1::2]))}


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) is not Union:
        return annotation
    others = [member for member in get_args(annotation) if member is not NoneType]
    return others[0] if len(others) == 1 else annotation
