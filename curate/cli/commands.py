"""The `curate` program. Each of its commands is built from the Python function of the same name."""

from functools import partial
from typing import Any

import click

from curate import __version__
from curate.api.signatures import COMMANDS, parameters_of, summary_of
from curate.cli.options import click_parameter
from curate.cli.printing import perform, print_json_error


def _click_command(name: str) -> click.Command:
    function = COMMANDS[name]
    parameters = [click_parameter(name, parameter) for parameter in parameters_of(function).values()]
    as_json = click.Option(["--json", "as_json"], is_flag=True, help="Print a summary as JSON on standard output.")
    summary = summary_of(function)
    return click.Command(name, callback=partial(perform, name), params=[*parameters, as_json], help=summary)


class _Program(click.Group):
    """Lists the commands in the order of their use, and reports wrong usage as JSON too if that was asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if as_json:
                print_json_error(error.format_message(), error.exit_code)
            raise


@click.group(
    cls=_Program,
    commands=[_click_command(name) for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__)
def curate() -> None:
    """Consensus masks and rater audits from several raters' segmentations.

    Start with `curate demo`, then `curate run DATA -o OUT`.

    Exit status: 0 done, 1 failed, 2 wrong usage, 3 done except for some cases.
    """
