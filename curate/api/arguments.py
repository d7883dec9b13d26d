"""The types of the public functions' arguments, and the check that a value of each type gets."""

import dataclasses
import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from curate.api.signatures import Parameter, parameters_of
from curate.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

    from curate.manifest.schema import Manifest

type PathLike = str | os.PathLike[str]
type ManifestLike = PathLike | pd.DataFrame | Manifest
type Patterns = str | Sequence[str]
"""One pattern of file names, or several."""
type NameList = str | Sequence[str]
"""A list of names, or one text in which commas separate them."""
type LabelValues = str | Mapping[str, int]
"""Structures with their values, or one text such as `liver=1,tumour=2`."""
type Numbers = str | Sequence[float]
"""A list of numbers, or one text in which commas separate them."""
type NamedNumbers = float | Mapping[str, float] | str | Sequence[str | float]
"""One number for everything, or numbers by name, in a mapping or as texts such as `liver=3`. The name `*` is any."""
type MethodName = str
type MethodParameters = Mapping[str, Any]
type FormatName = str
type Seed = int
type Scheduler = str | Client
"""A Dask client, or the address of a Dask scheduler."""


def checked_arguments(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call by name, each checked against its annotation and in a standard form.

    An optional argument that is None is left out, and so takes its default.
    """
    parameters = parameters_of(function)
    for name in kwargs.keys() - parameters.keys():
        likely = difflib.get_close_matches(name, parameters) or parameters
        raise UsageError(f"There is no argument '{name}' here. Did you mean: {', '.join(likely)}?")
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    return {
        name: _checked(parameters[name], value)
        for name, value in given.items()
        if value is not None or parameters[name].required
    }


def build[Options](options_type: type[Options], arguments: Mapping[str, Any]) -> Options:
    """Return a dataclass of options, filled from the arguments that have the names of its fields.

    A field that holds another dataclass is built in the same way. A field keeps its default if its argument is None
    or an empty list.
    """
    values = {}
    for field in dataclasses.fields(options_type):  # type: ignore[arg-type]
        value = arguments.get(field.name)
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            values[field.name] = build(field.type, arguments)
        elif value is not None and value != ():
            values[field.name] = value
    return options_type(**values)


def manifest_source(manifest: ManifestLike) -> Path | Manifest:
    """Return a manifest argument as the workflows take it."""
    if isinstance(manifest, str | os.PathLike):
        return _path(manifest)
    import pandas as pd

    from curate.manifest.schema import Manifest

    if isinstance(manifest, Manifest):
        return manifest
    if not isinstance(manifest, pd.DataFrame):
        raise _WrongValue("a DataFrame or a path, such as the `output` of ingest's Outcome")
    return Manifest.from_pandas(manifest)


class _WrongValue(Exception):
    """Raised by a check, with the words for what the value must be."""


def _checked(parameter: Parameter, value: Any) -> Any:
    try:
        if get_origin(parameter.type) is Literal:
            return _choice(value, get_args(parameter.type))
        return _CHECKS[parameter.type](value) if parameter.type in _CHECKS else value
    except _WrongValue as expected:
        raise UsageError(f"{parameter.name} must be {expected}, not {_described(value)}.") from None


def _described(value: Any) -> str:
    if isinstance(value, str):
        return f"the text {value!r}"
    if isinstance(value, tuple) and value and all(isinstance(item, str) for item in value):
        return ", ".join(map(repr, value))
    if value is None or isinstance(value, Real):
        return str(value)
    return f"this {type(value).__name__}"


def _switch(value: Any) -> bool:
    # Text from an environment variable or a settings file must not pass, because "false" counts as true.
    if isinstance(value, Iterable) or value not in (True, False):
        raise _WrongValue("True or False")
    return bool(value)


def _whole_number(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise _WrongValue("a whole number")
    return int(value)


def _seed(value: Any) -> int:
    seed = _whole_number(value)
    if seed < 0:
        raise UsageError(f"--seed must be a whole number from 0 up, not {seed}.")
    return seed


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise _WrongValue("a number")
    return float(value)


def _choice(value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise _WrongValue(" or ".join(f'"{choice}"' for choice in choices))
    return value


def _text(value: Any) -> str:
    """Return text as it is, and a whole number as text, since cases and raters are often numbered."""
    if not isinstance(value, str | Integral):
        raise _WrongValue("text")
    return str(value)


def _lower_case_name(value: Any) -> str:
    return _text(value).lower().replace("nnu-net", "nnunet")


def _patterns(value: Any) -> tuple[str, ...]:
    if isinstance(value, str | os.PathLike):
        value = [value]
    patterns = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise _WrongValue("a pattern or a list of patterns")
    return tuple(map(os.fspath, patterns))


def _name_list(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = value.split(",")
    # The order of names can matter, and a set has none.
    if not isinstance(value, Iterable) or isinstance(value, set | frozenset):
        raise _WrongValue("a list of names")
    names = (_text(name).strip() for name in value)
    return tuple(name for name in names if name)


def _parsed_number(value: Any) -> float:
    try:
        return float(value) if isinstance(value, str) else _number(value)
    except ValueError:
        raise _WrongValue("a number") from None


def _numbers(value: Any) -> tuple[float, ...]:
    if isinstance(value, str):
        value = value.split(",")
    try:
        return tuple(map(_parsed_number, value if isinstance(value, Iterable) else [value]))
    except _WrongValue:
        raise _WrongValue("numbers, as in 5,10") from None


def _named_numbers(value: Any) -> dict[str, float]:
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        pairs = [item.rpartition("=")[::2] if isinstance(item, str) else ("", item) for item in items]
    try:
        return {_text(name).strip() or "*": _parsed_number(number) for name, number in pairs}
    except _WrongValue:
        raise _WrongValue("a number such as 0.5, or a name and a number such as name=0.5") from None


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise _WrongValue("a mapping")
    return dict(value)


def _label_values(value: Any) -> dict[str, int]:
    if isinstance(value, Mapping):
        return {_text(name): _whole_number(number) for name, number in value.items()}
    pairs = [item.rpartition("=") for item in _name_list(value)]
    if not all(name.strip() and number.strip().isdecimal() for name, _, number in pairs):
        raise _WrongValue("names with whole numbers, as in liver=1,tumour=2")
    return {name.strip(): int(number) for name, _, number in pairs}


def _path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise _WrongValue("a path")
    if value == "":
        raise UsageError("A path is empty. If a variable stands for it, check that it is set.")
    return Path(value).expanduser()


_CHECKS: dict[Any, Callable[[Any], Any]] = {
    bool: _switch,
    int: _whole_number,
    float: _number,
    str: _text,
    Seed: _seed,
    MethodName: _lower_case_name,
    FormatName: _lower_case_name,
    MethodParameters: _mapping,
    Patterns: _patterns,
    NameList: _name_list,
    Numbers: _numbers,
    NamedNumbers: _named_numbers,
    LabelValues: _label_values,
    PathLike: _path,
    ManifestLike: manifest_source,
}
