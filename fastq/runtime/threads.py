"""Running kernels on several threads.

Kernels release the GIL, so plain threads run them in parallel. Numba's `prange` is avoided: after it, a forked child
dies under OpenMP, and two calling threads abort the process under its own work queue.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache
from threading import Thread
from typing import TypeVar

from fastq.runtime.checks import whole_number

Task = TypeVar("Task")
Result = TypeVar("Result")
MAX_THREADS = 1024
WAKE_SECONDS = 0.1
THREAD_VARIABLES = "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"  # the first that is set counts


def allowed_threads(environment: Mapping[str, str]) -> int:
    for name in THREAD_VARIABLES:
        value = environment.get(name, "").partition(",")[0].strip()  # OpenMP's may list a number for each level
        if value.isdecimal() and int(value):
            return min(int(value), MAX_THREADS)
    return MAX_THREADS


# At import, as Numba and OpenMP do. Dask sets OMP_NUM_THREADS=1 in the process that starts its workers.
_ALLOWED = allowed_threads(os.environ)


def thread_count(threads: int | None) -> int:
    """The number of threads to use: as asked, or one for each usable core, up to what the environment allows."""
    if threads is not None:
        return whole_number("threads", threads, 1, MAX_THREADS)
    return min(usable_cores(), _ALLOWED)


@cache
def usable_cores() -> int:
    """Those that the process may run on, or fewer under a container's quota."""
    from loky import cpu_count

    return cpu_count()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, "fastq")  # threads start only as they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads
    os.register_at_fork(after_in_child=usable_cores.cache_clear)  # and may be given cores of its own


def wait_for(futures: Collection[Future[Result]], until: str = ALL_COMPLETED) -> set[Future[Result]]:
    """Those that are done. It wakes now and then, since on Windows Ctrl-C does not end a wait for a lock."""
    while True:
        done, pending = wait(futures, WAKE_SECONDS, until)
        if not pending or (done and until == FIRST_COMPLETED):
            return done


def run_all(work: Callable[[Task], object], tasks: Iterable[Task], threads: int) -> None:
    """Call `work` on every task, on `threads` threads, the calling one among them.

    An exception, Ctrl-C included, drops the tasks that have not begun and is raised once the running ones end.
    """
    waiting = list(tasks)[::-1]

    def take_tasks() -> None:
        try:
            while True:
                try:
                    task = waiting.pop()
                except IndexError:
                    return
                work(task)
        finally:
            waiting.clear()

    helpers = [_pool().submit(take_tasks) for _ in range(min(threads, len(waiting)) - 1)]
    try:
        take_tasks()
    finally:
        if started := [helper for helper in helpers if not helper.cancel()]:
            wait_for(started)
    for helper in started:
        helper.result()


def interruptibly(call: Callable[[], Result], is_long: bool = True) -> Result:
    """The result of a call that cannot be sliced. Ctrl-C returns at once, and leaves the call to end alone."""
    if not is_long:
        return call()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    wait_for([outcome])
    return outcome.result()
