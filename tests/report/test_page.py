import re
from dataclasses import replace

import pytest

from curate.findings import Finding
from curate.report.page import PICTURED, PICTURED_FINDINGS, pictured, render
from curate.report.pictures import IN_REPORT, ONE_SLICE
from curate.report.privacy import pseudonym_key, without_paths
from tests.report.builders import RUN, page_of, picture_of, tables_of


def text_of(html):
    html = re.sub("</a>", "", html)
    return " ".join(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", html).replace("&#39;", "'").split())


def numbered(prefix, count):
    return [f"{prefix}-{number}" for number in range(count)]


def test_the_summary_comes_first_and_the_method_last():
    text = text_of(page_of(tables_of()))
    parts = ["3 raters annotated", "Who agrees with whom", "curate show", "method vote", "seed 7", "9.8.7"]
    assert sorted(parts, key=text.index) == parts


@pytest.mark.parametrize(
    "tables",
    [
        pytest.param({"raters": []}, id="pooled"),
        pytest.param({"raters": ["a"]}, id="one rater"),
        pytest.param({"raters": [], "cases": [], "structures": []}, id="nothing"),
        pytest.param({"structures": ["cup", "disc"]}, id="plain"),
    ],
)
@pytest.mark.parametrize("pseudonyms", [False, True])
def test_undefined_values_are_never_shown_as_code(tables, pseudonyms):
    tables = tables_of(**tables, findings=[Finding("bad", None, None, "failed", {"cause": "it is cut off."})])
    for table in tables.values():
        table[table.select_dtypes("float64").columns] = float("nan")
    text = text_of(page_of(tables, replace(RUN, method=None), pseudonyms=pseudonyms))
    assert "1 case could not be processed: bad." in text
    assert not re.search(r"\b(nan|None|NA|inf)\b", text)


@pytest.mark.parametrize(("raters", "cases", "structures"), [(4, 5000, 1), (30, 12, 100), (1500, 1, 1)])
def test_a_large_cohort_leaves_room_for_its_pictures_within_20_mb(raters, cases, structures):
    findings = [Finding(case, "s-0", "r-0", "outlier", {"cause": "Far off. " * 20}) for case in numbered("c", 1500)]
    tables = tables_of(numbered("r", raters), numbered("c", cases), numbered("s", structures), findings, pairs=50_000)
    html = render(tables, RUN, [])
    assert len(pictured(tables)) <= PICTURED + PICTURED_FINDINGS
    assert len(html.encode()) + 1.05 * (PICTURED * IN_REPORT.bytes + PICTURED_FINDINGS * ONE_SLICE.bytes) < 20e6
    assert "1,000 of 1,500 rows" in html


def test_no_name_survives_pseudonyms():
    names = ["Zebra", "o'Yak", "xerus, w", "Wombat"]
    findings = [
        Finding(
            "one",
            "liver_zebra",
            "Zebra",
            "copied",
            {"raters": ["Zebra", "o'Yak"], "kept": "Zebra", "identical": True, "chance": None},
            "o'Yak",
        ),
        Finding("two", "spleen", "Wombat", "swapped", {"exchanged": "liver_zebra"}),
        Finding("bad", None, None, "failed", {"cause": "case bad, rater Vole: it is cut off."}),
    ]
    tables = tables_of(names, structures=["liver_zebra", "spleen"], findings=findings)
    run = replace(RUN, cohort="zebra-study", settings={"without": ["Wombat"]})
    telling = re.compile("zebra|yak|xerus|wombat|vole", re.IGNORECASE)
    plain, hidden = (re.sub(r"base64,[^\"]*", "", page_of(tables, run, pseudonyms=on)) for on in (False, True))
    assert len({name.lower() for name in telling.findall(plain)}) == 5
    assert not telling.findall(hidden)
    key = pseudonym_key(tables)
    assert f"They count as one, that of rater '{key['Zebra']}'." in text_of(hidden)
    assert f"Rater '{key['Wombat']}' exchanged the labels spleen and liver_{key['Zebra']}." in text_of(hidden)


def test_short_names_are_replaced_only_where_they_are_names():
    finding = Finding("1", "a", "1", "empty", {"drew": 1, "found_nothing": 1})
    tables = tables_of(["1", "a", "R1"], ["1"], ["a"], [finding])
    key = pseudonym_key(tables)
    assert not key.keys() & key.values()
    text = text_of(page_of(tables, pseudonyms=True))
    assert f"1 a {key['1']} Rater '{key['1']}' marked nothing, while 1 rater drew the structure." in text


def test_order_does_not_give_pseudonyms_away():
    names = list("abcdefghijkl")
    conflict = Finding("one", "liver", None, "conflict", {"drew": names[:6], "found_nothing": names[6:]})
    tables = tables_of(names, findings=[conflict])
    tables["raters"]["adjusted_dice"] = 0.5
    key = pseudonym_key(tables)
    assert sorted(key, key=key.get) != names
    assert key != pseudonym_key(tables_of(names, cases=["other"]))
    html = render(tables, RUN, [picture_of("one", "liver", names)], key)
    in_order = sorted(key.values())
    assert re.findall(r"<span>(R\d+)<small>", html) == in_order
    assert re.findall(r'<th scope="row"><a [^>]*>(R\d+)<', html) == in_order * 5
    assert re.findall(r"R\d+", re.search(r"conflict Rater .*? drew it", text_of(html))[0]) == sorted(
        map(key.get, names[:6])
    )


@pytest.mark.parametrize(
    "path", ["/data/Patient Name/ct", r"C:\Patient Name\a.png", "Patient Name.nii.gz", "../Patient Name"]
)
def test_paths_stay_out(path):
    assert without_paths(f"case 1: {path}: it is cut off.") == "case 1: it is cut off."
    tables = tables_of(findings=[Finding("bad", None, None, "failed", {"cause": f"{path}: it differs from {path}."})])
    assert "Patient" not in page_of(tables, replace(RUN, settings={"model": path}))


def test_a_cause_is_kept_when_the_file_is_its_subject():
    assert without_paths("a/b c.png: b c.png is not a picture.") == "the file is not a picture."


def test_two_raters_still_have_a_dice():
    tables = tables_of(["a", "b"])
    tables["raters"][["adjusted_dice", "dice", "dice_low", "dice_high"]] = float("nan"), 0.41, 0.38, 0.44
    assert "0.41 0.38–0.44" in text_of(render(tables, RUN, []))
