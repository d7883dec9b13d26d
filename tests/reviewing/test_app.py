import re
import signal
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil
import pytest

import curate
from curate.manifest.schema import Manifest
from curate.reviewing import commands
from curate.reviewing.app import create_app
from curate.reviewing.folder import AUDIT_TABLES, ResultsFolder
from curate.reviewing.review import Review
from curate.reviewing.viewing import CaseReader
from curate.votes.rules import Rules
from curate.workflows.review import FusedFolder
from tests.cohorts import command, load, save
from tests.reviewing.project import RATERS, ask, consensus, decide, decisions, drawn, listed, run

ONE, TWO = "label-1", "label-2"


def test_it_answers_only_its_own_link_on_the_loopback_address(project, start):
    link = start()
    port = urlsplit(link).port
    listening = {one.laddr.ip for one in psutil.Process().net_connections() if one.laddr.port == port}
    assert listening == {"127.0.0.1"}
    accept = {"route": "decide", "values": {"action": "accept"}, "name": "000"}
    for request in ({}, accept, {"route": "viewer", "name": "000"}):
        assert ask(link, **request, token=False)[0] == 403
        assert ask(link + "é".encode().hex(), **request)[0] == 403
        assert ask(link, **request, headers={"Host": f"elsewhere.invalid:{port}"})[0] == 403
        for origin in ("http://elsewhere.invalid", f"http://127.0.0.1:{port + 1}", "null"):
            assert ask(link, **request, headers={"Origin": origin})[0] == 403
    assert not (project / "out/decisions.csv").exists()
    assert ask(link, **accept, headers={"Origin": f"http://127.0.0.1:{port}"})[0] == 200
    assert urlsplit(start()).query != urlsplit(link).query


def test_it_serves_no_file_and_answers_bad_requests_with_their_cause(project, start):
    link = start()
    for route in ("run.json", "static/app.js", "masks/000", "../data/000/image-ct.nii.gz"):
        assert ask(link, route)[0] == 404
    assert ask(link, "case", name="../run.json")[0] == 404
    good = {"name": "000", "plane": 0, "start": "3,0,0", "stop": "4,9,9", "channel": 0}
    assert ask(link, "slice", **good)[0] == 200
    for wrong in ({"plane": 3}, {"start": "99,0,0"}, {"stop": "x"}, {"channel": 2}, {"window": "nan,1"}):
        assert ask(link, "slice", **good | wrong)[0] == 400
    for wrong in (
        [1],
        {"action": "burn"},
        {"action": "use", "rater": "nobody"},
        {"action": "keep", "voxel": [0, 0, 0]},
    ):
        assert ask(link, "decide", wrong, name="000")[0] == 400
    (project / "out/decisions.csv").write_text("case,decision\n000,burn\n")
    status, text = ask(link)
    assert (status, "row 2: &#39;burn&#39; is not a decision" in text) == (409, True)


def test_the_list_has_the_worst_first_and_can_be_filtered(start):
    link = start()
    assert list(listed(link))[:2] == ["003", "001"]
    assert list(listed(link, search="002")) == ["002"]
    assert list(listed(link, finding="shifted", rater="second_reader", structure=ONE)) == ["001"]
    assert not listed(link, finding="shifted", rater="first_reader")
    decide(link, "000", ONE, "accept", whole_case=True)
    decide(link, "001", ONE, "leave-out", rater="second_reader")
    decide(link, "001", ONE, "send-back", rater="second_reader")
    assert listed(link, state="accepted") == {"000": "accepted"}
    assert listed(link, state="sent-back") == listed(link, state="overridden") == {"001": "overridden"}
    assert set(listed(link, state="open")) == {"001", "002", "003"}


def test_a_decision_replaces_those_that_it_overrules_and_undo_brings_them_back(project, start):
    link = start()
    decide(link, "000", ONE, "exclude", whole_case=True)
    decide(link, "000", ONE, "use", rater=RATERS[0])
    decide(link, "000", ONE, "use", rater=RATERS[1])
    assert decisions(project) == [f"000 {ONE} use {RATERS[1]}"]
    for expected in ([f"000 {ONE} use {RATERS[0]}"], ["000 exclude"], []):
        ask(link, "undo", {})
        assert decisions(project) == expected

    for rater in RATERS[:2]:
        decide(link, "000", TWO, "leave-out", rater=rater, whole_case=True)
    status, text = ask(link, "decide", {"action": "leave-out", "rater": RATERS[2]}, name="000")
    assert (status, "leave no rater" in text) == (409, True)
    ask(start(), "undo", {})
    assert sorted(decisions(project)) == [f"000 {name} leave-out {RATERS[0]}" for name in (ONE, TWO)]


def test_undo_brings_back_the_users_own_cells_and_spares_later_edits(project, start):
    file = project / "out/decisions.csv"
    file.write_text("Week 3\ncase;decision;minutes\n000;exclude;7\n001;accept;2\n")
    link, typed = start(), file.read_text()
    decide(link, "000", ONE, "accept")
    assert file.read_text("utf-8-sig").splitlines()[2].startswith("000;;7;")
    ask(link, "undo", {})
    assert file.read_text("utf-8-sig") == typed

    decide(link, "002", ONE, "accept")
    file.write_bytes(file.read_bytes().replace(b"001;accept;2", b"001;exclude;9"))
    ask(link, "undo", {})
    assert [row[:13] for row in file.read_text().splitlines()[2:]] == ["000;exclude;7", "001;exclude;9"]


def test_a_page_that_was_opened_before_a_correction_decides_nothing(project, start):
    link = start()
    files = re.search(r"files=([\w-]+)", ask(link, "case", name="001")[1])[1]
    save(project / "data/001/rater-second_reader.nii.gz", drawn(project, "000", RATERS[0]))
    run(project)
    status, text = ask(link, "decide", {"action": "accept"}, name="001", files=files)
    assert (status, "have changed since the page was opened" in text) == (409, True)


def test_a_decision_is_asked_again_when_its_own_masks_change(project, start):
    link = start()
    decide(link, "000", ONE, "use", rater=RATERS[0])
    decide(link, "000", TWO, "leave-out", rater=RATERS[0])
    decide(link, "000", TWO, "accept")
    decide(link, "001", ONE, "accept", whole_case=True)
    decide(link, "002", ONE, "exclude", whole_case=True)
    run(project)
    assert listed(link) == {"003": "open", "001": "accepted", "002": "excluded", "000": "overridden"}

    for case in ("000", "002"):
        voxels = drawn(project, case, RATERS[0])
        voxels[:, :, 2][voxels[:, :, 2] == 1] = 0
        save(project / "data" / case / f"rater-{RATERS[0]}.nii.gz", voxels)
    assert "2 cases (000, 002) have changed since they were reviewed" in " ".join(run(project).notes)
    states = pd.read_parquet(project / "out/consensus.parquet").set_index(["case", "structure"])["review"]
    assert (states["000", ONE], states["000", TWO], "002" in states) == ("ask-again", "overridden", False)
    assert ((consensus(project, "000") == 1) != (drawn(project, "000", RATERS[0]) == 1)).any()
    assert set(listed(link, state="ask-again")) == {"000", "002"}
    decide(link, "000", ONE, "accept")
    assert listed(link, structure=ONE)["000"] == "accepted"

    # What was accepted is a consensus, so another one is not.
    curate.fuse(project / "out/manifest.parquet", project / "out", method="staple", jobs=1)
    assert set(pd.read_parquet(project / "out/consensus.parquet").query("case == '001'")["review"]) == {"ask-again"}


def test_a_decision_survives_a_restart_and_changes_the_exported_mask(project, start):
    with subprocess.Popen(command("review", project / "out", "--jobs", 1), stdout=subprocess.PIPE, text=True) as app:
        try:
            link = re.search(r"http://\S+", app.stdout.readline())[0]
            decide(link, "000", ONE, "use", rater=RATERS[2], whole_case=True)
            decide(link, "003", "", "exclude", whole_case=True)
            app.send_signal(signal.SIGTERM)
            assert app.wait(120) == 0
        finally:
            app.kill()
    assert (project / "out/report.html").exists()
    assert listed(start(), state="overridden") == {"000": "overridden"}
    curate.export(project / "out/consensus.parquet", project / "exported", reviewed=True, jobs=1)
    (exported,) = (project / "exported").rglob("*.nii.gz")
    assert (load(exported) == drawn(project, "000", RATERS[2])).all()
    assert not run(project).failed


def test_the_masks_follow_while_the_app_runs(project, start, monkeypatch):
    monkeypatch.setattr(commands, "QUIET_SECONDS", 0)
    decide(start(), "000", ONE, "use", rater=RATERS[2], whole_case=True)
    for _ in range(600):
        if '"decisions"' in (project / "out/run.json").read_text():
            break
        time.sleep(0.1)
    assert (consensus(project, "000") == drawn(project, "000", RATERS[2])).all()


def test_a_training_set_takes_only_cases_that_are_reviewed_in_full(project):
    (project / "out/decisions.csv").write_text(f"case,structure,decision\n000,,accept\n001,{ONE},accept\n")
    curate.review(project / "out", apply=True, jobs=1)
    exports = {
        format: curate.export(project / "out/consensus.parquet", project / name, format=format, reviewed=True, jobs=1)
        for format, name in (("nifti", "masks"), ("nnunet", "Dataset001_Reviewed"))
    }
    assert {format: outcome.cases for format, outcome in exports.items()} == {"nifti": 2, "nnunet": 1}


def test_each_rater_is_sent_their_own_cases_and_no_colleagues_name(project):
    rows = [
        f"001,{ONE},send-back,second_reader,=See how First_Reader drew it <b>",
        "003,,send-back,third_reader,Please export it again",
    ]
    (project / "out/decisions.csv").write_text("\n".join(["case,structure,decision,rater,note", *rows]))
    curate.review(project / "out", send_back=True, jobs=1)
    folder = project / "out/send-back"
    assert sorted(path.name for path in folder.iterdir()) == list(RATERS[1:])
    page, table = ((folder / "second_reader" / name).read_text("utf-8-sig") for name in ("cases.html", "cases.csv"))
    assert re.search(rf"001,{ONE},.*second_reader' is shifted.*,'=See how colleague \d drew it <b>", table)
    assert "is shifted" in page and "drew it &lt;b&gt;" in page and "data:image/webp" in page
    assert sorted(re.findall(r"<span>(.*?)<small>", page))[2:] == ["colleague 1", "colleague 2", "second_reader"]
    assert not re.search("(first|third).reader", page + table, re.IGNORECASE)
    assert "could not be read" in (folder / "third_reader/cases.csv").read_text()

    (project / "out/decisions.csv").write_text("case,decision\n")
    curate.review(project / "out", send_back=True, jobs=1)
    assert not folder.exists()


def test_a_folder_that_was_only_audited_knows_its_manifest_and_rules(project):
    cohort = curate.read_manifest(project / "out/manifest.parquet").to_pandas().query("case == '000'")
    curate.audit(project / "out/manifest.parquet", project / "audit", keep_gaps=True, pictures=False, jobs=1)
    folder = FusedFolder.open(project / "audit", None)
    assert (folder.manifest, folder.options.rules.keep_gaps) == (project / "out/manifest.parquet", True)
    curate.fuse(cohort, project / "table", method="vote", jobs=1)
    with pytest.raises(curate.UsageError, match="Give it with `manifest`"):
        curate.review(project / "table")
    with pytest.raises(curate.UsageError, match="not an output folder"):
        curate.review(project / "data")


def test_no_request_takes_a_second_with_5000_cases(project):
    """The cases share the files of case 000, and half of them are decided."""
    out, names = project / "out", [f"case-{number}" for number in range(5000)]
    rows = [
        row for row in Manifest.read(out / "manifest.parquet").rows if (row.case, row.structure.name) == ("000", ONE)
    ]
    fused = [
        row for row in Manifest.read(out / "consensus.parquet").rows if (row.case, row.structure.name) == ("000", ONE)
    ]
    for file, own in (("manifest", rows), ("consensus", fused)):
        Manifest([replace(row, case=name) for name in names for row in own]).write(out / f"{file}.parquet")
    for name in AUDIT_TABLES:
        table = pd.read_parquet(out / f"{name}.parquet").query("case == '000' and structure == @ONE")
        table.loc[np.tile(table.index, len(names))].assign(case=np.repeat(names, len(table))).to_parquet(
            out / f"{name}.parquet"
        )
    (out / "decisions.csv").write_text("case,decision\n" + "".join(f"{name},accept\n" for name in names[::2]))

    class Idle:
        problem = ""

        def apply_soon(self):
            pass

    with closing(CaseReader(Rules(), None)) as reader:
        review = Review(ResultsFolder(out, out / "manifest.parquet", {}, {}), reader, Idle())
        client = create_app(review, "large", "secret").test_client()
        for route, query, values in (
            ("", {}, None),
            ("", {"rater": RATERS[0], "state": "open", "search": "case", "page": 20}, None),
            ("case", {"name": "case-4001"}, None),
            ("viewer", {"name": "case-4001"}, None),
            ("decide", {"name": "case-4001"}, {"action": "accept"}),
        ):
            started = time.process_time()
            answer = client.open(
                f"/{route}", query_string=query | {"token": "secret"}, json=values, method="POST" if values else "GET"
            )
            assert (answer.status_code, time.process_time() - started < 1) == (200, True)
            assert len(answer.data) < 200_000
        assert "name=case-4003" in answer.json["next"]
