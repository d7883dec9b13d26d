import datetime

import numpy as np
import openpyxl
import pandas
import pytest

from curate.errors import CurateError
from curate.manifest.loading import load_case
from tests.ingestion.folders import blob, holds, ingested, listing, panel, said, save, segmentation, series

HEADER = ["case", "rater", "mask", "image", "unannotated", "site"]
ROWS = [
    ["007", "NA", "007/a.nii.gz", "007/image.nii.gz", "", "Zürich, east"],
    ["007", "José", "007/b.nii.gz", "007/image.nii.gz", "0; 2-3", "Zürich, east"],
    ["12", "NA", "12/a.nii.gz", "12/image.nii.gz", "", "west"],
    ["12", "José", "12/b.nii.gz", "12/image.nii.gz", "all", "west"],
]


@pytest.fixture
def root(tmp_path):
    panel(tmp_path / "data", cases=("007", "12"), raters="ab")
    return tmp_path / "data"


def text(rows=(HEADER, *ROWS), separator=",", end="\n"):
    return "".join(separator.join(f'"{cell}"' if separator in cell else cell for cell in row) + end for row in rows)


def with_table(root, content, name="list.csv", **options):
    (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return ingested(root, table=root / name, **options)


def workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    for cell in sheet["A"]:
        cell.number_format = "000" if cell.value == 7 else "General"
    book.save(path)
    return path


def assert_is_the_sample(result):
    rows = [
        (row.case, row.rater, row.mask.path.name, row.unannotated, row.extra["site"]) for row in result.manifest.rows
    ]
    assert rows == [
        ("007", "José", "b.nii.gz", (0, 2, 3), "Zürich, east"),
        ("007", "NA", "a.nii.gz", (), "Zürich, east"),
        ("12", "NA", "a.nii.gz", (), "west"),
    ]
    assert all(row.image.path == row.mask.path.with_name("image.nii.gz") for row in result.manifest.rows)
    assert not result.problems


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(separator="\t"),
        "\ufeffsep=;\r\n" + text(separator=";", end="\r\n"),
        text(end="\r"),
        text([["Reader study"], [], HEADER, *ROWS[:2], [""] * 6, HEADER, *ROWS[2:], []], end=",,\n"),
        text([["Case ID", " Reader ", "MASK_PATH", "Image file", "Not annotated", "site"], *ROWS]),
        text([row[::-1] for row in (HEADER, *ROWS)]),
        text().replace("/", "\\").replace("0; 2-3", "0 2 – 3").replace(",all", ",YES").replace("\n007", '\n="007"'),
        text().replace("é", "e\u0301").replace(",,", ",n/a,"),
    ],
)
def test_text_as_spreadsheets_save_it(root, content):
    assert_is_the_sample(with_table(root, content))


def test_a_workbook_keeps_the_zeros_that_its_user_sees(root):
    rows = [["Reader study"], [], HEADER, *([int(row[0]), *row[1:]] for row in ROWS)]
    assert_is_the_sample(ingested(root, table=workbook(root / "list.xlsx", rows)))


def test_parquet_from_pandas_with_paths_from_its_own_folder(root):
    table = pandas.DataFrame(ROWS, columns=HEADER, index=[9, 4, 2, 1]).astype({"site": "category"})
    table[["mask", "image"]] = "data/" + table[["mask", "image"]]
    table.to_parquet(root.parent / "list.parquet")
    assert_is_the_sample(ingested(root, table=root.parent / "list.parquet"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text().encode("cp1252"), "not UTF-8.*CSV UTF-8"),
        (text().encode("utf-16"), "not UTF-8"),
        ("", "it is empty"),
        (text([HEADER]), "no rows"),
        (text().replace("rater", "who"), "needs a header row.*'who'"),
        (text().replace("site", "Rater"), "two columns called rater"),
        (text().replace('"', ""), "row 2: it has more cells"),
        (text().replace("12,NA", ",NA"), "row 4: it has no case"),
        (text().replace("12,NA", "1.2E+11,NA"), "row 4.*cut short"),
        (text().replace("0; 2-3", "03-Feb"), "row 3.*made a date"),
        (text().replace(".nii.gz", ".nii"), "no such file"),
    ],
)
def test_a_table_that_cannot_be_trusted_names_the_cause(root, content, cause):
    with pytest.raises(CurateError, match=rf"list\.csv.*{cause}"):
        with_table(root, content)


@pytest.mark.parametrize(("cell", "cause"), [(datetime.date(2024, 3, 2), "a date"), ("=A1", "formula in E2")])
def test_a_workbook_cell_that_lost_its_text_is_refused(root, cell, cause):
    with pytest.raises(CurateError, match=cause):
        ingested(root, table=workbook(root / "list.xlsx", [HEADER, [*ROWS[0][:4], cell]]))


@pytest.mark.parametrize("name", ["list.xlsx", "list.parquet", "list.xls"])
def test_a_file_of_another_kind_is_refused(root, name):
    with pytest.raises(CurateError, match=f"{name}: .*cannot be read"):
        with_table(root, text(), name)


def test_a_missing_file_or_a_slice_beyond_the_end_fails_only_its_case(root):
    for wrong, case in (("12/a", "12/z"), "12"), (("2-3", "2-4"), "007"):
        assert [one.case for one in with_table(root, text().replace(*wrong)).problems] == [case]


def test_declared_slices_are_unknown_and_not_empty(root):
    result = with_table(root, text())
    partial, whole = load_case(result.manifest.cases()[0]).annotations
    assert (partial.annotated_slices.tolist(), whole.annotated_slices) == ([False, True, False, False], None)
    assert partial.mask.count == blob(0, 1)[1].sum()
    assert said(result, "hold foreground on slices that the table declares")


def test_a_table_of_omissions_alone_goes_with_inferred_patterns(root):
    result = with_table(root, "case,rater,unannotated\n12,a,all\n007,b,1\n")
    assert {(row.case, row.rater): row.unannotated for row in result.manifest.rows} == {
        ("007", "a"): (),
        ("007", "b"): (1,),
        ("12", "b"): (),
    }
    with pytest.raises(CurateError, match=r"row 2: no mask has the case '7'. Write it as the files do: 007, 12"):
        with_table(root, "case,rater,unannotated\n7,a,all\n")


def test_rows_pick_and_merge_labels_and_omit_one_structure(root):
    save(root / "12/a.nii.gz", blob(0) + 2 * blob(1))
    rows = [
        "a,12/a.nii.gz,organ,1+2,",
        "a,12/a.nii.gz,tumour,2,",
        "b,12/b.nii.gz,organ,1+2,",
        "b,12/b.nii.gz,tumour,2,",
    ]
    table = "case,rater,mask,structure,label,role\n" + "".join(f"12,{row}\n" for row in rows)
    drawn = {("organ", "a"): blob(0) + blob(1), ("tumour", "a"): blob(1), ("organ", "b"): blob(0, 1)}
    result = with_table(root, table + "12,,007/a.nii.gz,organ,1,gold\n")
    holds(result, "12", drawn | {("tumour", "b"): np.zeros_like(blob())})
    assert listing(result, "reference") == {("12", "organ", "reference")}
    holds(with_table(root, table.replace("b,12/b.nii.gz,tumour", "b,,tumour")), "12", drawn)


def test_a_column_called_label_never_empties_a_mask(root):
    holds(with_table(root, "case,rater,mask,label\n12,a,12/a.nii.gz,0\n"), "12", {("mask", "a"): blob()})
    holds(with_table(root, "case,rater,image,label\n12,a,12/image.nii.gz,12/a.nii.gz\n"), "12", {("mask", "a"): blob()})
    result = with_table(root, "case,rater,mask,organ,label\n12,a,12/a.nii.gz,liver,1\n007,a,007/a.nii.gz,liver,0\n")
    assert "no segment '0'" in result.problems[0].message


def test_raters_who_share_one_structure_set(tmp_path):
    drawn = {f"GTV-{rater}": blob(0, rater) for rater in (1, 2)}
    segmentation(tmp_path / "p1/RS.dcm", series(tmp_path / "p1/CT"), drawn, format="rtstruct")
    holds(ingested(tmp_path), "p1-CT", {("GTV", str(rater)): blob(0, rater) for rater in (1, 2)})
    table = "case,rater,mask,structure,segment\np1,1,p1/RS.dcm,GTV,GTV-1\np1,2,p1/RS.dcm,GTV,gtv-2\n"
    holds(with_table(tmp_path, table), "p1", {("GTV", str(rater)): blob(0, rater) for rater in (1, 2)})


@pytest.mark.parametrize("role", ["candidate", "reference", "none"])
def test_the_config_gives_a_role_to_a_rater_of_the_table(root, role):
    result = with_table(root, text(), config=f'[raters."José"]\nrole = "{role}"')
    assert {rater for *_, rater in listing(result)} == {"NA"}
    assert listing(result, role) == ({("007", "mask", "José")} if role != "none" else set())


def test_a_consensus_that_the_table_lists_as_a_rater_is_pointed_out(root):
    assert said(with_table(root, text().replace("José", "consensus")), "despite their names: consensus")


def test_zeros_and_ones_are_not_taken_for_slices_unless_written_as_ranges(root):
    rows = [[*row[:4], flag, row[5]] for row, flag in zip(ROWS, "0001")]
    with pytest.raises(CurateError, match="only 0 or 1"):
        with_table(root, text([HEADER, *rows]))
    result = with_table(root, text([HEADER, *rows]).replace(",1,", ",1-1,"))
    assert sorted(row.unannotated for row in result.manifest.rows) == [(0,), (0,), (0,), (1,)]
