"""The options that commands share, named as the Python functions' arguments are."""

import json
from collections.abc import Callable
from typing import Any

import click

type Decorator = Callable[[Any], Any]

METHODS = "learned (default), gcme, vote, staple, local-staple, collate, simple, shape"
FORMATS = "dicom-seg, rtstruct, nifti, nrrd, seg-nrrd, metaimage, png, tiff, drishti"


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def output(metavar: str, text: str, required: bool = True) -> Decorator:
    return click.option("-o", "--output", required=required, metavar=metavar, help=text)


def _parameters(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    try:
        return {
            name.strip().replace("-", "_"): json.loads(value.lower()) for name, value in (p.split("=") for p in pairs)
        }
    except ValueError as error:
        raise click.BadParameter("write a name and a number, true or false, as in trees=20.") from error


def _flag(name: str, text: str) -> Decorator:
    return click.option(name, is_flag=True, help=text)


def _pattern(name: str, text: str) -> Decorator:
    return click.option(name, multiple=True, metavar="PATTERN", help=text)


manifest = click.argument("manifest")
overwrite = _flag("--overwrite", "Replace the output if it exists.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print a summary as JSON on standard output.")

reading = together(
    click.option("--invert/--no-invert", default=None, help="Pictures show black objects on white, or do not."),
    click.option("--outlines", type=click.Choice(["fill", "keep"]), help="What to do with masks drawn as outlines."),
    click.option("--threshold", type=float, help="Read probability maps as masks, from this value up."),
    _flag("--resample", "Move masks that lie off the image's voxels to the nearest ones."),
)
finding = together(
    _pattern("--masks", "Where the masks are, as in '{case}/{structure}_{rater}.png'. Repeatable."),
    _pattern("--images", "Where the images are, as in '{case}/image.png'. Repeatable."),
    _pattern("--references", "Where gold masks are; they never vote. Repeatable."),
    _pattern("--ignore", "Files and folders to leave out. Repeatable."),
    click.option("--table", metavar="FILE", help="A CSV, TSV, xlsx or Parquet list of annotations."),
    click.option("--config", metavar="FILE", help="A TOML file that names, merges and maps structures."),
    reading,
)
voting = together(
    _flag("--keep-gaps", "Count a slice that a rater skipped as empty, not as missing."),
    _flag("--ignore-empty", "Count a wholly empty mask as missing, not as a vote for 'absent'."),
    click.option("--seed", default=0, help="The seed of all random choices."),
)
overlaps = together(
    _flag("--split", "Write one file for each structure."),
    click.option(
        "--priority", metavar="A,B", help="Write one label map, in which earlier structures cover later ones."
    ),
)
fusing = together(
    click.option("--method", default="learned", metavar="NAME", help=f"One of {METHODS}."),
    click.option(
        "--set", "parameters", multiple=True, metavar="NAME=VALUE", callback=_parameters, help="A method's parameter."
    ),
    click.option("--model", metavar="FILE", help="Keep this model.npz, so that new cases change no issued mask."),
    click.option("--format", metavar="NAME", help=f"One of {FORMATS}. By default, the source's."),
    overlaps,
    _flag("--probabilities", "Also write probability maps, for training on soft labels."),
    _flag("--keep-faulty", "Let copied and plainly faulty masks vote."),
)
reporting = together(
    _flag("--pseudonyms", "Replace raters' names in the report."),
    click.option("--pictures/--no-pictures", default=True, help="Whether the report shows images."),
)
running = together(
    click.option("-j", "--jobs", type=int, help="Worker processes. By default, what the cores and memory allow."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, over a shared file system."),
    as_json,
)
