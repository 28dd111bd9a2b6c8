"""Learning as a competent user writes it without fastq: Numba loops, one agent at a time, and a Gymnasium loop."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numba import njit, prange

from bench.models import Model

ALPHA, EPSILON, GAMMA, TEMPERATURE, UCB_C, COMMIT_AT = 0.1, 0.1, 0.99, 0.1, 1.0, 1000
PLANNING_STEPS, BONUS, LAMBDA, DECAY_OVER, DECAY_POWER, POINTS = 5, 1e-3, 0.9, 2000, 0.7, 100
UNIFORM, GREEDY, EPSILON_GREEDY, COMMIT, BOLTZMANN, UCB = range(6)

inline = njit(inline="always", error_model="numpy")


class World(NamedTuple):
    next_states: np.ndarray
    edges: np.ndarray  # cumulative chances
    rewards: np.ndarray
    terminated: np.ndarray
    starts: np.ndarray
    time_limit: int

    @classmethod
    def of(cls, model: Model) -> "World":
        edges = model.probabilities.cumsum(2)
        arrays = model.next_states.astype(np.int32), edges / edges[..., -1:], model.rewards, model.terminated
        return cls(*map(np.ascontiguousarray, arrays), model.starts, model.time_limit or 2**62)


@inline
def first_state(starts):
    return starts[np.random.randint(len(starts))] if len(starts) > 1 else starts[0]


@inline
def outcome(edges, s, a):
    low, high = 0, edges.shape[2] - 1
    u = np.random.random() if high else 0.0
    while high - low > 8:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if u >= edges[s, a, middle] else (low, middle)
    k = low
    for j in range(low, high):
        k += u >= edges[s, a, j]
    return k


@inline
def best(q, s):
    top = q[s, 0]
    for a in range(1, q.shape[1]):
        top = max(top, q[s, a])
    return top


@inline
def any_above(q, s, bar):
    """One of the actions that reach the bar, at random."""
    count, found = 0, 0
    for a in range(q.shape[1]):
        count += q[s, a] >= bar
        found = a if q[s, a] >= bar else found
    if count > 1:
        skip = int(np.random.random() * count)
        for a in range(q.shape[1]):
            skip -= q[s, a] >= bar
            if skip < 0:
                found = a
                break
    return found


@cache
def policy(explore, masked):
    """How an agent picks an action, and the mean value of its pick."""

    @inline
    def score(q, visits, s, scores):
        """Fills in the Boltzmann weights and gives their sum, or the UCB scores and their maximum."""
        top, total = best(q, s), 0.0
        for a in range(q.shape[1]):
            if explore == BOLTZMANN:
                scores[0, a] = np.exp((q[s, a] - top) / TEMPERATURE)
            total += scores[0, a] if explore == BOLTZMANN else visits[s, a]
        if explore == UCB:
            log = np.log(total + 1)
            for a in range(q.shape[1]):
                scores[0, a] = q[s, a] + UCB_C * np.sqrt(log / visits[s, a]) if visits[s, a] else np.inf
            total = best(scores, 0)
        return total

    @inline
    def choose(q, visits, s, epsilon, scores):
        if explore == BOLTZMANN:
            mark, a = np.random.random() * score(q, visits, s, scores), 0
            while a < q.shape[1] - 1 and mark >= scores[0, a]:
                mark -= scores[0, a]
                a += 1
        elif explore == UCB:
            a = any_above(scores, 0, score(q, visits, s, scores))
        elif epsilon == 1 or (epsilon > 0 and np.random.random() < epsilon):
            a = any_above(q, s, -1e300) if masked else int(np.random.random() * q.shape[1])
        else:
            a = any_above(q, s, best(q, s))
        return a

    @inline
    def expected(q, visits, s, epsilon, scores):
        total, weights = 0.0, 0.0
        bar = score(q, visits, s, scores) if explore >= BOLTZMANN else 0.0
        for a in range(q.shape[1]):
            weight = scores[0, a] if explore == BOLTZMANN else scores[0, a] >= bar if explore == UCB else 1.0
            total, weights = total + weight * q[s, a], weights + weight
        return total / weights if explore >= BOLTZMANN else epsilon * total / weights + (1 - epsilon) * best(q, s)

    return choose, expected


@inline
def spread_by_traces(q, traces, active, n_active, s, a, change, fade):
    """Replacing traces over a list of the pairs that have one. Gives the list's new length."""
    if traces[s, a] == 0:
        active[n_active, 0], active[n_active, 1] = s, a
        n_active += 1
    traces[s, a], kept = 1.0, 0
    for j in range(n_active):
        s, a = active[j, 0], active[j, 1]
        q[s, a] += change * traces[s, a]
        traces[s, a] = traces[s, a] * fade if traces[s, a] > 1e-12 else 0.0
        active[kept, 0], active[kept, 1] = s, a
        kept += traces[s, a] > 0
    return kept


@njit(fastmath=True)
def spread_densely(q, traces, change, fade):
    for s in range(len(q)):
        for a in range(q.shape[1]):
            q[s, a] += change * traces[s, a]
            traces[s, a] *= fade


@njit(fastmath=True)
def replan(q, v, counts, tries, pay):
    """Value iteration in place on the smoothed estimate, from the last plan, to 1e-6."""
    S, A = q.shape
    moved = np.inf
    while moved * GAMMA / (1 - GAMMA) > 1e-6:
        moved = 0.0
        for s in range(S):
            for a in range(A):
                total = 0.0
                for landing in range(S):
                    total += counts[s, a, landing] * v[landing]
                q[s, a] = pay[s, a] + GAMMA * total / (S + tries[s, a])
            top = best(q, s)
            moved, v[s] = max(moved, abs(top - v[s])), top


@njit
def greedy_value(q, world):
    system, pay = np.eye(len(q)), np.zeros(len(q))
    for s in range(len(q)):
        a, below = np.argmax(q[s]), 0.0
        for k, edge in enumerate(world.edges[s, a]):
            pay[s] += (edge - below) * world.rewards[s, a, k]
            system[s, world.next_states[s, a, k]] -= GAMMA * (edge - below) * (not world.terminated[s, a, k])
            below = edge
    return np.linalg.solve(system, pay)[world.starts].mean()


@cache
def numba_loop(rule="q", explore=EPSILON_GREEDY, traces="", schedule="", masked=False, noisy=False, curve=""):
    """`train(world, q0, seeds, steps, best_q)` gives totals, curves and Q. What is not asked for is compiled out."""
    choose, expected = policy(explore, masked)
    sarsa, expects, double, planned = rule == "sarsa", rule == "expected", rule == "double", rule == "model"
    dyna, plus, listed, dense = rule.startswith("dyna"), rule == "dyna+", traces == "list", traces == "dense"
    linear, exponential, by_visits = (schedule == name for name in ("linear", "exponential", "visits"))
    counts_visits, fixed_epsilon = explore == UCB or by_visits, {UNIFORM: 1.0, GREEDY: 0.0}.get(explore, EPSILON)
    measure = ("", "regret", "optimal_action", "visits", "q_error", "policy_value").index(curve)

    @inline
    def epsilon_at(t):
        if explore == COMMIT:
            return 1.0 if t < COMMIT_AT else 0.0
        if linear:
            return 1 + (EPSILON - 1) * min(t / DECAY_OVER, 1)
        return EPSILON ** (t / DECAY_OVER) if exponential and t < DECAY_OVER else fixed_epsilon

    @njit(error_model="numpy")
    def one_agent(world, q, q0, steps, best_q, points):
        next_states, edges, rewards, terminated, starts, time_limit = world
        q[:], (S, A) = q0, q.shape
        visits, scores = np.zeros((S * (counts_visits or planned), A)), np.empty((1, A))
        halves, trace = np.zeros((2, S * double, A)), np.zeros((S * (listed or dense), A))
        pairs, n_pairs = np.empty((S * A * (dyna or listed), 2), np.int32), 0
        landings, taken_at = np.full((S * dyna, A), -1), np.zeros((S * plus, A))
        pay, discounts = np.zeros((S * (dyna or planned), A)), np.zeros((S * dyna, A))
        counts, v = np.ones((S * planned, A, S)), np.zeros(S * planned)
        s, a, age, total, window, point = first_state(starts), -1, 0, 0.0, steps // POINTS, 0
        for t in range(steps):
            learning = explore != COMMIT or t < COMMIT_AT
            if not sarsa or a < 0 or not learning:
                a = choose(q, visits, s, epsilon_at(t), scores)
            k = outcome(edges, s, a)
            s2, r, done, a2 = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k], -1
            r += np.random.standard_normal() if noisy else 0.0
            total, age, discount = total + r, age + 1, 0.0 if done else GAMMA
            over = done or age >= time_limit
            if counts_visits or planned:
                visits[s, a] += learning
            alpha = visits[s, a] ** -DECAY_POWER if by_visits else ALPHA
            if planned:
                counts[s, a, s2] += not done
                pay[s, a] += (r - pay[s, a]) / visits[s, a]
                replan(q, v, counts, visits, pay)
            elif learning and double:
                i, top = int(np.random.random() < 0.5), 0
                for b in range(1, A):
                    top = b if halves[i, s2, b] > halves[i, s2, top] else top
                halves[i, s, a] += alpha * (r + discount * halves[1 - i, s2, top] - halves[i, s, a])
                q[s, a] = (halves[0, s, a] + halves[1, s, a]) / 2
            elif learning:
                if sarsa:
                    a2 = choose(q, visits, s2, epsilon_at(t), scores)
                ahead = (
                    q[s2, a2] if sarsa else expected(q, visits, s2, epsilon_at(t), scores) if expects else best(q, s2)
                )
                change = alpha * (r + discount * ahead - q[s, a])
                if (listed or dense) and not sarsa and q[s, a] < best(q, s):
                    for j in range(n_pairs):
                        trace[pairs[j, 0], pairs[j, 1]] = 0
                    n_pairs = 0
                if listed:
                    n_pairs = spread_by_traces(q, trace, pairs, n_pairs, s, a, change, 0 if over else GAMMA * LAMBDA)
                elif dense:
                    trace[s, a] = 1
                    spread_densely(q, trace, change, 0.0 if over else GAMMA * LAMBDA)
                else:
                    q[s, a] += change
            if dyna:
                if landings[s, a] < 0:
                    for b in range(A if plus else 1):
                        pairs[n_pairs, 0], pairs[n_pairs, 1] = s, b if plus else a
                        n_pairs += 1
                        if plus:
                            landings[s, b], discounts[s, b] = s, GAMMA
                landings[s, a], pay[s, a], discounts[s, a] = s2, r, discount
                if plus:
                    taken_at[s, a] = t + 1
                for _ in range(PLANNING_STEPS):
                    j = int(np.random.random() * n_pairs)
                    x, b = pairs[j, 0], pairs[j, 1]
                    paid = pay[x, b] + BONUS * np.sqrt(t + 1 - taken_at[x, b]) if plus else pay[x, b]
                    q[x, b] += alpha * (paid + discounts[x, b] * best(q, landings[x, b]) - q[x, b])
            if measure:
                if measure in (2, 3):
                    points[point] += best_q[s, a] >= best(best_q, s) - 1e-9 if measure == 2 else s == 0 and a == 0
                if t + 1 == (point + 1) * window:
                    if measure == 1:
                        points[point] = total
                    elif measure == 4:
                        for x, b in np.ndindex(S, A):
                            points[point] = max(points[point], abs(q[x, b] - best_q[x, b]))
                    elif measure == 5:
                        points[point] = greedy_value(q, world)
                    point += 1
            s, a, age = (first_state(starts), -1, 0) if over else (s2, a2, age)
        return total

    @njit(parallel=True)
    def train(arrays, time_limit, q0, seeds, steps, best_q):
        next_states, edges, rewards, terminated, starts = arrays
        q, totals, points = np.empty((seeds, *q0.shape)), np.empty(seeds), np.zeros((seeds, POINTS))
        for i in prange(seeds):
            np.random.seed(i)
            world = World(next_states, edges, rewards, terminated, starts, time_limit)
            totals[i] = one_agent(world, q[i], q0, steps, best_q, points[i])
        return totals, points, q

    return lambda world, q0, seeds, steps, best_q=None: train(
        world[:-1], world.time_limit, q0, seeds, steps, q0 if best_q is None else best_q
    )


@njit(parallel=True)
def numba_update(q, states, actions, rewards, next_states, terminated):
    """Q-learning on logged steps [N, T]. As with `q_update`, a bad step raises and leaves `q` as it was."""
    n_states, n_actions = q.shape[1:]
    n_bad = 0
    for i in prange(len(q)):
        for t in range(states.shape[1]):
            is_pair = 0 <= states[i, t] < n_states and 0 <= actions[i, t] < n_actions
            has_next_state = terminated[i, t] or 0 <= next_states[i, t] < n_states
            n_bad += not (is_pair and has_next_state and np.isfinite(rewards[i, t]))
    if n_bad:
        raise ValueError("a step is out of range")
    for i in prange(len(q)):
        table = q[i]
        for t in range(states.shape[1]):
            s, a = states[i, t], actions[i, t]
            target = rewards[i, t] + (0.0 if terminated[i, t] else GAMMA * best(table, next_states[i, t]))
            if table[s, a] != -np.inf:
                table[s, a] += ALPHA * (target - table[s, a])


def gymnasium_loop(env, seeds, steps):
    """The total reward of each ε-greedy Q-learner."""
    totals = np.zeros(seeds)
    for seed in range(seeds):
        q, rng = np.zeros((env.observation_space.n, env.action_space.n)), np.random.default_rng(seed)
        s, _ = env.reset(seed=seed)
        for _ in range(steps):
            options = range(q.shape[1]) if rng.random() < EPSILON else np.flatnonzero(q[s] == q[s].max())
            a = int(options[int(rng.random() * len(options))])
            s2, r, terminated, truncated, _ = env.step(a)
            q[s, a] += ALPHA * (r + (0 if terminated else GAMMA * q[s2].max()) - q[s, a])
            totals[seed] += r
            s = env.reset()[0] if terminated or truncated else s2
    return totals
