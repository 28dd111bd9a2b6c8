"""Random models, and their solutions in exact rational arithmetic."""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st
from scipy.sparse.linalg import spsolve

import fastq as fq

METHODS = ["auto", "value_iteration", "gauss_seidel", "policy_iteration", "modified_policy_iteration"]


def random_model(seed, n_states, n_actions, width, gamma, *, dense=False, ends=0.0, masks=0.0, scale=1.0, pay=None):
    """Probabilities are sixteenths, so that rows sum to exactly 1. `pay` lists the rewards to draw from."""
    rng, shape = np.random.default_rng(seed), (n_states, n_actions)
    successors = rng.integers(0, n_states, (*shape, width))
    chances = rng.multinomial(16, rng.dirichlet(np.ones(width)), shape) / 16
    rewards = scale * (rng.normal(size=shape) if pay is None else rng.choice(pay, shape))
    allowed = rng.random(shape) >= masks
    allowed[np.arange(n_states), rng.integers(0, n_actions, n_states)] = True
    terminal = (rng.random(n_states) < ends * rng.integers(2)) & (np.arange(n_states) > 0)
    options = {"gamma": gamma, "allowed": allowed, "terminal": terminal, "terminal_values": 0}
    if not dense:
        flags = rng.random(chances.shape) < ends
        return fq.MDP.from_successors(successors, chances, rewards, terminated=flags, **options)
    tensor = np.zeros((*shape, n_states))
    np.add.at(tensor, (*np.indices(successors.shape)[:2], successors), chances)
    return fq.MDP(tensor, rewards, **options)


def models(gammas, max_states=6, max_actions=3, **fixed):
    choices = {
        "dense": st.booleans(),
        "ends": st.sampled_from([0.0, 0.3]),
        "masks": st.sampled_from([0.0, 0.4]),
        "scale": st.sampled_from([1.0, 1.0, 1e-12, 1e9]),
    }
    sizes = st.integers(1, max_states), st.integers(1, max_actions), st.sampled_from([1, 2, 3, 12])
    return st.builds(random_model, st.integers(0, 10**6), *sizes, st.sampled_from(gammas), **(choices | fixed))


def continuing(mdp):
    """T[s, a, s'] over the outcomes that go on, and R[s, a], both zero in terminal states."""
    rows = mdp.sparse_storage()
    goes_on = ~mdp.terminal[rows.next_states] & (True if rows.terminated is None else ~rows.terminated)
    T = np.zeros((mdp.rewards.size, mdp.n_states))
    sources = np.repeat(np.arange(len(T)), np.diff(rows.offsets))
    np.add.at(T, (sources, rows.next_states), rows.probabilities * goes_on)
    live = mdp.allowed & ~mdp.terminal[:, None]
    return T.reshape(*live.shape, -1) * live[..., None], np.where(live, mdp.rewards, 0)


def exact(array):
    return np.vectorize(Fraction, otypes=[object])(array)


def solve_linear(P, r):
    """The v with v = r + Pv, by Gauss-Jordan elimination."""
    system = np.column_stack([exact(np.eye(len(r))) - P, r])
    for i in range(len(r)):
        system[i] /= system[i, i]
        for j in range(len(r)):
            if j != i and system[j, i]:
                system[j] -= system[j, i] * system[i]
    return system[:, -1]


def policy_value(mdp, policy, gamma=None):
    T, R = continuing(mdp)
    states = np.arange(mdp.n_states)
    return solve_linear(Fraction(gamma or mdp.gamma) * exact(T[states, policy]), exact(R[states, policy]))


def optimum(mdp):
    """V* and Q* for γ < 1, by policy iteration."""
    T, R = map(exact, continuing(mdp))
    policy, states = mdp.allowed.argmax(axis=1), np.arange(mdp.n_states)
    while True:
        v = policy_value(mdp, policy)
        q = np.where(mdp.allowed, R + Fraction(mdp.gamma) * (T @ v), -math.inf)
        if (q.max(axis=1) == v).all():
            return v, q
        policy = np.where(q[states, policy] == q.max(axis=1), policy, q.argmax(axis=1))


def all_policies(mdp):
    return np.array(list(itertools.product(*map(np.flatnonzero, mdp.allowed))))


def total_reward(mdp, policy):
    """A policy's value at γ = 1, as the limit of discounted ones. Each loop's rewards must share a sign."""
    v = policy_value(mdp, policy, 1 - Fraction(1, 10**60))
    return np.array([x if abs(x) < 10**30 else math.copysign(math.inf, x) for x in v], object)


def distance(floats, truth):
    """The largest difference. Infinities must match."""
    floats, truth = np.broadcast_arrays(floats, truth)
    finite = np.isfinite(floats)
    assert (floats[~finite] == truth[~finite]).all()
    return max(abs(exact(floats[finite]) - truth[finite]), default=0)


class Fate(NamedTuple):
    """What becomes of a policy at γ = 1, from each state."""

    total: np.ndarray  # exact; −inf where it may enter a loop that does not pay 0 at every step
    surely_ends: np.ndarray
    may_end: np.ndarray
    loops: list  # for each closed class that is not free: its states, and the sign of its gain


def fate(mdp, policy):
    T, R = (x[np.arange(mdp.n_states), policy] for x in continuing(mdp))
    reaches = np.linalg.matrix_power(np.eye(len(T)) + (T > 0), len(T)) > 0
    may_end = reaches @ (T.sum(axis=1) < 1 - 1e-12)
    recurrent = ~may_end & (reaches <= reaches.T).all(axis=1)
    loops = []
    trapped = np.zeros(len(T), bool)
    for members in {tuple(np.flatnonzero(row)) for row in reaches[recurrent]}:
        members = list(members)
        if R[members].any():
            trip = T[np.ix_(members, members)] * (np.arange(len(members)) > 0)
            loops.append((members, np.sign(solve_linear(exact(trip), exact(R[members]))[0])))
            trapped |= reaches[:, members[0]]
    total = solve_linear(exact(T * ~recurrent[:, None]), exact(R * ~recurrent))
    return Fate(np.where(trapped, -math.inf, total), ~(reaches @ ~may_end), may_end, loops)


def corridor(n, gamma, *, slip=0.0, step=0.0, prize=1.0, death=0.0, dense=False):
    """Action 1 heads for a prize in the last cell. A move goes the other way on a slip, and may end in death."""
    cells = np.arange(n)
    back = np.maximum(cells - 1, 0)
    ahead = np.minimum(cells + 1, n - 1)
    successors = np.stack([np.stack([back, ahead, 0 * cells + n], 1), np.stack([ahead, back, 0 * cells + n], 1)], 1)
    successors = np.concatenate([successors, successors[:1]])
    chances = np.broadcast_to([(1 - death) * (1 - slip), (1 - death) * slip, death], successors.shape)
    rewards = step + prize * (successors == n - 1)
    mdp = fq.MDP.from_successors(successors, chances, rewards, gamma=gamma, terminal=[n - 1, n])
    return fq.MDP(mdp.transitions, mdp.rewards, gamma=gamma, terminal=[n - 1, n], terminal_values=0) if dense else mdp


def float_optimum(mdp):
    """V* for γ < 1 in a model too large for fractions."""
    (T, R), states = continuing(mdp), np.arange(mdp.n_states)
    T, policy = sp.csr_array(mdp.gamma * T.reshape(R.size, -1)), mdp.allowed.argmax(axis=1)
    while True:
        v = spsolve(sp.eye_array(len(R), format="csr") - T[states * mdp.n_actions + policy], R[states, policy])
        q = np.where(mdp.allowed, R + (T @ v).reshape(R.shape), -np.inf)
        gains = q.max(axis=1) > q[states, policy] + 1e-13 * abs(v).max()
        if not gains.any():
            return v
        policy = np.where(gains, q.argmax(axis=1), policy)


def renumbered(mdp, order):
    """The model whose state i is `order[i]` of this one, with one terminal state added for all the ways of ending."""
    T, R = continuing(mdp)
    T = np.concatenate([T[order][..., order], 1 - T[order].sum(axis=2, keepdims=True)], axis=2)
    T, R, allowed = (np.concatenate([x, x[:1]]) for x in (T, R[order], mdp.allowed[order]))
    return fq.MDP(
        T, R, gamma=mdp.gamma, allowed=allowed, terminal=np.append(mdp.terminal[order], True), terminal_values=0
    )
