"""The commands, each a list of options and a call of the Python function of the same name."""

from typing import Any

import click

from curate import __version__
from curate.cli import options
from curate.cli.printing import error_as_json, perform

_FOLDER = options.output("FOLDER", "The output folder. Running again does only what is missing or stale.")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if as_json:
                error_as_json(error.format_message(), error.exit_code)
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def curate() -> None:
    """Consensus masks and rater audits from several raters' segmentations.

    Start with `curate demo`, then `curate run DATA -o OUT`.

    Exit status: 0 done, 1 failed, 2 wrong usage, 3 done except for some cases.
    """


@curate.command()
@click.argument("data")
@options.together(_FOLDER, options.finding, options.fusing, options.voting, options.reporting, options.running)
def run(**arguments: Any) -> None:
    """Ingest, fuse, audit and report in one go."""
    perform("run", **arguments)


@curate.command()
@click.argument("data")
@options.together(options.output("FILE", "The manifest to write, such as cohort.parquet."), options.finding)
@options.running
def ingest(**arguments: Any) -> None:
    """List a folder's annotations in a manifest.

    DICOM, DRISHTI-GS and the common layouts need no patterns. Patterns are relative to DATA, and may hold {case},
    {rater}, {structure}, {read}, {slice} and *.
    """
    perform("ingest", **arguments)


@curate.command()
@options.together(options.manifest, options.running)
def check(**arguments: Any) -> None:
    """List every problem of a cohort; change nothing."""
    perform("check", **arguments)


@curate.command()
@options.together(options.manifest, _FOLDER, options.fusing, options.voting, options.running)
def fuse(**arguments: Any) -> None:
    """Write consensus masks, in the source format by default."""
    perform("fuse", **arguments)


@curate.command()
@options.together(options.manifest, _FOLDER, options.voting, options.reporting, options.running)
def audit(**arguments: Any) -> None:
    """Write the rater tables, the findings and the report."""
    perform("audit", **arguments)


@curate.command()
@options.together(options.manifest, click.argument("case"), options.output("FILE", "The HTML page to write."))
@options.together(options.overwrite, options.as_json)
def show(**arguments: Any) -> None:
    """Draw one case's contours and its consensus."""
    perform("show", **arguments)


@curate.command()
@options.together(options.manifest, _FOLDER)
@click.option("--format", required=True, metavar="NAME", help=f"One of {options.FORMATS}, nnunet.")
@options.together(options.overlaps, options.running)
def export(**arguments: Any) -> None:
    """Write a cohort in another format, or for nnU-Net."""
    perform("export", **arguments)


@curate.command()
@options.together(click.argument("source"), click.argument("output"))
@click.option("--image", metavar="PATH", help="The image, or the folder of the DICOM series, that it was drawn on.")
@click.option(
    "--format", metavar="NAME", help=f"One of {options.FORMATS}; dicom for an image. By default, by OUTPUT's suffix."
)
@options.together(options.overlaps, options.reading, options.overwrite, options.as_json)
def convert(**arguments: Any) -> None:
    """Convert one segmentation, exactly or not at all."""
    perform("convert", **arguments)


@curate.command()
@options.manifest
@options.output("FOLDER", "For the tables and the plot. By default, 'comparison' beside the manifest.", required=False)
@click.option("--methods", metavar="A,B", help="The methods to score. By default, all.")
@click.option("--raters", type=int, help="Fuse only this many raters, drawn at random.")
@click.option("--protocol", type=click.Choice(["raters", "classifier"]), default="raters", help="How to score.")
@options.together(options.voting, options.running)
def compare(**arguments: Any) -> None:
    """Score the fusion methods on this cohort."""
    perform("compare", **arguments)


@curate.command()
@click.argument("folder", default="curate-demo")
@options.running
def demo(**arguments: Any) -> None:
    """Make a small simulated cohort in three formats, and run it."""
    perform("demo", **arguments)
