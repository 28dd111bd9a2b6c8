import _thread
import os
import subprocess
import sys
import threading
import time

import pytest

from fastq.runtime import threads
from tests.results.common import CHILD_ENV


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 16),
        ({"OMP_NUM_THREADS": "3"}, 3),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "64"}, 16),
        ({"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "5"}, 5),
        ({"SLURM_CPUS_PER_TASK": "6"}, 6),
        ({"OMP_NUM_THREADS": "", "SLURM_CPUS_PER_TASK": "6"}, 6),
        ({"OMP_NUM_THREADS": "0"}, 16),
        ({"OMP_NUM_THREADS": "many"}, 16),
    ],
)
def test_the_usual_variables_limit_the_default_and_not_an_argument(monkeypatch, environment, expected):
    monkeypatch.setattr(threads, "usable_cores", lambda: 16)
    monkeypatch.setattr(threads, "_ALLOWED", threads.allowed_threads(environment))
    assert threads.thread_count(None) == expected
    assert threads.thread_count(7) == 7


def test_a_variable_that_a_library_sets_later_does_not_count(monkeypatch):
    before = threads.thread_count(None)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_count(None) == before


def test_ctrl_c_is_heard_where_it_cannot_end_a_wait_for_a_lock():
    """So it is on Windows, and so it is everywhere with `interrupt_main`, which sends no signal."""
    release = threading.Event()
    ended = []

    def long_call():
        time.sleep(0.05)
        _thread.interrupt_main()
        ended.append(release.wait(20))

    with pytest.raises(KeyboardInterrupt):
        threads.interruptibly(long_call)
    assert not ended
    release.set()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_a_forked_child_that_is_pinned_to_a_core_uses_one_thread():
    script = """
import os
from fastq.runtime.threads import thread_count
thread_count(None)
if os.fork() == 0:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(thread_count(None))
else:
    os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], env=CHILD_ENV, text=True).split() == ["1"]
