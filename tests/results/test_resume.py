import errno
import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import curate
from curate.execution.ledger import COPY
from curate.execution.store import Store, open_store
from tests.cohorts import (
    FLAGS,
    PATTERNS,
    ball,
    contents,
    invoke,
    load,
    save,
    shell,
    stamps,
    write_case,
    write_cohort,
)


@pytest.fixture
def project(tmp_path):
    write_cohort(tmp_path / "data")
    return tmp_path


def fuse(project, out="out", **arguments):
    curate.ingest(project / "data", project / "m.parquet", jobs=1, **PATTERNS)
    return curate.fuse(project / "m.parquet", project / out, **{"method": "vote", "jobs": 1} | arguments)


def test_a_finished_run_rewrites_no_mask_even_after_the_project_is_copied(project, tmp_path_factory):
    assert fuse(project, method="learned").computed == 4
    before = stamps(project / "out" / "masks")
    assert fuse(project, method="learned").computed == 0
    assert stamps(project / "out" / "masks") == before
    copy = shutil.copytree(project, tmp_path_factory.mktemp("elsewhere") / "project")
    shutil.rmtree(project / "data")
    outcome = curate.fuse(copy / "m.parquet", copy / "out")
    assert (outcome.computed, outcome.failed) == (0, ())


def test_only_what_is_missing_or_stale_is_done(project):
    fuse(project)
    write_case(project / "data" / "001", seed=99)
    (project / "out" / "masks" / "002" / "mask.nii.gz").unlink()
    assert fuse(project).computed == 2
    fuse(project, "fresh")
    assert contents(project / "out").items() >= {
        item for item in contents(project / "fresh").items() if item[0] != COPY
    }
    assert fuse(project, method="staple").computed == 4


def test_an_upgrade_changes_no_mask_until_the_user_asks(project, monkeypatch):
    fuse(project)
    monkeypatch.setattr("curate.fusion.methods.vote.Vote.version", 99)
    monkeypatch.setattr("curate.results.planning.__version__", "9.0")
    outcome = fuse(project)
    assert outcome.computed == 0 and "earlier version of the method" in " ".join(outcome.notes)
    assert fuse(project, decide_anew=True).computed == 4


def test_masks_of_the_first_release_are_said_not_to_count_a_missing_mask_as_absent(tmp_path, monkeypatch):
    for name in ("liver_a", "liver_b", "cyst_a"):
        save(tmp_path / "data" / "1" / f"{name}.nii.gz", ball((10, 16, 4), 8 if "liver" in name else 3))
    monkeypatch.setattr("curate.results.issuing.__version__", "0.1.0")
    curate.ingest(
        tmp_path / "data", tmp_path / "m.parquet", masks="{case}/{structure}_{rater}.nii.gz", absent="cyst", jobs=1
    )
    outcome = curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote", jobs=1)
    assert "earlier version of the method" in " ".join(outcome.notes)


def test_nothing_of_a_case_that_left_lingers(project):
    curate.run(project / "data", project / "out", method="vote", pictures=False, **PATTERNS)
    shutil.rmtree(project / "data" / "003")
    fuse(project)
    assert not (project / "out" / "masks" / "003").exists()
    assert not (project / "out" / "report.html").exists()
    assert list(pd.read_parquet(project / "out" / "consensus.parquet").case) == ["000", "001", "002"]


def test_a_changed_or_corrupt_file_costs_its_case(project):
    fuse(project)
    changed = project / "data" / "001" / "rater-a.nii.gz"
    save(changed, np.roll(load(changed), 1, axis=0))
    (project / "data" / "002" / "rater-b.nii.gz").write_bytes(b"\x1f\x8b cut off")
    done = invoke("fuse", project / "m.parquet", "-o", project / "out", "--method", "vote", "--json")
    assert done.exit_code == 3
    failed = {found["case"]: found["message"] for found in json.loads(done.stdout)["failed"]}
    assert "rater-a.nii.gz" in failed["001"] and "changed" in failed["001"] and "rater-b.nii.gz" in failed["002"]
    assert list(pd.read_parquet(project / "out" / "consensus.parquet").query("stale").case) == ["001", "002"]
    assert list(pd.read_parquet(project / "out" / "findings.parquet").query("kind == 'failed'").case) == ["001", "002"]


def test_files_that_curate_did_not_write_are_kept(project):
    fuse(project)
    edited = project / "out" / "masks" / "000" / "mask.nii.gz"
    edited.write_bytes(b"corrected by hand")
    (failure,) = fuse(project, method="staple").failed
    assert "edited" in failure.message and edited.read_bytes() == b"corrected by hand"
    (project / "theirs").mkdir()
    (project / "theirs" / "run.json").write_text("mine")
    with pytest.raises(curate.ExportError, match="not written by curate"):
        fuse(project, "theirs")
    assert (project / "theirs" / "run.json").read_text() == "mine"


def test_a_manifest_that_its_user_saved_is_not_replaced(project):
    fuse(project)
    pd.read_parquet(project / "m.parquet").assign(site="north").to_parquet(project / "m.parquet")
    with pytest.raises(curate.ExportError, match="edited"):
        fuse(project)
    curate.fuse(project / "m.parquet", project / "out", method="vote")
    assert set(pd.read_parquet(project / "out" / "consensus.parquet").site) == {"north"}


def test_names_and_links_do_not_lead_out_of_the_folder(project):
    fuse(project)
    table = pd.read_parquet(project / "m.parquet")
    table["case"] = table["case"].map({"000": "../../up", "001": "Twin", "002": "twin", "003": "CON"})
    table.assign(structure="/tmp/x").to_parquet(project / "odd.parquet")
    curate.fuse(project / "odd.parquet", project / "odd", method="vote")
    paths = pd.read_parquet(project / "odd" / "consensus.parquet").mask_path
    assert len({path.lower() for path in paths}) == 4
    assert all((project / "odd" / path).resolve().parents[1] == project / "odd" / "masks" for path in paths)
    (project / "linked").mkdir()
    (project / "linked" / "masks").symlink_to(project / "data")
    before = stamps(project / "data")
    assert len(fuse(project, "linked").failed) == 4 and stamps(project / "data") == before


def test_a_second_run_into_the_folder_is_refused(project):
    fuse(project)
    with open_store(project / "out"):
        done = shell("fuse", project / "m.parquet", "-o", project / "out")
    assert done.returncode == 1 and "Another run" in done.stderr


@pytest.mark.parametrize("failing", [2, 6])
def test_a_full_disk_leaves_a_run_that_resumes(project, monkeypatch, failing):
    fuse(project, "fresh")
    publish, calls = Store.publish, iter(range(1, 99))

    def filling_up(self, job, stage, files, *others):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        publish(self, job, stage, files, *others)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Store, "publish", filling_up)
        fuse(project)
    assert not (project / "out" / "consensus.parquet").exists()
    fuse(project)
    assert contents(project / "out") == contents(project / "fresh")


def _on_a_full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_in_a_worker_stops_the_run_and_blames_no_case(project, monkeypatch, real_workers):
    fuse(project)
    before = contents(project / "out")
    monkeypatch.setattr("curate.results.job._perform", _on_a_full_disk)
    done = invoke("fuse", project / "m.parquet", "-o", project / "out", "--method", "staple", "-j", "1")
    assert done.exit_code == 1 and "disk is full" in done.stderr
    assert contents(project / "out") == before


def test_a_scheduled_command_fits_its_model_once_and_newcomers_change_no_earlier_case(project):
    nightly = {"method": "learned", "model": project / "out" / "model.npz"}
    assert "fitted" in " ".join(fuse(project, **nightly).notes)
    before = stamps(project / "out" / "masks")
    for index in range(2):
        write_case(project / "data" / f"new-{index}", seed=7 + index)
        (project / "data" / f"new-{index}" / "rater-c.nii.gz").rename(
            project / "data" / f"new-{index}" / "rater-d.nii.gz"
        )
    outcome = fuse(project, **nightly)
    assert (outcome.cases, outcome.computed, outcome.failed) == (6, 2, ())
    assert before.items() <= stamps(project / "out" / "masks").items()
    assert fuse(project, method="learned").computed == 0


def test_data_that_is_not_there_costs_no_earlier_result(project):
    fuse(project)
    before = contents(project / "out")
    (project / "data").rename(project / "unmounted")
    with pytest.raises(curate.InputError, match="mount the data"):
        curate.fuse(project / "m.parquet", project / "out", method="vote")
    assert contents(project / "out") == before


def test_a_report_stays_only_as_long_as_the_consensus_that_it_shows(project):
    curate.run(project / "data", project / "out", method="vote", pictures=False, **PATTERNS)
    fuse(project)
    assert (project / "out" / "report.html").exists()
    fuse(project, method="staple")
    assert not (project / "out" / "report.html").exists()


def test_outputs_that_have_become_inputs_are_not_replaced(project):
    fuse(project)
    curate.export(project / "m.parquet", project / "copy", format="nifti")
    before = contents(project / "copy")
    with pytest.raises(curate.UsageError, match="is an input"):
        curate.export(project / "copy" / "exported.parquet", project / "copy", format="png")
    assert contents(project / "copy") == before


def test_a_folder_of_a_newer_curate_is_refused(project):
    fuse(project)
    ledger = sqlite3.connect(project / "out" / ".curate" / "ledger.sqlite")
    ledger.execute("PRAGMA user_version = 99")
    ledger.close()
    with pytest.raises(curate.CurateError, match=r"version 99.*Upgrade"):
        fuse(project)


def _stop_run(project, out, delay, gently):
    """Start a run, and stop it `delay` seconds after its first step began."""
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    heed_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    program = f"{heed_ctrl_c}; from curate.cli import main; main()"
    line = [sys.executable, "-c", program, "run", project / "data", *FLAGS, "-j", "2", "-o", out]
    with subprocess.Popen(line, stderr=subprocess.PIPE, start_new_session=True) as process:
        process.stderr.readline()
        try:
            process.wait(delay)
        except subprocess.TimeoutExpired:
            if gently:
                os.killpg(process.pid, signal.SIGINT)  # Ctrl-C reaches the workers too.
            else:
                process.kill()  # The workers have to notice by themselves.
        try:
            process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            pytest.fail("The run, or one of its workers, did not stop.")


def test_runs_killed_at_random_moments_resume_to_the_same_result(project, real_workers):
    """Set CURATE_KILLS for a longer trial."""
    start = time.perf_counter()
    curate.run(project / "data", project / "fresh", **PATTERNS)
    duration, fresh = time.perf_counter() - start, contents(project / "fresh")
    for trial, share in enumerate(np.random.default_rng(0).uniform(0, 1, int(os.environ.get("CURATE_KILLS", 2)))):
        out = project / f"killed-{trial}"
        for haste in (1, 2, 4, 16, 1000):
            _stop_run(project, out, share * duration / haste, gently=trial % 3 == 1)
            if contents(out) != fresh:
                break
            shutil.rmtree(out)
        else:
            pytest.fail("Every run had finished before it was stopped.")
        assert contents(out).items() <= fresh.items() | _interim(out)
        assert not curate.run(project / "data", out, **PATTERNS).failed
        assert contents(out) == fresh


def _interim(out):
    """What `fuse` writes whole, and `audit` then completes."""
    return {item for item in contents(out).items() if item[0] in ("findings.parquet", "run.json", COPY)}


def test_a_new_structure_renumbers_no_issued_mask(tmp_path):
    def night(case, structures):
        for (place, name), rater in itertools.product(enumerate(structures), "ab"):
            save(tmp_path / "data" / case / f"{name}_{rater}.nii.gz", ball((6 + 11 * place, 16, 4), 4))
        curate.ingest(tmp_path / "data", tmp_path / "m.parquet", masks="{case}/{structure}_{rater}.nii.gz", jobs=1)
        return curate.fuse(tmp_path / "m.parquet", tmp_path / "out", method="vote", priority="liver", jobs=1)

    night("1", ["liver", "spleen"])
    issued = stamps(tmp_path / "out" / "masks")
    assert night("2", ["liver", "spleen", "kidney"]).computed == night("3", ["liver", "aorta"]).computed == 1
    assert issued.items() <= stamps(tmp_path / "out" / "masks").items()
    values = [load(tmp_path / f"out/masks/{case}/labels.nii.gz")[[6, 17, 28], 16, 4].tolist() for case in "123"]
    assert values == [[1, 2, 0], [1, 2, 3], [1, 4, 0]]


def test_an_edited_table_is_kept_and_stops_no_run(project):
    table = project / "out" / "csv" / "cases.csv"
    for number, method in enumerate(("vote", "vote", "staple")):
        outcome = curate.run(project / "data", project / "out", method=method, pictures=False, jobs=1, **PATTERNS)
        assert any("cases-edited" in note for note in outcome.notes) == (number > 0)
        assert len(pd.read_csv(table)) == 4
        table.write_text(f"notes {number}")
    assert [table.with_stem(f"cases-edited-{number}").read_text() for number in (1, 2)] == ["notes 0", "notes 1"]


@pytest.mark.parametrize("folder", ["data", "data/001"])
def test_results_are_not_written_among_the_data(project, folder):
    before = sorted((project / "data").rglob("*"))
    with pytest.raises(curate.UsageError, match="holds data"):
        fuse(project, folder)
    assert sorted((project / "data").rglob("*")) == before
