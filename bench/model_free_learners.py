"""Model-free algorithms as Numba loops, one agent at a time. Each gives the total reward of every seed."""

import numpy as np
from numba import njit, prange

from bench.learners import ALPHA, EPSILON, GAMMA, LAMBDA, World, any_above, best, first_state, inline, outcome

N_STEPS = 4
BETA = 0.1
ETA = 0.1
POLICY_ALPHA = 0.001  # of REINFORCE, whose returns are large
HEADS = 10
CAPACITY = 1000
REPLAYS = 4
ATOMS = 51
LOWEST = -20.0
HIGHEST = 20.0

loop = njit(error_model="numpy")


def for_each_seed(one_agent):
    @njit(parallel=True)
    def train(arrays, time_limit, seeds, steps):
        next_states, edges, rewards, terminated, starts = arrays
        totals = np.empty(seeds)
        for seed in prange(seeds):
            np.random.seed(seed)
            totals[seed] = one_agent(World(next_states, edges, rewards, terminated, starts, time_limit), steps)
        return totals

    return lambda world, seeds, steps: train(world[:-1], world.time_limit, seeds, steps)


@inline
def epsilon_greedy(q, s):
    if np.random.random() < EPSILON:
        return int(np.random.random() * q.shape[1])
    return any_above(q, s, best(q, s))


@inline
def fill_softmax(q, s, chances):
    top = best(q, s)
    total = 0.0
    for a in range(len(chances)):
        chances[a] = np.exp(q[s, a] - top)
        total += chances[a]
    scale = 1 / total
    for a in range(len(chances)):
        chances[a] *= scale


@inline
def draw(chances):
    mark = np.random.random()
    action = 0
    for a in range(len(chances) - 1):
        mark -= chances[a]
        action += mark >= 0
    return action


def td(trace):
    """Of the uniform policy. Traces accumulate, over a list of the states that have one."""

    @loop
    def one_agent(world, steps):
        next_states, edges, rewards, terminated, starts, time_limit = world
        S, A, _ = edges.shape
        v = np.zeros(S)
        traces = np.zeros(S)
        traced = np.empty(S + 1, np.int32)
        s = first_state(starts)
        n_traced = h = 0
        total = 0.0
        for _ in range(steps):
            a = int(np.random.random() * A)
            k = outcome(edges, s, a)
            s2, r, done = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k]
            total += r
            h += 1
            over = done or h == time_limit
            change = ALPHA * (r + (0.0 if done else GAMMA * v[s2]) - v[s])
            if trace:
                traced[n_traced] = s
                n_traced += traces[s] == 0
                traces[s] += 1
                fade = 0.0 if over else GAMMA * LAMBDA
                kept = 0
                for x in traced[:n_traced]:
                    v[x] += change * traces[x]
                    traces[x] = traces[x] * fade if traces[x] > 1e-12 else 0.0
                    traced[kept] = x
                    kept += traces[x] > 0
                n_traced = kept
            else:
                v[s] += change
            s, h = (first_state(starts), 0) if over else (s2, h)
        return total + 0 * v.sum()  # so that the learning is not compiled away

    return for_each_seed(one_agent)


def n_step(control):
    """Sarsa, or else TD of the uniform policy, whose values lie in the first column."""

    @inline
    def choose(q, s, n_actions):
        return epsilon_greedy(q, s) if control else int(np.random.random() * n_actions)

    @loop
    def one_agent(world, steps):
        next_states, edges, rewards, terminated, starts, time_limit = world
        S, A, _ = edges.shape
        q = np.zeros((S, A if control else 1))
        pairs = np.empty((N_STEPS, 2), np.int32)
        paid = np.empty(N_STEPS)
        s = first_state(starts)
        a = choose(q, s, A)
        h = 0
        total = 0.0
        for _ in range(steps):
            k = outcome(edges, s, a)
            s2, r, done = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k]
            total += r
            a2 = choose(q, s2, A)
            pairs[h % N_STEPS, 0] = s
            pairs[h % N_STEPS, 1] = a * control
            paid[h % N_STEPS] = r
            h += 1
            over = done or h == time_limit
            for start in range(max(h - N_STEPS, 0), h if over else h - N_STEPS + 1):
                target = 0.0 if done else q[s2, a2 * control]
                for i in range(h - 1, start - 1, -1):
                    target = paid[i % N_STEPS] + GAMMA * target
                x, b = pairs[start % N_STEPS, 0], pairs[start % N_STEPS, 1]
                q[x, b] += ALPHA * (target - q[x, b])
            if over:
                s2 = first_state(starts)
                a2 = choose(q, s2, A)
                h = 0
            s, a = s2, a2
        return total + 0 * q.sum()

    return for_each_seed(one_agent)


def by_episodes(reinforce):
    """REINFORCE with a baseline, or else first-visit Monte Carlo with sample means."""

    @loop
    def one_agent(world, steps):
        next_states, edges, rewards, terminated, starts, time_limit = world
        S, A, _ = edges.shape
        q = np.zeros((S, A))
        v = np.zeros(S)
        counts = np.zeros((S, A))
        first_visits = np.zeros((S, A), np.int32)
        chances = np.empty(A)
        acted_by = np.empty((S, A))
        baseline = np.empty(S)
        pairs = np.empty((time_limit, 2), np.int32)
        paid = np.empty(time_limit)
        s = first_state(starts)
        h = 0
        total = 0.0
        for _ in range(steps):
            if reinforce:
                fill_softmax(q, s, chances)
                for b in range(A):
                    acted_by[s, b] = chances[b]
                baseline[s] = v[s]
            a = draw(chances) if reinforce else epsilon_greedy(q, s)
            k = outcome(edges, s, a)
            s2, r, done = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k]
            total += r
            pairs[h, 0], pairs[h, 1], paid[h] = s, a, r
            h += 1
            if done or h == time_limit:
                if not reinforce:
                    for i in range(h - 1, -1, -1):
                        first_visits[pairs[i, 0], pairs[i, 1]] = i
                return_ = 0.0
                for i in range(h - 1, -1, -1):
                    s, a = pairs[i, 0], pairs[i, 1]
                    return_ = paid[i] + GAMMA * return_
                    if reinforce:
                        change = POLICY_ALPHA * (return_ - baseline[s])
                        for b in range(A):
                            q[s, b] += change * ((a == b) - acted_by[s, b])
                        v[s] += BETA * (return_ - v[s])
                    elif first_visits[s, a] == i:
                        counts[s, a] += 1
                        q[s, a] += (return_ - q[s, a]) / counts[s, a]
                s2 = first_state(starts)
                h = 0
            s = s2
        return total

    return for_each_seed(one_agent)


@for_each_seed
@loop
def actor_critic(world, steps):
    next_states, edges, rewards, terminated, starts, time_limit = world
    S, A, _ = edges.shape
    q = np.zeros((S, A))
    v = np.zeros(S)
    chances = np.empty(A)
    s = first_state(starts)
    h = 0
    total = 0.0
    for _ in range(steps):
        fill_softmax(q, s, chances)
        a = draw(chances)
        k = outcome(edges, s, a)
        s2, r, done = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k]
        total += r
        error = r + (0.0 if done else GAMMA * v[s2]) - v[s]
        v[s] += BETA * error
        for b in range(A):
            q[s, b] += ALPHA * error * ((a == b) - chances[b])
        s, h = (first_state(starts), 0) if done or h + 1 == time_limit else (s2, h + 1)
    return total


@for_each_seed
@loop
def differential_q(world, steps):
    next_states, edges, rewards, terminated, starts, time_limit = world
    q = np.zeros(edges.shape[:2])
    s = first_state(starts)
    h = 0
    total = gain = 0.0
    for _ in range(steps):
        a = epsilon_greedy(q, s)
        k = outcome(edges, s, a)
        s2, r, done = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k]
        total += r
        following, h = (first_state(starts), 0) if done or h + 1 == time_limit else (s2, h + 1)
        change = ALPHA * (r - gain + best(q, following if done else s2) - q[s, a])
        q[s, a] += change
        gain += ETA * change
        s = following
    return total


@for_each_seed
@loop
def bootstrapped(world, steps):
    next_states, edges, rewards, terminated, starts, time_limit = world
    S, A, _ = edges.shape
    heads = np.zeros((S * HEADS, A))  # a state's heads lie together
    s = first_state(starts)
    h = head = 0
    total = 0.0
    for _ in range(steps):
        if h == 0:
            head = int(np.random.random() * HEADS)
        a = epsilon_greedy(heads, s * HEADS + head)
        k = outcome(edges, s, a)
        s2, r, done = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k]
        total += r
        discount = 0.0 if done else GAMMA
        coins = int(np.random.random() * 2**HEADS)
        for i in range(HEADS):
            error = r + discount * best(heads, s2 * HEADS + i) - heads[s * HEADS + i, a]
            heads[s * HEADS + i, a] += (coins >> i & 1) * ALPHA * error
        s, h = (first_state(starts), 0) if done or h + 1 == time_limit else (s2, h + 1)
    return total


@for_each_seed
@loop
def replay(world, steps):
    next_states, edges, rewards, terminated, starts, time_limit = world
    q = np.zeros(edges.shape[:2])
    moves = np.empty((CAPACITY, 3), np.int32)
    amounts = np.empty((CAPACITY, 2))
    s = first_state(starts)
    h = 0
    total = 0.0
    for t in range(steps):
        a = epsilon_greedy(q, s)
        k = outcome(edges, s, a)
        s2, r, done = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k]
        total += r
        i = t % CAPACITY
        moves[i, 0], moves[i, 1], moves[i, 2] = s, a, s2
        amounts[i, 0], amounts[i, 1] = r, 0.0 if done else GAMMA
        for _ in range(REPLAYS):
            i = int(np.random.random() * min(t + 1, CAPACITY))
            x, b = moves[i, 0], moves[i, 1]
            q[x, b] += ALPHA * (amounts[i, 0] + amounts[i, 1] * best(q, moves[i, 2]) - q[x, b])
        s, h = (first_state(starts), 0) if done or h + 1 == time_limit else (s2, h + 1)
    return total


@for_each_seed
@loop
def categorical(world, steps):
    next_states, edges, rewards, terminated, starts, time_limit = world
    S, A, _ = edges.shape
    gap = (HIGHEST - LOWEST) / (ATOMS - 1)
    atoms = LOWEST + gap * np.arange(ATOMS)
    chances = np.full((S, A, ATOMS), 1 / ATOMS)
    target = np.empty(ATOMS + 1)
    q = np.zeros((S, A))
    s = first_state(starts)
    h = 0
    total = 0.0
    for _ in range(steps):
        a = epsilon_greedy(q, s)
        k = outcome(edges, s, a)
        s2, r, done = next_states[s, a, k], rewards[s, a, k], terminated[s, a, k]
        total += r
        discount = 0.0 if done else GAMMA
        greedy = 0
        for b in range(1, A):
            greedy = b if q[s2, b] > q[s2, greedy] else greedy
        target[:] = 0
        mean = 0.0
        for i in range(ATOMS):
            value = min(max(r + discount * atoms[i], LOWEST), HIGHEST)
            place = (value - LOWEST) * (1 / gap)
            below = np.uint64(place)
            chance = chances[s2, greedy, i]
            target[below] += chance * (1 - (place - below))
            target[below + np.uint64(1)] += chance * (place - below)
            mean += chance * value
        for i in range(ATOMS):
            chances[s, a, i] += ALPHA * (target[i] - chances[s, a, i])
        q[s, a] += ALPHA * (mean - q[s, a])
        s, h = (first_state(starts), 0) if done or h + 1 == time_limit else (s2, h + 1)
    return total
