"""Raters' habits of drawing large or small, in teams that share out the cases."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from curate.fusion.engine import Engine
from curate.fusion.method import method_named
from curate.fusion.methods.learned.habits import habits_in, resized
from curate.grid import Grid
from curate.mask import Mask
from curate.model import Annotation, Case
from tests.fusion.test_learned import LEARNED, ball, cohort, fit, score, wobble

MARGINS = {"a": -2.5, "b": 0, "c": 0, "d": 0, "e": 3}


def team(margins, cases=24, per_case=2, slots=False, shape=(1, 64, 64)):
    """Each case goes to some of the raters, who draw so many pixels outside the truth."""
    made, grid = [], Grid.plain(shape)
    for seed in range(cases):
        rng = np.random.default_rng(seed)
        depth, chosen = ball(rng, shape), rng.permutation(list(margins))[:per_case]
        votes = tuple(
            Annotation(
                "it", f"{slot}" if slots else str(rater), Mask.of(depth + margins[rater] + wobble(rng, shape, 1) > 0)
            )
            for slot, rater in enumerate(chosen)
        )
        made.append(Case(f"{seed}", grid, votes, None, {"it": Mask.of(depth > 0)}))
    return made


def test_habits_are_learnt_and_undone_but_what_all_agree_on_stands():
    cases = team(MARGINS)
    model = fit(cases)
    habits = habits_in(model, "it")
    assert habits["a"] == pytest.approx(2 * np.log(12 / 14.5), abs=0.08)
    assert habits["e"] == pytest.approx(2 * np.log(17.5 / 14.5), abs=0.08)
    without = {name: array for name, array in model.items() if "habit" not in name}
    assert score(cases, model=model) > score(cases, model=without) + 1
    for case in cases:
        mask, (first, second) = LEARNED.fuse(case, model)["it"].mask, (vote.mask for vote in case.annotations)
        assert not (first & second) - mask
        assert not mask - (first | second)


@pytest.mark.parametrize(
    "cases",
    [
        lambda: team(MARGINS, per_case=3, slots=True),
        lambda: team(dict.fromkeys("abcde", 0)),
        lambda: team({"a": 0, "b": 3}),
        lambda: team(MARGINS, cases=2),
    ],
    ids=["slots", "no habits", "one pair", "too little overlap"],
)
def test_no_habit_is_learnt_where_the_overlap_shows_none(cases):
    assert habits_in(fit(cases()), "it") == {}


def test_a_single_read_is_corrected_only_on_request_and_says_so():
    model, (case,) = fit(team(MARGINS)), team({"e": 3}, cases=1, per_case=1)
    assert LEARNED.fuse(case, model)["it"].mask == case.annotations[0].mask
    corrected = Engine(method_named("learned", {"correct_single_reads": True})).fuse(case, model)["it"]
    assert corrected.mask.count == pytest.approx(case.references["it"].count, rel=0.08)
    assert "corrected for their habit of +" in corrected.notes[0]
    stranger = replace(case, annotations=(replace(case.annotations[0], rater="new"),))
    assert (
        Engine(method_named("learned", {"correct_single_reads": True})).fuse(stranger, model)["it"].mask
        == case.annotations[0].mask
    )


@pytest.mark.parametrize("ratio", [0.5, 0.95, 1.1, 1.9])
@pytest.mark.parametrize("shape", [(1, 64, 64), (9, 64, 64)])
def test_resizing_moves_the_outline_evenly(ratio, shape):
    voxels = ball(np.random.default_rng(0), shape) > 0
    result = resized(Mask.of(voxels), np.log(ratio), Grid.plain(shape)).dense(Grid.plain(shape).box)
    assert result.sum() == pytest.approx(ratio * voxels.sum(), abs=1)
    depth = np.array([ndimage.distance_transform_edt(own) - ndimage.distance_transform_edt(~own) for own in voxels])
    assert depth[result].min() > depth[~result].max() - 1.5


def test_a_second_read_is_expected_to_differ_where_the_first_leaves_the_edge():
    model, cases = fit(cohort([1.5, 1.5])), cohort([0.5, 3], cases=6)
    for case in cases:
        careful, careless = (replace(case, annotations=(vote,)) for vote in case.annotations)
        assert LEARNED.fuse(careless, model)["it"].expected_dice < LEARNED.fuse(careful, model)["it"].expected_dice
        assert LEARNED.fuse(case, model)["it"].expected_dice is None
