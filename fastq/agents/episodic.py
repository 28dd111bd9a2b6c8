"""The base of agents that learn from whole episodes."""

import numpy as np

from fastq.agents.base import Agent
from fastq.model import MDP
from fastq.plan.graph.search import reachable, search_back
from fastq.plan.problem import forms_of


class EpisodicAgent(Agent):
    """An agent that learns in `end_episode`. It refuses a model in which it might wait for that for ever."""

    def check_model(self, mdp: MDP) -> None:
        if mdp.time_limit is not None:
            return
        problem = forms_of(mdp).sparse
        can_end = search_back(problem, problem.terminal).seen[: mdp.n_states]
        if len(stuck := np.flatnonzero(reachable(mdp) & ~can_end)):
            raise ValueError(
                f"{type(self).__name__} learns when an episode ends, and none can end from state {stuck[0]}; "
                "use mdp.replace(time_limit=...), with 1 for a bandit"
            )
