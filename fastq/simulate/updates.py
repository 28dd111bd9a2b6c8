"""Q-learning's update, on a caller's own tables and steps."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler.jit import inline, kernel
from fastq.compiler.prefetch import prefetch
from fastq.io.numbers import flags, floats, indices, require, successors
from fastq.runtime.checks import real_number
from fastq.runtime.threads import run_all, thread_count

STEPS_FOR_A_THREAD = 25_000
AHEAD = 16  # steps, by which the rows of scattered steps are asked for early
_REALS = np.dtype(np.float64), np.dtype(np.float32)
_LARGEST = {dtype: float(np.finfo(dtype).max) for dtype in _REALS}
_INDICES = np.dtype(np.int64), np.dtype(np.int32)


class _Log(NamedTuple):
    """Flat columns, table after table."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray


def q_update(
    q: np.ndarray,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
) -> None:
    """Apply Q-learning's update for each step, in place and in order, repeats included.

    `q` is one table [S, A] with steps [T], or N tables [N, S, A] with steps [N] or [N, T]. Every step is checked, and
    an error leaves `q` as it was. An entry of -inf stands for a forbidden action, and stays.
    """
    alpha, gamma = real_number("alpha", alpha, 0, 1), real_number("gamma", gamma, 0, 1)
    if not (isinstance(q, np.ndarray) and q.dtype in _REALS and q.ndim in (2, 3) and q.size):
        found = f"{q.dtype} {list(q.shape)}" if isinstance(q, np.ndarray) else type(q).__name__
        raise ValueError(f"q must be a NumPy array of float64 or float32, [S, A] or [N, S, A], not {found}")
    if not q.flags.writeable:
        raise ValueError("q is read-only, and is updated in place; pass a copy")
    first = _column("states", states, _INDICES, indices)
    columns = (
        first,
        _column("actions", actions, _INDICES, indices, first),
        _column("next_states", next_states, _INDICES, successors, first),
        _column("rewards", rewards, _REALS, floats, first),
        np.zeros(first.shape, bool) if terminated is None else _column("terminated", terminated, (bool,), flags, first),
    )
    n_tables = len(q) if q.ndim == 3 else 1
    if first.ndim >= q.ndim or (q.ndim == 3 and len(first) != n_tables):
        wanted = "[T]" if q.ndim == 2 else f"[{n_tables}] or [{n_tables}, T]"
        raise ValueError(f"steps for q {list(q.shape)} must be {wanted}, not {list(first.shape)}")

    log = _Log(*(column.reshape(-1) for column in columns))
    threads = 1
    if first.size >= 2 * STEPS_FOR_A_THREAD:
        threads = min(n_tables, first.size // STEPS_FOR_A_THREAD, thread_count(None))
    tables = q if q.flags.carray else q.copy()
    # Where steps are many, checking them beforehand would read them all twice, and a copy to go back to costs less.
    is_scattered = 2 * first.size < q.size
    before = None if is_scattered else tables.copy()
    check, update = _kernels(q.shape[-1], is_scattered)
    given = *log, tables.reshape(-1), q.shape[-2], first.size // n_tables, _LARGEST[q.dtype]
    is_fine = not is_scattered or _on_every_table(check, given, n_tables, threads)
    if not (is_fine and _on_every_table(update, (*given, q.dtype.type(alpha), q.dtype.type(gamma)), n_tables, threads)):
        if before is not None:
            tables[...] = before
        _raise_for_first_fault(_Log(*columns), q)
    if tables is not q:
        q[...] = tables


def _on_every_table(work: Callable[..., bool], given: tuple[object, ...], n_tables: int, threads: int) -> bool:
    """Whether `work(first, stop, given)` found no bad step."""
    if threads == 1:
        return work(0, n_tables, given)
    outcomes: list[bool] = []
    shares = [(n_tables * i // threads, n_tables * (i + 1) // threads) for i in range(threads)]
    run_all(lambda share: outcomes.append(work(*share, given)), shares, threads)
    return all(outcomes)


def _column(
    name: str,
    given: ArrayLike,
    dtypes: tuple[object, ...],
    convert: Callable[..., np.ndarray],
    like: np.ndarray | None = None,
) -> np.ndarray:
    """A contiguous array, copied only where the kernel cannot read the caller's."""
    if not (type(given) is np.ndarray and given.dtype in dtypes and given.ndim and given.flags.c_contiguous):
        given = np.atleast_1d(convert(name, given))
    if like is not None and given.shape != like.shape:
        raise ValueError(f"{name} is {list(given.shape)} and states is {list(like.shape)}; they must agree")
    return given


def _raise_for_first_fault(log: _Log, q: np.ndarray) -> None:
    for name, column, size in zip(log._fields, log, (*q.shape[-2:], q.shape[-2]), strict=False):
        is_ignored = name == "next_states" and log.terminated
        require(name, column, ((column >= 0) & (column < size)) | is_ignored, f"from 0 to {size - 1}")
    require("rewards", log.rewards, np.abs(log.rewards) <= _LARGEST[q.dtype], f"finite in {q.dtype}")


@partial(inline, _nrt=False)
def _is_bad(given: tuple[Any, ...], n_actions: int, i: int) -> bool:
    """As unsigned, a negative index is too large."""
    states, actions, next_states, rewards, terminated, _, n_states, _, largest = given[:9]
    is_bad = np.uint64(states[i]) >= np.uint64(n_states)
    is_bad |= np.uint64(actions[i]) >= np.uint64(n_actions)
    is_bad |= (np.uint64(next_states[i]) >= np.uint64(n_states)) & ~terminated[i]
    return is_bad | (not abs(rewards[i]) <= largest)


@lru_cache(maxsize=64)
def _kernels(n_actions: int, is_scattered: bool) -> tuple[Callable[..., bool], Callable[..., bool]]:
    """One that checks some tables' steps, and one that applies them. Unless steps are scattered, that checks too."""

    def check(first: int, stop: int, given: tuple[Any, ...]) -> bool:
        length = given[7]
        n_bad = 0
        for i in range(np.uint64(first * length), np.uint64(stop * length)):
            n_bad += _is_bad(given, n_actions, i)
        return n_bad == 0

    def update(first: int, stop: int, given: tuple[Any, ...]) -> bool:
        states, actions, next_states, rewards, terminated, q, n_states, length, _, alpha, gamma = given
        lead = (AHEAD + length - 1) // max(length, 1)  # tables
        for table in range(first, stop):
            later = min(table + lead, stop - 1)
            for t in range(length):
                i = np.uint64(table * length + t)
                if is_scattered:
                    prefetch(q, (later * n_states + states[np.uint64(later * length + t)]) * n_actions)
                    prefetch(q, (later * n_states + next_states[np.uint64(later * length + t)]) * n_actions)
                elif _is_bad(given, n_actions, i):
                    return False
                state, next_state, has_ended = states[i], next_states[i], terminated[i]
                pair = np.uint64((table * n_states + state) * n_actions + actions[i])
                row = (table * n_states + (state if has_ended else next_state)) * n_actions
                best = q[np.uint64(row)]
                for action in range(1, n_actions):
                    value = q[np.uint64(row + action)]
                    best = value if value > best else best
                reward = q.dtype.type(rewards[i])
                target = reward if has_ended else reward + gamma * best
                old = q[pair]
                q[pair] = old if old == -np.inf else old + alpha * (target - old)
        return True

    variant = n_actions, is_scattered
    return kernel(check, variant=variant, _nrt=False), kernel(update, variant=variant, _nrt=False)
