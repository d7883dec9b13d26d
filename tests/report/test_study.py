"""What the report says about candidates, references and groups."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from curate.auditing.grouping import Grouping
from curate.auditing.options import Study
from curate.mask import Mask
from curate.report.page import render
from curate.report.privacy import pseudonym_key
from curate.report.summary import summary
from tests.auditing.panels import audit, case_of, drawing, with_candidates
from tests.report.builders import RUN

TRAINEE = "<b>Quill</b>"


@pytest.fixture(scope="module")
def tables():
    random, cases = np.random.default_rng(0), []
    for index in range(10):
        raters = {name: drawing(random, wobble=0.5 if index < 5 else 3) for name in ("Ashby", "Birch", "Corin")}
        candidates = {TRAINEE: drawing(random, margin=-5), "net": drawing(random, wobble=0.5)}
        case = with_candidates(case_of(raters, name=f"{index}"), **candidates, near=drawing(random, margin=-1.8))
        cases.append(replace(case, references={"organ": Mask.of(drawing(random, wobble=0))}))
    sites = Grouping("site", {f"{index}": "north" if index < 5 else "Birch's ward" for index in range(10)}, {})
    return audit(*cases, study=Study(margin={"*": 0.06}), groupings=[sites])


def test_each_verdict_is_a_sentence_with_its_figures(tables):
    text, rows = " ".join(summary(tables)), tables["candidates"].query("measure == 'dice'").set_index("candidate")
    assert "Candidate 'net' is non-inferior to the raters on organ, at a margin of 0.06 Dice" in text
    assert f"Candidate '{TRAINEE}' is inferior to" in text
    assert f"{rows.difference['net']:+.3f} (95% interval {rows.difference_low['net']:+.3f} to " in text
    assert f"About {rows.cases_needed['near']:,} cases in all would decide it." in text
    assert "By the reference, candidate 'net' is non-inferior" in text
    assert "Where site is Birch's ward, the raters' agreement on organ is lower" in text


def test_a_candidate_that_skipped_cases_is_told_so_in_full_and_in_brief(tables):
    skipping = tables["candidates"].query("candidate == 'net'").assign(verdict="undecided", missing_cases=4)
    skipping = skipping.assign(cases_needed=None)
    assert "out of too many cases to pass" in " ".join(summary({**tables, "candidates": skipping}))
    many = pd.concat([skipping] * 5)
    assert "'net' could not be scored in some cases of organ" in " ".join(summary({**tables, "candidates": many}))


def test_the_page_plots_each_difference_beside_the_margin_and_keeps_names_as_text(tables):
    page = render(tables, RUN, [])
    assert page.count('<line class="margin"') == 3
    assert all(f'id="{part}"' in page for part in ("candidates", "references", "groups", "panel", "volumes"))
    assert TRAINEE not in page
    assert "&lt;b&gt;Quill" in page


def test_pseudonyms_hide_candidates_too(tables):
    page = render(tables, RUN, [], pseudonym_key(tables))
    assert [name for name in ("Quill", "Ashby", "Birch", "Corin") if name in page] == []
    assert "consensus majority" in page
