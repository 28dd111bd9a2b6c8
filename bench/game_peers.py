"""What an expert writes for one game without fastq: a Numba loop over sessions, on every core."""

import numpy as np
from numba import prange

from bench.world_peers import choose_of_two, draw, first_counter, inline, on_all_cores

PRICES = 15
ALPHA = 0.15
GAMMA = 0.95
DECAY = 4e-6
STABLE = 100_000


@inline
def learn_price(q, tops, bests, firm, state, price, profit, after):
    """Each row's largest value and best price are kept. Says whether that price has changed."""
    value = q[firm, state, price] + ALPHA * (profit + GAMMA * tops[firm, after] - q[firm, state, price])
    q[firm, state, price] = value
    old_best = bests[firm, state]
    if value > tops[firm, state]:
        tops[firm, state] = value
        bests[firm, state] = price
    elif price == old_best:
        top = q[firm, state, 0]
        best = 0
        for other in range(1, PRICES):
            if q[firm, state, other] > top:
                top = q[firm, state, other]
                best = other
        tops[firm, state] = top
        bests[firm, state] = best
    return bests[firm, state] != old_best


@on_all_cores
def pricing(firms, profits, q0, sessions):
    """Q-learning until no firm's policy has changed for long. Gives the periods, and the first firm's total profit.

    `firms` is a tuple of that length, which is compiled in. `profits` is [joint actions, firms].
    """
    n_states = len(profits)
    periods = np.zeros(sessions)
    totals = np.zeros(sessions)
    for session in prange(sessions):
        q = np.empty((len(firms), n_states, PRICES))
        q[:] = q0
        tops = np.full((len(firms), n_states), q0.max())
        bests = np.full((len(firms), n_states), q0.argmax(), np.uint8)
        prices = np.zeros(len(firms), np.int64)
        counter, chance, _ = draw(first_counter(session))
        state = int(chance * n_states)
        epsilon = 1.0
        calm = 0
        period = 0
        total = 0.0
        while calm < STABLE:
            after = 0
            for firm in range(len(firms)):
                counter, chance, pick = draw(counter)
                prices[firm] = int(pick * PRICES) if chance < epsilon else bests[firm, state]
                after = after * PRICES + prices[firm]
            has_changed = False
            for firm in range(len(firms)):
                profit = profits[after, firm]
                has_changed |= learn_price(q, tops, bests, firm, state, prices[firm], profit, after)
            calm = 0 if has_changed else calm + 1
            total += profits[after, 0]
            state = after
            epsilon *= np.exp(-DECAY)
            period += 1
        periods[session] = period
        totals[session] = total
    return periods, totals


@on_all_cores
def dilemma(payoffs, sessions, steps):
    """Two ε-greedy Q-learners with a memory of 1. `payoffs` is [4, 2]. Gives the first's total reward."""
    totals = np.zeros(sessions)
    for session in prange(sessions):
        first = np.zeros((4, 2))
        second = np.zeros((4, 2))
        counter, chance, _ = draw(first_counter(session))
        state = int(4 * chance)
        total = 0.0
        for _ in range(steps):
            counter, chance, coin = draw(counter)
            own = choose_of_two(first[state, 0], first[state, 1], chance, coin)
            counter, chance, coin = draw(counter)
            other = choose_of_two(second[state, 0], second[state, 1], chance, coin)
            after = 2 * own + other
            target = payoffs[after, 0] + GAMMA * max(first[after, 0], first[after, 1])
            first[state, own] += ALPHA * (target - first[state, own])
            target = payoffs[after, 1] + GAMMA * max(second[after, 0], second[after, 1])
            second[state, other] += ALPHA * (target - second[state, other])
            total += payoffs[after, 0]
            state = after
        totals[session] = total
    return totals
