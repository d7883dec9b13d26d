from curate.findings import Finding
from curate.report.summary import summary
from tests.report.builders import tables_of


def separate(tables, better, worse):
    pairs = tables["pairs"]
    for first, second, difference in ((better, worse, 0.1), (worse, better, -0.1)):
        chosen = pairs["rater"].isin(list(first)) & pairs["other_rater"].isin(list(second))
        pairs.loc[chosen, ["separable", "difference"]] = True, difference


def test_nobody_is_singled_out_without_evidence():
    tables = tables_of(list("abcd"))
    separate(tables, "a", "b")
    assert "The data does not single out any rater as clearly better or worse than most colleagues." in summary(tables)


def test_clearly_better_and_worse_raters_are_named():
    tables = tables_of(list("abcd"))
    separate(tables, "d", "abc")
    separate(tables, "ac", "b")
    assert [text for text in summary(tables) if text.startswith("Clearly")] == [
        "Clearly closer to the group than most colleagues: rater 'd'.",
        "Clearly further from the group than most colleagues: rater 'b'.",
    ]


def test_two_raters_are_not_ranked():
    assert "agreement cannot show which of two is right." in " ".join(summary(tables_of(["a", "b"])))


def test_pooled_votes_invent_no_raters():
    text = " ".join(summary(tables_of([], structures=["cup", "disc"])))
    assert "only pooled votes for cup and disc" in text
    assert "0 raters" not in text
    assert "The checks found no" not in text


def test_findings_are_counted_and_habits_named():
    findings = [
        Finding("one", "liver", "a", "mirrored", {"cause": ""}, left_out=True),
        Finding("two", "liver", "a", "mirrored", {"cause": ""}),
        Finding("two", "liver", "b", "copied", {"cause": "Same."}, "c"),
        Finding("two", "liver", "c", "copied", {"cause": "Same."}, "b"),
        Finding(None, "liver", "c", "small", {"cause": ""}),
    ]
    tables = tables_of(findings=findings)
    text = " ".join(summary(tables))
    assert "2 mirrored masks and 1 copied mask. The default consensus leaves out 1 mask" in text
    assert "smaller than the others: rater 'c'." in text


def test_a_rater_who_is_last_everywhere_is_named_with_their_suspect_masks():
    findings = [
        Finding(case, "cup", "b", kind, {"cause": kind}) for case in ("one", "two") for kind in ("outlier", "empty")
    ]
    tables = tables_of(structures=["cup", "disc", "rim"], findings=findings)
    tables["raters"]["adjusted_dice"] = [0.9, 0.5, 0.8] * 3
    text = " ".join(summary(tables))
    assert "Rater 'b' comes last by Dice on all 3 structures." in text
    assert "faulty or suspect: rater 'b' has 2." in text
    tables["raters"]["adjusted_dice"] = [0.9, 0.5, 0.8, 0.5, 0.9, 0.8, 0.7, 0.7, 0.8]
    assert "comes last" not in " ".join(summary(tables))


def test_it_stays_short_for_many_raters_and_structures():
    raters, structures = [f"r{n}" for n in range(30)], [f"s{n}" for n in range(20)]
    findings = [
        Finding(None, structure, rater, "large", {"cause": ""}) for rater in raters for structure in structures[:9]
    ]
    tables = tables_of(raters, structures=structures, findings=findings)
    separate(tables, raters[:15], raters[15:])
    assert len(" ".join(summary(tables)).split()) < 200
