"""Q-learning's update, on a caller's own tables and steps."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler.jit import kernel
from fastq.io.numbers import flags, floats, indices, require, successors
from fastq.runtime.checks import real_number
from fastq.runtime.threads import run_all, thread_count

STEPS_FOR_A_THREAD = 25_000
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

    log = tuple(column.reshape(-1) for column in columns)
    n_states, n_actions = q.shape[-2:]
    length = first.size // n_tables
    threads = (
        min(n_tables, first.size // STEPS_FOR_A_THREAD, thread_count(None)) if first.size > STEPS_FOR_A_THREAD else 1
    )
    shares = [(n_tables * i // threads, n_tables * (i + 1) // threads) for i in range(threads)]
    largest, faults = _LARGEST[q.dtype], []
    _share_out(lambda a, b: faults.append(_any_bad(*log, a * length, b * length, n_states, n_actions, largest)), shares)
    if any(faults):
        _raise_for_first_fault(_Log(*columns), q)

    tables = q if q.flags.carray else q.copy()
    update, real = _update_kernel(n_actions), q.dtype.type
    _share_out(lambda a, b: update(*log, a, b, length, tables.reshape(-1), n_states, real(alpha), real(gamma)), shares)
    if tables is not q:
        q[...] = tables


def _share_out(work: Callable[[int, int], object], shares: list[tuple[int, int]]) -> None:
    if len(shares) == 1:
        work(*shares[0])
    else:
        run_all(lambda share: work(*share), shares, len(shares))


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


@kernel
def _any_bad(
    states: np.ndarray,
    actions: np.ndarray,
    next_states: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    first: int,
    stop: int,
    n_states: int,
    n_actions: int,
    largest: float,
) -> np.bool_:
    is_bad: np.bool_ = np.bool_(False)
    for i in range(np.uint64(first), np.uint64(stop)):  # as unsigned, a negative index is too large
        is_bad |= np.uint64(states[i]) >= np.uint64(n_states)
        is_bad |= np.uint64(actions[i]) >= np.uint64(n_actions)
        is_bad |= (np.uint64(next_states[i]) >= np.uint64(n_states)) & ~terminated[i]
        is_bad |= not abs(rewards[i]) <= largest
    return is_bad


@lru_cache(maxsize=64)
def _update_kernel(n_actions: int) -> Callable[..., None]:
    def update(
        states: np.ndarray,
        actions: np.ndarray,
        next_states: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        first: int,
        stop: int,
        length: int,
        q: np.ndarray,
        n_states: int,
        alpha: float,
        gamma: float,
    ) -> None:
        for table in range(first, stop):
            for i in range(np.uint64(table * length), np.uint64((table + 1) * length)):
                pair = np.uint64((table * n_states + states[i]) * n_actions + actions[i])
                row = (table * n_states + (states[i] if terminated[i] else next_states[i])) * n_actions
                best = q[np.uint64(row)]
                for action in range(1, n_actions):
                    best = max(best, q[np.uint64(row + action)])
                reward = q.dtype.type(rewards[i])
                target = reward if terminated[i] else reward + gamma * best
                old = q[pair]
                q[pair] = old if old == -np.inf else old + alpha * (target - old)

    return kernel(update, variant=n_actions)
