"""The base of agents that can learn from n-step returns."""

from fastq.agents.base import Agent
from fastq.agents.buffer import Buffer, StoredStep
from fastq.agents.memory import Component, Scalar
from fastq.agents.step import Step
from fastq.compiler import Number, TableView, one_at_a_time


class _Ahead(Component):
    """In a game of turns: the value after the newest step, as an episode may be cut off with no word to the player."""

    when = "n"
    value = Scalar()


class NStepAgent(Agent):
    """Keeps each step in `waiting` until its n-step return is known.

    A subclass has an `int` setting `n`, writes `value_ahead` and `move_towards`, and calls `update_n_steps` from its
    `update`. If `n` has `off=1`, then `self.waiting` is None at 1.

    >>> class NStepQ(fq.NStepAgent):
    ...     n: int = 3
    ...
    ...     def update(self, q, step):
    ...         self.update_n_steps(q, step)
    ...
    ...     def value_ahead(self, q, step):
    ...         return q.max(step.next_state)
    ...
    ...     def move_towards(self, q, old, target):
    ...         q[old.state, old.action] += 0.1 * (target - q[old.state, old.action])
    >>> result = fq.train(fq.envs.farm(), NStepQ(n=4), steps=100)
    """

    waiting = Buffer("n", when="n")
    ahead = _Ahead()

    def __post_init__(self) -> None:
        super().__post_init__()
        settings = self.settings()
        if settings.get("n", 1) > 1 and settings.get("trace"):
            raise ValueError("n and trace are two ways to look further ahead; set only one of them")

    def value_ahead(self, q: TableView, step: Step) -> Number:
        """The estimate that stands for the rest of the episode after `step`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method value_ahead(self, q, step)")

    def move_towards(self, q: TableView, old: StoredStep, target: Number) -> None:
        """Learn that `target` was the return from an earlier step."""
        raise NotImplementedError(f"{type(self).__name__} needs a method move_towards(self, q, old, target)")

    def update_n_steps(self, q: TableView, step: Step) -> None:
        """Keep `step`, and call `move_towards` for each step whose return is now known: all, if the episode ends."""
        if step.has_turns:
            while step.first and self.waiting.count:
                target = self.waiting.discounted_return(self.ahead.value)
                self.move_towards(q, self.waiting.pop(), target)
            self.ahead.value = self.value_ahead(q, step)
        elif step.first:
            self.waiting.clear()  # of an episode that a change of world broke off
        self.waiting.add(step)
        if self.waiting.is_full():
            self._update_oldest(q, step)
        if step.terminated or step.truncated:
            self._update_the_rest(q, step)

    def _update_oldest(self, q: TableView, step: Step) -> None:
        target = self.waiting.discounted_return(self.value_ahead(q, step))
        self.move_towards(q, self.waiting.pop(), target)

    @one_at_a_time
    def _update_the_rest(self, q: TableView, step: Step) -> None:
        while self.waiting.count:
            self._update_oldest(q, step)
