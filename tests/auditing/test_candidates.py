"""Candidates beside the raters, and everybody beside a reference."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from curate.auditing.options import Study
from curate.errors import UsageError
from curate.mask import Mask
from curate.metrics.registry import OF_CANDIDATES
from curate.model import Annotation
from tests.auditing.panels import DEEP, FLAT, audit, case_of, cohort, drawing, drawings, joined, with_candidates
from tests.fusion.raters import dice

NOTHING = np.zeros(FLAT.shape, bool)


@pytest.fixture(scope="module")
def cases():
    random = np.random.default_rng(1)
    return [
        with_candidates(case, good=drawing(random), small=drawing(random, margin=-4))
        for case in cohort({"a": {}, "b": {}, "c": {}}, 8)
    ]


@pytest.fixture(scope="module")
def tables(cases):
    return audit(*cases)


def verdicts(tables, measure="dice"):
    return tables["candidates"].query("measure == @measure").set_index("candidate")


def test_a_candidate_like_the_raters_is_non_inferior_and_a_small_one_is_inferior(tables):
    assert verdicts(tables).verdict.to_dict() == {"good": "non-inferior", "small": "inferior"}
    assert verdicts(tables, "volume_bias").verdict["small"] == "inferior"
    assert len(tables["candidates"]) == 2 * len(OF_CANDIDATES)
    assert set(tables["candidates"].verdict) == {"non-inferior", "inferior", "undecided"}


def test_a_candidate_cannot_pass_by_leaving_a_structure_out_of_some_cases(cases):
    def without_organ(case, **other):
        return with_candidates(replace(case, others={}), "other", **other)

    for other, verdict in ({}, "non-inferior"), ({"good": NOTHING}, "undecided"):
        tables = audit(without_organ(cases[0], **other), *cases[1:])
        row = verdicts(tables).query("structure == 'organ'").loc["good"]
        assert (row.missing_cases, row.verdict) == (1, verdict)


def test_a_rater_who_accepted_a_candidates_masks_takes_no_part_even_on_a_tiny_one():
    organ, lens = drawings("abc", DEEP, wobble=1.5), {rater: np.zeros(DEEP.shape, bool) for rater in "abc"}
    for size, voxels in enumerate(lens.values(), 3):
        voxels[3, 55:59, 55 : 55 + size] = True
    case = joined(case_of(organ, DEEP), case_of(lens, DEEP, structure="lens"))
    case = with_candidates(with_candidates(case, model=organ["a"]), "lens", model=lens["a"])
    turns = audit(case)["candidate_ratings"]
    assert (list(turns.rater), set(turns.copies)) == ([*"bcbc"], {1})


def test_candidates_change_no_table_of_the_raters(cases, tables):
    without = audit(*(replace(case, others={}) for case in cases))
    for name in "ratings", "raters", "pairs", "cases", "findings", "agreement", "case_pairs":
        pd.testing.assert_frame_equal(tables[name], without[name], check_exact=True)


def test_the_raters_side_is_their_own_rating(tables):
    both = tables["candidate_ratings"].merge(tables["ratings"], on=["case", "rater"], suffixes=("_candidate", ""))
    assert len(both) == 8 * 2 * 3
    for name in OF_CANDIDATES:
        assert both[f"rater_{name}"].astype(float).tolist() == pytest.approx(
            list(both[name].astype(float)), nan_ok=True
        )


def test_each_rater_is_left_out_in_turn_and_both_meet_the_same_others():
    drawn = drawings("abcdm", DEEP, wobble=2)
    model = drawn.pop("m")
    row = verdicts(audit(with_candidates(case_of(drawn, DEEP), model=model))).loc["model"]
    turns = [(own, sum(drawn.values()) - own >= 2) for own in drawn.values()]
    assert row["mean"] == pytest.approx(np.mean([dice(model, others) for _, others in turns]))
    assert row.difference == pytest.approx(np.mean([dice(model, others) - dice(own, others) for own, others in turns]))
    assert (row.verdict, row.cases) == ("undecided", 1)


def test_the_margin_decides_and_an_undecided_verdict_says_how_many_cases_it_needs(cases, tables):
    row = verdicts(tables).loc["small"]
    near = -(row.difference + row.difference_high) / 2
    found = verdicts(audit(*cases, study=Study(margin={"*": near, "hausdorff": 50})))
    assert (found.verdict["small"], found.margin["small"]) == ("undecided", near)
    assert 8 < found.cases_needed["small"] < 200
    assert pd.isna(found.cases_needed["good"])


def test_a_rater_who_began_from_the_candidate_is_not_its_yardstick():
    drawn = drawings("abc", wobble=2)
    turns = audit(with_candidates(case_of(drawn), model=drawn["c"]))["candidate_ratings"].set_index("rater")
    assert (list(turns.index), set(turns.copies)) == (["a", "b"], {1})
    assert turns.dice["a"] == pytest.approx(dice(drawn["c"], drawn["b"]))
    assert turns.rater_dice["a"] == pytest.approx(dice(drawn["a"], drawn["b"]))


def test_a_misplaced_rater_does_not_flatter_the_candidate():
    drawn = drawings("abcdm")
    model = drawn.pop("m")
    turns = audit(with_candidates(case_of(drawn | {"a": ~drawn["a"]}), model=model))["candidate_ratings"]
    assert list(turns.rater) == ["b", "c", "d"]


def test_a_candidate_gains_nothing_by_returning_nothing(cases):
    random = np.random.default_rng(2)
    shy = [with_candidates(case, shy=drawing(random) * (index > 2)) for index, case in enumerate(cases)]
    rows = audit(*shy)["candidates"].query("candidate == 'shy'").set_index("measure")
    assert (rows.cases["dice"], rows.cases["surface_dice"], rows.cases["mean_surface_distance"]) == (8, 8, 5)
    assert rows.difference_high["mean_surface_distance"] < rows.margin["mean_surface_distance"]
    assert "non-inferior" not in set(rows.verdict)


def test_drawing_where_no_rater_found_anything_costs_the_whole_dice():
    empty = case_of(dict.fromkeys("abc", NOTHING))
    found = verdicts(audit(with_candidates(empty, eager=drawings("a")["a"], right=NOTHING)))
    assert (found.difference["eager"], found.cases["right"]) == (-1, 0)


def test_cases_without_the_candidates_mask_are_counted(cases):
    row = verdicts(audit(*cases[:3], *(replace(case, others={}) for case in cases[3:5]))).loc["good"]
    assert (row.cases, row.missing_cases) == (3, 2)


def test_visits_of_one_patient_are_not_independent(cases):
    visits = [replace(case, name=f"{case.name}/{visit}") for case in cases[:4] for visit in range(3)]
    once, often = audit(*cases[:4]), audit(*visits, patients={case.name: case.name[:2] for case in visits})
    for name in "raters", "pairs", "agreement", "candidates":
        ends = [column for column in once[name] if column.endswith(("_low", "_high")) and "icc" not in column]
        # Ties among the repeated values widen the intervals of measures that move in jumps, and none may narrow.
        for low, high in zip(ends[::2], ends[1::2]):
            assert not (often[name][high] - often[name][low] < (once[name][high] - once[name][low]) - 1e-9).any(), low
    assert often["raters"].dice_low.tolist() == pytest.approx(once["raters"].dice_low.tolist())
    assert (often["agreement"].cases[0], often["agreement"].patients[0]) == (12, 4)


def test_raters_candidates_and_the_consensus_are_scored_against_a_reference():
    drawn = drawings("abcgm", wobble=2)
    gold, model = drawn.pop("g"), drawn.pop("m")
    case = replace(with_candidates(case_of(drawn), model=model), references={"organ": Mask.of(gold)})
    expected = {("rater", name): dice(voxels, gold) for name, voxels in drawn.items()}
    raters_mean = np.mean(list(expected.values()))
    expected["candidate", "model"] = dice(model, gold)
    unfused = audit(case)["references"].set_index(["role", "name"])
    majority = {("consensus", "majority"): dice(sum(drawn.values()) >= 2, gold)}
    assert unfused.dice.to_dict() == pytest.approx(expected | majority)
    assert unfused.difference["candidate", "model"] == pytest.approx(dice(model, gold) - raters_mean)
    fused = audit(case, consensus=[Annotation("organ", "staple", Mask.of(gold))])["references"]
    assert fused.set_index(["role", "name"]).dice.to_dict() == pytest.approx(expected | {("consensus", "staple"): 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": {"*": 5}}, "Five points are 0.05"),
        ({"margin": {"*": 0}}, "above 0"),
        ({"margin": {"*": float("nan")}}, "above 0"),
        ({"margin": {"hd95": 2}}, "hausdorff_95"),
        ({"tolerance": {"liver": -1}}, "0 or more"),
        ({"sizes": (10, 5)}, "rising order"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Study(**options)
