"""Built-in games."""

import numpy as np

from fastq.compiler import Rng
from fastq.model.game import Game, RepeatedGame
from fastq.model.world import World
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.memory import read_only, require_memory

QUALITY = 2.0  # of each firm's product, beside 0 for buying none
DIFFERENTIATION = 0.25
COST = 1.0
MARGIN = 0.1  # by which the prices pass the Nash and the monopoly price, as a share of the gap between those
LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)


def prisoners_dilemma(
    memory: int = 1,
    *,
    temptation: float = 5.0,
    reward: float = 3.0,
    punishment: float = 1.0,
    sucker: float = 0.0,
    gamma: float = 0.95,
) -> Game:
    """The repeated prisoner's dilemma. Action 0 cooperates, and action 1 defects.

    Parameters
    ----------
    memory
        How many of the last joint actions make the state.
    temptation, reward, punishment, sucker
        A player's payoff if it alone defects, if both cooperate, if both defect, and if it alone cooperates.
    gamma
        The discount.

    Examples
    --------
    >>> game = fq.envs.prisoners_dilemma(memory=2, temptation=4)
    """
    own = np.array([[reward, sucker], [temptation, punishment]])
    return Game.repeated(np.stack([own, own.T], -1), memory, gamma=gamma)


def matching_pennies(memory: int = 1, *, gamma: float = 0.95) -> Game:
    """Two players show a side of a coin. The first wins 1 from the second if they match, and else loses 1.

    The state is the last `memory` joint actions, and `gamma` is the discount.

    >>> game = fq.envs.matching_pennies(memory=0)
    """
    first = 2 * np.eye(2) - 1
    return Game.repeated(np.stack([first, -first], -1), memory, gamma=gamma)


class PricingGame(RepeatedGame):
    """What `logit_pricing` gives. The profits are each firm's, in a period.

    Attributes
    ----------
    prices
        That of each action.
    nash_price, nash_profit
        In the equilibrium of a single period.
    monopoly_price, monopoly_profit
        Where the firms together earn most.
    """

    prices: np.ndarray
    nash_price: float
    nash_profit: float
    monopoly_price: float
    monopoly_profit: float


def logit_pricing(firms: int = 2, prices: int = 15, memory: int = 1, *, gamma: float = 0.95) -> PricingGame:
    """Firms set prices, and sell by logit demand (Calvano, Calzolari, Denicolò and Pastorello, 2020).

    Parameters
    ----------
    firms, prices
        How many firms there are, and how many prices each chooses among.
    memory, gamma
        How many of the last joint actions make the state, and the discount.

    Examples
    --------
    >>> round(fq.envs.logit_pricing(firms=2, prices=15).nash_price, 3)
    1.473
    """
    from scipy.optimize import brentq

    firms = whole_number("firms", firms, 2, 16)
    prices = whole_number("prices", prices, 2)
    real_number("gamma", gamma, 0, 1)
    require_memory(32.0 * firms * prices**firms, f"the payoffs of {firms} firms", "use fewer firms or prices")

    def symmetric_price(owned: int) -> float:
        """At which the owner of this many of the firms gains nothing by a change."""

        def slope(price: float) -> float:
            return DIFFERENTIATION - (price - COST) * (1 - owned * _sales(np.full(firms, price))[0])

        return brentq(slope, COST, 2 * QUALITY, xtol=1e-14)

    nash = symmetric_price(1)
    monopoly = symmetric_price(firms)
    margin = MARGIN * (monopoly - nash)
    grid = np.linspace(nash - margin, monopoly + margin, prices)
    joint_prices = np.stack(np.meshgrid(*[grid] * firms, indexing="ij"), -1)
    game = PricingGame(_profits(joint_prices), memory, gamma=gamma)
    nash_profit, monopoly_profit = (float(_profits(np.full(firms, price))[0]) for price in (nash, monopoly))
    game.annotate(prices=read_only(grid), nash_price=nash, monopoly_price=monopoly)
    game.annotate(nash_profit=nash_profit, monopoly_profit=monopoly_profit)
    return game


def _sales(prices: np.ndarray) -> np.ndarray:
    """The last axis is for the firms."""
    appeal = np.exp((QUALITY - prices) / DIFFERENTIATION)
    return appeal / (1 + appeal.sum(-1, keepdims=True))


def _profits(prices: np.ndarray) -> np.ndarray:
    return (prices - COST) * _sales(prices)


class TicTacToe(World):
    """Noughts and crosses. A win pays 1, and a loss -1.

    The state is the nine squares, row by row: 0 if empty, 1 for player 0, who begins, and 2 for player 1.

    >>> game = fq.envs.TicTacToe()
    >>> game.n_states
    19683
    """

    states = (3,) * 9
    actions = 9
    players = 2
    gamma = 1.0

    def reset(self, rng: Rng) -> tuple[int, ...]:
        return (0,) * 9

    def turn(self, state: tuple[int, ...]) -> int:
        return _filled(state) % 2

    def allowed(self, state: tuple[int, ...], action: int, player: int) -> bool:
        return state[action] == 0

    def step(self, state: tuple[int, ...], action: int, rng: Rng) -> tuple[list[int], tuple[int, int], bool]:
        player = self.turn(state)
        mark = player + 1
        board = list(state)
        board[action] = mark
        has_won = False
        for first, second, third in LINES:
            has_won |= (board[first] == mark) & (board[second] == mark) & (board[third] == mark)
        score = has_won * (1 - 2 * player)
        return board, (score, -score), has_won or _filled(state) == 8


def _filled(board: tuple[int, ...]) -> int:
    count = 0
    for square in board:
        count += square != 0
    return count
