"""Checks on a population that comes from a file. Kernels index by its numbers without looking, so each is held to
what training could have left."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastq.compiler.streams import WORDS
from fastq.train.first_tables import openings_of
from fastq.train.job import MAX_COUNT, Job
from fastq.train.population import STATE, Population, counts_behind_curves, history_fields

# The arrays whose contents are checked here, or are never used as an index. Any other is refused.
_KNOWN = {
    *("tables", "visits", "_traced"),
    *("_place", "_entries"),
    *("_first", "_landing", "_visited", "_policy", "_count", "_tries", "_pay", "_x", "_y"),
}


def check_population(job: Job, population: Population, tables: Sequence[str], notes: Iterable[str]) -> None:
    """`tables` and `notes` name what its agent keeps."""
    state, streams, history, memory = population
    n, mdp = job.n_rows, job.legs[-1].models[0]
    _require(state.shape == (n,) and {*counts_behind_curves(job), *notes} <= set(state.dtype.names or ()), "records")
    _require(all(state[name].dtype.kind == kind[0] for name, kind in STATE.items()), "records")
    _require(streams.shape == (n, WORDS) and streams.dtype == np.uint32, "random streams")
    fields = set(history_fields(job))
    _require(history.shape == (n, job.n_points) and fields <= set(history.dtype.names or ()), "curves")
    _require(all(history[name].dtype == float for name in fields), "curves")
    _within(state["state"], 0, mdp.n_states - 1, "states")
    _within(state["seen"], 0, mdp.n_observations - 1, "observations")
    _within(state["next_action"], -1, mdp.n_actions - 1, "actions")
    _check_clocks(job, state)
    _require(memory.keys() <= _KNOWN and bool(memory) == job.keep_q, "arrays")
    if not memory:
        return

    shape = n, 1 + len(tables), mdp.n_observations, mdp.n_actions
    _require(memory["tables"].shape == shape and memory["tables"].dtype == job.dtype, "tables")
    _require(all(x.ndim >= 2 and len(x) == n for x in memory.values()), "arrays")
    if "_traced" in memory:
        _check_traces(job, population, memory["tables"][:, 1 + tables.index("_weight")])
    if "_place" in memory:
        _check_replay(state["n_remembered"], memory, *shape[2:])
    if "_first" in memory:
        _check_estimates(job, state, memory, *shape[2:])


def fitted(population: Population, state: np.dtype, layout: Mapping[str, tuple[np.dtype, tuple]]) -> Population:
    """The population with its records as a kernel lays them out, if its memory is of the kind that the kernel keeps."""
    kept = {name: (array.dtype, array.shape[1:]) for name, array in population.memory.items()}
    growing = layout.keys() & kept.keys() & {"_landing", "_count"}  # with the length of the run
    kept |= {name: layout[name] for name in growing if kept[name][1] < layout[name][1]}
    if kept != layout or not set(state.names or ()) <= set(population.state.dtype.names or ()):
        raise ValueError("this run's memory is not what its agent keeps; has the agent's class been edited since?")
    return population._replace(state=population.state[list(state.names or ())].astype(state))


def _require(holds: Any, what: str) -> None:
    if not np.all(holds):
        raise ValueError(f"its agents' {what} do not fit the run that it describes")


def _within(values: np.ndarray, low: Any, high: Any, what: str) -> None:
    _require(values.dtype.kind == "i" and (low <= values) & (values <= high), what)


def _check_clocks(job: Job, state: np.ndarray) -> None:
    leg, t = job.legs[-1], state["t"]
    _within(t, 1, sum(x.steps or MAX_COUNT for x in job.legs), "steps")
    for name in "episodes", "cutoffs", "began", "origin", "dropped_steps", "earlier_episodes":
        _within(state[name], 0, t, "steps")
    _within(state["point"], 0 if leg.steps else job.n_points, job.n_points, "points")
    if leg.steps is None:
        _require(state["episodes"] - state["origin"] == np.concatenate([x.marks for x in job.legs])[-1], "episodes")


def _listed(array: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The first `counts[i]` entries of each row i."""
    return array[np.arange(array.shape[1]) < counts[:, None]]


def _check_traces(job: Job, population: Population, weights: np.ndarray) -> None:
    """The list grows whenever a pair without a weight is taken, so it must have room for all such pairs."""
    state, pairs = population.state, weights[0].size
    _within(state["n_traced"], 0, np.count_nonzero(weights, axis=(1, 2)), "traces")
    _within(_listed(population.memory["_traced"][:, 1:], state["n_traced"]), 0, pairs - 1, "traces")
    _require((state["fade"] >= 0) & (state["fade"] <= 1), "traces")
    forbidden = openings_of(job.legs[-1].models).forbidden
    if forbidden is not None:  # a pair at -inf never gains a weight
        each = np.tile(forbidden, (len(weights) // len(forbidden), 1, 1))
        fits = ((population.memory["tables"][:, 0] == -np.inf) == each).all((1, 2))
        _require(fits | np.isnan(state["total"]), "forbidden actions")  # a diverged agent may hold anything


def _check_replay(remembered: np.ndarray, memory: dict[str, np.ndarray], n_states: int, n_actions: int) -> None:
    places = memory["_place"]
    moves = memory["_entries"].reshape(*places.shape, -1)[..., 0]
    _within(remembered, 1, np.count_nonzero(places, axis=1), "remembered steps")
    _within(places, 0, remembered[:, None], "remembered steps")
    _within(moves >> 32, 0, n_states * n_actions - 1, "remembered steps")
    _within(moves % 2**32, 0, 2 * n_states - 1, "remembered steps")


def _check_estimates(job: Job, state: np.ndarray, memory: dict[str, np.ndarray], n_states: int, n_actions: int) -> None:
    """There is room for each transition that can happen, once, so none may be listed twice or be impossible."""
    first, used, what = memory["_first"], memory["_first"][:, -1], "estimated models"
    _within(state["n_visited"], 0, np.count_nonzero(memory["_policy"], axis=1), what)
    _within(memory["_policy"], 0, n_actions, what)
    _within(memory["_visited"], 0, n_states - 1, what)
    _within(memory["_landing"], 0, 2 * n_states - 1, what)
    _within(used, 0, np.minimum(state["t"], memory["_landing"].shape[1]), what)
    _require((first[:, 0] == 0) & (first[:, 1:] >= first[:, :-1]).all(1), what)
    possible = {mdp: _transition_codes(mdp) for leg in job.legs for mdp in leg.models if mdp.observations is None}
    for row, n in enumerate(used):
        pairs, counts = np.repeat(np.arange(first.shape[1] - 1), np.diff(first[row])), memory["_count"][row, :n]
        codes = pairs * 2 * n_states + memory["_landing"][row, :n]
        _require(len(np.unique(codes)) == n and (counts >= 1).all(), what)
        _require(np.array_equal(np.bincount(pairs, counts, n_states * n_actions), memory["_tries"][row]), what)
        _require(memory["_policy"][row, memory["_visited"][row, : state["n_visited"][row]]] > 0, what)
        if possible:
            worlds = [possible[leg.models[row % len(leg.models)]] for leg in job.legs]
            _require(np.isin(codes, np.concatenate(worlds)), what)


def _transition_codes(mdp: Any) -> np.ndarray:
    outcomes = mdp.outcomes()
    pairs = outcomes["state"].astype(np.int64) * mdp.n_actions + outcomes["action"]
    return 2 * (pairs * mdp.n_states + outcomes["next_state"]) + outcomes["terminated"]
