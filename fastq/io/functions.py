"""Finding a model's states by following a function of outcomes from the start."""

import itertools
import reprlib
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from math import inf, nan
from numbers import Integral
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from fastq.io.labels import Index, Name, composed, true_keys
from fastq.io.tables import MAX_STATES, Imported, Outcomes
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.memory import require_memory
from fastq.runtime.progress import progress_bar

MAX_OUTCOMES_A_PAIR = 2_000_000
SUM_TOLERANCE = 1e-5
BYTES_A_STATE = 200  # with the copies that building the model makes
BYTES_AN_OUTCOME = 80

State = TypeVar("State", bound=Hashable)
Action = TypeVar("Action", bound=Hashable)
Outcome: TypeAlias = tuple[float, State, float] | tuple[float, State, float, bool]
OutcomeFunction: TypeAlias = Callable[[State, Action], Iterable[Outcome[State]]]
Actions: TypeAlias = Callable[[State], Iterable[Action]] | Iterable[Action]


def explore(
    outcomes: OutcomeFunction[State, Action],
    start: State | Mapping[State, float],
    actions: Actions[State, Action],
    options: Mapping[str, object],
    max_states: int,
    progress: bool | None,
) -> Imported:
    """Everything that can be reached from `start`, breadth first. `options` speak of the user's own states."""
    if not callable(outcomes):
        raise ValueError(f"outcomes must be a function of a state and an action, not {type(outcomes).__name__}")
    starts = _starts(start)
    terminal = options.get("terminal")
    fixed = [] if callable(actions) else _ordered(actions)
    listed = set() if terminal is None or callable(terminal) else _listed(terminal, starts[0][0])
    has_accents = not repr(listed).isascii()  # composing every state is slow

    def is_listed(state: State) -> bool:
        return (composed(state) if has_accents else state) in listed

    def actions_in(state: State) -> list[Action]:
        return _ordered(actions(state)) if callable(actions) else fixed

    is_terminal = terminal if callable(terminal) else is_listed
    search = _Search(outcomes, starts, fixed, whole_number("max_states", max_states, 1, MAX_STATES))

    with progress_bar(progress, None, " states") as advance:
        for done, s in enumerate(search.queue, 1):  # the queue grows meanwhile
            state = search.states[s]
            if not is_terminal(state):
                search.expand(s, actions_in(state))
            if done % 1024 == 0:
                advance(1024)
                search.check_memory()
        advance(len(search.queue) % 1024)

    unreached = listed - search.numbers.keys()
    if unreached:
        unreached -= set(map(composed, search.states))
    if unreached:
        raise ValueError(f"terminal has the state {unreached.pop()!r}, which is never reached from the start")
    found = search.imported()
    if terminal is not None and options.get("terminal_values") is None:
        found = _with_own_reward(found, search, actions_in)
    found.options.update({name: _by_name(name, value, search.states) for name, value in options.items()})
    return found._replace(options=found.options | {"terminal": None if terminal is None else found.ended})


def _starts(start: State | Mapping[State, float]) -> list[tuple[State, float]]:
    """The states that an episode may start in, with their chances."""
    if isinstance(start, Hashable) or not isinstance(start, Mapping):
        return [(_own(start), 1.0)]  # type: ignore[list-item]
    for state, chance in start.items():
        real_number(f"the probability of starting in {state!r}", chance, 0, 1 + SUM_TOLERANCE)
    if abs((total := sum(start.values())) - 1) > SUM_TOLERANCE:
        raise ValueError(
            f"the probabilities in start sum to {total:.9g}, not 1; a dict gives the probability of each first state"
        )
    return [(_own(state), float(chance)) for state, chance in start.items() if chance > 0]


def _by_name(option: str, value: object, states: Sequence[Hashable]) -> object:
    """An option in which no integer is taken for an index."""
    if isinstance(value, Mapping) and option not in ("state_names", "action_names"):
        return {key if isinstance(key, Index | Name) else Name(key): entry for key, entry in value.items()}
    is_array = option == "terminal_values" and np.ndim(np.asarray(value, object)) > 0
    if is_array and all(isinstance(state, Integral) for state in states) and states != list(range(len(states))):
        raise ValueError(
            "terminal_values as an array could go by your states or by the order in which they are found; "
            "give a dict by state, or a function of one"
        )
    return value


def _with_own_reward(
    found: Imported, search: "_Search[State, Action]", actions_in: Callable[[State], list[Action]]
) -> Imported:
    """Where rewards go by state, add the first terminal state's that is unlike the rest, for the model to refuse."""
    columns = found.outcomes
    counts = (columns.probability > 0) & (columns.reward > -np.inf)
    paid = columns.reward[counts]
    if found.n_actions < 2 or ((np.diff(columns.state[counts]) == 0) & (np.diff(paid) != 0)).any():
        return found
    usual = {0.0, *np.unique(paid).tolist()}
    for s in np.flatnonzero(found.ended).tolist():  # type: ignore[arg-type]
        state = search.states[s]
        try:
            actions = actions_in(state)
            first = next(iter(search.outcomes(state, actions[0])))
            if first[0] > 0 and first[2] in usual:
                continue
            each = (itertools.islice(search.outcomes(state, action), MAX_OUTCOMES_A_PAIR) for action in actions)
            listed = list(itertools.chain.from_iterable(each))
            own = {float(x[2]) for x in listed if x[0] > 0} or {float(x[2]) for x in listed}
        except Exception:  # the function need not be defined at a terminal state
            continue
        if len(own) == 1 and np.isfinite(reward := own.pop()) and reward not in usual:
            row = zip(columns.values(), (s, 0, s, 1.0, reward, True), strict=True)
            return found._replace(outcomes=Outcomes.of(*(np.append(column, np.array(x)) for column, x in row)))
    return found


class _Search(Generic[State, Action]):
    def __init__(
        self,
        outcomes: OutcomeFunction[State, Action],
        starts: list[tuple[State, float]],
        actions: list[Action],
        max_states: int,
    ) -> None:
        try:
            hash((*starts, *actions))
        except TypeError as error:
            raise ValueError(f"states and actions must be hashable, as tuples are and lists are not: {error}") from None
        self.outcomes = outcomes
        self.max_states = max_states
        self.states: list[State] = []
        self.numbers: dict[State, int] = {}
        self.actions = {action: a for a, action in enumerate(dict.fromkeys(actions))}
        self.queue: list[int] = []
        self.waiting = set[int]()  # states entered only as an episode ends, which are never acted in
        self.pairs = array("q")  # the state, the action and the number of outcomes of each
        self.successors = array("i")
        self.chances = array("d")
        self.rewards = array("d")
        self.ends = array("b")
        self.start = {Index(self._add(state, ends=False)): chance for state, chance in starts}

    def expand(self, s: int, actions: list[Action]) -> None:
        state = self.states[s]
        for action in actions:
            count = 0
            for outcome in self.outcomes(state, action) or ():
                try:
                    if len(outcome) == 3:
                        chance, successor, reward = outcome
                        ends = False
                    else:
                        chance, successor, reward, ends = outcome
                    self.chances.append(chance)
                    self.rewards.append(nan if reward is None else reward)
                    self.ends.append((False, True).index(ends) if chance else False)
                    number = self.numbers.get(successor) if chance > 0 and reward != -inf else s
                except (TypeError, ValueError, OverflowError):
                    raise ValueError(
                        f"outcomes({state!r}, {action!r}) gave {reprlib.repr(outcome)}; it must yield tuples of a "
                        "probability, a hashable next state, a reward and, if need be, True or False for terminated"
                    ) from None
                if number is None:
                    number = self._add(successor, ends)
                elif number in self.waiting and not ends:
                    self.waiting.remove(number)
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

    def _add(self, state: State, ends: bool) -> int:
        number = self.numbers[state] = len(self.states)
        if number >= self.max_states:
            raise ValueError(
                f"the model has more than max_states={self.max_states:,} states, the last found being {state!r}; "
                "if it is unbounded, cap the state, and if not, raise max_states"
            )
        self.states.append(state)
        if ends:
            self.waiting.add(number)
        else:
            self.queue.append(number)
        return number

    def check_memory(self) -> None:
        n_bytes = BYTES_A_STATE * len(self.states) + BYTES_AN_OUTCOME * len(self.chances)
        require_memory(n_bytes, f"the {len(self.states):,} states found so far", "make the model smaller")

    def imported(self) -> Imported:
        state, action, count = np.array(self.pairs, np.int32).reshape(-1, 3).T
        columns = map(np.asarray, (self.successors, self.chances, self.rewards, self.ends))
        ended = np.ones(len(self.states), bool)
        ended[state] = False
        options: dict[str, object] = {
            "start": self.start,
            "state_names": self.states,
            "action_names": list(self.actions),
        }
        outcomes = Outcomes.of(state.repeat(count), action.repeat(count), *columns)
        return Imported(outcomes, len(self.states), len(self.actions), options, ended)


def _ordered(actions: Iterable[Action]) -> list[Action]:
    if isinstance(actions, Set):  # its order may differ from run to run, and with it the actions' numbers
        return sorted(actions, key=repr)
    if not isinstance(actions, Iterable):
        raise ValueError(f"actions must be a sequence, or a function of the state that gives one, not {actions!r}")
    return actions.tolist() if isinstance(actions, np.ndarray) else list(actions)


def _listed(terminal: object, start: Hashable) -> set[Hashable]:
    """The states in `terminal`. Where states are tuples, a tuple is one state."""
    if isinstance(terminal, Mapping):
        terminal = true_keys(terminal)
    is_one_tuple = isinstance(terminal, tuple) and isinstance(start, tuple) and terminal
    if isinstance(terminal, str) or not isinstance(terminal, Iterable) or is_one_tuple:
        terminal = [terminal]
    return {composed(_own(state)) for state in terminal}


def _own(state: State) -> State:
    if isinstance(state, Index):
        raise ValueError("from_function takes your own states, and no fq.Index: they are numbered as they are found")
    return state.value if isinstance(state, Name) else state  # type: ignore[return-value]
