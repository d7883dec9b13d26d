import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import requires

import pytest

import curate
from curate.formats import formats
from curate.fusion.method import METHODS
from curate.results.provenance import versions
from tests.cohorts import FLAGS, invoke, shell, write_cohort


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    write_cohort(root / "data", 2)
    assert invoke("ingest", root / "data", "-o", root / "m.parquet", *FLAGS).exit_code == 0
    assert invoke("fuse", root / "m.parquet", "-o", root / "fused", "--method", "vote").exit_code == 0
    return root


def imported_by(*arguments, cwd=None):
    line = [sys.executable, "-X", "importtime", "-m", "curate", *arguments]
    log = subprocess.run(line, capture_output=True, text=True, check=True, cwd=cwd).stderr
    return {entry.rpartition("|")[2].strip() for entry in log.splitlines()}


def test_commands_import_only_what_they_use(project):
    assert "numpy" not in imported_by("--help")
    heavy = {"pandas", "sklearn", "numba", "matplotlib", "SimpleITK", "highdicom", "rich"}
    heavy |= {f"scipy.{part}" for part in ("linalg", "ndimage", "sparse", "stats")}  # nibabel imports bare scipy.
    assert not heavy & imported_by("fuse", "--help")
    heavy.remove("pandas")  # pyarrow imports it to write a manifest.
    assert not heavy & imported_by("ingest", "data", "-o", "light.parquet", *FLAGS, cwd=project)
    assert not heavy & imported_by("fuse", "m.parquet", "-o", "light", "--method", "staple", cwd=project)
    assert not {"sklearn", "matplotlib"} & imported_by("fuse", "m.parquet", "-o", "light", cwd=project)


def test_the_recorded_libraries_are_those_of_a_plain_install():
    plain = {re.match(r"[\w-]+", line)[0].lower() for line in requires("segcurate") if "extra ==" not in line}
    assert {name.lower() for name in versions()} - {"curate", "python"} <= plain


def test_the_help_names_the_registered_methods_and_formats(monkeypatch):
    monkeypatch.setitem(METHODS, "newest", "vote:Vote")
    text = " ".join(invoke("fuse", "--help").stdout.split()).replace("- ", "-")
    methods, writable = (set(names.split(", ")) for names in re.findall(r"Choose from: (.*?)\.", text))
    assert methods == set(METHODS)
    assert writable == {name for name, found in formats().items() if "write" in found.can}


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
        ("fuse m.parquet -o ''", 2, "empty"),
        ("fuse m.parquet -o x --format nnunet", 2, "curate export"),
        ("fuse m.parquet", 2, "--output"),
        ("fuse m.parquet -o m.parquet/x", 1, "m.parquet/x"),
        ("audit fused/consensus.parquet -o x", 2, "not raters' masks"),
        ("export fused -o x --format nnU-Net", 2, "fused/consensus.parquet"),
        ("export m.parquet -o x --format unet", 2, "nnunet"),
        ("convert data/000/rater-a.nii.gz x.nii.gz --format nrrd", 2, "not that of a nrrd"),
        ("convert data/000/rater-a.nii.gz data --format nrrd", 2, "data/mask.nrrd"),
        ("run data -o data", 2, "folder of its own"),
        ("show m.parquet 00 -o x.html", 2, "000"),
        ("convert data/000/rater-a.nii.gz x.xyz", 2, "--format"),
    ],
)
def test_mistakes_get_a_remedy_and_no_traceback(project, monkeypatch, line, status, words):
    monkeypatch.chdir(project)
    done = invoke(*shlex.split(line), "--json")
    summary = json.loads(done.stdout)
    assert done.exit_code == summary["status"] == status and words in done.stderr and words in summary["error"]


def test_an_output_is_not_named_like_another_kind_of_file(project, tmp_path):
    assert invoke("ingest", project / "data", "-o", tmp_path / "m.csv", *FLAGS).exit_code == 2
    assert invoke("show", project / "m.parquet", "001", "-o", tmp_path / "case.png").exit_code == 2
    assert not list(tmp_path.iterdir())


def test_many_unused_files_of_one_kind_do_not_hide_a_misnamed_mask(tmp_path):
    data = write_cohort(tmp_path / "data", 2)
    for name in ("001/typo-d.nii.gz", *(f"000/old{number}.nii.gz" for number in range(25))):
        (data / name).write_bytes((data / "000/rater-a.nii.gz").read_bytes())
    printed = invoke("ingest", data, "-o", tmp_path / "m.parquet", *FLAGS).stderr
    assert "not used (26)" in printed and "old0.nii.gz and 24 like it" in printed and "typo-d" in printed


def test_a_case_that_lost_its_zeros_is_suggested(project, tmp_path):
    with pytest.raises(curate.UsageError, match=r"mean: 001\?"):
        curate.show(project / "m.parquet", 1, tmp_path / "case.html")
