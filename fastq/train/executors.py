"""Pieces of jobs on any `concurrent.futures.Executor`.

That interface says nothing of workers, and cannot send them anything once and for all. So a task names its jobs by a
key, a worker that does not have them answers at once, and only then are they sent. Each answer also says who gave it,
and a few more tasks are kept in flight than there are known workers, so that every idle one is soon found.
"""

import io
import os
import pickle
import socket
import sys
import threading
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future
from contextlib import ExitStack
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from fastq.compiler.devices import find_device
from fastq.runtime.threads import wait_for
from fastq.runtime.version import __version__
from fastq.train.descriptions import BUILT_IN, classes_in, module_of
from fastq.train.identities import is_loose_module
from fastq.train.job import Job
from fastq.train.pieces import Piece, advanced, length_of

_OWN: dict[str, Sequence[Job]] = {}  # the jobs that this process is handing out, which its own threads need not be sent
_HELD: dict[str, Sequence[Job]] = {}  # in a worker: the latest jobs, whose models then stay packed for sampling
_LOCK = threading.Lock()


class Order(NamedTuple):
    """What all the tasks of one call share."""

    key: str
    version: str
    device: str
    threads: int


def run_pieces(
    executor: Executor,
    jobs: Sequence[Job],
    pieces: Sequence[Piece],
    seconds: Callable[[], float | None],
    device: str,
    threads: int,
) -> Generator[Piece, None, None]:
    """Yields a piece after each of its stages, until all have ended. Closing it cancels what is pending."""
    order = Order(uuid.uuid4().hex, __version__, device, threads)
    parcel = cache(lambda: _parcel(jobs))
    waiting = list(pieces)[::-1]
    workers = set[str]()
    running: dict[Future, Piece] = {}

    def submit(piece: Piece, parcel: bytes | None) -> None:
        running[executor.submit(train_piece, order, piece, seconds(), parcel)] = piece

    try:
        _OWN[order.key] = jobs
        while waiting or running:
            while waiting and len(running) < 2 * len(workers) + 2:
                submit(waiting.pop(), None)
            for future in wait_for(running, FIRST_COMPLETED):
                sent = running.pop(future)
                (worker, piece) = future.result()
                workers.add(worker)
                if piece is None:
                    submit(sent, parcel())
                    continue
                if piece.done < length_of(jobs[piece.job]):
                    waiting.append(piece)
                yield piece
    finally:
        del _OWN[order.key]
        for future in running:
            future.cancel()


def train_piece(order: Order, piece: Piece, seconds: float | None, parcel: bytes | None) -> tuple[str, Piece | None]:
    """In a worker: who it is, and the piece after a stage, or None if it needs the parcel of jobs for that."""
    if order.version != __version__:
        raise RuntimeError(f"a worker has fastq {__version__} and its caller {order.version}; install the same on both")
    worker = f"{socket.gethostname()} {os.getpid()} {threading.get_ident()}"
    with _LOCK:
        if parcel is not None and order.key not in _HELD:
            _HELD.clear()
            _HELD[order.key] = cloudpickle.loads(parcel)
        jobs = _OWN.get(order.key) or _HELD.get(order.key)
    if jobs is None:
        return worker, None
    return worker, advanced(piece, jobs[piece.job], seconds, find_device(order.device), order.threads)


def _parcel(jobs: Sequence[Job]) -> bytes:
    """Users' code travels by value, since a worker may lack its module or have another version of it."""
    agents = [agent for job in jobs for line_up in job.line_ups for agent in line_up]
    models = [model for job in jobs for segment in job.segments for model in segment.models]
    of_classes = {module_of(cls) for part in (*agents, *models) for cls in classes_in(part)} - {BUILT_IN}
    try:
        return _pickled(jobs, of_classes | {name for name in list(sys.modules) if is_loose_module(name)})
    except (TypeError, pickle.PicklingError):  # a helper's module holds a lock, say, so workers must import it
        return _pickled(jobs, of_classes)


def _pickled(jobs: Sequence[Job], by_value: set[str]) -> bytes:
    parcel = io.BytesIO()
    with _LOCK, ExitStack() as registered:
        for name in (by_value & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            module = sys.modules[name]
            if isinstance(module, ModuleType) and module.__name__ == name:  # and not an alias, as __mp_main__ is
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(parcel).dump(list(jobs))
    return parcel.getvalue()


class _Pickler(cloudpickle.Pickler):
    """Sends classes without their tracking ids. A worker that knew the id would keep its old copy of the class, and
    with it the old values of the globals and helpers that the rule uses."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or reduced[0] is not cloudpickle.cloudpickle._make_skeleton_class:
            return reduced
        make, (*definition, _, extra), *rest = reduced
        return make, (*definition, None, extra), *rest
