"""What a rule is shown: the moment before an action, a step, and a whole episode."""

from typing import Any, NamedTuple, NoReturn, Protocol

from fastq.compiler import Lanes, Number, Rng, Row, TableView


class Outcome(NamedTuple):
    next_state: Lanes
    reward: Lanes
    terminated: Any
    truncated: Any


class Position(NamedTuple):
    """Where an agent stands as it chooses an action."""

    state: Lanes
    t: Lanes
    episode: Lanes
    h: Lanes


class Learning(Protocol):
    """The training loop, as far as a rule can reach it."""

    rng: Rng
    player: int
    has_turns: bool
    in_mdp: bool

    def log(self, name: str, value: Number) -> None: ...
    def time_limit(self) -> Lanes | None: ...
    def visits(self) -> TableView: ...
    def next_action(self) -> Lanes: ...
    def previous_discount(self) -> Lanes: ...
    def explore(self, values: Row, position: Position) -> Lanes: ...
    def expected(self, table: TableView, position: Position) -> Lanes: ...


class _Moment:
    def __init__(self, loop: Learning) -> None:
        self._loop = loop
        self.rng = loop.rng
        self.player = loop.player
        self.has_turns = loop.has_turns
        self.in_mdp = loop.in_mdp

    def log(self, name: str, value: Number) -> None:
        """Add to the curve `name`, which holds the mean of these values in each window."""
        self._loop.log(name, value)

    @property
    def time_limit(self) -> Lanes | None:
        """The steps after which an episode is cut off, or None."""
        return self._loop.time_limit()

    def __getattr__(self, name: str) -> NoReturn:
        known = ", ".join(x for x in dir(self) if not x.startswith("_"))
        raise AttributeError(f"{type(self).__name__.lower()} has no {name!r}; it has {known}")


class Now(_Moment):
    """The moment at which an agent is about to act.

    Attributes
    ----------
    state
        With `observations`, what it sees.
    t, episode, h
        How many steps and episodes came before this one, and how many steps in this episode.
    rng
        Its own random numbers.

    Examples
    --------
    >>> class Alternating(fq.Agent):
    ...     def act(self, q, now: fq.Now):
    ...         return now.t % 2 if now.t < 20 else now.explore(q[now.state])
    >>> result = fq.train(fq.envs.farm(), Alternating(), steps=100)
    """

    def __init__(self, loop: Learning, position: Position) -> None:
        super().__init__(loop)
        self._position = position
        self.state, self.t, self.episode, self.h = position

    def explore(self, values: Row) -> Lanes:
        """An allowed action, chosen by the agent's exploration strategy on these values."""
        return self._loop.explore(values, self._position)


class Step(_Moment):
    """The transition that an agent has just made. With `observations`, the states are what it saw.

    Attributes
    ----------
    state, action, reward, next_state
    discount
        The agent's γ, or 0 if the episode terminated. A time limit is no termination. In a game of turns, where a
        player's step lasts k steps of the game, it is γᵏ.
    has_turns
        Whether this is a game of turns. There, a step that the time limit cuts off before the next turn is never shown.
    in_mdp
        Whether the model is an `MDP`, whose rewards `check_model` can read, and not a world or a game.
    actions, player
        Each player's action, and which of them this agent is. With turns, each one's latest in this episode, or -1.
    terminated, truncated
        Whether the episode ended here of itself, or at the time limit.
    t, episode, h
        How many steps and episodes came before this one, and how many steps in this episode.
    first
        Whether this step began its episode.
    rng
        Its own random numbers.

    Examples
    --------
    >>> class SampleAverage(fq.Agent):
    ...     def update(self, q, step: fq.Step):
    ...         error = step.reward - q[step.state, step.action]
    ...         q[step.state, step.action] += error / step.visits
    ...         step.log("error", abs(error))
    >>> errors = fq.train(fq.envs.bandit(), SampleAverage(), steps=100).curves["error"]
    """

    def __init__(
        self,
        loop: Learning,
        position: Position,
        action: Lanes,
        outcome: Outcome,
        discount: Lanes,
        actions: tuple[Lanes, ...],
    ) -> None:
        super().__init__(loop)
        self.state, self.t, self.episode, self.h = position
        self.next_state, self.reward, self.terminated, self.truncated = outcome
        self.action = action
        self.actions = actions
        self.discount = discount
        self.first = self.h == 0

    @property
    def visits(self) -> Lanes:
        """How often this action has been taken in this state, this time included."""
        return self._loop.visits()[self.state, self.action]

    @property
    def next_action(self) -> Lanes:
        """The action that the agent will take in `next_state`, chosen before this update."""
        return self._loop.next_action()

    @property
    def previous_discount(self) -> Lanes:
        """The `discount` of its last step that did not terminate, before this one. Traces decay by it.

        It is γ, except in a game of turns. There it is γᵏ, or 0 if there has been no such step.
        """
        return self._loop.previous_discount()

    def random(self) -> Lanes:
        """The same as `rng.random()`."""
        return self.rng.random()

    def expected(self, table: TableView) -> Lanes:
        """The mean of any table in `next_state`, weighted by the chances that the agent takes each action there."""
        return self._loop.expected(table, Position(self.next_state, self.t + 1, self.episode, self.h + 1))


class Episode(_Moment):
    """An episode that has just ended.

    Attributes
    ----------
    length
    states
        `states[i]` for i up to `length` inclusive.
    actions, rewards, discounts
        Of each step. Each discount is the agent's γ, or γᵏ in a game of turns.
    terminated
        Whether it ended of itself, and not at the time limit.
    rng
        The agent's own random numbers.

    Examples
    --------
    >>> class LastReward(fq.Agent):
    ...     def end_episode(self, q, episode: fq.Episode):
    ...         episode.log("last reward", episode.rewards[episode.length - 1])
    >>> result = fq.train(fq.envs.random_walk(), LastReward(), episodes=5)
    """

    def __init__(
        self,
        loop: Learning,
        states: TableView,
        actions: TableView,
        rewards: TableView,
        discounts: TableView,
        terminated: Lanes,
    ) -> None:
        super().__init__(loop)
        self.length: Lanes = actions.shape[0]
        self.states = states
        self.actions = actions
        self.rewards = rewards
        self.discounts = discounts
        self.terminated = terminated
