"""The base of agents that learn from whole episodes."""

from fastq.agents.base import Agent
from fastq.model import MDP
from fastq.plan import endless_states


class EpisodicAgent(Agent):
    """An agent that learns in `end_episode`. It refuses a model in which it might wait for that for ever.

    >>> class EveryVisit(fq.EpisodicAgent):
    ...     def end_episode(self, q, episode):
    ...         return_ = 0.0
    ...         for h in reversed(range(episode.length)):
    ...             pair = episode.states[h], episode.actions[h]
    ...             return_ = episode.rewards[h] + episode.discounts[h] * return_
    ...             q[pair] += 0.1 * (return_ - q[pair])
    >>> result = fq.train(fq.envs.random_walk(), EveryVisit(), episodes=5)
    """

    def check_model(self, mdp: MDP) -> None:
        if isinstance(mdp, MDP) and mdp.time_limit is None and len(stuck := endless_states(mdp)):
            raise ValueError(
                f"{type(self).__name__} learns when an episode ends, and none can end from state {stuck[0]}; "
                "use mdp.replace(time_limit=...), with 1 for a bandit"
            )
