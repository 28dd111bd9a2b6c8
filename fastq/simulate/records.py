"""The fields of each row's record. In a game the players share some, and have the others each for itself."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

# The fields that every record has, with their types in a kernel.
STATE = {
    "t": "int64",  # steps so far
    "total": "float64",  # reward so far; NaN once the agent has diverged
    "episodes": "int64",  # that have ended
    "cutoffs": "int64",  # of those, by the time limit
    "began": "int64",  # `t` when this episode began
    "dropped_steps": "int64",  # in episodes that a change of world left unfinished
    "earlier_episodes": "int64",  # `episodes` when this window began
    "closed_reward": "float64",  # earned in this window, in episodes that have ended
    "open_reward": "float64",  # earned in this window, in this episode
    "dropped_reward": "float64",  # earned in this window, in episodes that a change of world left unfinished
    "carried_reward": "float64",  # earned before this window, in its first episode
    "state": "int32",
    "seen": "int32",  # its observation
    "next_action": "int32",  # of a rule that chooses a step ahead
    "point": "int32",  # the next one of its curves
    "origin": "int64",  # the step or episode from which the ends of windows are counted
    "changed_at": "int64",  # `t` when its policy last changed, if that is watched
    "gain": "float64",  # the optimal one in the last segment, if regret is recorded
    "head_start": "float64",  # each segment's optimal gain would have earned this + t · gain
}
# What a player of a game of turns keeps of its step that is under way.
TURN_STATE = {
    "turn action": "int32",
    "turn reward": "float64",  # since that action, discounted
    "turn discount": "float64",  # γ to the power of the game's steps since
    "turn gamma": "float64",  # that discount, of its last step that did not terminate, if its rule needs it; or 0
    "turn count": "int64",  # its own steps in this episode
}
_SHARED = {"t", "episodes", "cutoffs", "began", "dropped_steps", "earlier_episodes", "lengths", "state", "point"}
_SHARED |= {"origin", "changed_at", "gain", "head_start"}


def log_fields(names: Iterable[str]) -> list[str]:
    """Of the record and of the history, for the curves that a rule logs. Each is a sum over one window."""
    return [f"log {part} {name}" for name in names for part in ("sum", "count")]


def full_name(player: int, name: str) -> str:
    """Of a player's field or array, among those of all the players. The first player's names are unchanged."""
    is_shared = name in _SHARED or name.startswith("world ")
    return name if is_shared or not player else f"player {player} {name}"


def names_for(player: int, full_names: Iterable[str]) -> Mapping[str, str]:
    """The full name of each field or array that this player has, by its own name for it."""
    return _names_for(player, tuple(full_names))


@lru_cache(maxsize=256)
def _names_for(player: int, full_names: tuple[str, ...]) -> Mapping[str, str]:
    own = {full: full.split(" ", 2)[2] if full.startswith("player ") else full for full in full_names}
    return {name: full for full, name in own.items() if full_name(player, name) == full}
