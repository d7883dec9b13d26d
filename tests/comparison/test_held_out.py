import io
from dataclasses import dataclass, replace

import numpy as np
import PIL.Image
import pytest

from curate.comparison import rounds, trial
from curate.comparison.options import CompareOptions
from curate.comparison.plotting import plot
from curate.errors import InputError, UsageError
from curate.fusion.method import DEFAULT, METHODS
from curate.fusion.methods.vote import Vote
from curate.mask import Mask
from tests.comparison.cohorts import cohort, compare, disc_case
from tests.fusion.raters import dice


def dense(case):
    return np.stack([annotation.mask.dense(case.grid.box) for annotation in case.annotations])


def changed(case, index, **changes):
    annotations = list(case.annotations)
    annotations[index] = replace(annotations[index], **changes)
    return replace(case, annotations=tuple(annotations))


def test_a_reference_judges_where_there_is_one_and_elsewhere_each_rater_in_turn():
    gold, plain = disc_case(0, reference=True), disc_case(1)
    first, second = compare([plain, gold], ["vote"]).scores.itertuples()
    majority, truth = dense(gold).sum(axis=0) > 2, gold.references["disc"].dense(gold.grid.box)
    assert (first.against, second.against) == ("reference", "raters")
    assert first.dice == pytest.approx(dice(majority, truth))
    assert first.jaccard == pytest.approx((majority & truth).sum() / (majority | truth).sum())
    assert first.volume_bias == pytest.approx(majority.sum() / truth.sum() - 1)
    masks = dense(plain)
    assert second.dice == pytest.approx(np.mean([dice(masks.sum(axis=0) - own >= 2, own) for own in masks]))


def test_drawn_raters_are_scored_against_the_rest(monkeypatch):
    monkeypatch.setattr(rounds, "DRAWS", 1)
    case = disc_case(0, raters="abc")
    a, b, c = dense(case)
    found = {round(compare([case], ["vote"], raters=2, seed=seed).scores.dice[0], 9) for seed in range(12)}
    assert found == {round(own, 9) for own in (dice(a & b, c), dice(a & c, b), dice(b & c, a))}


@pytest.mark.parametrize("raters", [None, 2])
@pytest.mark.parametrize("crowd", [False, True])
def test_no_model_has_seen_anything_of_the_raters_who_judge_it(raters, crowd, monkeypatch):
    rng, fusions = np.random.default_rng(0), []
    cases = [
        disc_case(n, rng.choice(list("abcdefghij") if crowd else list("abcd"), 4, replace=False)) for n in range(8)
    ]
    cases = [replace(case, annotations=(*case.annotations, replace(case.annotations[0], read="2"))) for case in cases]
    owners = {annotation.mask: case for case in cases for annotation in case.annotations}

    @dataclass(frozen=True)
    class Spy(Vote):
        learns = True

        def sample(self, panel, share):
            return {vote.rater for vote in panel.votes["disc"]}

        def fit(self, samples):
            return {"seen": set().union(*samples)}

        def fuse(self, panel, model):
            votes = panel.votes["disc"]
            judges = {own.rater for own in owners[votes[0].mask].annotations} - {vote.rater for vote in votes}
            fusions.append((judges, model["seen"]))
            return super().fuse(panel, model)

    monkeypatch.setattr(trial, "method_named", lambda name: Spy())
    compare(cases, ["vote"], raters=raters)
    assert any(seen for _, seen in fusions)
    assert all(judges and not judges & seen for judges, seen in fusions)
    assert raters or len(fusions) == 4 * len(cases)


def test_a_judge_has_no_say_on_a_slice_that_they_skipped():
    case = disc_case(0, slices=5)
    gapped = changed(case, 0, mask=case.annotations[0].mask.on_slices(np.arange(5) != 2))
    masks = dense(gapped)
    voters = masks.any(axis=(2, 3), keepdims=True)
    fused = [2 * (masks.sum(axis=0) - own) > voters.sum(axis=0) - voted for own, voted in zip(masks, voters)]
    expected = np.mean([dice(ours & voted, own) for ours, voted, own in zip(fused, voters, masks)])
    assert compare([gapped], ["vote"]).scores.dice[0] == pytest.approx(expected)


def test_a_copy_does_not_judge_its_original():
    case = disc_case(0, raters="abcde")
    copied = changed(case, 4, mask=case.annotations[0].mask)
    masks, result = dense(copied), compare([copied], ["vote"])
    assert result.scores.dice[0] == pytest.approx(
        np.mean([dice(masks.sum(axis=0) - own > 2, own) for own in masks[1:4]])
    )
    assert "2 masks did not judge" in result.notes[0]


def test_only_a_method_that_asks_for_it_is_screened(monkeypatch):
    class ScreenedVote(Vote):
        screens = True

    monkeypatch.setattr(trial, "method_named", lambda name: ScreenedVote() if name == DEFAULT else Vote())
    case = disc_case(0, reference=True)
    faulty = changed(case, 0, mask=Mask.of(~dense(case)[0]))
    screened, plain = compare([faulty], [DEFAULT, "vote"]).scores.dice
    truth = case.references["disc"].dense(case.grid.box)
    assert screened == pytest.approx(dice(dense(case)[1:].sum(axis=0) > 1, truth))
    assert plain == pytest.approx(dice(dense(faulty).sum(axis=0) > 2, truth))


def test_an_empty_consensus_costs_dice_and_spares_no_method_a_distance():
    case = disc_case(0, raters="ab", reference=True)
    result = compare([changed(case, 0, mask=Mask()), disc_case(1, reference=True)])
    vote, shape = result.scores[:2].itertuples()
    assert vote.dice == 0 < shape.dice
    assert np.isnan([vote.hausdorff, shape.hausdorff]).all()
    assert set(result.summary.query("measure == 'hausdorff'").cases) == {1}
    assert "was empty" in result.notes[-1]


def test_millimetres_and_pixels_are_never_averaged():
    result = compare([disc_case(0), disc_case(1, spacing=(1, 0.5, 0.5))])
    assert {"HD (mm)", "HD (px)"} <= set(result.table())
    assert "fewer than 5 cases" in result.verdict


def pooled(case):
    return replace(case, annotations=tuple(replace(annotation, pooled=True) for annotation in case.annotations))


@pytest.mark.parametrize(
    ("cases", "options", "reason"),
    [
        (cohort(2, raters="ab"), {}, "In 2 cases.* two raters and no reference"),
        (cohort(1, raters="a", reference=True), {}, "one rater"),
        ([pooled(disc_case(0))], {}, "pooled votes.* no reference"),
        (cohort(1), {"raters": 4}, "too few raters to fuse 4 and keep one"),
        (cohort(4), {"protocol": "classifier"}, "disc is in 4 cases"),
        ([replace(case, image=None) for case in cohort()], {"protocol": "classifier"}, "needs an image"),
        ([], {}, "Nobody drew"),
    ],
)
def test_data_that_cannot_compare_methods_is_refused_with_the_reason(cases, options, reason):
    with pytest.raises(InputError, match=reason):
        compare(cases, **options)


def test_cases_that_fail_or_cannot_be_scored_are_named_and_the_others_count():
    def load(case):
        if case.name == "case-00":
            raise InputError("its file is damaged.")
        return case

    result = compare([disc_case(0), disc_case(1, raters="ab"), pooled(disc_case(2, reference=True))], load=load)
    assert set(result.scores.case) == {"case-02"}
    assert [(failure.case, failure.message) for failure in result.failures] == [("case-00", "its file is damaged.")]
    assert "two raters and no reference" in result.notes[0]


@pytest.mark.parametrize(
    "options",
    [{"methods": ["mean"]}, {"methods": []}, {"methods": ["vote"] * 2}, {"raters": 1}, {"protocol": "x"}],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError):
        CompareOptions(**options)


def test_every_method_takes_part_and_the_order_of_cases_changes_nothing():
    cases = cohort(5, raters="abc", reference=True)
    result = compare(cases, tuple(METHODS))
    assert not result.failures
    assert set(result.table()["method"]) == set(METHODS)
    assert result.summary.equals(compare(cases[::-1], tuple(METHODS)).summary)
    picture = PIL.Image.open(io.BytesIO(plot(result)))
    assert picture.format == "PNG"
    assert np.ptp(picture.convert("L")) > 200
