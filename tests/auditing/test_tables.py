import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.synthetic import synthetic_cases
from curate.auditing.cohort import audit_cohort
from curate.auditing.tables import TABLES
from curate.findings import KINDS, Finding, Names
from curate.mask import Mask
from curate.metrics.pair import MaskPair
from curate.metrics.registry import MEASURES
from curate.model import Annotation
from tests.auditing.panels import DEEP, FLAT, audit, case_of, cohort, drawing, drawings, joined, with_candidates

NOTHING = np.zeros(FLAT.shape)


def dice(first, second):
    return 2 * (first * second).sum() / (first.sum() + second.sum())


def ratings(case):
    return audit(case)["ratings"].set_index("rater")


def test_each_rater_is_measured_against_the_majority_of_the_others():
    drawn = drawings(grid=DEEP, wobble=2)
    for rater, row in ratings(case_of(drawn, DEEP)).iterrows():
        own, others = drawn[rater], sum(voxels for name, voxels in drawn.items() if name != rater) >= 2
        apart = MaskPair(Mask.of(own), Mask.of(others), DEEP).distances
        assert (row.others, row.unit, row.volume) == (3, "mm", pytest.approx(own.sum() * 4.5))
        assert (row.dice, row.volume_bias) == pytest.approx((dice(own, others), own.sum() / others.sum() - 1))
        assert (row.sensitivity, row.precision) == pytest.approx((own[others].mean(), others[own].mean()))
        assert {name: row[name] for name in vars(apart)} == pytest.approx(vars(apart))


def test_a_tied_voxel_counts_half():
    drawn = drawings("abc", wobble=2)
    assert ratings(case_of(drawn)).dice["a"] == pytest.approx(dice(drawn["a"], drawn["b"] / 2 + drawn["c"] / 2))


def test_only_the_slices_that_a_rater_annotated_count():
    drawn, annotated_slices = drawings(grid=DEEP), np.arange(16) % 3 == 0
    case = case_of(drawn | {"a": drawn["a"] & annotated_slices[:, None, None]}, DEEP)
    row = ratings(
        replace(
            case, annotations=(replace(case.annotations[0], annotated_slices=annotated_slices), *case.annotations[1:])
        )
    )
    others = sum(drawn[rater] for rater in "bcd") >= 2
    assert row.dice["a"] == pytest.approx(dice(drawn["a"][annotated_slices], others[annotated_slices]))
    assert (row.missed_objects["a"], row.extra_objects["a"]) == (0, 0)
    assert row.dice.min() > 0.85


def test_missed_and_extra_objects_are_counted():
    drawn = drawings()
    for rater in "bcd":
        drawn[rater][0, 80:84, 80:84] = True
    drawn["a"][0, 80:83, 10:13] = drawn["a"][0, 5:8, 80:83] = True
    assert ratings(case_of(drawn))[["missed_objects", "extra_objects"]].to_numpy().tolist() == [[1, 2], *[[0, 0]] * 3]


def numbered(rater, *columns):
    """An instance map of one band, cut into objects that run between these columns."""
    instances = tuple(
        Mask.of(np.ones((1, 10 + ord(rater) % 3, stop - start)), (0, 5, start)) for start, stop in columns
    )
    return Annotation("organ", rater, Mask.union(instances), instances=instances)


def test_objects_that_raters_numbered_apart_stay_apart_where_they_touch():
    touching, apart = numbered("a", (5, 15), (15, 25)), numbered("b", (5, 14), (16, 25))
    merged = numbered("d", (5, 25))
    case = replace(case_of({}), annotations=(touching, apart, numbered("c", (5, 16), (16, 25)), merged))
    tables = audit(with_candidates(case, model=merged.mask.dense(FLAT.box)))
    assert tables["ratings"].object_sensitivity.tolist() == [1, 1, 1, 0.5]
    assert tables["case_pairs"].object_f1.tolist() == pytest.approx([1, 1, 2 / 3, 1, 2 / 3, 2 / 3])
    counts = tables["detection"].query("size == 'all'").set_index("name")
    assert counts.in_mask.to_dict() == {"a": 2, "b": 2, "c": 2, "d": 1, "model": 1}
    assert set(counts.in_reference) == {2}


def test_a_misplaced_mask_scores_low_and_is_no_yardstick():
    drawn = drawings()
    faulty = ratings(case_of(drawn | {"a": ~drawn.pop("a")}))
    assert faulty.dice["a"] < 0.1
    assert faulty.left_out.tolist() == [True, False, False, False]
    assert faulty.dice[1:].tolist() == ratings(case_of(drawn)).dice.tolist()


def test_pairs_hold_the_mean_dice_of_their_shared_cases():
    first, second = drawings("abc"), drawings("ab", seed=1)
    pairs = audit(case_of(first), case_of(second, name="two"))["pairs"].set_index(["rater", "other_rater"])
    for a, b in combinations("abc", 2):
        values = [dice(drawn[a], drawn[b]) for drawn in (first, second) if b in drawn]
        assert (pairs.cases[a, b], pairs.dice[a, b]) == (len(values), pytest.approx(np.mean(values)))


def test_repeated_reads_give_repeat_dice_and_are_neither_votes_nor_copies():
    drawn, again = drawings(), drawings("a", seed=1)["a"]
    case = case_of(drawn)
    repeats = Annotation("organ", "a", Mask.of(again), "2"), Annotation("organ", "b", Mask.of(drawn["b"]), "2")
    once, twice = audit(case), audit(replace(case, annotations=case.annotations + repeats))
    assert twice["raters"].repeat_dice[:2].tolist() == pytest.approx([dice(drawn["a"], again), 1])
    assert twice["raters"].dice.tolist() == once["raters"].dice.tolist()
    assert (len(twice["ratings"]), len(twice["findings"])) == (6, 0)


def test_two_raters_are_never_separated():
    tables = audit(*cohort({"careful": {"wobble": 0.5}, "sloppy": {"wobble": 3}}, 6))
    assert tables["raters"]["rank"].isna().all()
    assert tables["raters"].verdict.str.contains("cannot be separated by agreement alone").all()
    assert not tables["pairs"].separable[0]


def test_a_sloppy_rater_is_separated_and_equal_ones_are_not():
    raters = audit(*cohort({"a": {}, "b": {}, "c": {}, "d": {"wobble": 3}}, 10))["raters"]
    assert raters["rank"].tolist() == [1, 1, 1, 4]
    assert "better than rater 'd'. Cannot be separated from rater 'b' and rater 'c'." in raters.verdict[0]


def test_every_sentence_can_be_written_with_other_names():
    cases = cohort({"anna": {}, "bert": {}, "cleo": {}, "dora": {"margin": 3}}, 6)
    drawn = drawings(["anna", "bert", "cleo"])
    found = audit(*cases, case_of(drawn | {"dora": drawn["anna"]}, name="copy"))
    worded = found.worded(Names(rater=str.upper))
    for table, column in ("findings", "message"), ("cases", "reason"), ("raters", "verdict"):
        assert found[table][column].str.contains("anna|bert|cleo|dora").all()
        assert not worded[table][column].str.contains("anna|bert|cleo|dora").any()
        assert worded[table][column].str.lower().equals(found[table][column].str.lower())


def test_harder_cases_do_not_count_against_their_rater():
    random, cases = np.random.default_rng(0), []
    for index in range(20):
        raters, wobble = ("abcx", 3) if index % 2 else ("abcy", 1)
        cases.append(case_of({rater: drawing(random, wobble=wobble) for rater in raters}, name=f"{index}"))
    raters = audit(*cases)["raters"].set_index("rater")
    assert raters.dice["y"] - raters.dice["x"] > 0.07
    assert raters.adjusted_dice["y"] == pytest.approx(raters.adjusted_dice["x"], abs=0.02)
    assert set(raters["rank"]) == {1}


def test_self_consistency_ranks_graded_raters():
    raters = audit(*synthetic_cases(5, errors=(0.15, 0.6, 1.4)))["raters"]
    assert raters.sort_values("self_consistency", ascending=False).rater.tolist() == ["rater-1", "rater-2", "rater-3"]


def pooled():
    case = case_of(drawings("a", margin=2) | drawings("b"))
    return replace(case, annotations=tuple(replace(one, pooled=True) for one in case.annotations))


AWKWARD = {
    "one rater": lambda: [case_of(drawings("a"))],
    "all empty": lambda: [case_of(dict.fromkeys("abc", NOTHING), name=name) for name in "xyz"],
    "one empty": lambda: [case_of(drawings() | {"a": NOTHING})],
    "one drew": lambda: [case_of(dict.fromkeys("bc", NOTHING) | drawings("a"))],
    "all the same": lambda: [case_of(dict.fromkeys("abc", drawings("a")["a"]), name=name) for name in "xyz"],
    "all full": lambda: [case_of(dict.fromkeys("abc", NOTHING + 1), name=name) for name in "xyz"],
    "two cases": lambda: cohort({"a": {}, "b": {}, "c": {}}, 2),
    "two raters": lambda: cohort({"a": {}, "b": {}}, 3),
    "two teams": lambda: [case_of(drawings("abc")), case_of(drawings("xyz"), name="two")],
    "two units": lambda: [case_of(drawings("abc")), case_of(drawings("abd", DEEP), DEEP, name="two")],
    "nine raters": lambda: [case_of(drawings("abcdefghi"))],
    "pooled": lambda: [pooled()],
    "a candidate of pooled votes": lambda: [with_candidates(pooled(), model=NOTHING)],
    "a candidate alone": lambda: [with_candidates(case_of(drawings("a")), "other", model=drawings("a")["a"])],
    "an empty candidate": lambda: [with_candidates(case, model=NOTHING) for case in cohort({"a": {}, "b": {}}, 3)],
    "only the candidate drew": lambda: [with_candidates(case_of(dict.fromkeys("abc", NOTHING)), **drawings("m"))],
    "an empty reference": lambda: [
        replace(with_candidates(case_of(drawings()), model=NOTHING), references={"organ": Mask(), "other": Mask()})
    ],
    "two structures": lambda: [joined(case_of(drawings()), case_of(drawings("ab", centre=(70, 70)), structure="b"))],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cases", AWKWARD)
def test_every_null_has_a_reason(cases):
    tables = dict(audit(*AWKWARD[cases]()))
    del tables["findings"], tables["classes"]
    for name, table in tables.items():
        assert not np.isinf(table.select_dtypes("float64")).any(axis=None)
        for _, row in table.iterrows():
            explained = set(re.findall(r"\w+(?=[,:])", str(row.why_null))) | {"why_null"}
            nulls = {re.sub("_(low|high)$", "", c) if c not in explained else c for c in row.index[row.isna()]}
            assert nulls <= explained, name


def test_the_order_of_cases_changes_nothing():
    cases = cohort({"a": {}, "b": {"margin": 2}, "c": {}}, 6)
    for forwards, backwards in zip(audit(*cases).values(), audit(*cases[::-1]).values()):
        pd.testing.assert_frame_equal(forwards, backwards, check_exact=True)


def test_a_cohort_of_failures_has_every_table_and_column():
    tables = audit_cohort([], [Finding("one", None, None, "failed", {"cause": "It is not a PNG."})])
    assert {name: list(table) for name, table in tables.items()} == {name: list(own) for name, own in TABLES.items()}
    assert tables["findings"][["case", "kind"]].to_numpy().tolist() == [["one", "failed"]]


def test_the_docs_name_every_column_and_kind():
    page = (Path(__file__).parents[2] / "docs/reference/audit.md").read_text(encoding="utf-8")
    columns = {column for own in TABLES.values() for column in own if not re.search("^rater_|_low$|_high$", column)}
    assert [name for name in {*columns, *MEASURES, *KINDS} if f"`{name}`" not in page] == []
