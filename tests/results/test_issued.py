"""A mask changes only when its own inputs change or the user asks, and no mask is destroyed."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import curate
from curate.execution.ledger import Ledger
from curate.execution.options import ExecutionOptions
from curate.results import screened
from curate.results.job import Job, open_folder
from curate.results.options import FuseOptions
from curate.tasks import in_turn
from curate.workflows.audit import AuditOptions, audit_into
from curate.workflows.fuse import fuse_into
from tests.cohorts import FLAGS, PATTERNS, ball, contents, invoke, load, save, stamps, write_case, write_cohort

DATA, OUT = Path("data"), Path("out")


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cohort(DATA)


def night(**options):
    curate.ingest(DATA, "m.parquet", jobs=1, **PATTERNS)
    return curate.fuse("m.parquet", OUT, **{"method": "vote", "jobs": 1} | options)


def actions(outcome):
    return {change.case: change.action for change in outcome.changes}


def masks():
    return contents(OUT / "masks")


def in_history(name):
    return [path.read_bytes() for path in sorted(OUT.glob(f"history/*/{name}"))]


def remove(pattern):
    for path in list(DATA.glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_the_model_is_kept_until_the_user_decides_anew():
    night(method="learned")
    before, model = stamps(OUT / "masks"), (OUT / "model.npz").read_bytes()
    for index in range(4):
        write_case(DATA / f"new-{index}", seed=10 + index)
    outcome = night(method="learned")
    assert outcome.computed == 4 and before.items() <= stamps(OUT / "masks").items()
    assert any("fitted on 4 cases" in note and "decide_anew" in note for note in outcome.notes)
    assert night(method="learned", decide_anew=True).computed == 8
    assert in_history("model.npz") == [model] != [(OUT / "model.npz").read_bytes()]


def test_a_damaged_model_costs_nothing():
    night(method="learned")
    before = contents(OUT)
    with np.load(OUT / "model.npz") as model:
        np.savez("cut.npz", **{name: array for name, array in model.items() if name != "layer1"})
    with pytest.raises(curate.InputError, match="Nothing was changed"):
        night(method="learned", model="cut.npz")
    assert contents(OUT) == before
    (OUT / "model.npz").write_bytes(b"damaged")
    assert night(method="learned").computed == 0 and before.items() <= contents(OUT).items()

    write_case(DATA / "new", seed=9)
    (OUT / "model.npz").unlink()
    shutil.rmtree(OUT / ".curate")
    with pytest.raises(curate.InputError, match=r"model\.npz.*missing or damaged"):
        night(method="learned")


def test_a_failing_case_keeps_its_mask_as_stale_and_is_not_exported():
    night()
    curate.export(OUT / "consensus.parquet", "set", format="nrrd", jobs=1)
    before, file = stamps(OUT / "masks"), DATA / "001" / "rater-a.nii.gz"
    sound = file.read_bytes()
    file.write_bytes(sound[:50])
    assert actions(night()) == {"001": "stale"} and stamps(OUT / "masks") == before
    assert list(pd.read_parquet(OUT / "consensus.parquet").query("stale").case) == ["001"]
    exported = curate.export(OUT / "consensus.parquet", "set", format="nrrd", jobs=1)
    assert list(pd.read_parquet("set/exported.parquet").case) == ["000", "002", "003"]
    assert any("stale: 001" in note for note in exported.notes) and list(Path("set").glob("history/*/001/*.nrrd"))
    assert any("history" in note and "001/mask.nrrd" in note for note in exported.notes)
    file.write_bytes(sound)
    outcome = night()
    assert (actions(outcome), outcome.computed) == ({"001": "restored"}, 0) and stamps(OUT / "masks") == before


def test_replaced_and_withdrawn_masks_stay_in_the_history_until_it_is_pruned():
    night()
    earlier = {case: (OUT / "masks" / case / "mask.nii.gz").read_bytes() for case in ("001", "002")}
    shutil.copy(DATA / "003" / "rater-b.nii.gz", DATA / "001")
    remove("002")
    outcome = night()
    assert {change.case: change.reason for change in outcome.changes} == {
        "001": "the mask of rater b changed",
        "002": "it is no longer in the cohort",
    }
    assert all(word in " ".join(outcome.notes) for word in ("(001)", "(002)", "history"))
    assert all(in_history(f"masks/{case}/mask.nii.gz") == [content] for case, content in earlier.items())

    current = masks()
    (note := next(OUT.glob("history/*/masks/001")) / "mine.txt").write_text("cited in the paper")
    curate.prune(OUT, older_than=1)
    curate.prune(OUT, dry_run=True)
    assert in_history("masks/002/mask.nii.gz")
    assert invoke("prune", OUT).exit_code == 0
    assert [path for path in OUT.glob("history/**/*") if path.is_file()] == [note] and masks() == current
    with pytest.raises(curate.UsageError, match="no output folder"):
        curate.prune(DATA)


def test_pruning_makes_room_on_a_full_disk(monkeypatch):
    night()
    remove("002")
    night()
    enter = Ledger.enter

    def enter_if_there_is_room(*arguments, **options):
        if in_history("masks/002/mask.nii.gz"):
            raise OSError(errno.ENOSPC, "No space left on device")
        enter(*arguments, **options)

    monkeypatch.setattr(Ledger, "enter", enter_if_there_is_room)
    curate.prune(OUT)
    assert not (OUT / "history").exists() and "history" not in (OUT / "ledger.jsonl").read_text()


@pytest.mark.parametrize(
    ("gone", "words"),
    [
        ("00[012]", "3 of 4 cases"),
        ("*/rater-c.nii.gz", "All masks by c"),
        ("*/image.nii.gz", "All images"),
        ("00[012]/image.nii.gz", "Most cases have lost"),
        ("00[012]/rater-c.nii.gz", "Most cases have lost"),
    ],
)
def test_a_run_that_misses_much_of_its_data_changes_nothing_unless_forced(gone, words):
    run = {"method": "vote", "pictures": False, "jobs": 1}
    curate.run(DATA, OUT, **run, **PATTERNS)
    before = contents(OUT)
    remove(gone)
    assert any(words in note for note in curate.run(DATA, OUT, dry_run=True, **run).notes)
    with pytest.raises(curate.InputError, match=words):
        curate.run(DATA, OUT, **run)
    assert contents(OUT) == before
    assert not curate.run(DATA, OUT, force=True, **run).failed
    assert {before[name] for name in before if name.startswith("masks/")} <= set(contents(OUT).values())


def test_a_rater_who_is_made_the_reference_is_not_gone():
    night()
    table = curate.read_manifest("m.parquet").to_pandas()
    table.loc[table.rater == "c", "role"] = "reference"
    assert curate.fuse(table, OUT, method="vote", jobs=1).computed == 4


def test_an_option_that_fails_most_cases_changes_nothing():
    night()
    curate.export(OUT / "consensus.parquet", "set", jobs=1)
    before = contents(OUT), contents(Path("set"))
    with pytest.raises(curate.InputError, match="Nothing was changed"):
        night(format="drishti")
    with pytest.raises(curate.InputError, match="Nothing was changed"):
        curate.export(OUT / "consensus.parquet", "set", format="drishti", jobs=1)
    assert (contents(OUT), contents(Path("set"))) == before


def test_a_dry_run_says_what_the_run_then_does():
    assert set(actions(night(dry_run=True, method="learned")).values()) == {"added"} and not OUT.exists()
    night()
    write_case(DATA / "000", seed=20)
    write_case(DATA / "new", seed=21)
    (DATA / "001" / "rater-a.nii.gz").write_bytes(b"")
    (DATA / "002").rename(DATA / "two")
    remove("003")
    before = stamps(OUT)
    done = invoke("run", DATA, "-o", OUT, *FLAGS, "--method", "vote", "--dry-run", "--json", "-j", "1")
    assert stamps(OUT) == before and "Would withdraw 1 case (003): it is no longer in the cohort" in done.stderr
    expected = {"000": "changed", "001": "stale", "two": "renamed", "003": "withdrawn", "new": "added"}
    assert {change["case"]: change["action"] for change in json.loads(done.stdout)["changes"]} == expected
    assert actions(night()) == expected


def test_names_of_cases_do_not_matter():
    night(method="learned", probabilities=True)
    before = {case: contents(OUT / "masks" / case) for case in ("000", "001", "002", "003")}
    names = {"001": "z", "000": "001", "002": "b b", "003": "a"}
    for old, new in names.items():
        (DATA / old).rename(DATA / new)
    assert night(method="learned", probabilities=True).computed == 0
    curate.fuse("m.parquet", "fresh", jobs=1)
    for folder in (OUT, Path("fresh")):
        paths = pd.read_parquet(folder / "consensus.parquet").set_index("case").mask_path
        assert all(contents((folder / paths[new]).parent) == before[old] for old, new in names.items())
    assert all((OUT / path).exists() for path in pd.read_parquet(OUT / "consensus.parquet").probability_path)


def test_a_newcomer_whose_name_resembles_another_moves_no_mask():
    (DATA / "000").rename(DATA / "a b")
    night()
    before = stamps(OUT / "masks")
    write_case(DATA / "A_b", seed=9)
    assert night().computed == 1 and before.items() < stamps(OUT / "masks").items()


def test_a_manifest_without_hashes_still_tells_its_cases_apart():
    night()
    table = curate.read_manifest("m.parquet").to_pandas().drop(columns=["mask_hash", "image_hash"])
    assert curate.fuse(table, OUT, method="vote", jobs=1).computed == 0
    for path in DATA.glob("001/rater-*"):
        save(path, np.roll(load(path), 2, axis=0))
    assert actions(curate.fuse(table, OUT, method="vote", jobs=1)) == {"001": "changed"}


@pytest.mark.parametrize("damage", ["overwritten", "garbled", "cut off", "deleted", "deleted with its copy"])
def test_the_ledger_is_rebuilt_from_the_folder(damage):
    night(method="learned")
    before, ledger = stamps(OUT / "masks"), OUT / ".curate" / "ledger.sqlite"
    if damage.startswith("deleted"):
        shutil.rmtree(ledger.parent)
    elif damage == "garbled":
        # The pages still fit together, so SQLite's own check passes.
        ledger.write_bytes(ledger.read_bytes().replace(b'"folder"', b"\xff" * 8))
    else:
        ledger.write_bytes(b"damaged" * 999 if damage == "overwritten" else ledger.read_bytes()[:9000])
    if damage == "deleted with its copy":
        (OUT / "ledger.jsonl").unlink()
    objects = pd.read_parquet(OUT / "objects.parquet")
    write_case(DATA / "new", seed=9)
    assert night(method="learned").computed == 1 and before.items() < stamps(OUT / "masks").items()
    assert len(objects) and pd.read_parquet(OUT / "objects.parquet").query("case != 'new'").equals(objects)
    assert (night().computed, len(in_history("masks/*/mask.nii.gz")) > 0) == (5, True)


def test_the_options_come_back_from_the_folder():
    night(method="staple", priority="mask", seed=3, keep_gaps=True, probabilities=True)
    with open_folder(OUT) as store:
        options = FuseOptions.from_choices(store.ledger.kept("options")["fuse"])
    assert curate.workflows.fuse.fuse(Path("m.parquet"), OUT, options, ExecutionOptions(1)).computed == 0


def test_a_run_screens_each_case_once(monkeypatch):
    screen, calls = screened.screen, []
    monkeypatch.setattr(screened, "screen", lambda case, rules: calls.append(case.name) or screen(case, rules))
    curate.ingest(DATA, "m.parquet", jobs=1, **PATTERNS)
    cases = curate.read_manifest("m.parquet").cases()[:2]
    with open_folder(OUT) as store:
        fuse_into(Job(store, in_turn), cases, FuseOptions())
        audit_into(Job(store, in_turn), cases, AuditOptions(pictures=False))
    assert calls == ["000", "001"]


def test_a_rater_keeps_a_pseudonym_and_the_lead_keeps_a_report_with_names():
    def audit(**options):
        curate.run(DATA, OUT, method="vote", pictures=False, jobs=1, force=True, **PATTERNS, **options)
        return json.loads((OUT / "pseudonyms.json").read_text())

    def rename(old, new):
        for path in DATA.glob(f"*/rater-{old}.nii.gz"):
            path.rename(path.with_name(f"rater-{new}.nii.gz"))

    rename("a", "Qwerty")
    key = audit(pseudonyms=True)
    assert "Qwerty" in (OUT / "report-named.html").read_text() and "Qwerty" not in (OUT / "report.html").read_text()
    rename("b", "Asdf")
    assert audit() == key
    (OUT / "pseudonyms.json").unlink()
    later = audit(pseudonyms=True)
    assert later == key | {"Asdf": "R4"}


def test_a_link_to_itself_that_names_no_format_fails_no_case():
    (DATA / "001" / "loop").symlink_to("loop")
    outcome = curate.ingest(DATA, "m.parquet", jobs=1)
    assert not outcome.failed and any("001/loop" in note for note in outcome.notes)


def test_a_dry_run_does_not_write_its_question(tmp_path):
    for case in "123":
        for rater, centre in (("a", (8, 8, 3)), ("b", (27, 24, 4))):
            save(tmp_path / "apart" / case / f"rater-{rater}.nii.gz", ball(centre, 4 + int(case) / 2))
    with pytest.raises(curate.UsageError, match="do not overlap"):
        curate.run(tmp_path / "apart", tmp_path / "new", masks=PATTERNS["masks"], dry_run=True, jobs=1)
    assert not (tmp_path / "new").exists()
