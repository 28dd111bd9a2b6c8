"""Runs from files of format version 1, which held running sums of rewards where later ones hold each window's own."""

import numpy as np

Fields = dict[str, np.ndarray]


def upgraded(state: Fields, history: Fields) -> tuple[Fields, Fields]:
    """The same run in today's fields. Each curve keeps its values, to the bit."""
    state = dict(state)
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
