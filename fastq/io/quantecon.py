"""Rearranging a QuantEcon `DiscreteDP`, in product form or in state-action pair form."""

from typing import Any

import numpy as np

from fastq.runtime.memory import require_memory


def read_quantecon(ddp: Any) -> tuple[Any, Any, dict[str, Any]]:
    """Transitions, rewards and options as `MDP` takes them."""
    if not all(hasattr(ddp, name) for name in ("R", "Q", "beta", "s_indices", "a_indices")):
        raise ValueError(f"expected a quantecon.markov.DiscreteDP, not {type(ddp).__name__}")
    action_values = getattr(ddp, "action_values", None)
    options = {"state_names": _names(getattr(ddp, "state_values", None)), "action_names": _names(action_values)}
    if ddp.s_indices is None:
        return ddp.Q, ddp.R, options

    import scipy.sparse

    n_states = ddp.Q.shape[1]
    n_actions = int(ddp.a_indices.max()) + 1 if action_values is None else len(action_values)
    require_memory(48 * n_states * n_actions, f"{n_states:,} states by {n_actions:,} actions", "number actions from 0")
    rewards = np.full((n_states, n_actions), -np.inf)
    rewards[ddp.s_indices, ddp.a_indices] = ddp.R
    listed = scipy.sparse.coo_array(ddp.Q)
    pairs = ddp.s_indices.astype(np.int64) * n_actions + ddp.a_indices
    transitions = scipy.sparse.csr_array((listed.data, (pairs[listed.row], listed.col)), (rewards.size, n_states))
    return transitions, rewards, options


def _names(values: np.ndarray | None) -> list[Any] | None:
    """The values as names, if they can serve: QuantEcon lets them repeat."""
    if values is None:
        return None
    names = values.tolist() if values.ndim == 1 else list(map(tuple, values.reshape(len(values), -1).tolist()))
    return names if len(set(names)) == len(names) else None
