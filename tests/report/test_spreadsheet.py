import csv
import io

import pandas as pd
import pytest

from curate.report.spreadsheet import to_csv


def cells(table):
    return list(csv.reader(io.StringIO(to_csv(table).decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_stay_text_and_numbers_stay_numbers(dtype):
    formulas = ["=1+1", "+1", "-2+3", "@SUM(A1)", " =1", "\t1", "＝1"]
    table = pd.DataFrame({"=rater": pd.Series(formulas, dtype=dtype), "bias": -0.5})
    assert cells(table) == [["'=rater", "bias"]] + [[f"'{text}", "-0.5"] for text in formulas]
    assert table["=rater"].tolist() == formulas


def test_other_text_is_kept_as_it_is():
    names = ["007", 'a, "b"', "line\nbreak", "評価者", "a=1"]
    table = pd.DataFrame({"case": [*names, None], "count": pd.array([1] * 5 + [None], "Int64")})
    assert cells(table)[1:] == [[name, "1"] for name in names] + [["", ""]]
    assert to_csv(table).startswith(b"\xef\xbb\xbfcase,count\r\n")
