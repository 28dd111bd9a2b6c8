"""Prioritized sweeping, R-max, PSRL and UCRL2 as a competent user writes them: Numba loops, one agent at a time.

Each takes a `World`, a number of seeds and a number of steps, and gives each seed's total reward.
"""

from functools import cache

import numpy as np
from numba import njit, prange

from bench.learners import EPSILON, GAMMA, PLANNING_STEPS, any_above, best, first_state, inline, outcome

THRESHOLD = 1e-4
KNOWN = 10
DELTA = 0.05

fast = njit(error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})


def on_all_cores(one_agent):
    @njit(parallel=True)
    def train(world, seeds, steps):
        totals = np.empty(seeds)
        for seed in prange(seeds):
            np.random.seed(seed)
            totals[seed] = one_agent(world, steps)
        return totals

    return train


@inline
def rise(items, keys, places, place, item, key):
    while place > 0 and keys[(place - 1) >> 1] < key:
        parent = (place - 1) >> 1
        items[place] = items[parent]
        keys[place] = keys[parent]
        places[items[place]] = place
        place = parent
    items[place] = item
    keys[place] = key
    places[item] = place


@inline
def sink(items, keys, places, size, item, key):
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += keys[child + 1] > keys[child]  # the entry at `size` is the sinking one
        if keys[child] <= key:
            break
        items[place] = items[child]
        keys[place] = keys[child]
        places[items[place]] = place
        place = child
    items[place] = item
    keys[place] = key
    places[item] = place


@on_all_cores
@fast
def prioritized_sweeping(world, steps):
    """With a step size of 1, an indexed heap, and a list of predecessors for each state."""
    next_states, edges, rewards, terminated, starts, time_limit = world
    S, A, _ = edges.shape
    q = np.zeros((S, A))
    flat = q.reshape(S * A)
    pay = np.zeros(S * A)
    leads_to = np.full(S * A, -1, np.int32)
    first = np.full(S, -1, np.int32)
    later = np.empty(S * A, np.int32)
    items = np.empty(S * A, np.int32)
    keys = np.empty(S * A)
    places = np.full(S * A, -1, np.int32)
    s = first_state(starts)
    size = age = 0
    total = 0.0
    for _ in range(steps):
        a = int(np.random.random() * A) if np.random.random() < EPSILON else any_above(q, s, best(q, s))
        k = outcome(edges, s, a)
        s2 = -1 if terminated[s, a, k] else next_states[s, a, k]
        pair = s * A + a
        pay[pair] = rewards[s, a, k]
        total += pay[pair]
        if leads_to[pair] != s2:
            if leads_to[pair] >= 0:
                before = first[leads_to[pair]]
                if before == pair:
                    first[leads_to[pair]] = later[pair]
                else:
                    while later[before] != pair:
                        before = later[before]
                    later[before] = later[pair]
            leads_to[pair] = s2
            if s2 >= 0:
                later[pair] = first[s2]
                first[s2] = pair
        error = abs(pay[pair] + (GAMMA * best(q, s2) if s2 >= 0 else 0.0) - flat[pair])
        if error > THRESHOLD and (places[pair] < 0 or keys[places[pair]] < error):
            size += places[pair] < 0
            rise(items, keys, places, size - 1 if places[pair] < 0 else places[pair], pair, error)
        for _ in range(PLANNING_STEPS):
            if size == 0:
                break
            pair = items[0]
            size -= 1
            sink(items, keys, places, size, items[size], keys[size])
            places[pair] = -1
            flat[pair] = pay[pair] + (GAMMA * best(q, leads_to[pair]) if leads_to[pair] >= 0 else 0.0)
            state = pair // A
            value = GAMMA * best(q, state)
            pair = first[state]
            while pair >= 0:
                error = abs(pay[pair] + value - flat[pair])
                if error > THRESHOLD and (places[pair] < 0 or keys[places[pair]] < error):
                    size += places[pair] < 0
                    rise(items, keys, places, size - 1 if places[pair] < 0 else places[pair], pair, error)
                pair = later[pair]
        age += 1
        s = s2
        if s2 < 0 or age >= time_limit:
            s = first_state(starts)
            age = 0
    return total


@fast
def solve_known(q, v, tries, pay, successors, chances, sizes):
    """Value iteration in place on sparse rows, from the last plan, to 1e-6."""
    moved = np.inf
    while moved * GAMMA / (1 - GAMMA) > 1e-6:
        moved = 0.0
        for s in range(len(q)):
            for a in range(q.shape[1]):
                if tries[s, a] == KNOWN:
                    ahead = 0.0
                    for j in range(sizes[s, a]):
                        ahead += chances[s, a, j] * v[successors[s, a, j]]
                    q[s, a] = pay[s, a] + GAMMA * ahead
            top = best(q, s)
            moved = max(moved, abs(top - v[s]))
            v[s] = top


@on_all_cores
@fast
def r_max(world, steps):
    next_states, edges, rewards, terminated, starts, time_limit = world
    S, A, _ = edges.shape
    q = np.full((S, A), 1 / (1 - GAMMA))
    v = q[:, 0].copy()
    tries = np.zeros((S, A), np.int32)
    sizes = np.zeros((S, A), np.int32)
    pay = np.zeros((S, A))
    successors = np.zeros((S, A, KNOWN), np.int32)
    chances = np.zeros((S, A, KNOWN))
    s = first_state(starts)
    age = 0
    total = 0.0
    for _ in range(steps):
        a = any_above(q, s, best(q, s))
        k = outcome(edges, s, a)
        s2 = next_states[s, a, k]
        done = terminated[s, a, k]
        total += rewards[s, a, k]
        if tries[s, a] < KNOWN:
            tries[s, a] += 1
            pay[s, a] += rewards[s, a, k] / KNOWN
            if not done:
                j = 0
                while j < sizes[s, a] and successors[s, a, j] != s2:
                    j += 1
                sizes[s, a] = max(sizes[s, a], j + 1)
                successors[s, a, j] = s2
                chances[s, a, j] += 1 / KNOWN
            if tries[s, a] == KNOWN:
                solve_known(q, v, tries, pay, successors, chances, sizes)
        age += 1
        s = s2
        if done or age >= time_limit:
            s = first_state(starts)
            age = 0
    return total


@fast
def draw_model(counts, tries, sums, squares, chances, pay):
    S, A = tries.shape
    for s in range(S):
        for a in range(A):
            total = 0.0
            for s2 in range(S):
                weight = np.random.standard_gamma(counts[s, a, s2] + 1 / S)
                chances[s, a, s2] = weight
                total += weight
            for s2 in range(S):
                chances[s, a, s2] /= total
            n = tries[s, a] + 1
            mean = (sums[s, a] + 1) / n
            variance = (1 + (squares[s, a] + 1 - n * mean * mean) / 2) / np.random.standard_gamma(1 + tries[s, a] / 2)
            pay[s, a] = mean + np.sqrt(variance / n) * np.random.standard_normal()


@fast
def bound_model(counts, tries, sums, t, chances, pay, movable):
    S, A = tries.shape
    reward_radius = np.sqrt(3.5 * np.log(2 * S * A * t / DELTA))
    chance_radius = np.sqrt(14 * S * np.log(2 * A * t / DELTA))
    for s in range(S):
        for a in range(A):
            n = max(tries[s, a], 1)
            pay[s, a] = sums[s, a] / n + reward_radius / np.sqrt(n)
            movable[s, a] = chance_radius / np.sqrt(n) / 2
            for s2 in range(S):
                chances[s, a, s2] = counts[s, a, s2] / n


@cache
def replanning_loop(is_optimistic, is_episodic):
    """UCRL2 or PSRL, in a world whose episodes end only at the time limit."""

    @inline
    def back_up(q, v, order, chances, pay, movable):
        S, A = q.shape
        if is_optimistic:  # an insertion sort, as the order hardly changes
            for i in range(1, S):
                state = order[i]
                j = i
                while j > 0 and v[order[j - 1]] > v[state]:
                    order[j] = order[j - 1]
                    j -= 1
                order[j] = state
        for s in range(S):
            for a in range(A):
                ahead = 0.0
                if is_optimistic:
                    staying = max(1 - movable[s, a], 0.0)
                    ahead = (1 - staying) * v[order[S - 1]]
                    i = S - 1
                    while staying > 0 and i >= 0:
                        chance = min(staying, chances[s, a, order[i]])
                        ahead += chance * v[order[i]]
                        staying -= chance
                        i -= 1
                else:
                    for s2 in range(S):
                        ahead += chances[s, a, s2] * v[s2]
                q[s, a] = pay[s, a] + ahead

    @fast
    def plan(plans, v, order, chances, pay, movable, t):
        v[:] = 0
        if is_episodic:
            for h in range(len(plans) - 1, -1, -1):
                q = plans[h]
                back_up(q, v, order, chances, pay, movable)
                for s in range(len(v)):
                    v[s] = best(q, s)
            return
        q = plans[0]
        tolerance = (1.0 if is_optimistic else 0.01 * (pay.max() - pay.min())) / np.sqrt(t)
        for _ in range(1000 + 10 * len(v) + int(np.sqrt(t))):
            back_up(q, v, order, chances, pay, movable)
            least = np.inf
            most = -np.inf
            for s in range(len(v)):
                gain = best(q, s) - v[s]
                v[s] += 0.9 * gain
                least = min(least, gain)
                most = max(most, gain)
            if most - least <= tolerance:
                break

    @fast
    def one_agent(world, steps):
        next_states, edges, rewards, _, starts, time_limit = world
        S, A, _ = edges.shape
        plans = np.zeros((time_limit if is_episodic else 1, S, A))
        by_moment = plans.reshape(-1, A)
        counts = np.zeros((S, A, S))
        chances = np.zeros((S, A, S))
        tries = np.zeros((S, A))
        due_at = np.zeros((S, A))
        sums = np.zeros((S, A))
        squares = np.zeros((S, A))
        pay = np.zeros((S, A))
        movable = np.zeros((S, A))
        v = np.zeros(S)
        order = np.arange(S)
        s = first_state(starts)
        h = 0
        total = 0.0
        is_due = True
        for t in range(steps):
            if h == 0 and (is_due or (is_episodic and not is_optimistic)):
                if is_optimistic:
                    bound_model(counts, tries, sums, t + 1, chances, pay, movable)
                else:
                    draw_model(counts, tries, sums, squares, chances, pay)
                plan(plans, v, order, chances, pay, movable, t + 1)
                np.multiply(tries, 2, due_at)
                is_due = False
            a = any_above(by_moment, h * S + s, best(by_moment, h * S + s))
            k = outcome(edges, s, a)
            s2 = next_states[s, a, k]
            reward = rewards[s, a, k]
            total += reward
            counts[s, a, s2] += 1
            tries[s, a] += 1
            sums[s, a] += reward
            if not is_optimistic:
                squares[s, a] += reward * reward
            is_due |= tries[s, a] >= due_at[s, a]
            s = s2
            if is_episodic:
                h += 1
                if h == time_limit:
                    s = first_state(starts)
                    h = 0
        return total

    return on_all_cores(one_agent)
