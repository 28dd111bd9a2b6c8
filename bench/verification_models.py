"""Seeded models with the shapes of probabilistic verification: many states, few choices in each, and γ = 1.

Each gives a `Query`. A chance of reaching the goal is paid on entering it, and a cost is a negative reward.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Query(NamedTuple):
    T: sp.csr_matrix  # (S*A, S), with empty rows for forbidden actions
    R: np.ndarray  # [S, A], with -inf for forbidden actions
    goal: np.ndarray  # bool [S]: the terminal states
    is_chance: bool  # whether it asks for the chance of the goal, and not for a total
    sign: int  # 1 for the most, and -1 for the least


def query(successors, chances, allowed, goal, sign, cost=None) -> Query:
    """From [S, A, K] outcomes. With no cost, it asks for a chance."""
    S, A, K = successors.shape
    allowed = np.broadcast_to(allowed, (S, A))
    chances = (np.broadcast_to(chances, successors.shape) * allowed[..., None]).ravel()
    T = sp.csr_matrix((chances, successors.ravel(), np.arange(0, S * A * K + 1, K)), (S * A, S), copy=True)
    T.sum_duplicates()
    T.eliminate_zeros()
    paid = (T @ goal.astype(float)).reshape(S, A) if cost is None else cost
    return Query(T, np.where(allowed, sign * paid * ~goal[:, None], -np.inf), goal, cost is None, sign)


def _layers(depth: int, width: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each state leads to nearby states of the next layer. Few have a choice, and few actions are random."""
    layer, place = np.divmod(np.arange(depth * width), width)
    places = (place[:, None, None] + rng.integers(-20, 21, (len(place), 3, 2))) % width
    successors = np.minimum(layer + 1, depth - 1)[:, None, None] * width + places
    chances = np.where(rng.random((len(place), 3, 1)) < 0.3, [0.5, 0.5], [1.0, 0.0])
    return successors, chances, rng.random((len(place), 3)) < [1, 0.3, 0.1]


def deadline(depth: int, width: int, sign: int = 1, seed: int = 0) -> Query:
    """A protocol with a clock, so that no state comes twice. Half of the last states are goals, and the rest hang."""
    rng = np.random.default_rng(seed)
    successors, chances, allowed = _layers(depth, width, rng)
    states = np.arange(depth * width)
    successors[-width:] = states[-width:, None, None]
    return query(successors, chances, allowed, (states >= len(states) - width) & (rng.random(len(states)) < 0.5), sign)


def retries(depth: int, width: int, sign: int = 1, is_timed: bool = False, seed: int = 0) -> Query:
    """A protocol that mostly runs forward, and after a collision starts again from one of a few states."""
    rng = np.random.default_rng(seed)
    successors, chances, allowed = _layers(depth, width, rng)
    states = np.arange(depth * width)
    ending = rng.random(width)
    restarts = rng.integers(0, 4, width) * (width // 4)
    hangs = (ending > 0.9) & (not is_timed)
    successors[-width:] = np.where(hangs, states[-width:], restarts)[:, None, None]
    if is_timed:  # so that no scheduler can collide for ever
        successors[-width:, :, 1] = states[-width:][ending.argmin()]
        chances[-width:] = 0.5
    goal = np.append(np.zeros(len(states) - width, bool), ending < 0.7)
    ticks = 1.0 * (rng.random(allowed.shape) < 0.3)
    return query(successors, chances, allowed, goal, sign, ticks if is_timed else None)


def shared_coin(n_processes: int, barrier: int, sign: int = -1, is_timed: bool = False) -> Query:
    """Each process in turn flips a coin, and later adds it to a shared counter. A scheduler chooses who moves.

    The counter ends at either barrier, and the goal of a chance is the upper one.
    """
    shape = (2 * barrier + 1,) + (3,) * n_processes  # a process is about to flip, or holds tails or heads
    counter, *held = np.indices(shape).reshape(len(shape), -1)
    states = np.arange(len(counter))
    has_ended = (counter == 0) | (counter == 2 * barrier)
    moves = []
    for process, coin in enumerate(held):
        stride = 3 ** (n_processes - 1 - process)
        added = states - coin * stride + (2 * coin - 3) * 3**n_processes
        moves.append(np.where(coin[:, None] == 0, states[:, None] + [stride, 2 * stride], added[:, None]))
    successors = np.where(has_ended[:, None, None], states[:, None, None], np.stack(moves, 1))
    if is_timed:
        return query(successors, 0.5, True, has_ended, sign, np.ones((len(states), n_processes)))
    return query(successors, 0.5, True, counter == 2 * barrier, sign)


def errands(n: int, n_errands: int) -> Query:
    """The fewest steps to fetch things from the far corner of a grid, where an ambush may send one home."""
    done, row, column = np.indices((n_errands + 1, n, n)).reshape(3, -1)
    steps = (-1, 0), (0, 1), (1, 0), (0, -1)
    cells = np.stack([np.clip(row + dr, 0, n - 1) * n + np.clip(column + dc, 0, n - 1) for dr, dc in steps], 1)
    home = done[:, None] * n * n
    ahead = np.where(cells == n * n - 1, np.minimum(done + 1, n_errands)[:, None] * n * n, home + cells)
    risk = 0.1 * (cells % 7 == 3)
    successors = np.stack([ahead, np.broadcast_to(home, ahead.shape)], 2)
    return query(successors, np.stack([1 - risk, risk], 2), True, done == n_errands, -1, np.ones(ahead.shape))


def spare_tyres(n_places: int, n_spares: int, seed: int = 0) -> Query:
    """The best chance of driving to a goal. Each flat tyre takes a spare for good, and some states have none near."""
    rng = np.random.default_rng(seed)
    spares, place = np.divmod(np.arange(2**n_spares * n_places), n_places)
    roads = np.clip(np.arange(n_places)[:, None] + rng.integers(-3, 4, (n_places, 4)), 0, n_places - 1)
    roads[:, 0] = np.minimum(np.arange(n_places) + 1, n_places - 1)
    target = roads[place]
    needed = 1 << (target % n_spares)
    wreck = len(place)
    mended = np.where(spares[:, None] & needed, (spares[:, None] - needed) * n_places + target, wreck)
    successors = np.stack([spares[:, None] * n_places + target, mended], 2)
    successors = np.concatenate([successors, np.full((1, 4, 2), wreck)])
    allowed = rng.random((n_places, 4)) < [1, 0.7, 0.5, 0.3]
    return query(successors, [0.6, 0.4], allowed[np.append(place, 0)], np.append(place == n_places - 1, False), 1)


def fragile_parts(n_places: int, n_parts: int, seed: int = 0) -> Query:
    """The best chance of a goal that needs three of the parts, which a move may break. Most states have lost it."""
    rng = np.random.default_rng(seed)
    broken, place = np.divmod(np.arange(2**n_parts * n_places), n_places)
    moves = (np.arange(n_places)[:, None] + rng.integers(-2, 3, (n_places, 3))) % n_places
    moves[:, 0] = (np.arange(n_places) + 1) % n_places
    at_risk = (1 << rng.integers(0, n_parts, moves.shape)) * (rng.random(moves.shape) < 0.4)
    successors = np.stack([broken[:, None] + 0 * moves[place], broken[:, None] | at_risk[place]], 2) * n_places
    allowed = rng.random(moves.shape) < [1, 0.5, 0.2]
    goal = (place == n_places - 1) & (broken & 7 == 0)
    return query(successors + moves[place][..., None], [0.9, 0.1], allowed[place], goal, 1)


def philosophers(n: int, n_phases: int = 6) -> Query:
    """The best chance that one of n processes, which may all wait for ever, reaches its last phase. It is 1."""
    phases = np.indices((n_phases,) * n).reshape(n, -1)
    states = np.arange(phases.shape[1])
    moves = []
    for process, phase in enumerate(phases):
        stride = n_phases ** (n - 1 - process)
        is_blocked = (phase == n_phases - 1) | ((phase > 1) & (phases[process - 1] > phase))
        on = np.where(is_blocked, states, states + stride)
        moves.append(np.stack([on, np.where(phase % 2, states - phase * stride, on)], 1))
    return query(np.stack(moves, 1), 0.5, True, (phases == n_phases - 1).any(axis=0), 1)


def token_ring(n: int, sign: int = 1) -> Query:
    """Israeli and Jalfon's tokens, which step to a random neighbour and merge: the steps until one is left."""
    tokens = np.arange(1, 2**n)[:, None]
    own = 1 << np.arange(n)
    successors = np.stack([tokens & ~own | np.roll(own, shift) for shift in (1, -1)], 2) - 1
    return query(
        successors, 0.5, tokens & own > 0, (tokens & (tokens - 1) == 0).ravel(), sign, np.ones((len(tokens), n))
    )
