import json
import subprocess
import sys

import pytest

import curate
from curate.cli import options
from curate.cli.commands import curate as commands
from curate.formats import formats
from curate.fusion.method import METHODS
from tests.cohorts import FLAGS, shell, write_cohort


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    write_cohort(root / "data", 2)
    assert shell("ingest", "data", "-o", "m.parquet", *FLAGS, cwd=root).returncode == 0
    return root


def imported_by(*arguments, cwd=None):
    line = [sys.executable, "-X", "importtime", "-m", "curate", *arguments]
    log = subprocess.run(line, capture_output=True, text=True, check=True, cwd=cwd).stderr
    return {entry.rpartition("|")[2].strip() for entry in log.splitlines()}


def test_commands_import_only_what_they_use(project):
    assert "numpy" not in imported_by("--help")
    heavy = {"pandas", "sklearn", "numba", "matplotlib", "SimpleITK", "highdicom", "rich"}
    assert not heavy & imported_by("fuse", "m.parquet", "-o", "light", "--method", "staple", cwd=project)


def test_every_command_is_a_function_and_the_help_names_every_choice():
    assert all(callable(getattr(curate, name)) for name in commands.commands)
    assert options.METHODS.replace(" (default)", "").split(", ") == list(METHODS)
    assert set(options.FORMATS.split(", ")) == {name for name, found in formats().items() if "write" in found.can}


def test_json_goes_to_standard_output_and_plain_logs_to_standard_error(project):
    done = shell("fuse", "m.parquet", "-o", "out", "--method", "vote", "--json", cwd=project)
    assert json.loads(done.stdout).items() >= {"status": 0, "cases": 2, "computed": 2, "failed": []}.items()
    assert "Done: 2 cases" in done.stderr and "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("fuse m.parquet -o x --method stapel", 2, "staple"),
        ("fuse m.parquet -o x --method gcme --set tree=3", 2, "trees"),
        ("fuse m.parquet -o x --format jpeg", 2, "nifti"),
        ("fuse m.parquet -o x --jobs 0", 2, "--jobs"),
        ("fuse m.parquet -o x --model m.parquet", 1, "model.npz"),
        ("fuse m.parquet -o m.parquet", 1, "is a file"),
        ("fuse data -o x", 2, "curate ingest"),
        ("fuse nothing.parquet -o x", 1, "nothing.parquet"),
        ("run data -o data", 2, "folder of its own"),
        ("show m.parquet 00 -o x.html", 2, "000"),
        ("convert data/000/rater-a.nii.gz x.xyz", 2, "--format"),
    ],
)
def test_mistakes_get_a_remedy_and_no_traceback(project, line, status, words):
    done = shell(*line.split(), cwd=project)
    assert done.returncode == status and words in done.stderr and "Traceback" not in done.stderr


def test_a_misspelt_argument_is_refused(project):
    with pytest.raises(curate.UsageError, match="keep_gaps"):
        curate.fuse(project / "m.parquet", project / "x", keepgaps=True)
