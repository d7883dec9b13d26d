import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from curate.fusion.engine import Engine
from curate.fusion.method import DEFAULT, method_named
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case
from curate.screening.screen import protect, screen
from curate.votes.rules import Rules
from tests.auditing.panels import DEEP, FLAT, audit, case_of, cohort, drawing, drawings, joined

GRIDS = pytest.mark.parametrize("grid", [FLAT, DEEP], ids=["slice", "volume"])
MOVES = {
    "left to right": ("mirrored", lambda voxels: voxels[:, :, ::-1]),
    "top to bottom": ("mirrored", lambda voxels: voxels[:, ::-1]),
    "half a turn": ("mirrored", lambda voxels: voxels[:, ::-1, ::-1]),
    "quarter turn": ("mirrored", lambda voxels: np.rot90(voxels, axes=(1, 2))),
    "near": ("shifted", lambda voxels: np.roll(voxels, 8, axis=2)),
    "far": ("shifted", lambda voxels: np.roll(voxels, (22, 3), axis=(1, 2))),
    "mostly out of the image": ("shifted", lambda v: ndimage.shift(v, (0, 0, -37 if len(v) == 1 else -24), order=0)),
    "inverse": ("inverted", np.logical_not),
}


def found(case, rules=None):
    return {(finding.rater, finding.kind, finding.left_out) for finding in screen(case, rules or Rules())}


def message(case):
    return screen(case, Rules())[0].message


@GRIDS
@pytest.mark.parametrize("raters", ["ab", "abc", "abcdef"])
def test_honest_raters_raise_nothing_whether_they_draw_large_or_small(grid, raters):
    random = np.random.default_rng(1)
    for _ in range(5):
        drawn = {rater: drawing(random, grid, random.uniform(0.5, 2), random.uniform(-2, 2)) for rater in raters}
        assert found(case_of(drawn, grid)) == set()


@GRIDS
@pytest.mark.parametrize("raters", ["abc", "abcd"])
@pytest.mark.parametrize("move", MOVES)
def test_a_misplaced_mask_is_named_and_left_out(grid, raters, move):
    kind, change = MOVES[move]
    drawn = drawings(raters, grid)
    assert found(case_of(drawn | {"a": change(drawn["a"])}, grid)) == {("a", kind, True)}


@pytest.mark.parametrize("meant", [{"margin": -99}, {"margin": -8, "centre": (70, 70)}], ids=["empty", "elsewhere"])
def test_a_mask_that_floods_the_image_is_inverted_whatever_it_meant(meant):
    drawn = drawings(margin=-6) | {"a": ~drawings("a", **meant)["a"]}
    assert found(case_of(drawn)) == {("a", "inverted", True)}


def test_slices_in_reverse_order_are_mirrored():
    grid = Grid.plain((26, 64, 64), DEEP.spacing)
    drawn = {rater: np.pad(voxels, ((0, 10), (0, 0), (0, 0))) for rater, voxels in drawings(grid=DEEP).items()}
    assert found(case_of(drawn | {"b": drawn["b"][::-1]}, grid)) == {("b", "mirrored", True)}


def test_ragged_masks_in_the_middle_of_the_image_are_seldom_called_mirrored():
    """Any flip of them overlaps well, and some flip will overlap better by chance."""
    random, depth = np.random.default_rng(0), 11 - np.hypot(*np.mgrid[-22:22, -22:22])[None]
    wobbles = ndimage.gaussian_filter(random.normal(0, 25, (100, 4, 1, 44, 44)), (0, 0, 0, 3, 3))
    cases = [case_of(dict(zip("abcd", depth + own > 0)), Grid.plain(depth.shape)) for own in wobbles]
    assert sum(len(found(case)) for case in cases) <= 4


def test_the_sentence_gives_the_move_and_what_follows():
    drawn = drawings(wobble=0.7)
    shifted = message(case_of(drawn | {"a": np.roll(drawn["a"], 12, axis=2)}))
    assert "rater 'a' is shifted by 12.0 px (12 columns)" in shifted
    assert shifted.endswith("It is left out of the consensus.")
    assert "mirrored left to right" in message(case_of(drawn | {"a": drawn["a"][:, :, ::-1]}))


@pytest.mark.parametrize("other", [{"centre": (62, 70)}, {"margin": -7}], ids=["apart", "nested"])
def test_exchanged_labels_leave_out_both_masks(other):
    first, second = drawings(), drawings(seed=1, **other)
    first["c"], second["c"] = second["c"], first["c"]
    findings = screen(joined(case_of(first), case_of(second, structure="other")), Rules())
    assert [(f.structure, f.rater, f.kind, f.left_out) for f in findings] == [
        (structure, "c", "swapped", True) for structure in ("organ", "other")
    ]


def test_the_organ_of_the_other_side_is_swapped_though_nobody_drew_that():
    drawn = drawings(centre=(36, 24)) | drawings("a", centre=(46, 70))
    assert found(case_of(drawn, structure="kidney_left")) == {("a", "swapped", True)}


@GRIDS
@pytest.mark.parametrize("edit", ["none", "dab", "smoothed", "a third redrawn"])
def test_a_copy_counts_once(grid, edit):
    drawn = drawings(grid=grid, wobble=1.5)
    drawn["d"] = copy = drawn["b"].copy()
    if edit == "dab":
        copy[:, 20:26, 8:16] ^= True
    if edit == "a third redrawn":
        copy[:, : round(27 / grid.spacing[1])] = drawings("d", grid, margin=-5)["d"][:, : round(27 / grid.spacing[1])]
    if edit == "smoothed":
        drawn["d"] = ndimage.median_filter(copy, (1, 3, 3))
    case = case_of(drawn, grid)
    findings = screen(case, Rules())
    assert {(f.rater, f.other_rater, f.kind) for f in findings} == {("b", "d", "copied"), ("d", "b", "copied")}
    pair = [one for one in protect(case, findings).annotations if one.rater in "bd"]
    assert len(pair) == 1 + (drawn["b"] != drawn["d"]).any()
    voices = sum(~one.abstains.dense(grid.box) for one in pair)
    assert (voices[drawn["b"] & drawn["d"]] == 1).all()
    assert (voices[drawn["b"] != drawn["d"]] == 2).all()


def test_a_sloppy_rater_and_a_copy_do_not_outvote_two_careful_ones():
    sloppy = drawings("c", wobble=5, margin=3)["c"]
    case = case_of(drawings("ab") | {"c": sloppy, "d": sloppy})
    assert len(protect(case, screen(case, Rules())).annotations) == 3
    dice = audit(case)["ratings"].set_index("rater").dice
    assert dice["c"] == dice["d"] < min(dice["a"], dice["b"])


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 3), (2, 3, 3), (1, 40, 30)])
def test_tiny_or_plain_masks_that_agree_are_no_copies(shape):
    same, other = Mask.of(np.ones(shape), (3, 9, 9)), Mask.of(np.ones(np.add(shape, (0, 1, 0))), (3, 9, 9))
    annotations = tuple(Annotation("spot", *own) for own in zip("abc", (same, same, other)))
    assert found(Case("one", DEEP, annotations)) == set()


def test_a_tiny_identical_mask_is_a_copy_if_the_same_raters_copied_another_structure():
    organ, speck = drawings("ab", DEEP, wobble=1.5), np.zeros(DEEP.shape, bool)
    speck[3, 55:58, 55:58] = True
    lens = case_of(dict.fromkeys("ab", speck), DEEP, structure="lens")
    for drawn, independent in (organ, 1), (dict.fromkeys("ab", organ["a"]), 0):
        assert list(audit(joined(case_of(drawn, DEEP), lens))["agreement"].independent_cases) == [independent] * 2


@GRIDS
def test_two_careful_raters_beside_a_generous_one_are_no_copies(grid):
    for seed in range(5):
        assert found(case_of(drawings("ab", grid, seed, wobble=0.45) | drawings("c", grid, margin=2.5), grid)) == set()


def test_an_empty_mask_is_named_and_still_votes():
    assert found(case_of(drawings() | {"b": np.zeros(FLAT.shape)})) == {("b", "empty", False)}
    assert found(case_of(dict.fromkeys("abc", np.zeros(FLAT.shape)))) == set()


@pytest.mark.parametrize(("keep_gaps", "effect"), [(False, "not annotated"), (True, "count as empty")])
def test_skipped_slices_are_listed(keep_gaps, effect):
    drawn = drawings(grid=DEEP)
    drawn["c"][[6, 8]] = False
    (finding,) = screen(case_of(drawn, DEEP), Rules(keep_gaps=keep_gaps))
    assert (finding.rater, finding.kind, finding.left_out) == ("c", "skipped_slices", False)
    assert "(7 and 9, of 16)" in finding.message
    assert effect in finding.message


@pytest.mark.parametrize("margin", [-10, 14])
def test_a_mask_of_quite_another_size_is_an_outlier_and_still_counts(margin):
    assert found(case_of(drawings() | drawings("a", margin=margin))) == {("a", "outlier", False)}


def test_a_misplaced_mask_is_no_witness_against_an_outlier():
    drawn = drawings("abcde") | drawings("a", margin=14)
    findings = screen(case_of(drawn | {"e": np.roll(drawn["e"], 14, axis=2)}), Rules())
    assert [(finding.rater, finding.kind) for finding in findings] == [("a", "outlier"), ("e", "shifted")]
    assert "far from those of 3 others" in findings[0].message


def test_two_raters_in_conflict_both_count_and_head_the_queue():
    pair, four = drawings("ab"), drawings()
    conflict = case_of(pair | {"b": pair["b"][:, :, ::-1]}, name="z")
    assert found(conflict) == {("a", "conflict", False)}
    assert "One of the two masks is mirrored" in message(conflict)
    faulty = case_of(four | {"a": ~four["a"]}, name="y")
    loose, tight = (case_of(drawings(wobble=wobble), name=name) for name, wobble in (("x", 2), ("w", 1)))
    assert list(audit(tight, loose, faulty, conflict)["cases"].case) == ["z", "y", "x", "w"]


def test_two_against_two_leaves_nobody_out():
    drawn = drawings()
    findings = found(case_of(drawn | {rater: drawn[rater][:, :, ::-1] for rater in "cd"}))
    assert {finding[1:] for finding in findings} == {("conflict", False)}


def test_one_of_two_who_found_nothing_is_a_conflict():
    assert ("a", "conflict", False) in found(case_of(drawings("a") | {"b": np.zeros(FLAT.shape)}))


def test_pooled_votes_have_no_findings():
    level = Mask.of(drawings("a")["a"])
    assert found(Case("one", FLAT, tuple(Annotation("organ", name, level, pooled=True) for name in "123"))) == set()


@pytest.mark.parametrize(("margin", "kind"), [(2, "large"), (-2, "small")])
def test_a_habit_is_laid_at_the_one_rater_who_has_it(margin, kind):
    findings = audit(*cohort({"a": {}, "b": {}, "c": {"margin": margin}}, 8))["findings"]
    assert findings[["rater", "kind"]].to_numpy().tolist() == [["c", kind]]
    assert "in 8 of 8 cases" in findings.message[0]


@pytest.mark.parametrize("move", ["left to right", "near", "inverse"])
def test_the_default_consensus_with_a_faulty_rater_is_that_of_the_other_three(move):
    drawn, engine = drawings(), Engine(method_named(DEFAULT))
    case = case_of({"a": MOVES[move][1](drawn.pop("a"))} | drawn)
    case = replace(case, annotations=(*case.annotations, replace(case.annotations[0], read="2")))
    protected = protect(case, screen(case, Rules()))
    assert sorted(one.rater for one in protected.annotations) == ["b", "c", "d"]
    assert engine.fuse(protected)["organ"].mask == engine.fuse(case_of(drawn))["organ"].mask


def test_findings_do_not_depend_on_the_order_of_the_files():
    drawn = drawings("abcde")
    case = case_of(drawn | {"a": drawn["a"][:, ::-1], "e": drawn["b"]})
    assert screen(case, Rules()) == screen(replace(case, annotations=case.annotations[::-1]), Rules())


def test_screening_imports_neither_scipy_nor_pandas():
    script = """
import sys, numpy as np
from curate.screening.screen import Annotation, Case, Grid, Rules, screen
from curate.mask import Mask
starts = {"a": 4, "b": 5, "c": 6, "d": 25}
masks = [Annotation("box", rater, Mask.of(np.ones((3, 20, 20)), (1, at, at))) for rater, at in starts.items()]
assert screen(Case("one", Grid.plain((5, 50, 60)), tuple(masks)), Rules())
assert not {"scipy", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
