"""The tables that agents begin with, and what a change of world does to them."""

from typing import NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.model import MDP


class Openings(NamedTuple):
    """What a learner is told of its models, by observation: one model's, or each seed's."""

    forbidden: np.ndarray | None  # bool [models, O, A]
    terminal: np.ndarray | None  # bool [models, O]


def openings_of(models: tuple[MDP, ...]) -> Openings:
    allowed, terminal = (np.stack(x) for x in zip(*map(as_observed, models), strict=True))
    return Openings(None if allowed.all() else ~allowed, terminal if terminal.any() else None)


def as_observed(mdp: MDP) -> tuple[np.ndarray, np.ndarray]:
    if mdp.observations is None:
        return mdp.allowed, mdp.terminal
    if mdp.observations.ndim == 1:
        states, seen = np.arange(mdp.n_states), mdp.observations
    else:
        states, seen = np.nonzero(mdp.observations)
    states, seen = states[~mdp.terminal[states]], seen[~mdp.terminal[states]]
    allowed, terminal = np.ones((mdp.n_observations, mdp.n_actions), bool), np.ones(mdp.n_observations, bool)
    allowed[seen], terminal[seen] = mdp.allowed[states], False
    if len(clashes := np.flatnonzero((allowed[seen] != mdp.allowed[states]).any(1))):
        state, other = states[clashes[0]], states[seen == seen[clashes[0]]][-1]
        raise ValueError(
            f"states {state} and {other} can both be seen as {seen[clashes[0]]} but allow different actions, so a "
            "learner could not tell what it may do; give them the same allowed actions or different observations"
        )
    return allowed, terminal


def check_q0(agent: Agent, shape: tuple[int, int, int], dtype: np.dtype, openings: Openings) -> None:
    """`shape` is [N, S, A]."""
    if np.ndim(agent.q0) and agent.q0.shape not in (shape, shape[1:]):
        raise ValueError(f"q0 has shape {list(agent.q0.shape)}; this run needs {list(shape[1:])} or {list(shape)}")
    too_large = np.abs(agent.q0) > float(np.finfo(dtype).max)
    if too_large.any() and (too_large if openings.forbidden is None else too_large & ~openings.forbidden).any():
        raise ValueError(f"q0 must be finite in {dtype}; only a forbidden action may have -inf")


def _of_seeds(array: np.ndarray, seeds: slice) -> np.ndarray:
    return array if len(array) == 1 else array[seeds]


def _q0(agent: Agent, seeds: slice) -> np.ndarray | float:
    if not np.ndim(agent.q0):
        return agent.q0
    return np.nan_to_num(agent.q0[seeds] if agent.q0.ndim == 3 else agent.q0, neginf=0)


def fill_tables(tables: np.ndarray, agent: Agent, seeds: slice, openings: Openings) -> None:
    """Fill zeroed tables [n, 1 + T, S, A] of one agent's seeds."""
    tables.reshape(-1)[::512] = 0  # a page that is read before it is written faults twice
    for i, fill in enumerate((None, *(table.fill for table in agent._tables().values()))):
        values = _q0(agent, seeds) if fill is None else fill
        if np.any(values):
            tables[:, i] = values
            if fill is None and openings.terminal is not None:
                np.copyto(tables[:, i], 0, where=_of_seeds(openings.terminal, seeds)[..., None])
    _forbid(tables[:, 0], seeds, openings)


def reopen_tables(tables: np.ndarray, agent: Agent, seeds: slice, openings: Openings) -> None:
    """An action that has become allowed starts from `q0`, and one that has become forbidden is forgotten."""
    np.copyto(tables[:, 0], _q0(agent, seeds), where=tables[:, 0] == -np.inf, casting="same_kind")
    _forbid(tables[:, 0], seeds, openings)


def _forbid(q: np.ndarray, seeds: slice, openings: Openings) -> None:
    if openings.forbidden is not None:
        np.copyto(q, -np.inf, where=_of_seeds(openings.forbidden, seeds))


def reported_q(agent: Agent, tables: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The values [n, S, A] that agents with these tables and records act on."""
    named = {name: tables[:, i] for i, name in enumerate(agent._tables(), 1)}
    notes = {name: state[name].astype(kind)[:, None, None] for name, kind in agent._notes(tables.dtype).items()}
    with np.errstate(all="ignore"):  # a diverged agent is reported as such
        return agent._with(**named)._values(tables[:, 0], notes)
