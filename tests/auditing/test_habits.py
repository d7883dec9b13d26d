"""Habits in the tables and in the report, for teams that share out the cases."""

import re
from dataclasses import replace

import numpy as np
import pytest

from curate.report.page import Provenance, render
from curate.report.summary import summary
from tests.auditing.panels import audit, cohort

TEAM = {"a": {"margin": -2}, "b": {}, "c": {}, "d": {}, "e": {"margin": 3}}


def shared_out(cases, pairs):
    return [
        replace(case, annotations=tuple(one for one in case.annotations if one.rater in pair))
        for case, pair in zip(cases, pairs)
    ]


def test_a_habit_allows_for_partners_and_is_given_in_words():
    random = np.random.default_rng(0)
    tables = audit(*shared_out(cohort(TEAM, 30), [random.permutation(list(TEAM))[:2] for _ in range(30)]))
    raters = tables["raters"].set_index("rater")
    assert raters.habit.tolist() == pytest.approx([(15 / 17) ** 2 - 1, 0, 0, 0, (20 / 17) ** 2 - 1], abs=0.06)
    text = " ".join(re.sub("<[^>]*>", "", render(tables, Provenance("team", "today", None), [])).split())
    assert re.search(r"e draws \d+% larger than the median rater \(95% interval \+\d+% to \+\d+%\)", text)
    assert re.search(r"a draws \d+% smaller", text)
    assert "c shows no clear habit" in text
    assert "share no case" not in text


def test_groups_that_share_no_case_are_warned_of():
    tables = audit(*shared_out(cohort(TEAM, 8), ["ab", "de"] * 4))
    assert tables["raters"].overlap_group.tolist() == [1, 1, 2, 2]
    assert any("2 groups of raters share no case" in sentence for sentence in summary(tables))


def test_a_fixed_panel_has_one_figure_for_size():
    raters = audit(*cohort(TEAM, 4))["raters"]
    assert raters.habit.isna().all() and raters.volume_bias.notna().all()
