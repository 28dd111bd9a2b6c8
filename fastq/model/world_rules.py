"""A world's methods in a kernel: its settings as the kernel's numbers, and checks on what the methods return."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastq.compiler import Lanes, Mask, Number, Rng, RuleError, require, where
from fastq.compiler.calls import explain
from fastq.compiler.control_flow import run_and_check
from fastq.compiler.errors import describing
from fastq.compiler.lanes import NUMBERS, NeedsConstantError, compiling
from fastq.compiler.origins import line_of
from fastq.compiler.tables import constant_table
from fastq.compiler.values import kind_of, truth, within
from fastq.model.base_world import BaseWorld, action_box, attributes_of, overrides, state_box
from fastq.model.settings import token_of, with_attributes

Found = TypeVar("Found")
State = Any  # a cell of the box, or with `observe` any nest of tuples of numbers
NO_LIMIT = 2**62  # in place of a time limit


class Binding(NamedTuple):
    """How the attributes of some worlds of one class reach a kernel. Any that is not named here is compiled in."""

    world: BaseWorld  # the first
    n_worlds: int
    numbers: dict[str, np.ndarray]  # float64 or int64, with an entry for each world
    stacked: dict[str, np.ndarray]  # arrays that differ, with the worlds first
    uneven: list[str]  # those that differ in some other way, and so cannot be read

    def compiled_in(self) -> tuple[object, ...]:
        """All that the code of a kernel can depend on."""
        varying = {*self.numbers, *self.stacked, *self.uneven}
        constants = {name: x for name, x in attributes_of(self.world).items() if name not in varying}
        dtypes = {name: array.dtype for name, array in self.numbers.items()}
        boxes = state_box(self.world), action_box(self.world)
        return type(self.world), boxes, constants, dtypes, self.stacked, self.uneven, self.n_worlds


def bind(worlds: Sequence[BaseWorld], compile_reals: bool = False) -> Binding:
    """Reals need no compiling, unless `compile_reals` asks for those that all the worlds share."""
    first = worlds[0]
    name = type(first).__name__
    if any(type(world) is not type(first) for world in worlds):
        raise TypeError(f"the worlds of a run must be of one class, and not all of these are a {name}")
    each = [attributes_of(world) for world in worlds]
    binding = Binding(first, len(worlds), {}, {}, [])
    for key in each[0]:
        values = [attributes[key] for attributes in each]
        is_shared = len(worlds) == 1 or len(set(map(token_of, values))) == 1
        if is_shared and (compile_reals or not isinstance(values[0], float)):
            continue
        array = _as_array(values)
        if array is None:
            binding.uneven.append(key)
        elif array.ndim > 1:
            binding.stacked[key] = array
        else:
            binding.numbers[key] = array.astype(float if array.dtype.kind == "f" else np.int64)
    return binding


def _as_array(values: list[Any]) -> np.ndarray | None:
    try:
        array = np.array(values)
    except ValueError:  # their shapes differ
        return None
    return array if array.dtype.kind in "biuf" and array.size else None


def try_world(worlds: Sequence[BaseWorld], attempt: Callable[[Binding], Found]) -> Found:
    """What `attempt` finds as it compiles the worlds' methods. An error in one of them becomes a `RuleError`."""
    try:
        try:
            return attempt(bind(worlds))
        except NeedsConstantError:
            return attempt(bind(worlds, compile_reals=True))
    except Exception as error:
        if "line" not in vars(error):
            raise
        raise RuleError.at(vars(error)["line"], type(worlds[0]).__name__, explain(error)) from error


def flattened(nest: object) -> Iterator[Any]:
    """The numbers of a nest of tuples."""
    if isinstance(nest, tuple):
        for part in nest:
            yield from flattened(part)
    else:
        yield nest


def nested_like(nest: object, numbers: Iterator[Any]) -> Any:
    """A nest of this form that holds these numbers."""
    if isinstance(nest, tuple):
        return tuple.__new__(type(nest), [nested_like(part, numbers) for part in nest])
    return next(numbers)


def form_of(nest: object) -> object:
    return tuple(map(form_of, nest)) if isinstance(nest, tuple) else None


class WorldRules:
    """The world of each lane. `numbers` has the kernel's value of each of the binding's, and `model` is its place.

    States are as the world's methods see them. Actions are numbers.
    """

    largest_reward = math.inf

    def __init__(self, binding: Binding, numbers: Mapping[str, Number], model: Number = 0) -> None:
        world = binding.world
        self.states = state_box(world)
        self.actions = action_box(world)
        self.players = world.players
        self.has_hidden_state = overrides(world, "observe")
        self.has_turns = overrides(world, "turn")
        self.forbids = overrides(world, "allowed")
        attributes = attributes_of(world) | {"states": self.states.written, "actions": self.actions.written}
        attributes |= {name: _plain(number) for name, number in numbers.items()}
        for name, array in binding.stacked.items():
            attributes[name] = constant_table(array)[model] if compiling() else array[model]  # type: ignore[index]
        for name in binding.uneven:
            attributes[name] = TypeError(
                f"the worlds differ in {name}, and not only in numbers or in arrays of one shape"
            )
        self.world: Any = with_attributes(world, attributes | {"_worked_out": frozenset(attributes)})

    def reset(self, rng: Rng) -> State:
        def check(state: object) -> State:
            if self.has_hidden_state:
                return _as_nest(state, "the state that reset returns")
            parts = self.states.parts(state, "the state that reset returns")
            return self.states.packed(self.states.inside(parts, "reset returns the state"))

        return run_and_check(check, self.world.reset, rng)

    def step(self, state: State, actions: Sequence[Number], rng: Rng) -> tuple[State, tuple[Number, ...], Mask]:
        """The next state, each player's reward, and whether the episode terminated, in which case the state stays.

        `actions` has one number, or in a game without turns one for each player.
        """
        action = self.action_of(actions)

        def check(returned: object) -> tuple[State, tuple[Number, ...], Mask]:
            if not (isinstance(returned, tuple) and len(returned) == 3):
                raise TypeError("step must return three things: the next state, the reward, and whether it terminated")
            if not isinstance(returned[2], NUMBERS) or kind_of(returned[2]) == "f":
                raise TypeError("the last thing that step returns must be a truth: whether the episode terminated")
            terminated = truth(returned[2])
            return self._next_state(state, returned[0], terminated), self._rewards(returned[1]), terminated

        with self.describing(state, action):
            return run_and_check(check, self.world.step, state, action, rng)

    def action_of(self, actions: Sequence[Number]) -> object:
        """As `step` is given it."""
        cells = tuple(map(self.actions.cell, actions))
        return cells[0] if self.players is None or self.has_turns else cells

    def _next_state(self, state: State, returned: object, terminated: Mask) -> State:
        if terminated is True:
            return state
        if self.has_hidden_state:
            after = _as_nest(returned, "the state that step returns")
            if form_of(after) != form_of(state):
                raise TypeError("the state that step returns must be nested as the one that reset returns")
            parts = list(flattened(after))
        else:
            parts = self.states.parts(returned, "the state that step returns")
            parts = self.states.inside(parts, "step returns the state", ignored=terminated)
        pairs = zip(flattened(state), parts, strict=True)
        return nested_like(state, (where(terminated, old, new) for old, new in pairs))

    def _rewards(self, returned: Any) -> tuple[Number, ...]:
        if self.players is None:
            rewards: tuple[Any, ...] = (returned,)
            needed = "a number"
        else:
            has_length = hasattr(returned, "__len__")
            rewards = tuple(returned[i] for i in range(len(returned))) if has_length else ()
            needed = f"a tuple of {self.players} numbers, one for each player"
        if len(rewards) != (self.players or 1) or not all(isinstance(reward, NUMBERS) for reward in rewards):
            raise TypeError(f"the reward that step returns must be {needed}")
        for reward in rewards:
            if kind_of(reward) == "f":
                limit = (
                    ""
                    if self.largest_reward == math.inf
                    else f", and it must be below {self.largest_reward:.2g} in size"
                )
                require(abs(reward) < self.largest_reward, "step returns the reward {}" + limit, reward)
        return rewards

    def allowed(self, state: State, action: Number, player: int = 0) -> Mask:
        def check(returned: object) -> Mask:
            if not isinstance(returned, NUMBERS):
                raise TypeError(f"allowed must return a truth, not {type(returned).__name__}")
            return truth(returned)

        if not self.forbids:
            return True
        cell = self.actions.cell(action)
        with self.describing(state, cell):
            return run_and_check(check, self.world.allowed, state, cell, *self._player(player))

    def require_an_action(self, has_one: Mask, state: State) -> None:
        """Fail at the line of `allowed`, unless the state has an allowed action."""
        with self.describing(state), line_of(type(self.world).allowed):
            require(has_one, "no action is allowed")

    def number(self, state: State, player: int = 0) -> Lanes:
        """That of the cell which the player sees."""

        def check(cell: object) -> Lanes:
            parts = self.states.parts(cell, "what observe returns")
            return self.states.number(self.states.inside(parts, "observe returns"))

        if not self.has_hidden_state:
            return self.states.number(list(flattened(state)))
        with self.describing(state):
            return run_and_check(check, self.world.observe, state, *self._player(player))

    def turn(self, state: State) -> Lanes:
        def check(player: object) -> Lanes:
            if not isinstance(player, NUMBERS) or kind_of(player) == "f":
                raise TypeError("turn must return the number of a player")
            last = (self.players or 1) - 1
            is_player = (player >= 0) & (player <= last)
            require(is_player, f"turn returns {{}}, and the players run from 0 to {last}", player)
            return within(where(is_player, player, 0), 0, last)

        with self.describing(state):
            return run_and_check(check, self.world.turn, state)

    def _player(self, player: int) -> tuple[int, ...]:
        return () if self.players is None else (player,)

    @staticmethod
    def describing(state: State, action: object = None) -> AbstractContextManager[None]:
        """A check that fails in this block names the state, and the action."""
        if action is None:
            return describing(f"in the state {_template(state)}", *flattened(state))
        text = f"in the state {_template(state)}, with the action {_template(action)}"
        return describing(text, *flattened((state, action)))


def _template(nest: object) -> str:
    if not isinstance(nest, tuple):
        return "{}"
    return f"({', '.join(map(_template, nest))}{',' * (len(nest) == 1)})"


def _plain(number: Number) -> Number:
    """With the compiler off, a whole number must not wrap at NumPy's width."""
    return int(number) if isinstance(number, np.integer) else number


def _as_nest(state: Any, what: str) -> State:
    if isinstance(state, NUMBERS):
        return state
    if not isinstance(state, tuple):  # `step` would get a tuple in its place, whose operators mean something else
        raise TypeError(
            f"{what} must be a number, or a nest of tuples of numbers; tuple() makes one of a list or an array"
        )
    return tuple.__new__(type(state), [_as_nest(part, what) for part in state])
