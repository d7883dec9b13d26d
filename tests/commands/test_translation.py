"""Python callers get advice in Python's terms, and the command line keeps its own."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import curate
from curate.api.signatures import COMMANDS
from curate.api.translation import translate
from tests.cohorts import AFFINE, PATTERNS, ball, invoke, save, write_cohort

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Pass --resample.", "Pass `resample=True`."),
        ("--invert, or --no-invert (--no-pictures)", "`invert=True`, or `invert=False` (`pictures=False`)"),
        ("Give -o a name, and fewer --jobs.", "Give `output` a name, and fewer `jobs`."),
        ("`--method gcme` or `--threshold 0.5`", '`method="gcme"` or `threshold=0.5`'),
        ("`--priority 'Left lung,b'`", '`priority=["Left lung", "b"]`'),
        ("`--set trees=20 --set fill_in=false`", '`parameters={"trees": 20, "fill_in": False}`'),
        ("`--masks '{case}/a' --masks b --images c`", '`masks=["{case}/a", "b"], images="c"`'),
        ("`--model my results/it's.npz`", '`model="my results/it\'s.npz"`'),
        ("`--model 'a -o b/model.npz'`", '`model="a -o b/model.npz"`'),
        (r"As `--masks 'O'\''Neil/{case}' --images 'x'`", 'As `masks="O\'Neil/{case}", images="x"`'),
        ("Run `curate fuse`.", "Run `curate.fuse()`."),
        ("`curate ingest 'my data' -o m.parquet`", '`curate.ingest("my data", output="m.parquet")`'),
        ("`curate ingest --table`", "`curate.ingest(table=...)`"),
        ("`curate convert --help`", "`help(curate.convert)`"),
    ],
)
def test_options_and_commands_become_python(written, read):
    assert translate(written) == read


@pytest.mark.parametrize(
    "text",
    [
        "a/--split/b.png",
        "--split.png",
        "a--split",
        "x-o y",
        "the rater 'dr -o x'",
        "`pip install -j`",
        "--other",
        "001/a --split b.nii.gz",
        "old --resample data/1",
    ],
)
def test_names_that_look_like_options_stay(text):
    assert translate(text) == text


def test_errors_and_failures_are_translated_for_python_alone(tmp_path):
    data = write_cohort(tmp_path / "old --resample data", 2)
    off_grid = data / "001" / "rater-a.nii.gz"
    save(off_grid, ball((10, 12, 3), 6), AFFINE @ np.diag([1.3, 1.3, 1, 1]))
    arguments = (off_grid, tmp_path / "mask.nrrd")
    image = off_grid.with_name("image.nii.gz")
    with pytest.raises(curate.GeometryError, match="`resample=True`") as raised:
        curate.convert(*arguments, image)
    assert str(off_grid) in str(raised.value)
    assert "pass --resample" in invoke("convert", *arguments, "--image", image).stderr

    curate.ingest(data, tmp_path / "m.parquet", **PATTERNS, jobs=1)
    (failure,) = curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote", jobs=1).failed
    assert "`resample=True`" in failure.message and "001/rater-a.nii.gz" in failure.message


def test_the_notes_give_inferred_patterns_as_keywords(tmp_path):
    notes = curate.ingest(write_cohort(tmp_path / "data", 2), tmp_path / "m.parquet", jobs=1).notes
    assert any('masks="{case}/' in note for note in notes)


def messages(path):
    """Each text in a source file that is not a docstring, with 0 in place of what is filled in."""
    tree = ast.parse(path.read_text())
    skipped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            skipped |= set(map(id, node.values))
            yield "".join(part.value if isinstance(part, ast.Constant) else "0" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in skipped:
            yield node.value


def test_every_option_and_command_that_a_message_names_is_translated():
    left_over = re.compile(
        r"(?<![\w-])(--[a-z]|-[oj]\b)"  # An option that does not exist.
        rf"|`curate |: curate ({'|'.join(COMMANDS)})\b"  # The same for a command, or one without backticks.
        r"|`[a-z_]+` (['\d]|(fill|keep|vote|gcme|staple|nifti|nnunet)\b)"  # A value outside the backticks.
    )
    paths = [*ROOT.glob("curate/**/*.py"), *ROOT.glob("adapters/**/*.py")]
    paths = [path for path in paths if path.parent.name != "cli" and path.name != "translation.py"]
    texts = [(path.name, text) for path in paths for text in messages(path) if " " in text]
    advice = [(name, translate(text)) for name, text in texts]
    assert sum(before != after for before, after in zip(texts, advice)) > 50
    assert not [(name, text) for name, text in advice if left_over.search(text)]
