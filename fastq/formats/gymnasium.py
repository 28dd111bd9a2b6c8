"""Reading the table `P` of a Gymnasium environment."""

from typing import Any

import numpy as np

from fastq.formats.tables import Imported, Outcomes
from fastq.runtime.extras import import_extra


def read_gymnasium(env_or_id: Any, for_make: dict[str, Any]) -> Imported:
    gymnasium = import_extra("gymnasium", "gymnasium")
    env = gymnasium.make(env_or_id, **for_make) if isinstance(env_or_id, str) else env_or_id
    core = env.unwrapped
    if not hasattr(core, "P") or getattr(core, "fickle_passenger", False):
        raise ValueError(f"{core} has dynamics outside its table P")
    n_states, n_actions = int(core.observation_space.n), int(core.action_space.n)
    table = [(s, a, n, p, r, end) for s in range(n_states) for a in range(n_actions) for p, n, r, end in core.P[s][a]]
    options = {"start": core.initial_state_distrib, "time_limit": env.spec and env.spec.max_episode_steps}
    return Imported(Outcomes.of(*map(np.array, zip(*table, strict=True))), n_states, n_actions, options)
