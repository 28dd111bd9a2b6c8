"""Runs from files of format version 1, in today's fields and arrays."""

import numpy as np

Fields = dict[str, np.ndarray]


RENAMED_TABLES = {"_weight": "traces.weight"}
_SCALARS = {
    "fade": "traces.fade",
    "owed": "traces.owed",
    "n_traced": "traces.count",
    "n_remembered": "model.count",
    "n_visited": "planner.n_visited",
}
_TABLES = {
    "_first": "seen.first",
    "_landing": "seen.successors",
    "_count": "seen.counts",
    "_tries": "seen.tries",
    "_pay": "seen.rewards",
    "_visited": "planner.visited",
    "_policy": "planner.actions",
    "_x": "planner.x",
    "_y": "planner.y",
}


def upgraded(state: Fields, history: Fields, memory: Fields) -> tuple[Fields, Fields, Fields]:
    state = {f"scalar {_SCALARS[name]}" if name in _SCALARS else name: x for name, x in state.items()}
    return *_sums_by_window(state, history), _declared_tables(memory)


def _declared_tables(memory: Fields) -> Fields:
    """Built-in agents kept flat arrays of their own, where they now declare tables."""
    if not memory:
        return memory
    by_pair = memory["tables"]
    tables = {_TABLES[name]: x for name, x in memory.items() if name in _TABLES}
    if "_traced" in memory:
        tables["traces.traced"] = np.ascontiguousarray(memory["_traced"][:, 1:])
    if "_policy" in memory:
        for name in "seen.tries", "seen.rewards":
            tables[name] = tables[name].reshape(by_pair[:, 0].shape)
        by_state = memory["_policy"].shape
        tables["planner.search.rank"] = np.zeros(by_state, np.int32)
        tables["planner.search.path"] = np.zeros((*by_state, 3), np.int32)
        tables["planner.search.finished"] = np.zeros(by_state, np.int32)
        tables["planner.search.response"] = np.zeros(memory["_x"].shape)
    if "_place" in memory:
        # An entry was the pair above its packed successor, the bits of the reward, and for Dyna-Q+ a time.
        words = memory["_entries"].reshape(*memory["_place"].shape, -1)
        pairs = words[..., 0] >> 32
        successors = words[..., 0] % 2**32
        moves = *np.divmod(pairs, by_pair.shape[3]), *np.divmod(successors, 2)
        tables["model.place"] = memory["_place"].reshape(by_pair[:, 0].shape) - 1
        tables["model.moves"] = np.stack(moves, axis=2).astype(np.int32)
        tables["model.rewards"] = words[..., 1].view(np.float64).astype(by_pair.dtype)
        tables |= {"taken.steps": words[..., 2].copy()} if words.shape[2] == 3 else {}
    visits = {"visits": memory["visits"].astype(np.int64)} if memory["visits"].size else {}
    return {"tables": by_pair} | visits | {f"table {name}": x for name, x in tables.items()}


def _sums_by_window(state: Fields, history: Fields) -> tuple[Fields, Fields]:
    """Rewards were held as running sums. Each curve keeps its values, to the bit."""
    history = dict(history)
    before_episode = state.pop("total_then")
    all_returns = before_episode - state.pop("dropped_total")

    def at_last_point(name: str, otherwise: np.ndarray) -> np.ndarray:
        """A run of whole episodes lacks some fields, and always stands at a point."""
        if name not in history:
            return otherwise
        reached = ~np.isnan(history["t"])
        last = reached.shape[1] - 1 - reached[:, ::-1].argmax(1)
        return np.where(reached.any(1), history[name][np.arange(len(last)), last], 0)

    state["earlier_episodes"] = at_last_point("episodes", state["episodes"]).astype(np.int64)
    any_ended = state["episodes"] > state["earlier_episodes"]
    this_episode = state["total"] - before_episode
    state["open_reward"] = np.where(any_ended, this_episode, 0)
    state["carried_reward"] = np.where(any_ended, 0, this_episode)
    state["closed_reward"] = np.where(any_ended, all_returns - at_last_point("returns", all_returns), 0)
    this_window = state["total"] - at_last_point("total", state["total"])
    state["dropped_reward"] = this_window - state["closed_reward"] - state["open_reward"]

    history["window_reward"] = np.diff(history["total"], prepend=0)
    if "returns" in history:
        history["window_returns"] = np.diff(history.pop("returns"), prepend=0)
    if "optimal" in history:  # as a share of all steps
        state["judged"] = state["t"]
        history["judged"] = history["t"]
    return state, history
