import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import curate
from curate.execution.options import ExecutionOptions
from curate.execution.resources import memory_limits
from curate.execution.workers import CRASHED, workers
from curate.tasks import Failure
from tests.cohorts import PATTERNS, contents, invoke, write_case, write_cohort
from tests.execution.tasks import cores, endless, fragile, process_id


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_task_that_kills_its_worker_costs_only_itself(jobs):
    with workers(ExecutionOptions(jobs)) as run:
        outcomes = list(run(fragile, range(60), "Squaring"))
    assert outcomes[3] == outcomes[40] == CRASHED
    assert outcomes[5] == Failure("five is bad") and "memory" in outcomes[6].message
    assert all(outcomes[number] == number**2 for number in set(range(60)) - {3, 5, 6, 40})


def test_a_task_that_never_ends_costs_only_itself():
    with workers(ExecutionOptions(1, time_limit=0.5)) as run:
        first, second, third = run(endless, [1, 2, 3], "Summing")
    assert (first, third) == (1, 3) and "longer than 0.5 seconds" in second.message


def test_workers_serve_the_next_call_unless_theirs_ended_in_an_error():
    def worker():
        with workers(ExecutionOptions(1)) as run:
            return next(run(process_id, [0], "Asking"))

    first = worker()
    assert worker() == first != os.getpid()
    with pytest.raises(KeyboardInterrupt), workers(ExecutionOptions(1)) as run:
        list(run(process_id, [0], "Asking"))
        raise KeyboardInterrupt
    assert worker() != first


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")
def test_the_command_line_forks_its_workers_and_has_no_thread_when_it_does(tmp_path):
    curate.ingest(write_cohort(tmp_path / "data", 1), tmp_path / "m.parquet", jobs=1, **PATTERNS)
    count_threads = "os.register_at_fork(before=lambda: print(len(os.listdir('/proc/self/task')), flush=True))"
    program = f"import os; {count_threads}; from curate.cli import main; main()"
    line = [sys.executable, "-c", program, "fuse", "m.parquet", "-o", "out", "--method", "vote", "-j", "1"]
    assert subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stdout == "1\n"


def test_a_worker_of_another_pool_does_the_tasks_itself(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    with workers(ExecutionOptions(2)) as run:
        assert list(run(fragile, [2, 5], "Squaring")) == [4, Failure("five is bad")]


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/a", "memory/memory.limit_in_bytes")],
)
def test_a_memory_limit_is_found_at_any_level(tmp_path, membership, file):
    texts = {"proc/self/cgroup": f"3:cpu:/b\n{membership}\n", f"sys/fs/cgroup/{file}": "5000\n"}
    for name, text in (texts | {"sys/fs/cgroup/slurm/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(memory_limits(tmp_path)) == [5000]


@pytest.mark.parametrize("threaded", [False, True], ids=["script", "like a notebook"])
def test_a_script_needs_no_main_guard(tmp_path, threaded):
    write_cohort(tmp_path / "data", 2)
    (tmp_path / "script.py").write_text(
        "import threading, time, curate\n"
        f"if {threaded}: threading.Thread(target=time.sleep, args=(99,), daemon=True).start()\n"
        f"curate.ingest('data', 'm.parquet', jobs=2, **{PATTERNS})\n"
        "print(curate.fuse('m.parquet', 'out', method='vote', jobs=2).computed)\n"
    )
    done = subprocess.run(
        [sys.executable, "-Wd", "script.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.stdout, done.stderr) == ("2\n", "")


def test_a_lone_case_gives_the_same_results_when_threads_share_its_structures(tmp_path):
    data = write_cohort(tmp_path / "data", 1, values=(1, 2))
    write_case(tmp_path / "other", seed=7, values=(1, 2))
    (tmp_path / "other" / "rater-a.nii.gz").rename(data / "000" / "gold.nii.gz")
    (tmp_path / "other" / "rater-b.nii.gz").rename(data / "000" / "trainee.nii.gz")
    scored = {"references": "{case}/gold.nii.gz", "candidates": "{case}/trainee.nii.gz"}
    for jobs in (1, 2):
        with workers(ExecutionOptions(jobs)) as run:
            assert list(run(cores, [0], "Asking")) == [jobs]
        outcome = curate.run(data, tmp_path / f"jobs-{jobs}", jobs=jobs, probabilities=True, **PATTERNS, **scored)
        assert outcome.computed == 1 and not outcome.failed
    assert contents(tmp_path / "jobs-1") == contents(tmp_path / "jobs-2")


def test_one_job_two_jobs_and_dask_with_a_dying_worker_agree(tmp_path):
    distributed = pytest.importorskip("distributed")
    data = write_cohort(tmp_path / "data", 4, values=(1, 2))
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
            deadline = time.monotonic() + 300
            while not (tmp_path / "dask" / "model.npz").exists() and time.monotonic() < deadline:
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            killed.append(not (tmp_path / "dask" / "report.html").exists())

        threading.Thread(target=kill_in_mid_run, daemon=True).start()
        outcome = curate.run(data, tmp_path / "dask", scheduler=client, **PATTERNS)
        by_address = invoke("check", tmp_path / "dask" / "manifest.parquet", "--scheduler", cluster.scheduler_address)
        client.wait_for_workers(2)
        client.run(exec, "import curate.results.job; curate.results.job.__version__ = '0.0.1'")
        with pytest.raises(curate.CurateError, match="Install the same"):
            curate.run(data, tmp_path / "dask", scheduler=client, **PATTERNS)
    assert killed == [True] and not outcome.failed and by_address.exit_code == 0
    assert contents(tmp_path / "jobs-1") == contents(tmp_path / "jobs-2") == contents(tmp_path / "dask")


def test_a_lost_scheduler_is_named():
    distributed = pytest.importorskip("distributed")
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": no_dashboard}
    with distributed.LocalCluster(n_workers=0, **local) as cluster:
        client = distributed.Client(cluster, set_as_default=False)
        client.close()
        with workers(ExecutionOptions(scheduler=client)) as run, pytest.raises(curate.CurateError, match="was lost"):
            list(run(abs, [1], "Waiting"))


def test_an_address_without_a_port_is_refused_before_any_client_starts(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("distributed"), "Client", lambda *_, **__: pytest.fail("It started."))
    with pytest.raises(curate.CurateError, match="missing port"), workers(ExecutionOptions(scheduler="tcp://head")):
        pass
