"""Finding a model's states by following a function of outcomes from the start."""

import itertools
import reprlib
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from fastq.io.labels import Index, Name, composed, true_keys
from fastq.io.tables import MAX_STATES, Imported, Outcomes
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import require_memory
from fastq.runtime.progress import progress_bar

MAX_OUTCOMES_A_PAIR = 2_000_000
BYTES_A_STATE, BYTES_AN_OUTCOME = 200, 80  # with the copies that building the model makes


def explore(
    outcomes: Callable[[Any, Any], Iterable[tuple]],
    start: Hashable,
    actions: Any,
    terminal: Any,
    max_states: int,
    progress: bool | None,
    has_terminal_values: bool,
) -> Imported:
    """Everything that can be reached from `start`, breadth first. `terminal` lists states, or is a test of one."""
    if not callable(outcomes):
        raise ValueError(f"outcomes must be a function of a state and an action, not {type(outcomes).__name__}")
    start = _own(start)
    fixed = () if callable(actions) else _ordered(actions)
    listed = set() if terminal is None or callable(terminal) else _listed(terminal, start)

    def is_terminal(state: Hashable) -> bool:
        return terminal(state) if callable(terminal) else bool(listed) and composed(state) in listed

    def actions_in(state: Hashable) -> Iterable:
        return _ordered(actions(state)) if callable(actions) else fixed

    search = _Search(outcomes, start, fixed, whole_number("max_states", max_states, 1, MAX_STATES))

    with progress_bar(progress, None, " states") as advance:
        for done, s in enumerate(search.queue, 1):  # the queue grows meanwhile
            state = search.states[s]
            if not is_terminal(state):
                search.expand(s, actions_in(state))
            if done % 1024 == 0:
                advance(1024)
                search.check_memory()
        advance(len(search.queue) % 1024)

    if (unreached := listed - search.numbers.keys()) and (unreached := unreached - set(map(composed, search.states))):
        raise ValueError(f"terminal has the state {unreached.pop()!r}, which is never reached from the start")
    found = search.imported()
    if terminal is None:
        return found
    if not has_terminal_values:
        found = _with_own_reward(found, outcomes, actions_in)
    return found._replace(options=found.options | {"terminal": found.ended})


def _with_own_reward(found: Imported, outcomes: Callable, actions_in: Callable[[Hashable], Iterable]) -> Imported:
    """Where rewards go by state, add the first terminal state's that is unlike the rest, for the model to refuse."""
    columns = found.outcomes
    counts = (columns.probability > 0) & (columns.reward > -np.inf)
    paid = columns.reward[counts]
    if found.n_actions < 2 or ((np.diff(columns.state[counts]) == 0) & (np.diff(paid) != 0)).any():
        return found
    usual = {0.0, *np.unique(paid).tolist()}
    for s in np.flatnonzero(found.ended):  # type: ignore[arg-type]
        state = found.options["state_names"][s]
        try:
            each = (itertools.islice(outcomes(state, action), MAX_OUTCOMES_A_PAIR) for action in actions_in(state))
            own = {float(outcome[2]) for listed in each for outcome in listed if outcome[0] > 0}
        except Exception:  # the function need not be defined at a terminal state
            continue
        if len(own) == 1 and np.isfinite(reward := own.pop()) and reward not in usual:
            row = zip(columns.values(), (s, 0, s, 1.0, reward, True), strict=True)
            return found._replace(outcomes=Outcomes.of(*(np.append(column, np.array(x)) for column, x in row)))
    return found


class _Search:
    def __init__(self, outcomes: Callable, start: Hashable, actions: list | tuple, max_states: int) -> None:
        _require_hashable(start, *actions)
        self.outcomes, self.max_states = outcomes, max_states
        self.states, self.numbers = [start], {start: 0}
        self.actions = {action: a for a, action in enumerate(dict.fromkeys(actions))}
        # A state that is entered only as an episode ends is never acted in, so it waits outside the queue.
        self.queue, self.waiting = [0], set[int]()
        self.pairs, self.successors = array("q"), array("i")  # pairs holds state, action and number of outcomes
        self.chances, self.rewards, self.ends = array("d"), array("d"), array("b")

    def expand(self, s: int, actions: Iterable) -> None:
        state, numbers, waiting = self.states[s], self.numbers, self.waiting
        for action in actions:
            count = 0
            for outcome in self.outcomes(state, action) or ():
                try:
                    chance, successor, reward, ends = outcome if len(outcome) == 4 else (*outcome, False)
                    self.chances.append(chance)
                    self.rewards.append(np.nan if reward is None else reward)
                    self.ends.append((False, True).index(ends) if chance else False)
                    number = numbers.get(successor) if chance > 0 and reward != -np.inf else s
                except (TypeError, ValueError, OverflowError):
                    raise ValueError(
                        f"outcomes({state!r}, {action!r}) gave {reprlib.repr(outcome)}; it must yield tuples of a "
                        "probability, a hashable next state, a reward and, if need be, True or False for terminated"
                    ) from None
                if number is None:
                    number = self._add(successor, ends)
                elif number in waiting and not ends:
                    waiting.remove(number)
                    self.queue.append(number)
                self.successors.append(number)
                count += 1
                if count > MAX_OUTCOMES_A_PAIR:
                    raise ValueError(f"outcomes({state!r}, {action!r}) yields over {MAX_OUTCOMES_A_PAIR:,} outcomes")
            if not count:
                raise ValueError(
                    f"outcomes({state!r}, {action!r}) yields nothing; leave an action that is not allowed out of "
                    "actions(state), or list the state in terminal="
                )
            self.pairs.extend((s, self.actions.setdefault(action, len(self.actions)), count))

    def _add(self, state: Hashable, ends: bool) -> int:
        number = self.numbers[state] = len(self.states)
        if number >= self.max_states:
            raise ValueError(
                f"the model has more than max_states={self.max_states:,} states, the last found being {state!r}; "
                "if it is unbounded, cap the state, and if not, raise max_states"
            )
        self.states.append(state)
        (self.waiting.add if ends else self.queue.append)(number)
        return number

    def check_memory(self) -> None:
        n_bytes = BYTES_A_STATE * len(self.states) + BYTES_AN_OUTCOME * len(self.chances)
        require_memory(n_bytes, f"the {len(self.states):,} states found so far", "make the model smaller")

    def imported(self) -> Imported:
        state, action, count = np.array(self.pairs, np.int32).reshape(-1, 3).T
        columns = map(np.asarray, (self.successors, self.chances, self.rewards, self.ends))
        ended = np.ones(len(self.states), bool)
        ended[state] = False
        options = {"start": Index(0), "state_names": self.states, "action_names": list(self.actions)}
        outcomes = Outcomes.of(state.repeat(count), action.repeat(count), *columns)
        return Imported(outcomes, len(self.states), len(self.actions), options, ended)


def _ordered(actions: Any) -> list:
    if isinstance(actions, Set):  # its order may differ from run to run, and with it the actions' numbers
        return sorted(actions, key=repr)
    if not isinstance(actions, Iterable):
        raise ValueError(f"actions must be a sequence, or a function of the state that gives one, not {actions!r}")
    return actions.tolist() if isinstance(actions, np.ndarray) else list(actions)


def _listed(terminal: Any, start: Hashable) -> set:
    """The states in `terminal`. Where states are tuples, a tuple is one state."""
    if isinstance(terminal, Mapping):
        terminal = true_keys(terminal)
    is_one = isinstance(terminal, str) or not isinstance(terminal, Iterable)
    states = (
        [terminal] if is_one or (isinstance(terminal, tuple) and isinstance(start, tuple) and terminal) else terminal
    )
    return {composed(_own(state)) for state in states}


def _own(state: Hashable) -> Hashable:
    if isinstance(state, Index):
        raise ValueError("from_function takes your own states, and no fq.Index: they are numbered as they are found")
    return state.value if isinstance(state, Name) else state


def _require_hashable(*values: Any) -> None:
    try:
        hash(values)
    except TypeError as error:
        raise ValueError(f"states and actions must be hashable, such as tuples in place of lists: {error}") from None
