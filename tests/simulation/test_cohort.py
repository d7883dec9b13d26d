import numpy as np
import pytest

from curate.auditing.case import audit_case
from curate.auditing.cohort import audit_cohort
from curate.ingestion.ingest import ingest
from curate.ingestion.options import IngestOptions
from curate.manifest.loading import load_case
from curate.report.page import pictured, render
from curate.report.pictures import ONE_SLICE, picture
from curate.report.privacy import pseudonym_key
from curate.screening.screen import screen
from curate.simulation import raters, scenes
from curate.simulation.cohort import INGEST, write_cohort
from curate.tasks import in_turn
from curate.votes.rules import Rules
from tests.report.builders import RUN


@pytest.fixture(scope="module")
def ingested(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_cohort(folder)
    return ingest(folder, IngestOptions(**INGEST), in_turn)


@pytest.fixture(scope="module")
def cases(ingested):
    return {rows.name: load_case(rows) for rows in ingested.manifest.cases()}


@pytest.fixture(scope="module")
def tables(cases):
    return audit_cohort(audit_case(case, screen(case, Rules()), Rules()) for case in cases.values())


def test_one_ingest_reads_all_three_formats(ingested, cases):
    assert (ingested.problems, ingested.unmatched) == ([], [])
    assert {(row.mask.format, row.image.format, row.structure.name) for row in ingested.manifest.rows} == {
        ("dicom-seg", "dicom", "lesion"),
        ("nifti", "nifti", "oedema"),
        ("nifti", "nifti", "core"),
        ("png", "png", "disc"),
        ("png", "png", "cup"),
    }
    absent = {name: raters.HABITS.keys() - {one.rater for one in case.annotations} for name, case in cases.items()}
    assert {name: who for name, who in absent.items() if who} == {"liver-05": {"cautious"}}


def test_the_audit_finds_the_planted_faults_and_the_habits(tables):
    found = tables["findings"].fillna({"case": ""})
    found = set(found[["case", "rater", "kind"]].itertuples(index=False, name=None))
    assert found >= {(case, *fault) for case, fault in raters.FAULTS.items() if fault[1] != "missing"}
    assert {finding[1:] for finding in found if not finding[0]} == {("generous", "large"), ("cautious", "small")}


def test_the_report_of_a_real_audit_keeps_no_name_under_pseudonyms(tables, cases):
    pictures = [picture(cases[case], structure, None, Rules(), ONE_SLICE) for case, structure in pictured(tables)]
    plain, hidden = (render(tables, RUN, pictures, key) for key in (None, pseudonym_key(tables)))
    assert [(name in plain, name in hidden) for name in raters.HABITS] == [(True, False)] * 5


@pytest.mark.parametrize("simulate", [scenes.brain, scenes.fundus])
def test_a_seed_decides_the_drawings_and_inner_structures_stay_inside(simulate):
    def drawn(seed):
        random = np.random.default_rng(seed)
        return np.array([list(own.values()) for own in raters.draw("", simulate(random), random).values()])

    first = drawn(1)
    assert (first == drawn(1)).all()
    assert (first != drawn(2)).any()
    assert first.any(axis=(2, 3, 4)).all()
    assert (first[:, 1] <= first[:, 0]).all()
