import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from curate.execution.options import ExecutionOptions
from curate.reviewing import commands
from curate.workflows.review import FusedFolder, open_app
from tests.cohorts import ball, load, save, write_cohort
from tests.report.conftest import browser  # noqa: F401
from tests.reviewing.project import RATERS, run


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    """Three cases with two structures and two channels. In 001 one rater's mask is shifted, in 002 one has an extra
    object, and the case 003 cannot be read.
    """
    folder = tmp_path_factory.mktemp("review")
    data = write_cohort(folder / "data", 4, values=(1, 2))
    for case in data.iterdir():
        for letter, name in zip("abc", RATERS):
            (case / f"rater-{letter}.nii.gz").rename(case / f"rater-{name}.nii.gz")
        image = load((case / "image.nii.gz").rename(case / "image-ct.nii.gz"))
        save(case / "image-inverse.nii.gz", 200 - image)
    shifted, extra = data / "001/rater-second_reader.nii.gz", data / "002/rater-third_reader.nii.gz"
    save(shifted, np.roll(load(shifted), 9, axis=1))
    save(extra, np.where(ball((30, 5, 2), 3), 1, load(extra)).astype(np.uint8))
    (data / "003/rater-third_reader.nii.gz").write_bytes(b"cut off")
    run(folder)
    return folder


@pytest.fixture
def project(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "project")


@pytest.fixture
def start(project, monkeypatch):
    """Starts the app, or starts it again, and returns its link. It starts no process unless a test asks for that."""
    monkeypatch.setattr(commands, "QUIET_SECONDS", 600)
    with ExitStack() as running:

        def start():
            running.close()
            return running.enter_context(open_app(FusedFolder.open(project / "out", None), 0, ExecutionOptions(jobs=1)))

        yield start
