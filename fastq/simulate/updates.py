"""Q-learning's update, on a caller's own tables and steps."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler.jit import inline, kernel
from fastq.compiler.largest import largest
from fastq.io.numbers import flags, floats, indices, require, successors
from fastq.runtime.checks import real_number
from fastq.runtime.threads import run_all, thread_count

STEPS_FOR_A_THREAD = 25_000
_REALS = np.dtype(np.float64), np.dtype(np.float32)
_INDICES = np.dtype(np.int64), np.dtype(np.int32)
_FLAGS = (np.dtype(bool),)


class _Steps(NamedTuple):
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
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

    Parameters
    ----------
    states, actions, rewards, next_states, terminated
        An entry for each step. By default no step terminated.
    alpha, gamma
        The step size and the discount.

    Examples
    --------
    >>> q = np.zeros((2, 2))
    >>> fq.q_update(q, [0], [1], [10.0], [1], alpha=0.5, gamma=0.9)
    >>> q[0]
    array([0., 5.])
    """
    alpha = real_number("alpha", alpha, 0, 1)
    gamma = real_number("gamma", gamma, 0, 1)
    states = _column("states", states, _INDICES, indices)
    shape = states.shape
    steps = _Steps(
        states,
        _column("actions", actions, _INDICES, indices, shape),
        _column("rewards", rewards, _REALS, floats, shape),
        _column("next_states", next_states, _INDICES, successors, shape),
        np.zeros(shape, bool) if terminated is None else _column("terminated", terminated, _FLAGS, flags, shape),
    )
    _check_tables(q, shape)

    tables = q if q.flags.carray else q.copy()
    if not _apply(tables, steps, alpha, gamma):
        _raise_for_first_fault(q, steps)
    if tables is not q:
        q[...] = tables


def _apply(q: np.ndarray, steps: _Steps, alpha: float, gamma: float) -> bool:
    """Gives whether every step is valid. If not, `q` is as it was."""
    n_steps = steps.states.size
    threads = min(len(q), n_steps // STEPS_FOR_A_THREAD) if q.ndim == 3 else 1
    threads = min(threads, thread_count(None)) if threads > 1 else 1
    checks_first = 2 * n_steps < q.size  # or else the tables are copied, which then reads less
    check, update = _kernels(q.shape[-1], checks_first)
    if threads > 1:
        check, update = (partial(_on_threads, work, threads) for work in (check, update))
    if checks_first:
        return check(q, *steps) and update(q, *steps, alpha, gamma)
    before = q.copy()
    if not (is_valid := update(q, *steps, alpha, gamma)):
        q[...] = before
    return is_valid


def _on_threads(work: Callable[..., bool], threads: int, *arguments: np.ndarray | float) -> bool:
    """Share out the tables, which are the first axis of each array. Gives whether `work` found every step valid."""
    shares = [np.array_split(x, threads) if isinstance(x, np.ndarray) else [x] * threads for x in arguments]
    verdicts: list[bool] = []
    run_all(lambda share: verdicts.append(work(*share)), zip(*shares, strict=True), threads)
    return all(verdicts)


def _column(
    name: str,
    given: ArrayLike,
    dtypes: tuple[np.dtype, ...],
    convert: Callable[[str, ArrayLike], np.ndarray],
    shape: tuple[int, ...] | None = None,
) -> np.ndarray:
    """A contiguous array, copied only where the kernel cannot read the caller's."""
    if not (type(given) is np.ndarray and given.dtype in dtypes and given.ndim and given.flags.c_contiguous):
        given = np.ascontiguousarray(convert(name, given))
    if shape is not None and given.shape != shape:
        raise ValueError(f"{name} is {list(given.shape)} and states is {list(shape)}; they must agree")
    return given


def _check_tables(q: np.ndarray, steps_shape: tuple[int, ...]) -> None:
    if not (isinstance(q, np.ndarray) and q.dtype in _REALS and q.ndim in (2, 3) and q.size):
        found = f"{q.dtype} {list(q.shape)}" if isinstance(q, np.ndarray) else type(q).__name__
        raise ValueError(f"q must be a NumPy array of float64 or float32, [S, A] or [N, S, A], not {found}")
    if not q.flags.writeable:
        raise ValueError("q is read-only, and is updated in place; pass a copy")
    if len(steps_shape) >= q.ndim or (q.ndim == 3 and steps_shape[0] != len(q)):
        wanted = "[T]" if q.ndim == 2 else f"[{len(q)}] or [{len(q)}, T]"
        raise ValueError(f"steps for q {list(q.shape)} must be {wanted}, not {list(steps_shape)}")


def _raise_for_first_fault(q: np.ndarray, steps: _Steps) -> None:
    def require_below(name: str, column: np.ndarray, size: int, is_ignored: np.ndarray | bool = False) -> None:
        require(name, column, ((column >= 0) & (column < size)) | is_ignored, f"from 0 to {size - 1}")

    n_states, n_actions = q.shape[-2:]
    require_below("states", steps.states, n_states)
    require_below("actions", steps.actions, n_actions)
    require_below("next_states", steps.next_states, n_states, steps.terminated)
    require("rewards", steps.rewards, np.abs(steps.rewards) <= np.finfo(q.dtype).max, f"finite in {q.dtype}")


@inline
def _is_valid(step: tuple[int, int, float, int, bool], n_states: int, n_actions: int, max_reward: float) -> np.bool_:
    """As unsigned, a negative index is too large."""
    state, action, reward, next_state, has_ended = step
    is_valid = np.uint64(state) < np.uint64(n_states)
    is_valid &= np.uint64(action) < np.uint64(n_actions)
    is_valid &= (np.uint64(next_state) < np.uint64(n_states)) | has_ended
    return is_valid & (abs(reward) <= max_reward)


@lru_cache(maxsize=64)
def _kernels(n_actions: int, checks_first: bool) -> tuple[Callable[..., bool], Callable[..., bool]]:
    """One checks steps, and one applies them. The number of actions is compiled in."""

    def check(
        q: np.ndarray,
        states: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        next_states: np.ndarray,
        terminated: np.ndarray,
    ) -> bool:
        max_reward = np.finfo(q.dtype).max
        n_valid = 0
        for i in range(states.size):
            step = states.flat[i], actions.flat[i], rewards.flat[i], next_states.flat[i], terminated.flat[i]
            n_valid += _is_valid(step, q.shape[-2], n_actions, max_reward)
        return n_valid == states.size

    def update(
        q: np.ndarray,
        states: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        next_states: np.ndarray,
        terminated: np.ndarray,
        alpha: float,
        gamma: float,
    ) -> bool:
        real = q.dtype.type
        max_reward = np.finfo(q.dtype).max
        n_states = q.shape[-2]
        n_tables = q.size // (n_states * n_actions)
        length = states.size // n_tables
        first_row = 0
        last_step = length - 1
        for i in range(states.size):
            step = states.flat[i], actions.flat[i], rewards.flat[i], next_states.flat[i], terminated.flat[i]
            if not checks_first and not _is_valid(step, n_states, n_actions, max_reward):
                return False
            state, action, reward, next_state, has_ended = step
            best = largest(q, (first_row + (state if has_ended else next_state)) * n_actions, n_actions)
            target = real(reward) if has_ended else real(reward) + real(gamma) * best
            pair = (first_row + state) * n_actions + action
            old = q.flat[pair]
            q.flat[pair] = old if old == -np.inf else old + real(alpha) * (target - old)
            if i == last_step:  # of this table. A loop within a loop would cost a third more on one step for each
                first_row += n_states
                last_step += length
        return True

    return kernel(check, variant=n_actions, _nrt=False), kernel(update, variant=(n_actions, checks_first), _nrt=False)
