"""The peers of `everyday_jobs.py`: what a competent user writes in NumPy, SciPy or Numba for each job."""

import numpy as np
import scipy.sparse as sp
from numba import prange
from scipy.sparse.linalg import bicgstab

from bench.world_peers import ALPHA, EPSILON, GAMMA, draw, first_counter, inline, on_all_cores

TOL = 1e-6


def backup(T, R, gamma, v):
    return R + gamma * (T @ v).reshape(R.shape)


def modified_policy_iteration(T, R, gamma, evaluations=20):
    """It stops by the span of a sweep's changes, and corrects the values by their middle."""
    states = np.arange(len(R))
    v = np.zeros(len(R))
    while True:
        q = backup(T, R, gamma, v)
        policy = q.argmax(1)
        change = q[states, policy] - v
        v = v + change
        if np.ptp(change) * gamma / (1 - gamma) < 2 * TOL:
            return v + (change.max() + change.min()) / 2 * gamma / (1 - gamma)
        chain = gamma * T[states * R.shape[1] + policy]
        rewards = R[states, policy]
        for _ in range(evaluations):
            v = rewards + chain @ v


def soft_value_iteration(T, R, gamma, temperature):
    v = np.zeros(len(R))
    while True:
        q = np.ascontiguousarray(backup(T, R, gamma, v).T)
        top = q.max(0)
        change = top + temperature * np.log(np.exp((q - top) / temperature).sum(0)) - v
        v = v + change
        if np.ptp(change) * gamma / (1 - gamma) < 2 * TOL:
            return v + (change.max() + change.min()) / 2 * gamma / (1 - gamma)


def relative_value_iteration(T, R, tol):
    """Gives the gain."""
    v = np.zeros(len(R))
    while True:
        change = np.ascontiguousarray(backup(T, R, 1, v).T).max(0) - v
        if np.ptp(change) < 2 * tol:
            return (change.max() + change.min()) / 2
        v += 0.9 * (change - change[0])


def backward_induction(T, R, gamma, final, horizon, policy=None):
    """The values at each time step: the optimal ones, or those of a policy [H, S]."""
    v = [final]
    for h in reversed(range(horizon)):
        q = backup(T, R, gamma, v[-1])
        actions = q.argmax(1) if policy is None else policy[h]
        v.append(q[np.arange(len(R)), actions])
    return np.array(v[:0:-1])


def chain_of(T, R, policy):
    states = np.arange(len(R))
    return T[states * R.shape[1] + policy], R[states, policy]


def discounted_sum(P, gamma, first):
    """From 0, BiCGSTAB breaks down if `first` is uniform."""
    return bicgstab(sp.eye(len(first), format="csr") - gamma * P, first, np.sin(np.arange(len(first))), rtol=1e-11)[0]


def power_iteration(P):
    forwards = P.T.tocsr()
    shares = np.full(P.shape[0], 1 / P.shape[0])
    while True:
        change = forwards @ shares - shares
        shares += 0.9 * change
        if np.abs(change).sum() < 1e-11:
            return shares


@on_all_cores
def sample_paths(starts, successors, chances, rewards, seeds, steps):
    states = np.empty((seeds, steps), np.int32)
    earned = np.empty((seeds, steps))
    for seed in prange(seeds):
        counter, chance, _ = draw(first_counter(seed))
        state = int(chance * len(rewards))
        for t in range(steps):
            states[seed, t] = state
            earned[seed, t] = rewards[state]
            counter, chance, _ = draw(counter)
            place = starts[state]
            while place < starts[state + 1] - 1 and chance >= chances[place]:
                chance -= chances[place]
                place += 1
            state = successors[place]
    return states, earned


def junction(room, arrivals):
    """The arrays of `everyday_jobs.Junction`."""
    north, east, green, switch = (x.ravel() for x in np.indices((room, room, 2, 2)))
    flowing = np.where(switch, -1, green)
    north_left = np.maximum(north - 3 * (flowing == 0), 0)
    east_left = np.maximum(east - 3 * (flowing == 1), 0)
    more = np.arange(len(arrivals))
    next_north = np.minimum(north_left[:, None, None] + more[:, None], room - 1)
    next_east = np.minimum(east_left[:, None, None] + more, room - 1)
    successors = (next_north * room + next_east) * 2 + (green ^ switch)[:, None, None]
    chances = np.tile(np.outer(arrivals, arrivals).ravel(), len(north))
    T = sp.csr_matrix((chances, successors.ravel(), np.arange(len(north) + 1) * len(more) ** 2))
    return T, -(north_left + east_left).reshape(-1, 2) / room


@inline
def epsilon_greedy(q, state, n_allowed, chance, pick):
    """Among the first `n_allowed` actions. Ties are broken at random, by where the search starts."""
    best = int(pick * n_allowed)
    if chance >= EPSILON:
        for action in range(n_allowed):
            if q[state, action] > q[state, best]:
                best = action
    return best


@inline
def learn(q, state, action, reward, discount, after, n_allowed):
    top = q[after, 0]
    for other in range(1, n_allowed):
        top = max(top, q[after, other])
    q[state, action] += ALPHA * (reward + discount * top - q[state, action])


@inline
def outcome(edges, chance):
    found = 0
    for edge in edges[:-1]:
        found += chance >= edge
    return found


@on_all_cores
def junction_learning(room, edges, seeds, steps):
    totals = np.zeros(seeds)
    for seed in prange(seeds):
        q = np.zeros((room * room * 2, 2))
        counter = first_counter(seed)
        north = east = green = state = 0
        total = 0.0
        for _ in range(steps):
            counter, chance, pick = draw(counter)
            switch = epsilon_greedy(q, state, 2, chance, pick)
            north = max(north - 3 * (not switch and green == 0), 0)
            east = max(east - 3 * (not switch and green == 1), 0)
            reward = -(north + east) / room
            counter, first, second = draw(counter)
            north = min(north + outcome(edges, first), room - 1)
            east = min(east + outcome(edges, second), room - 1)
            green ^= switch
            after = (north * room + east) * 2 + green
            learn(q, state, switch, reward, GAMMA, after, 2)
            state = after
            total += reward
        totals[seed] = total
    return totals


@on_all_cores
def pendulum_learning(bins, seeds, steps):
    totals = np.zeros(seeds)
    for seed in prange(seeds):
        q = np.zeros((bins * bins, 3))
        counter = first_counter(seed)
        angle = speed = total = 0.0
        state = 0
        for t in range(steps):
            if t % 200 == 0:
                counter, chance, _ = draw(counter)
                angle = np.pi * (2 * chance - 1)
                speed = 0.0
                state = pendulum_cell(angle, speed, bins)
            counter, chance, pick = draw(counter)
            push = epsilon_greedy(q, state, 3, chance, pick)
            speed = min(max(speed + 0.75 * np.sin(angle) + 0.3 * (push - 1), -8), 8)
            angle = (angle + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi
            after = pendulum_cell(angle, speed, bins)
            learn(q, state, push, -angle * angle, GAMMA, after, 3)
            state = after
            total -= angle * angle
        totals[seed] = total
    return totals


@inline
def pendulum_cell(angle, speed, bins):
    return min(int((angle + np.pi) / (2 * np.pi) * bins), bins - 1) * bins + min(int((speed + 8) / 16 * bins), bins - 1)


@on_all_cores
def nim_learning(heap, seeds, steps):
    """Gives the first player's total reward."""
    totals = np.zeros(seeds)
    for seed in prange(seeds):
        q = np.zeros((2, heap + 1, 3))
        last = np.full((2, 2), -1)
        counter = first_counter(seed)
        left = heap
        player = 0
        for _ in range(steps):
            if last[player, 0] >= 0:
                learn(q[player], last[player, 0], last[player, 1], 0.0, 1.0, left, min(left, 3))
            counter, chance, pick = draw(counter)
            last[player, 0] = left
            last[player, 1] = epsilon_greedy(q[player], left, min(left, 3), chance, pick)
            left -= last[player, 1] + 1
            if left == 0:
                for each in range(2):
                    learn(q[each], last[each, 0], last[each, 1], 1.0 if each == player else -1.0, 0.0, 0, 1)
                    last[each, 0] = -1
                totals[seed] += 1 - 2 * player
                left = heap
                player = 1
            player = 1 - player
    return totals


@on_all_cores
def markov_game_learning(successors, edges, rewards, seeds, steps):
    """`successors` and `edges` are [S, A, A, K]. Gives the first player's total reward."""
    n_states, n_actions = successors.shape[:2]
    totals = np.zeros(seeds)
    for seed in prange(seeds):
        first = np.zeros((n_states, n_actions))
        second = np.zeros((n_states, n_actions))
        counter, chance, _ = draw(first_counter(seed))
        state = int(chance * n_states)
        total = 0.0
        for _ in range(steps):
            counter, chance, pick = draw(counter)
            own = epsilon_greedy(first, state, n_actions, chance, pick)
            counter, chance, pick = draw(counter)
            other = epsilon_greedy(second, state, n_actions, chance, pick)
            counter, chance, _ = draw(counter)
            after = successors[state, own, other, outcome(edges[state, own, other], chance)]
            learn(first, state, own, rewards[state, own, other, 0], GAMMA, after, n_actions)
            learn(second, state, other, rewards[state, own, other, 1], GAMMA, after, n_actions)
            total += rewards[state, own, other, 0]
            state = after
        totals[seed] = total
    return totals


def bootstrapped_iqm(scores, resamples=4000):
    """The interquartile mean of scores [N, tasks], and its percentile interval."""
    rng = np.random.default_rng(0)
    quarter = scores.size // 4
    means = []
    for _ in range(resamples // 100):
        drawn = np.sort(scores[rng.integers(len(scores), size=(100, len(scores)))].reshape(100, -1))
        means.append(drawn[:, quarter:-quarter].mean(1))
    return np.sort(scores, None)[quarter:-quarter].mean(), *np.quantile(means, [0.025, 0.975])
