"""Problems of the kinds that operations research and control study, as worlds. `matrices` gives their arrays."""

import math

import numpy as np
import scipy.sparse as sp

import fastq as fq

DEMAND = np.array([5.0**k / math.factorial(k) for k in range(15)])
DEMAND /= DEMAND.sum()


def clip(x, most):
    return min(max(x, 0), most)


def matrices(world):
    """T as (S*A, S) and R as [S, A]. If episodes end, they do so in one more state."""
    mdp = fq.MDP.from_world(world)
    table = mdp.outcomes()
    n_states = mdp.n_states + bool(table["terminated"].any())
    pairs = table["state"].astype(np.int64) * mdp.n_actions + table["action"]
    successors = np.where(table["terminated"], mdp.n_states, table["next_state"])
    T = sp.csr_matrix((table["probability"], (pairs, successors)), (mdp.rewards.size, n_states))
    if n_states == mdp.n_states:
        return T, np.array(mdp.rewards)
    staying = sp.csr_matrix(np.tile(np.arange(n_states) == mdp.n_states, (mdp.n_actions, 1)), dtype=float)
    return sp.vstack([T, staying], "csr"), np.vstack([mdp.rewards, np.zeros(mdp.n_actions)])


class Problem(fq.World):
    gamma = 0.99

    def reset(self, rng):
        return (0,) * len(self.states)


class TwoQueues(Problem):
    """The action is the queue that an arrival joins. The servers are alike, so many states have tied actions."""

    states = (250, 250)
    actions = 2

    def step(self, queues, action, rng):
        event = rng.choice(3, p=(0.45, 0.275, 0.275))
        after = tuple(clip(n + (event == 0 and action == i) - (event == i + 1), 249) for i, n in enumerate(queues))
        return after, -sum(queues) / 50, False


class ThreeQueues(Problem):
    states = (40, 40, 40)
    actions = 3

    def step(self, queues, action, rng):
        event = rng.choice(4, p=(0.45, 0.25, 0.18, 0.12))
        after = tuple(clip(n + (event == 0 and action == i) - (event == i + 1), 39) for i, n in enumerate(queues))
        return after, -sum(queues) / 20, False


class RingOfComputers(Problem):
    """Each fails sooner if its neighbour has. The action reboots one, or none."""

    states = (2,) * 9
    actions = 10

    def step(self, is_up, action, rng):
        chances = [1.0 if action == i else 0.05 + is_up[i] * (0.6 + 0.3 * is_up[i - 1]) for i in range(9)]
        return tuple(int(rng.bernoulli(p)) for p in chances), sum(is_up) - 0.75 * (action < 9), False


class LostSales(Problem):
    states = (40, 13, 13)
    actions = 13

    def step(self, state, order, rng):
        stock, arriving, ordered = state
        demand = rng.choice(15, p=DEMAND)
        left = max(stock - demand, 0)
        return (min(left + arriving, 39), ordered, order), -left - 9 * max(demand - stock, 0), False


class JointMaintenance(Problem):
    states = (10,) * 4
    actions = (2,) * 4

    def step(self, wear, replaces, rng):
        after = tuple(0 if replaces[i] else min(wear[i] + rng.bernoulli(0.2), 9) for i in range(4))
        return after, -5 * (sum(replaces) > 0) - 2 * sum(replaces) - 20 * sum(x == 9 for x in wear), False


class Epidemic(Problem):
    states = (300, 300)
    actions = 3

    def step(self, state, lockdown, rng):
        susceptible, infected = state
        new = rng.bernoulli((0.9 - 0.3 * lockdown) * susceptible / 300 * (infected > 0))
        after = susceptible - new, clip(infected + new - rng.bernoulli(0.3), 299)
        return after, -infected / 30 - 0.5 * lockdown**2, infected == 0


class Battery(Problem):
    states = (100, 150)
    actions = 21

    def step(self, state, action, rng):
        charge, price = state
        after = clip(charge + action - 10, 99)
        move = rng.integers(9) - 4 + rng.bernoulli(abs(price - 75) / 75) * (1 if price < 75 else -1)
        return (after, clip(price + move, 149)), (charge - after) * price / 75 * (0.9 if charge > after else 1), False


class InterpolatedPendulum(Problem):
    states = (250, 250)
    actions = 5

    def step(self, cell, push, rng):
        angle = cell[0] / 250 * 2 * math.pi - math.pi
        speed = clip(cell[1] / 249 * 16 + 0.75 * math.sin(angle) + 0.15 * (push - 2), 16) - 8
        x = (angle + 0.05 * speed + 3 * math.pi) / (2 * math.pi) * 250
        y = (speed + 8) / 16 * 249
        after = (int(x) + rng.bernoulli(x - int(x))) % 250, min(int(y) + rng.bernoulli(y - int(y)), 249)
        return after, -(angle**2) - 0.1 * speed**2, False


class AmericanPut(Problem):
    states = (250, 400)
    actions = 2

    def step(self, state, exercises, rng):
        day, price = state
        payoff = exercises * max(100 - 100 * math.exp((price - 200) * 0.01), 0)
        return (min(day + 1, 249), clip(price + rng.integers(3) - 1, 399)), payoff, exercises == 1 or day == 249


class AgeOfInformation(Problem):
    states = (35, 35, 35)
    actions = 3

    def step(self, ages, polled, rng):
        after = tuple(0 if polled == i and rng.bernoulli(0.3 + 0.2 * i) else min(ages[i] + 1, 34) for i in range(3))
        return after, -sum(ages) / 5, False


class Racetrack(Problem):
    states = (60, 60, 6, 6)
    actions = (3, 3)

    def step(self, state, action, rng):
        x, y, across, up = state
        if rng.bernoulli(0.9):
            across = clip(across + action[0] - 1, 5)
            up = clip(up + action[1] - 1, 5)
        x += across
        y += up
        if y > 59 or (x > 12 and y < 45):
            return (rng.integers(8), 0, 0, 0), -1, False
        return (min(x, 59), y, across, up), -1, x >= 59


class Fishery(Problem):
    states = (1500,)
    actions = 60

    def step(self, state, effort, rng):
        left = state[0] * (1 - effort / 60)
        grown = left * math.exp(0.5 * (1 - left / 1000) + (rng.integers(15) - 7) * 0.04)
        return (min(int(grown), 1499),), math.sqrt(state[0] - left), False


def moved(x, y, direction):
    return clip(x + (direction == 0) - (direction == 1), 15), clip(y + (direction == 2) - (direction == 3), 15)


class Pursuit(Problem):
    states = (16,) * 4
    actions = 5

    def step(self, state, action, rng):
        hunter = moved(*state[:2], action)
        prey = moved(*state[2:], rng.integers(5))
        return (*hunter, *prey), float(hunter == prey), hunter == prey


class SeasonalReservoir(Problem):
    states = (400, 12, 10)
    actions = 12

    def step(self, state, action, rng):
        level, month, wetness = state
        released = min(level, 3 * action)
        wetness = clip(wetness + rng.integers(3) - 1, 9)
        after = min(level - released + 2 * wetness + month, 399), (month + 1) % 12, wetness
        return after, math.sqrt(released) * (1 + level / 400), False
