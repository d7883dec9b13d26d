import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import curate
from curate.batch.workers import CRASHED, workers
from curate.errors import InputError
from curate.tasks import Failure
from tests.cohorts import PATTERNS, contents, shell, write_cohort


def fragile(number):
    if number in (3, 40):
        os.kill(os.getpid(), signal.SIGKILL)
    if number == 5:
        raise InputError("five is bad")
    if number == 6:
        raise MemoryError
    return number * number


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_task_that_kills_its_worker_costs_only_itself(jobs):
    with workers(jobs, None) as run:
        outcomes = list(run(fragile, range(60), "Squaring"))
    assert outcomes[3] == outcomes[40] == CRASHED
    assert outcomes[5] == Failure("five is bad") and "memory" in outcomes[6].message
    assert all(outcomes[number] == number**2 for number in set(range(60)) - {3, 5, 6, 40})


@pytest.mark.parametrize("threaded", [False, True], ids=["script", "like a notebook"])
def test_a_script_needs_no_main_guard(tmp_path, threaded):
    write_cohort(tmp_path / "data", 2)
    (tmp_path / "script.py").write_text(
        "import threading, time, curate\n"
        f"if {threaded}: threading.Thread(target=time.sleep, args=(99,), daemon=True).start()\n"
        f"curate.ingest('data', 'm.parquet', jobs=2, **{PATTERNS})\n"
        "print(curate.fuse('m.parquet', 'out', method='vote', jobs=2).computed)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("2\n", "")


def test_one_job_two_jobs_and_dask_with_a_dying_worker_agree(tmp_path):
    distributed = pytest.importorskip("distributed")
    data = write_cohort(tmp_path / "data", 12, values=(1, 2))
    for jobs in (1, 2):
        curate.run(data, tmp_path / f"jobs-{jobs}", jobs=jobs, **PATTERNS)
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": no_dashboard}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, worker_dashboard_address=None, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim, killed = min(client.run(os.getpid).values()), []

        def kill_in_mid_run():
            while not (tmp_path / "dask" / "model.npz").exists():
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            killed.append(not (tmp_path / "dask" / "report.html").exists())

        threading.Thread(target=kill_in_mid_run, daemon=True).start()
        outcome = curate.run(data, tmp_path / "dask", scheduler=client, **PATTERNS)
        by_address = shell("check", tmp_path / "dask" / "manifest.parquet", "--scheduler", cluster.scheduler_address)
    assert killed == [True] and not outcome.failed and by_address.returncode == 0
    assert contents(tmp_path / "jobs-1") == contents(tmp_path / "jobs-2") == contents(tmp_path / "dask")
