"""What an expert writes for one world without fastq: Numba loops on every core, and SciPy on rows shared by hand."""

import numpy as np
import scipy.sparse as sp
from numba import njit, prange, types
from numba.typed import Dict

ALPHA = 0.1
EPSILON = 0.1
GAMMA = 0.99
TOL = 1e-6
WORD = np.uint64

on_all_cores = njit(parallel=True, fastmath=True, error_model="numpy")
inline = njit(inline="always", fastmath=True, error_model="numpy")


@inline
def draw(counter):
    """SplitMix64: the next counter, and two reals in [0, 1)."""
    counter += WORD(0x9E3779B97F4A7C15)
    bits = (counter ^ counter >> WORD(30)) * WORD(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> WORD(27)) * WORD(0x94D049BB133111EB)
    bits ^= bits >> WORD(31)
    return counter, np.int64(bits >> WORD(32)) * 2.0**-32, np.int64(bits & WORD(2**32 - 1)) * 2.0**-32


@inline
def first_counter(agent):
    return WORD(agent + 1) * WORD(0xD1342543DE82EF95)


@inline
def choose_of_two(first, second, chance, coin):
    return int(coin < 0.5) if chance < EPSILON or first == second else int(second > first)


@inline
def slot(x, limit, count):
    return max(0, min(count - 1, int((x + limit) * (0.5 * count / limit))))


@inline
def cart_cell(position, speed, angle, spin):
    return 108 * slot(position, 2.4, 3) + 36 * slot(speed, 3.0, 3) + 6 * slot(angle, 0.21, 6) + slot(spin, 3.5, 6)


@on_all_cores
def cart_pole(agents, steps):
    """Q-learning. Gives the episodes that each agent finished."""
    finished = np.zeros(agents)
    for agent in prange(agents):
        q = np.zeros((324, 2))
        counter = first_counter(agent)
        left = steps
        while left:
            counter, a, b = draw(counter)
            counter, c, d = draw(counter)
            position, speed, angle, spin = 0.1 * a - 0.05, 0.1 * b - 0.05, 0.1 * c - 0.05, 0.1 * d - 0.05
            cell = cart_cell(position, speed, angle, spin)
            for age in range(1, min(500, left) + 1):
                counter, chance, coin = draw(counter)
                action = choose_of_two(q[cell, 0], q[cell, 1], chance, coin)
                cos = np.cos(angle)
                sin = np.sin(angle)
                push = (20.0 * action - 10.0 + 0.05 * spin**2 * sin) / 1.1
                turning = (9.8 * sin - cos * push) / (2 / 3 - cos**2 / 22)
                position += 0.02 * speed
                speed += 0.02 * (push - turning * cos / 22)
                angle += 0.02 * spin
                spin += 0.02 * turning
                has_failed = abs(position) > 2.4 or abs(angle) > np.pi / 15
                following = cart_cell(position, speed, angle, spin)
                ahead = 0.0 if has_failed else max(q[following, 0], q[following, 1])
                q[cell, action] += ALPHA * (1 + GAMMA * ahead - q[cell, action])
                cell = following
                left -= 1
                if has_failed or age == 500:
                    finished[agent] += 1
                    break
    return finished


@inline
def card_of(fraction):
    return min(1 + int(13 * fraction), 10)


@inline
def hand_worth(total, has_ace):
    return total + 10 * (has_ace and total < 12)


@on_all_cores
def blackjack(agents, steps):
    """Q-learning. Gives each agent's winnings."""
    winnings = np.zeros(agents)
    for agent in prange(agents):
        q = np.zeros((32, 11, 2, 2))
        counter = first_counter(agent)
        left = steps
        total = 0.0
        while left:
            counter, a, b = draw(counter)
            counter, c, _ = draw(counter)
            hand = card_of(a) + card_of(b)
            ace = int(card_of(a) == 1 or card_of(b) == 1)
            shown = card_of(c)
            while left:
                left -= 1
                counter, chance, coin = draw(counter)
                if not choose_of_two(q[hand, shown, ace, 0], q[hand, shown, ace, 1], chance, coin):
                    dealer = shown
                    soft = shown == 1
                    while hand_worth(dealer, soft) < 17:
                        counter, a, _ = draw(counter)
                        dealer += card_of(a)
                        soft |= card_of(a) == 1
                    reward = 1 if dealer > 21 else np.sign(hand_worth(hand, ace == 1) - hand_worth(dealer, soft))
                    q[hand, shown, ace, 0] += ALPHA * (reward - q[hand, shown, ace, 0])
                    total += reward
                    break
                counter, a, _ = draw(counter)
                new_hand = hand + card_of(a)
                new_ace = ace | (card_of(a) == 1)
                ahead = -1.0 if new_hand > 21 else max(q[new_hand, shown, new_ace, 0], q[new_hand, shown, new_ace, 1])
                q[hand, shown, ace, 1] += ALPHA * (ahead - q[hand, shown, ace, 1])
                if new_hand > 21:
                    total -= 1
                    break
                hand = new_hand
                ace = new_ace
        winnings[agent] = total
    return winnings


SIDE = 10_000
WALK_LIMIT = 16
SLIP = 0.2


@inline
def row_of(rows, state):
    """A hash lookup, and for a new state one more."""
    row = rows.get(state, -1) + 0  # which makes a plain integer of an optional one
    if row < 0:
        row = rows[state] = len(rows)
    return row


@on_all_cores
def lattice(agents, steps, most_states):
    """Q-learning with a typed dict from states to rows. Gives each agent's total reward."""
    totals = np.zeros(agents)
    tables = np.zeros((agents, most_states, 6))
    moves = np.array([SIDE**2, -(SIDE**2), SIDE, -SIDE, 1, -1])  # no episode lasts long enough to meet a wall
    centre = SIDE // 2 * (SIDE**2 + SIDE + 1)
    goal = centre + 2 * (SIDE**2 + SIDE + 1)
    for agent in prange(agents):
        rows = Dict.empty(types.int64, types.int64)
        q = tables[agent]
        counter = first_counter(agent)
        state = centre
        row = row_of(rows, state)
        age = 0
        total = 0.0
        for _ in range(steps):
            counter, chance, pick = draw(counter)
            action = int(6 * pick)
            if chance >= EPSILON:
                top = max(q[row, 0], q[row, 1], q[row, 2], q[row, 3], q[row, 4], q[row, 5])
                ties = 0
                for other in range(6):
                    ties += q[row, other] == top
                rank = int(ties * pick)
                action = 0
                for other in range(5):
                    rank -= q[row, other] == top
                    action += rank >= 0
            counter, chance, pick = draw(counter)
            state += moves[int(6 * pick) if chance < SLIP else action]
            target = 0.0
            new = 0
            if state != goal:
                new = row_of(rows, state)
                target = GAMMA * max(q[new, 0], q[new, 1], q[new, 2], q[new, 3], q[new, 4], q[new, 5]) - 1
                total -= 1
            q[row, action] += ALPHA * (target - q[row, action])
            age += 1
            row = new
            if state == goal or age == WALK_LIMIT:
                state = centre
                row = 0
                age = 0
        totals[agent] = total
    return totals


def settled(v, before):
    """V* by MacQueen's bounds, or None if they are still too far apart."""
    change = v - before
    low, high = GAMMA / (1 - GAMMA) * np.array([change.min(), change.max()])
    return v + (low + high) / 2 if high - low <= 2 * TOL else None


@on_all_cores
def _stock_sweep(v, demand):
    """Stock of five ages, of which the newest is sold first."""
    after = np.empty_like(v)
    for state in prange(len(v)):
        number = np.int64(state)
        stock = number // 14641, number // 1331 % 11, number // 121 % 11, number // 11 % 11, number % 11
        best = -1e300
        for order in range(11):
            q = -3.0 * order
            for units in range(len(demand)):
                unmet = units
                successor = order
                cost = 0
                for age in range(5):
                    kept = max(stock[age] - unmet, 0)
                    unmet -= stock[age] - kept
                    cost += kept if age < 4 else 7 * kept
                    successor = 11 * successor + kept if age < 4 else successor
                q += demand[units] * (GAMMA * v[successor] - cost - 5 * unmet)
            best = max(best, q)
        after[state] = best
    return after


def stock_by_value_iteration(demand):
    """It stores no transition, and leaves out the demands whose chance is 0."""
    demand = np.trim_zeros(demand, "b")
    v = np.zeros(11**5)
    while True:
        before = v
        v = _stock_sweep(before, demand)
        if (answer := settled(v, before)) is not None:
            return answer


def _shared_rows(demand):
    """For each stock of five ages, sold oldest first: the chances of what is kept overnight, and the mean cost."""
    left = np.indices((11,) * 5, np.int8).reshape(5, -1)
    n_stocks = left.shape[1]
    every = np.arange(n_stocks)
    unmet = np.zeros(n_stocks, np.int8)
    costs = np.zeros(n_stocks)
    kept = []
    demand = np.trim_zeros(demand, "b")
    for chance in demand:  # each turn sells one more unit
        costs += chance * (5.0 * unmet + 7.0 * left[4] + left[:4].sum(axis=0))
        kept.append(np.ravel_multi_index(left[:4], (11,) * 4).astype(np.int32))
        oldest = 4 - (left[::-1] > 0).argmax(axis=0)
        has_one = left[oldest, every] > 0
        left[oldest, every] -= has_one
        unmet += ~has_one
    offsets = np.arange(n_stocks + 1, dtype=np.int32) * len(demand)
    rows = sp.csr_array((np.tile(demand, n_stocks), np.stack(kept, axis=1).ravel(), offsets), (n_stocks, 11**4))
    rows.sum_duplicates()
    return rows, costs


def stock_by_shared_rows(demand, evaluations):
    """A life of 5 and a lead time of 2. Neither order affects the demand, so 121 pairs share each stock's row.

    After each sweep come `evaluations` steps of the greedy policy, on a matrix that is cut from the shared rows.
    """
    rows, costs = _shared_rows(demand)
    n_stocks = len(costs)
    rows.data *= GAMMA
    if evaluations:
        chain = sp.vstack([rows] * 11, format="csr")
        columns = chain.indices.copy()
        lengths = np.diff(chain.indptr)
    v = np.zeros((11, n_stocks))  # by the order on its way, and the stock
    while True:
        before = v
        v = np.empty_like(before)
        policy = np.empty(v.shape, np.int32)
        for arriving in range(11):
            q = rows @ (before.reshape(11, 11, -1)[:, arriving].T - 3 / GAMMA * np.arange(11))
            policy[arriving] = q.argmax(axis=1)
            v[arriving] = q[np.arange(n_stocks), policy[arriving]] - costs
        if (answer := settled(v, before)) is not None:
            return answer.ravel()
        if evaluations:
            first_columns = (11 * policy + np.arange(11, dtype=np.int32)[:, None]) * 11**4
            indices = columns + np.repeat(first_columns.ravel(), lengths)
            chain = sp.csr_array((chain.data, indices, chain.indptr), (v.size, v.size))
            rewards = -(costs + 3 * policy).ravel()
            for _ in range(evaluations):
                v = (rewards + chain @ v.ravel()).reshape(v.shape)
