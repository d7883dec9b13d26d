"""A function's signature, its docstring, its command and its options' dataclasses agree."""

import ast
import dataclasses
import inspect
import re

import numpy as np
import pandas as pd
import pytest

import curate
from curate.api.arguments import checked_arguments
from curate.api.signatures import COMMANDS, parameters_of
from curate.cli.commands import curate as program
from tests.cohorts import PATTERNS, contents, write_cohort

FUNCTIONS = [name for name in curate.__all__ if inspect.isfunction(getattr(curate, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docstring_describes_each_parameter_and_its_default(name):
    function = getattr(curate, name)
    described, _, rest = function.__doc__.partition("\nReturns\n-------\n")
    assert re.findall(r"^(\w+) : ", described, re.M) == list(inspect.signature(function).parameters)
    assert f"curate.{name}(" in rest.partition("\nExamples\n")[2]
    for parameter in parameters_of(function).values():
        stated = re.search(rf"^{parameter.name} : (.*)", described, re.M)[1]
        assert parameter.description.endswith(".")
        if parameter.default in (None, ()):
            assert stated.endswith(", optional")
        elif not parameter.required:
            assert ast.literal_eval(stated.partition(", default ")[2]) == parameter.default


def test_options_are_keyword_only_but_for_those_that_the_manual_passes_by_position():
    positional = {
        (name, parameter.name)
        for name in FUNCTIONS
        for parameter in parameters_of(getattr(curate, name)).values()
        if not parameter.keyword_only and not parameter.required
    }
    arrays = {("fuse_masks", name) for name in ("image", "spacing", "method")}
    assert positional == {("convert", "image"), ("compare", "output"), ("demo", "folder"), *arrays}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_line_has_the_same_parameters_and_defaults(name):
    function, command = getattr(curate, name), program.commands[name]
    parameters = parameters_of(function)
    words = []
    for own in command.params:
        if own.required:
            words += [own.opts[0], "1"] if own.param_type_name == "option" else ["1"]
    parsed = command.make_context(name, words).params
    assert parsed.keys() - {"as_json"} == parameters.keys()
    for key, value in checked_arguments(function, (), {key: parsed[key] for key in parameters}).items():
        if not parameters[key].required and value not in ((), {}):
            assert str(value) == str(parameters[key].default)


def test_a_list_that_is_given_twice_keeps_both_parts():
    words = ["m", "-o", "o", "--channels", "t2,t1", "--channels", "flair", "--labels", "a=1", "--labels", "b=2"]
    parsed = program.commands["export"].make_context("export", words).params
    checked = checked_arguments(curate.export, ("m", "o"), {name: parsed[name] for name in ("channels", "labels")})
    assert (checked["channels"], checked["labels"]) == (("t2", "t1", "flair"), {"a": 1, "b": 2})


def test_run_takes_the_options_of_its_steps():
    steps = {}
    for function in (curate.ingest, curate.fuse, curate.audit):
        steps |= {name: own for name, own in parameters_of(function).items() if own.keyword_only}
    assert steps.items() <= parameters_of(curate.run).items()


def field_defaults(options_type):
    defaults = {}
    for field in dataclasses.fields(options_type):
        defaults |= field_defaults(field.type) if dataclasses.is_dataclass(field.type) else {field.name: field.default}
    return defaults


@pytest.mark.parametrize("name", COMMANDS)
def test_no_option_is_dropped_on_its_way_to_the_workflow(name):
    """Each parameter is used by name, or is a field, with the same default, of a dataclass that the function builds."""
    function = inspect.unwrap(getattr(curate, name))
    nodes = [node for line in ast.parse(inspect.getsource(function)).body[0].body for node in ast.walk(line)]
    scope = dict(function.__globals__)
    exec("\n".join(ast.unparse(node) for node in nodes if isinstance(node, ast.ImportFrom)), scope)
    defaults = {}
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "build":
            defaults |= field_defaults(scope[node.args[0].id])
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    for parameter in parameters_of(function).values():
        if parameter.name not in used:
            assert parameter.name in defaults
            assert parameter.default in (None, (), defaults[parameter.name])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"ignore_empty": "false"}, "ignore_empty must be True or False, not the text 'false'"),
        ({"invert": "no"}, "invert must be True or False"),
        ({"split": np.ones(2)}, "split must be True or False"),
        ({"jobs": "2"}, "jobs must be a whole number"),
        ({"jobs": True}, "jobs must be a whole number"),
        ({"jobs": 0}, "`jobs` must be at least 1"),
        ({"seed": -1}, "`seed` must be a whole number from 0 up"),
        ({"threshold": "0.5"}, "threshold must be a number"),
        ({"outlines": "filled"}, 'outlines must be "fill" or "keep"'),
        ({"parameters": "trees=2"}, "parameters must be a mapping"),
        ({"priority": {"a", "b"}}, "priority must be a list"),
        ({"masks": 3}, "masks must be a pattern"),
        ({"config": {"structures": {}}}, "config must be a path"),
        ({"keepgaps": True}, "Did you mean: keep_gaps"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_written(tmp_path, arguments, words):
    with pytest.raises(curate.UsageError, match=words):
        curate.run(tmp_path, tmp_path / "results", **arguments)
    assert not list(tmp_path.iterdir())


def test_values_from_tables_and_settings_files_are_understood():
    given = {"seed": np.int64(3), "split": np.True_, "keep_gaps": 0, "method": "STAPLE", "priority": "a, b"}
    checked = checked_arguments(curate.fuse, ("m", "o"), given | {"model": None})
    assert [checked[name] for name in given] == [3, True, False, "staple", ("a", "b")]
    assert type(checked["seed"]) is int and "model" not in checked


def test_a_dataframe_gives_the_masks_of_its_file(tmp_path):
    made = curate.ingest(write_cohort(tmp_path / "data", 2), tmp_path / "m.parquet", **PATTERNS, jobs=1)
    manifest = curate.read_manifest(made.output)
    for name, given in {"file": made.output, "table": manifest.to_pandas(), "object": manifest}.items():
        assert curate.fuse(given, tmp_path / name, method="vote", jobs=1).succeeded == 2
        assert contents(tmp_path / name / "masks") == contents(tmp_path / "file" / "masks")
    assert curate.show(manifest.to_pandas(), "001", tmp_path / "case.html").output.exists()
    with pytest.raises(curate.UsageError, match="manifest must be a DataFrame or a path"):
        curate.check(made)
    with pytest.raises(curate.CurateError, match="DataFrame"):
        curate.check(pd.DataFrame({"file": ["a.png"]}))
