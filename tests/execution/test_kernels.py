import os
import subprocess
import sys
from contextlib import ExitStack

PROGRAM = """
import sys
from curate.kernels import kernel

@kernel()
def twice(x):
    return 2 * x

print(flush=True)
sys.stdin.read()
print(twice(21), len(twice.stats.cache_misses))
"""


def run_together(folder, processes, **variables):
    """Each process's result, and whether it had to compile."""
    (folder / "program.py").write_text(PROGRAM)
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    line = [sys.executable, folder / "program.py"]
    with ExitStack() as stack:
        started = [stack.enter_context(subprocess.Popen(line, env=environment, **pipes)) for _ in range(processes)]
        for process in started:
            process.stdout.readline()
        for process in started:
            process.stdin.close()
        return sorted(process.stdout.read().strip() for process in started if process.wait() == 0)


def test_of_processes_that_need_a_kernel_at_once_only_one_compiles_it(tmp_path):
    assert run_together(tmp_path, 2) == ["42 0", "42 1"]


def test_kernels_work_where_no_cache_can_be_written(tmp_path):
    # A file in the folder's place stops root as well, which permissions would not.
    (blocked := tmp_path / "__pycache__").touch()
    assert run_together(tmp_path, 1, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["42 1"]
