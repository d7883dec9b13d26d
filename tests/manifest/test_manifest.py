import datetime
import shutil
from dataclasses import replace
from pathlib import Path

import pandas
import pyarrow.parquet as pq
import pydicom
import pytest

from curate.errors import CurateError
from curate.formats import Source
from curate.manifest.columns import COLUMNS, VERSION
from curate.manifest.loading import load_case
from curate.manifest.parquet import write_columns
from curate.manifest.row import ChannelFile, Row
from curate.manifest.schema import Manifest
from curate.model import Code, Structure
from tests.dicom.builders import edit
from tests.ingestion.folders import blob, ingested, panel, segmentation, series


@pytest.fixture
def stored(tmp_path):
    manifest = ingested(tmp_path / "study/data", **panel(tmp_path / "study/data", cases=("007", "7"))).manifest
    manifest.write(tmp_path / "study/lists/m.parquet")
    return tmp_path / "study/lists/m.parquet"


def counts(path):
    return {case.name: [one.mask.count for one in load_case(case).annotations] for case in Manifest.read(path).cases()}


COUNTS = [blob(0, jitter).sum() for jitter in range(3)]


def test_every_field_survives(tmp_path):
    code = Code("64033007", "SCT", "Kidney")
    stack = Source("png", (tmp_path / "é/2.png", tmp_path / "é/10.png"), {"invert": True})
    full = Row(
        *("007", Structure("杯", 3, (1, 2, 3), code, code, code), "NA", stack, ("2", "5"), "second", "reference", "ab"),
        *(stack, "cd", (2, 3, 4), (0.1 + 0.2, 1.0, 1e-7), "mm", (0, 1), "a problem"),
        channels=(ChannelFile("杯 T1", stack, "cd"), ChannelFile("t2", Source("nifti", (tmp_path / "b.nii",)), "ef")),
    )
    bare = Row("1e3", Structure("mask"), "a", Source("nifti", (tmp_path.parent / "a.nii",)), ())
    Manifest([bare, full]).write(tmp_path / "m.parquet")
    assert Manifest.read(tmp_path / "m.parquet").rows == (full, bare)
    assert pq.read_table(tmp_path / "m.parquet").column_names == list(COLUMNS)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        *((values, values) for values in (["=1+1", None], [2**62, None], [0.1, float("inf")], [True, False])),
        *((values, values) for values in ([["a"], []], [datetime.date(2024, 2, 1), None], [None, None])),
        ([datetime.datetime(2024, 2, 1, 3, 4, 5, 6)] * 2,) * 2,
        ([1, "two"], ["1", "two"]),
        ([10**20, 1], [str(10**20), "1"]),
    ],
)
def test_users_columns_keep_their_values(stored, given, kept):
    rows = Manifest.read(stored).rows
    Manifest([replace(row, extra={"mine": value}) for row, value in zip(rows, given)]).write(stored)
    assert pq.read_table(stored)["mine"].to_pylist() == kept
    assert [row.extra["mine"] for row in Manifest.read(stored).rows] == kept


def test_it_moves_with_its_data(stored, tmp_path):
    assert str(tmp_path) not in str(pq.read_table(stored).to_pydict())
    shutil.move(tmp_path / "study", tmp_path / "moved")
    assert counts(tmp_path / "moved/lists/m.parquet") == {"007": COUNTS, "7": COUNTS}


def test_it_may_lie_in_a_linked_folder(stored, tmp_path):
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/away")
    Manifest.read(stored).write(tmp_path / "link/m.parquet")
    assert counts(tmp_path / "link/m.parquet") == counts(tmp_path / "far/away/m.parquet") == counts(stored)


@pytest.mark.parametrize(
    "retype", [lambda t: t, lambda t: t.convert_dtypes(), lambda t: t.astype({"rater": "category"})]
)
def test_it_survives_a_filter_in_pandas(stored, retype):
    table = retype(pandas.read_parquet(stored))
    table[table.rater != "b"].assign(fold=3)[::-1].to_parquet(stored)
    assert counts(stored) == {"007": COUNTS[::2], "7": COUNTS[::2]}
    assert {row.extra["fold"] for row in Manifest.read(stored).rows} == {3}


def test_the_table_from_python_may_be_saved_anywhere(stored, tmp_path):
    Manifest.read(stored).to_pandas().query("case == '7'").to_parquet(tmp_path / "other.parquet")
    assert counts(tmp_path / "other.parquet") == {"7": COUNTS}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table[["case"]].assign(version=VERSION + 1), "version 3.*Upgrade curate"),
        (lambda table: table.drop(columns="keys"), "lacks the manifest's columns keys"),
        (lambda table: table[["case", "rater"]], "not a curate manifest"),
        (lambda table: table.assign(rater=None), "'rater' is empty in row 1"),
        (lambda table: table.assign(role="judge"), "'judge' is not a role"),
        (lambda table: table.assign(mask_options="{"), "wrong kind of value"),
        (lambda table: table.assign(keys="12"), "wrong kind of value"),
    ],
)
def test_a_manifest_that_cannot_be_used_says_why(stored, change, cause):
    change(pandas.read_parquet(stored)).to_parquet(stored)
    with pytest.raises(CurateError, match=rf"m\.parquet: .*{cause}"):
        Manifest.read(stored)


def test_a_column_of_version_1_is_kept_though_version_2_has_its_name(stored):
    pandas.read_parquet(stored).assign(version=1, image_channels=4).to_parquet(stored)
    assert {(row.extra["table_image_channels"], row.channels) for row in Manifest.read(stored).rows} == {(4, ())}


def test_a_cut_file_and_a_folder_are_no_manifests(stored):
    stored.write_bytes(stored.read_bytes()[:-9])
    for path in (stored, stored.parent):
        with pytest.raises(CurateError, match="curate ingest"):
            Manifest.read(path)


def test_it_holds_no_patient_details_and_no_uids(tmp_path):
    details = {"PatientName": "Secret^Name", "PatientID": "SECRET-42", "PatientBirthDate": "19310207"}
    scan = series(tmp_path / "p1/CT")
    for file in scan.files:
        edit(file, lambda made: made.update(details))
    written = segmentation(tmp_path / "p1/ana", scan, {"liver": blob()}, "Secret^Name")
    header = pydicom.dcmread(written.path)
    assert header.PatientID == "SECRET-42"
    result = ingested(tmp_path)
    result.manifest.write(tmp_path / "m.parquet")
    everything = f"{pq.read_table(tmp_path / 'm.parquet').to_pydict()} {result.notes}".lower()
    assert not [text for text in ("secret", "19310207", header.StudyInstanceUID) if text in everything]


@pytest.mark.parametrize("retype", [lambda t: t, lambda t: t.convert_dtypes(), lambda t: t.set_index("case")])
def test_a_dataframe_is_a_manifest(stored, retype):
    manifest = Manifest.read(stored)
    table = manifest.to_pandas()
    assert Manifest.from_pandas(retype(table)).rows == manifest.rows
    assert {row.rater for row in Manifest.from_pandas(retype(table[table.rater != "b"])).rows} == {"a", "c"}


def test_a_dataframe_with_relative_paths_needs_their_folder(stored, monkeypatch):
    table = pandas.read_parquet(stored)
    with pytest.raises(CurateError, match=r"relative path.*read_manifest"):
        Manifest.from_pandas(table)
    monkeypatch.chdir(stored.parent)
    assert Manifest.from_pandas(table).rows == Manifest.read(stored).rows


def test_a_dataframe_that_is_no_manifest_says_why():
    for table in (pandas.DataFrame({"case": ["a"]}), pandas.DataFrame({"case": ["a", 1]})):
        with pytest.raises(CurateError, match="The DataFrame"):
            Manifest.from_pandas(table)


def test_the_reference_lists_every_column():
    reference = (Path(__file__).parents[2] / "docs/reference/output.md").read_text(encoding="utf-8")
    assert [name for name in COLUMNS if f"`{name}`" not in reference] == []


def test_columns_with_gaps_keep_their_values(tmp_path):
    count = 600
    columns = {
        "text": [None if n % 7 == 0 else f"é{n:040}" for n in range(count)],
        "whole": [None if n % 5 == 0 else n - 9 for n in range(count)],
        "real": [(None, 0.5, float("inf"), 0.0)[n % 4] for n in range(count)],
        "flag": [(None, True, False)[n % 3] for n in range(count)],
        "lists": [(None, [], ["a", f"{n}"])[n % 3] for n in range(count)],
    }
    write_columns(columns, {}, tmp_path / "wide.parquet")
    assert pq.read_table(tmp_path / "wide.parquet").to_pydict() == columns
