"""The base of every agent, built in or a user's own."""

import inspect
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastq.agents.exploration import EpsilonGreedy, Exploration
from fastq.agents.memory import Component
from fastq.agents.step import Episode, Now, Step
from fastq.compiler import Number, Row, TableView, one_hot
from fastq.model.settings import Settings, setting, takes

# The methods that fastq calls, or that a rule may, with their arguments.
METHODS = {
    "begin_episode": ("q", "now"),
    "act": ("q", "now"),
    "end_episode": ("q", "episode"),
    "policy": ("q", "state"),
    "action_values": ("q",),
    "for_pair": ("state", "action"),
    "for_state": ("state",),
    "check_model": ("mdp",),
}


class Agent(Settings):
    """A learning algorithm and its settings. A subclass lists its settings and memory, and writes any of the methods.

    In those, `q` is one agent's table of values, [S, A]. Every agent also takes these arguments, by keyword.

    Parameters
    ----------
    explore
        Its exploration strategy.
    gamma
        Its discount; None means the model's.
    q0
        The values that it starts with: a number, [S, A] or [N, S, A].

    Examples
    --------
    >>> class Hysteretic(fq.Agent):
    ...     alpha: float = 0.1
    ...     beta: float = 0.01
    ...
    ...     def update(self, q, step):
    ...         error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
    ...         q[step.state, step.action] += (self.alpha if error > 0 else self.beta) * error
    >>> result = fq.train(fq.envs.farm(), Hysteretic(beta=0.05, q0=1.0), steps=100)
    """

    explore: Exploration = setting(EpsilonGreedy(0.1), kw_only=True)
    gamma: float = setting(None, low=0, high=1, fixed=True, kw_only=True)
    q0: ArrayLike = setting(0.0, fixed=True, kw_only=True)

    @property
    def can_overflow(self) -> bool:
        """Whether it may write a number that is not finite. If so, each write is checked, to find seeds that diverge.

        A class may say False if no update takes a value further from 0 than its rewards plus the largest value so far.
        That spares the checks. It holds for that class alone, as a subclass may learn otherwise.
        """
        return True

    def begin_episode(self, q: TableView, now: Now) -> None:
        """Called before an episode's first action."""

    def act(self, q: TableView, now: Now) -> Number:
        """The action to take in `now.state`."""
        return now.explore(self.action_values(q)[now.state])

    def update(self, q: TableView, step: Step) -> None:
        """Learn from one step, by writing to `q` and to the memory that the class declares."""

    def end_episode(self, q: TableView, episode: Episode) -> None:
        """Called after the last `update` of an episode, whether it terminated or was truncated."""

    def policy(self, q: TableView, state: Number) -> Row:
        """The chance of each action under what it has learnt. By default it takes the first of the best actions."""
        return one_hot(self.action_values(q).argmax(state), q.n_actions)

    def action_values(self, q: TableView) -> TableView:
        """The table that it acts on, and reports as `result.q`."""
        return q

    def for_pair(self, state: Number, action: Number) -> Self:
        """In a rule: this agent, with each `VisitDecay` read for another pair than the one that it has just taken."""
        return self._for_pair(state, action)  # type: ignore[attr-defined]

    def for_state(self, state: Number) -> Self:
        """In a rule: this agent, with each `VisitDecay` read for the actions that it has taken in a state, together."""
        return self._for_state(state)  # type: ignore[attr-defined]

    def __init_subclass__(cls) -> None:
        annotated = inspect.get_annotations(cls)
        for name, parameters in METHODS.items():
            if name in annotated or not takes(getattr(cls, name), 1 + len(parameters)):
                raise TypeError(
                    f"{cls.__name__}.{name} clashes with the method {name}(self, {', '.join(parameters)}) that every "
                    "agent has; give it another name"
                )
        for name in annotated.keys() | vars(cls).keys():
            inherited = getattr(super(cls, cls), name, None)
            if isinstance(inherited, Component) and not isinstance(vars(cls).get(name), Component):
                raise TypeError(
                    f"{cls.__name__}.{name} clashes with a component of its base class; give it another name"
                )
        super().__init_subclass__()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.explore, Exploration):
            raise TypeError(
                f"explore must be an exploration strategy, such as fq.EpsilonGreedy(0.1), not {self.explore!r}"
            )
        if isinstance(self.q0, np.ndarray):
            _check_q0(self.q0)


def defines(agent: Agent, method: str) -> bool:
    """Whether the agent's class has its own version of one of the methods."""
    return getattr(type(agent), method) is not getattr(Agent, method)


def _check_q0(q0: np.ndarray) -> None:
    if q0.dtype.kind not in "iuf" or q0.ndim not in (2, 3):
        raise ValueError(f"q0 must be a number, or numbers [S, A] or [N, S, A], not {q0.dtype} {list(q0.shape)}")
    if not (q0 < np.inf).all():
        raise ValueError(f"q0 must be finite, but has {q0[~(q0 < np.inf)][0]}")
