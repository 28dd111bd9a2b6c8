"""The base of agents that learn from whole episodes."""

from fastq.agents.base import Agent
from fastq.model import MDP
from fastq.plan import endless_states


class EpisodicAgent(Agent):
    """An agent that learns in `end_episode`. It refuses a model in which it might wait for that for ever."""

    def check_model(self, mdp: MDP) -> None:
        if isinstance(mdp, MDP) and mdp.time_limit is None and len(stuck := endless_states(mdp)):
            raise ValueError(
                f"{type(self).__name__} learns when an episode ends, and none can end from state {stuck[0]}; "
                "use mdp.replace(time_limit=...), with 1 for a bandit"
            )
