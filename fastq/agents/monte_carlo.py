"""On-policy Monte Carlo control."""

import numpy as np

from fastq.agents.episodic import EpisodicAgent
from fastq.agents.memory import Component, Table
from fastq.agents.step import Episode
from fastq.compiler import TableView
from fastq.model.settings import setting


class _FirstVisits(Component):
    when = "first_visit"
    step = Table(dtype=np.int32)  # of the last episode that took each pair


class MonteCarlo(EpisodicAgent):
    """Q(s, a) ← Q(s, a) + α [G − Q(s, a)], where G is the discounted return from there to the episode's end.

    It never bootstraps, so a time limit cuts the return short.

    Parameters
    ----------
    alpha
        The step size α. With None, Q is the mean of the returns, which `tables["returns"]` counts.
    first_visit
        Whether only a pair's first visit in each episode gives a return.
    explore, gamma, q0
        As for every `Agent`.

    Examples
    --------
    >>> agent = fq.MonteCarlo(explore=fq.ExploringStarts())
    >>> result = fq.train(fq.envs.Blackjack(), agent, episodes=30)
    """

    alpha: float | None = setting(None, low=0, high=1)
    first_visit: bool = True

    returns = Table(dtype=int)
    first = _FirstVisits()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.first_visit, bool | np.bool_):
            raise TypeError(f"first_visit must be True or False, not {self.first_visit!r}")

    def end_episode(self, q: TableView, episode: Episode) -> None:
        if self.first:
            for h in reversed(range(episode.length)):  # the earliest visit is written last
                self.first.step[episode.states[h], episode.actions[h]] = h

        return_ = 0.0
        for h in reversed(range(episode.length)):
            pair = episode.states[h], episode.actions[h]
            return_ = episode.rewards[h] + episode.discounts[h] * return_
            if not self.first or self.first.step[pair] == h:
                self.returns[pair] += 1
                alpha = 1 / self.returns[pair] if self.alpha is None else self.for_pair(*pair).alpha
                q[pair] += alpha * (return_ - q[pair])
