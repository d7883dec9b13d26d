"""The argument or option of the command line that stands for each parameter of a command's function."""

import json
from typing import Any, Literal, get_args, get_origin

import click

from curate.api.arguments import (
    FormatName,
    LabelValues,
    MethodName,
    MethodParameters,
    NamedNumbers,
    NameList,
    Numbers,
    PathLike,
    Patterns,
    Scheduler,
    Seed,
)
from curate.api.signatures import Parameter


def click_parameter(command: str, parameter: Parameter) -> click.Parameter:
    """Return a positional argument for what the command reads, and an option for everything else."""
    default = {} if parameter.required else {"default": parameter.default}
    if _is_positional(command, parameter):
        return click.Argument([parameter.name], required=parameter.required, **default)
    flags = parameter.flags
    if parameter.off_flag:
        flags = (f"{flags[0]}/{parameter.off_flag}",)
    settings = {**default, **_settings(parameter)}
    return _Option(parameter, [*flags, parameter.name], required=parameter.required, **settings)


def _is_positional(command: str, parameter: Parameter) -> bool:
    if parameter.name == "output":
        return command == "convert"  # Like cp, it takes its two files side by side.
    return not parameter.keyword_only and parameter.default is not None


def _settings(parameter: Parameter) -> dict[str, Any]:
    """Return the keyword arguments of `click.Option` that parse a value of the parameter's type."""
    if get_origin(parameter.type) is Literal:
        return {"type": click.Choice(get_args(parameter.type))}
    # Without `multiple`, click would silently keep only the last of `--channels t1 --channels flair`.
    comma_list = {"multiple": True, "default": (), "callback": lambda _, __, texts: ",".join(texts) or None}
    by_type: dict[Any, dict[str, Any]] = {
        bool: {"is_flag": True},
        int: {"type": int, "metavar": "N"},
        Seed: {"type": int, "metavar": "N"},
        float: {"type": float, "metavar": "X"},
        MethodName: {"metavar": "NAME"},
        FormatName: {"metavar": "NAME"},
        PathLike: {"metavar": "PATH"},
        Scheduler: {"metavar": "ADDRESS"},
        NameList: {"metavar": "A,B", **comma_list},
        LabelValues: {"metavar": "NAME=N,...", **comma_list},
        Numbers: {"metavar": "X,Y", **comma_list},
        NamedNumbers: {"metavar": "[NAME=]X", "multiple": True},
        Patterns: {"metavar": "PATTERN", "multiple": True},
        MethodParameters: {"metavar": "NAME=VALUE", "multiple": True, "callback": _parse_method_parameters},
    }
    return by_type[parameter.type]


def _parse_method_parameters(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    parameters = {}
    for pair in pairs:
        name, _separator, value = pair.partition("=")
        try:
            parameters[name.strip().replace("-", "_")] = json.loads(value.lower())
        except ValueError as error:
            raise click.BadParameter("write a name and a number, true or false, as in trees=20.") from error
    return parameters


class _Option(click.Option):
    """An option whose help lists the registered methods or formats. They are loaded only when that help is shown."""

    def __init__(self, parameter: Parameter, names: list[str], **settings: Any) -> None:
        super().__init__(names, show_default=parameter.type is not bool and parameter.default != (), **settings)
        self._parameter = parameter

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        self.help = self._parameter.description
        if choices := _registered_names(self._parameter):
            self.help += f" Choose from: {', '.join(choices)}."
        if self.multiple:
            self.help += " Repeatable."
        return super().get_help_record(ctx)


def _registered_names(parameter: Parameter) -> list[str]:
    if parameter.type is MethodName or parameter.name == "methods":
        from curate.fusion.method import METHODS

        return list(METHODS)
    if parameter.type is FormatName:
        from curate.formats import formats

        return [name for name, found in formats().items() if "write" in found.can]
    return []
