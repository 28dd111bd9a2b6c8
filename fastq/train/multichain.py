"""The best long-run reward a step from `start`, also where it differs among the parts of a model.

A run ends up for ever in one end component: a set of states, and of actions that stay in it, in which each state can
reach each other. Each has one best gain. What remains is to choose where to settle, which is a problem of total reward.
"""

import numpy as np

from fastq import plan
from fastq.model import MDP


def gain_from_start(mdp: MDP, threads: int) -> float:
    """Every ending restarts from `start`, also at a state that was only inferred to be terminal."""
    out_of_reach = ~plan.reachable(mdp)
    world = mdp.replace(terminal=out_of_reach, terminal_values=0, start=mdp.start)
    try:
        return plan.solve_average(world, threads=threads).gain
    except (ValueError, plan.ConvergenceError):  # the gain may depend on the state
        return _best_mixture(world, threads)


def _best_mixture(mdp: MDP, threads: int) -> float:
    from scipy.sparse import csr_array

    n_states, n_actions = mdp.allowed.shape
    live = mdp.allowed & ~mdp.terminal[:, None]
    table = mdp.outcomes()
    pairs = table["state"].astype(np.int64) * n_actions + table["action"]
    ends = table["terminated"] | mdp.terminal[table["next_state"]]
    start = np.where(mdp.terminal, 0, mdp.start) / mdp.start[~mdp.terminal].sum()
    firsts = np.flatnonzero(start)

    # One more state stands for the restart, with its first action.
    rows = np.append(pairs, np.full(len(firsts), mdp.allowed.size))
    next_states = np.append(np.where(ends, n_states, table["next_state"]), firsts)
    chances = np.append(table["probability"], start[firsts])
    allowed = np.vstack([live, np.arange(n_actions) == 0])
    possible = allowed.ravel()[rows] & (chances > 0)
    rows, next_states, chances = rows[possible], next_states[possible], chances[possible]
    component, stays = _end_components(rows, next_states, allowed)

    gains = np.full(n_states + 1, -np.inf)
    for label in np.unique(component[stays.any(1)]):
        inside = component == label
        members = inside[:-1]
        own = mdp.replace(
            allowed=np.where(members[:, None], stays[:-1], mdp.allowed),
            terminal=~members,
            start=start if inside[-1] else members / members.sum(),
        )
        gains[inside] = plan.solve_average(own, threads=threads).gain

    # One more action settles in a component for its gain, which is shifted so that settling beats wandering for ever.
    settles = np.flatnonzero(gains > -np.inf)
    worst = gains[settles].min()
    width = n_actions + 1
    rows = np.append(rows // n_actions * width + rows % n_actions, settles * width + n_actions)
    next_states = np.append(next_states, np.full(len(settles), n_states + 1))
    chances = np.append(chances, np.ones(len(settles)))
    transitions = csr_array((chances, (rows, next_states)), shape=((n_states + 2) * width, n_states + 2))
    rewards = np.zeros((n_states + 2, width))
    rewards[:-1] = np.column_stack([np.where(allowed, 0, -np.inf), gains - worst])
    terminal = np.append(mdp.terminal, [False, True])
    rewards[terminal] = 0
    choice = MDP(transitions, rewards, gamma=1, terminal=terminal)
    return float(worst + plan.solve(choice, tol=1e-12 * (rewards.max() or 1), threads=threads).v[n_states])


def _end_components(rows: np.ndarray, next_states: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A label for each state's maximal end component, and the pairs [S, A] that stay in theirs."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    states = rows // allowed.shape[1]
    stays = allowed.flatten()
    while True:
        kept = stays[rows]
        graph = csr_array((np.ones(kept.sum()), (states[kept], next_states[kept])), shape=(len(allowed),) * 2)
        _, component = connected_components(graph, connection="strong")
        leaves = kept & (component[states] != component[next_states])
        if not leaves.any():
            return component, stays.reshape(allowed.shape)
        stays[rows[leaves]] = False
