"""Random histories of one output folder. Set CURATE_HISTORIES for a longer trial."""

import os
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest

import curate
from curate.execution.ledger import Ledger
from tests.cohorts import PATTERNS, contents, load, save, write_case

DATA, OUT, KILLED = Path("data"), Path("out"), Path("killed")
OPTIONS = [{}, {"method": "vote"}, {"method": "staple"}, {"format": "nrrd"}, {"probabilities": True}]
NIGHTS = 25


class Machine:
    """Does what users and accidents do to a project, and judges each run by the bytes on disk alone."""

    def __init__(self, seed, monkeypatch):
        self.random, self.monkeypatch = random.Random(seed), monkeypatch
        self.options = {}
        self.sound = {}
        """The earlier content of each file that is broken."""
        self.removed = []
        self.ever_issued = set()
        self.mask_of = {}
        """The mask that each combination of input files and options has led to."""
        for _ in range(4):
            self.add_case()

    def cases(self):
        return sorted(path.name for path in DATA.iterdir())

    def some_case(self):
        return DATA / self.random.choice(self.cases())

    def some_mask(self):
        return self.random.choice(sorted(DATA.glob("*/rater-*")))

    def new_name(self):
        return DATA / f"{self.random.getrandbits(32):08x}"

    def is_broken(self, case):
        return any(path.parent == case for path in self.sound)

    def add_case(self):
        write_case(self.new_name(), self.random.getrandbits(32))

    def change_case(self):
        if not self.is_broken(case := self.some_case()):
            write_case(case, self.random.getrandbits(32))

    def rename_case(self):
        if not self.is_broken(case := self.some_case()):
            case.rename(self.new_name())

    def cut_file(self):
        path = self.some_mask()
        path.write_bytes(self.sound.setdefault(path, path.read_bytes())[:60])

    def add_stray_voxel(self):
        if (path := self.some_mask()) not in self.sound:
            self.sound[path], voxels = path.read_bytes(), load(path).copy()
            voxels[0, 0, 0] = 2
            save(path, voxels)

    def remove(self):
        case = self.some_case()
        if len(self.cases()) > 2 and not self.is_broken(case):
            target = self.random.choice([case, case / "rater-c.nii.gz", case / "image.nii.gz"])
            if target.exists():
                self.removed.append((target.rename(f"removed-{self.random.getrandbits(32)}"), target))

    def restore(self):
        while self.sound:
            path, content = self.sound.popitem()
            path.write_bytes(content)
        while self.removed:
            moved, target = self.removed.pop()
            if target.parent.exists() and not target.exists():
                moved.rename(target)

    def change_options(self):
        self.options = self.random.choice(OPTIONS)

    def lose_ledger(self):
        shutil.rmtree(OUT / ".curate", ignore_errors=True)

    def kill(self):
        """Leave the folder as it was just before one of a run's changes to it, which is what kill -9 does."""
        remaining = [self.random.randrange(40)]

        def counting(function):
            def counted(*arguments, **options):
                remaining[0] -= 1
                if remaining[0] == -1:
                    # Workers may be writing in the staging folder, so some of its files can vanish meanwhile.
                    shutil.copytree(OUT, KILLED, copy_function=_copy_if_there)
                return function(*arguments, **options)

            return counted

        with self.monkeypatch.context() as patch:
            for owner, name in ((Path, "replace"), (Path, "unlink"), (Ledger, "enter"), (Ledger, "_apply")):
                patch.setattr(owner, name, counting(getattr(owner, name)))
            self.run(force=True)
        if KILLED.exists():
            shutil.rmtree(OUT)
            KILLED.rename(OUT)
        self.check_that_nothing_is_lost()

    def run(self, force):
        return curate.run(DATA, OUT, jobs=1, force=force, **PATTERNS, **self.options)

    def check_that_nothing_is_lost(self):
        now = contents(OUT)
        assert self.ever_issued <= set(now.values())
        self.ever_issued |= {digest for name, digest in now.items() if name.startswith(("masks/", "probabilities/"))}

    def run_and_judge(self, was_killed):
        before = contents(OUT)
        try:
            outcome = self.run(force=False)
        except curate.InputError as error:
            assert "Nothing was changed" in str(error)
            # A run first completes the moves that a killed one had begun.
            assert was_killed or contents(OUT) == before
            outcome = self.run(force=True)
        self.check_that_nothing_is_lost()

        broken = {case for case in self.cases() if self.is_broken(DATA / case)}
        assert {finding.case for finding in outcome.failed} == broken
        table = pd.read_parquet(OUT / "consensus.parquet")
        assert set(table.case[~table.stale.astype(bool)]) == set(self.cases()) - broken
        assert {path.name for path in OUT.glob("masks/*")} == set(table.case)
        for case in self.cases():
            mask = contents(OUT / "masks" / case)
            if case not in broken:
                inputs = (str(sorted(contents(DATA / case).items())), str(self.options))
                assert self.mask_of.setdefault(inputs, mask) == mask
            elif not was_killed:
                folder = f"masks/{case}/"
                assert mask == {name.removeprefix(folder): before[name] for name in before if name.startswith(folder)}


def _copy_if_there(source, target):
    try:
        shutil.copy2(source, target)
    except FileNotFoundError:
        assert "staging" in source


@pytest.mark.parametrize("seed", range(int(os.environ.get("CURATE_HISTORIES", 1))))
def test_no_mask_is_lost_and_none_changes_while_its_inputs_stay(seed, tmp_path, monkeypatch, real_workers):
    monkeypatch.chdir(tmp_path)
    # The audit writes no mask, and would take most of the time.
    monkeypatch.setattr("curate.workflows.run.audit_into", lambda *_: curate.Outcome(OUT, 0))
    machine = Machine(seed, monkeypatch)
    machine.run_and_judge(was_killed=False)
    names = "add_case change_case rename_case cut_file add_stray_voxel remove restore change_options lose_ledger"
    events = []
    for _ in range(NIGHTS):
        for _ in range(2):
            events = events or machine.random.sample(names.split(), len(names.split()))
            getattr(machine, events.pop())()
        was_killed = machine.random.random() < 0.5
        if was_killed:
            machine.kill()
            getattr(machine, machine.random.choice(names.split()))()
        machine.run_and_judge(was_killed)
