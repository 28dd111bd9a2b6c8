"""Built-in worlds. Each is written as a user's would be."""

import math

import numpy as np

from fastq.compiler import Number, Rng
from fastq.model.settings import setting
from fastq.model.world import World, bin


class Blackjack(World):
    """Beat the dealer, who draws to 17, from an endless deck. A natural earns no bonus.

    The state is the hand with aces as 1, the dealer's card, and whether the hand holds an ace. Action 1 hits.

    >>> state = fq.envs.Blackjack().index((13, 2, 0))  # 13 against a 2, with no ace
    """

    states = (32, 11, 2)
    actions = 2
    gamma = 1.0

    def reset(self, rng: Rng) -> tuple[int, int, int]:
        first = _card(rng)
        second = _card(rng)
        return first + second, _card(rng), int(first == 1 or second == 1)

    def step(self, state: tuple[int, int, int], action: int, rng: Rng) -> tuple[tuple[int, int, int], float, bool]:
        hand, shown, has_ace = state
        if action == 1:
            card = _card(rng)
            is_bust = hand + card > 21
            return (hand + card, shown, int(has_ace or card == 1)), -1.0 if is_bust else 0.0, is_bust

        dealer = shown
        dealer_has_ace = shown == 1
        while _worth(dealer, dealer_has_ace) < 17:
            card = _card(rng)
            dealer += card
            dealer_has_ace = dealer_has_ace or card == 1
        lead = 1 if dealer > 21 else _worth(hand, has_ace) - _worth(dealer, dealer_has_ace)
        return state, float((lead > 0) - (lead < 0)), True


def _card(rng: Rng) -> int:
    return min(rng.integers(1, 14), 10)


def _worth(total: int, has_ace: int) -> int:
    return total + 10 if has_ace and total <= 11 else total


Cart = tuple[float, float, float, float]  # its position and speed, and the pole's angle and rate of turning
GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_POLE = 0.5
TICK = 0.02  # seconds


class CartPole(World):
    """Balance a pole on a cart, for 1 a step, with the physics of Gymnasium's CartPole-v1.

    Action 0 pushes left and 1 right. Agents see cells of the position, the speed, the angle and its rate of change.

    Parameters
    ----------
    position_bins, speed_bins, angle_bins, spin_bins
        How many cells each of those four has.

    Examples
    --------
    >>> fq.envs.CartPole(angle_bins=12).states
    (3, 3, 12, 6)
    """

    position_bins: int = 3
    speed_bins: int = 3
    angle_bins: int = 6
    spin_bins: int = 6
    actions = 2
    gamma = 0.99
    time_limit = 500

    @property
    def states(self) -> tuple[int, ...]:
        return self.position_bins, self.speed_bins, self.angle_bins, self.spin_bins

    def reset(self, rng: Rng) -> tuple[float, ...]:
        return tuple(rng.uniform(-0.05, 0.05) for _ in range(4))

    def step(self, state: Cart, action: int, rng: Rng) -> tuple[Cart, float, bool]:
        position, speed, angle, spin = state
        cos = math.cos(angle)
        sin = math.sin(angle)
        force = 10.0 if action == 1 else -10.0
        push = (force + POLE_MASS * HALF_POLE * (spin * spin) * sin) / TOTAL_MASS
        turning = (GRAVITY * sin - cos * push) / (HALF_POLE * (4 / 3 - POLE_MASS * (cos * cos) / TOTAL_MASS))
        acceleration = push - POLE_MASS * HALF_POLE * turning * cos / TOTAL_MASS

        position += TICK * speed
        speed += TICK * acceleration
        angle += TICK * spin
        spin += TICK * turning
        has_failed = abs(position) > 2.4 or abs(angle) > math.radians(12)
        return (position, speed, angle, spin), 1.0, has_failed

    def observe(self, state: Cart) -> tuple[Number, ...]:
        limits = 2.4, 3.0, 0.21, 3.5
        return tuple(bin(x, -limit, limit, n) for x, limit, n in zip(state, limits, self.states, strict=True))


class MountainCar(World):
    """Rock a weak car up a hill, for −1 a step, with the physics of Gymnasium's MountainCar-v0.

    Actions 0, 1 and 2 push left, not at all, and right. Agents see cells of the position and the speed.

    Parameters
    ----------
    position_bins, speed_bins
        How many cells each has.

    Examples
    --------
    >>> world = fq.envs.MountainCar(position_bins=40, time_limit=1000)
    """

    position_bins: int = 20
    speed_bins: int = 20
    actions = 3
    gamma = 0.99
    time_limit = 200

    @property
    def states(self) -> tuple[int, int]:
        return self.position_bins, self.speed_bins

    def reset(self, rng: Rng) -> tuple[float, float]:
        return rng.uniform(-0.6, -0.4), 0.0

    def step(self, state: tuple[float, float], action: int, rng: Rng) -> tuple[tuple[float, float], float, bool]:
        position, speed = state
        speed += (action - 1) * 0.001 - 0.0025 * math.cos(3 * position)
        speed = min(max(speed, -0.07), 0.07)
        position = min(max(position + speed, -1.2), 0.6)
        if position <= -1.2 and speed < 0:
            speed = 0.0
        return (position, speed), -1.0, position >= 0.5 and speed >= 0

    def observe(self, state: tuple[float, float]) -> tuple[Number, Number]:
        position, speed = state
        return bin(position, -1.2, 0.6, self.position_bins), bin(speed, -0.07, 0.07, self.speed_bins)


def _demand_chances() -> np.ndarray:
    """A gamma distribution of shape 4 and scale 1, rounded and capped at 100."""
    edges = np.r_[0, np.arange(0.5, 100)]
    above = np.exp(-edges) * (1 + edges + edges**2 / 2 + edges**3 / 6)
    return np.diff(1 - np.r_[above, 0])


DEMAND = _demand_chances()


class PerishableStock(World):
    """Order goods that expire after `life` days, against a random demand of 4 a day (De Moor and others, 2022).

    The state holds the `lead_time` − 1 orders on their way, and then the stock of each age, newest first. The action is
    the order. Each cost is for one unit.

    Parameters
    ----------
    newest_first
        Whether the newest goods are sold first, or the oldest.
    max_order
        The largest order.
    order_cost, shortage_cost, waste_cost, holding_cost
        For a unit that is ordered, that is demanded and missing, that expires, and that is kept for another day.

    Examples
    --------
    >>> fq.envs.PerishableStock(life=3, lead_time=2).n_states
    14641
    """

    life: int = setting(low=1)
    lead_time: int = setting(1, low=1)
    newest_first: bool = True
    max_order: int = setting(10, low=1)
    order_cost: float = 3.0
    shortage_cost: float = 5.0
    waste_cost: float = 7.0
    holding_cost: float = 1.0
    gamma = 0.99

    @property
    def states(self) -> tuple[int, ...]:
        return (self.actions,) * (self.lead_time - 1 + self.life)

    @property
    def actions(self) -> int:
        return self.max_order + 1

    def reset(self, rng: Rng) -> tuple[int, ...]:
        return (0,) * (self.lead_time - 1 + self.life)

    def step(self, state: tuple[int, ...], action: int, rng: Rng) -> tuple[tuple[int, ...], float, bool]:
        on_the_way = state[: self.lead_time - 1]
        stock = list(state[self.lead_time - 1 :])
        short = int(rng.choice(len(DEMAND), p=DEMAND))
        for age in range(self.life) if self.newest_first else reversed(range(self.life)):
            sold = min(short, stock[age])
            short -= sold
            stock[age] -= sold
        *kept, expired = stock
        cost = self.order_cost * action + self.shortage_cost * short
        cost += self.waste_cost * expired + self.holding_cost * sum(kept)
        return (action, *on_the_way, *kept), -cost, False


class DriftingBandit(World):
    """Arms whose means all start at 0 and take independent random walks. Agents see a single state.

    Each step moves every mean by a normal draw of deviation `drift`. A reward has noise of deviation `noise`.

    There are `arms` arms.

    >>> world = fq.envs.DriftingBandit(arms=5, drift=0.1)
    """

    arms: int = setting(10, low=1)
    drift: float = setting(0.01, low=0)
    noise: float = setting(1.0, low=0)
    states = 1
    gamma = 0.0

    @property
    def actions(self) -> int:
        return self.arms

    def reset(self, rng: Rng) -> tuple[float, ...]:
        return (0.0,) * self.arms

    def step(self, state: tuple[float, ...], action: int, rng: Rng) -> tuple[tuple[float, ...], float, bool]:
        reward = rng.normal(state[action], self.noise)
        return tuple(rng.normal(mean, self.drift) for mean in state), reward, False

    def observe(self, state: tuple[float, ...]) -> int:
        return 0
