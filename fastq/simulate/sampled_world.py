"""Sampling a `World`: its methods run in the lanes, and its state lies in each agent's record."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from fastq.compiler import Lanes, Mask, Number, Rng, branching, cast, require
from fastq.compiler.arrays import Flat
from fastq.compiler.dependencies import remembered
from fastq.compiler.kernels import Options, run_checked, try_compiling
from fastq.compiler.lanes import compiling
from fastq.compiler.masks import UnknownVariables, Variables
from fastq.compiler.origins import line_of
from fastq.compiler.streams import Stream
from fastq.compiler.values import kind_of, spread, width_of, within
from fastq.model.world import World
from fastq.model.world_rules import Binding, State, WorldRules, flattened, nested_like, try_world
from fastq.runtime.memory import require_memory
from fastq.simulate.sampler import Fields, Packed, Sampler, safe_reward

KINDS = "bif"  # of the numbers in a hidden state, each of which holds those before it


class WorldCode(NamedTuple):
    """What a world is compiled from."""

    binding: Binding
    dtype: str
    kinds: State = None  # of a hidden state: a nest of `KINDS`. Before the first trial there is none


class _WiderStateError(Exception):
    """A hidden state needs these kinds of number."""

    def __init__(self, kinds: State) -> None:
        self.kinds = kinds


def part_names(count: int) -> list[str]:
    """Of the fields that hold the numbers of a state."""
    return [f"world {place}" for place in range(count)]


def index_type(count: int) -> str:
    return "int32" if count <= 2**31 else "int64"


class SampledWorld(Sampler):
    """`numbers` holds the settings that are not compiled in, with an entry for each world."""

    def __init__(
        self, code: WorldCode, numbers: dict[str, Flat], streams: Flat, row: Number, me: Variables, model: Number
    ) -> None:
        self.code = code
        self.me = me
        self.model = cast(model if code.binding.n_worlds > 1 else 0, np.uint32)
        real = np.dtype(code.dtype)
        own = {name: x[self.model if code.binding.n_worlds > 1 else 0] for name, x in numbers.items()}
        own = {name: cast(x, real) if kind_of(x) == "f" else x for name, x in own.items()}
        self.rules = WorldRules(code.binding, own, within(model, 0, code.binding.n_worlds - 1))
        self.rules.largest_reward = safe_reward(real)
        self.has_hidden_state = self.has_observations = self.rules.has_hidden_state
        self.has_turns = self.rules.has_turns
        self.streams = {name: Stream(streams, row, name) for name in ("outcome", "start")}
        self.rngs = {name: Rng(stream, real) for name, stream in self.streams.items()}
        self.last_move: tuple[State, ...] = ()

    def true_state(self) -> list[Lanes]:
        return list(flattened(self.state)) if self.has_hidden_state else [self.me.state]

    def pair(self, state: Lanes, action: Number) -> Lanes:
        return (self.model * self.rules.states.size + cast(state, np.uint32)) * self.rules.actions.size + action

    @property
    def state(self) -> State:
        box = self.rules.states
        if not self.has_hidden_state:
            names = part_names(len(box.sizes))
            return box.packed([within(self.me[name], 0, n - 1) for name, n in zip(names, box.sizes, strict=True)])
        parts = (self.me[name] for name in part_names(len(list(flattened(self.code.kinds)))))
        return nested_like(self.code.kinds, (int(x) if isinstance(x, np.integer | np.bool_) else x for x in parts))

    def _move_to(self, state: State) -> None:
        parts = list(flattened(state))
        if self.has_hidden_state and compiling():  # plain Python runs with the kinds that the trial has found
            kinds = [kind_of(part).replace("u", "i") for part in parts]
            if self.code.kinds is not None:
                kinds = [max(pair, key=KINDS.index) for pair in zip(kinds, flattened(self.code.kinds), strict=True)]
            if nested_like(state, iter(kinds)) != self.code.kinds:
                raise _WiderStateError(nested_like(state, iter(kinds)))
        for name, part in zip(part_names(len(parts)), parts, strict=True):
            self.me[name] = part
        self.me.state = 0 if self.has_hidden_state else self.rules.number(state)

    def start(self) -> None:
        self.last_move = ()
        self._move_to(self.rules.reset(self.rngs["start"]))

    def step(self, actions: Sequence[Number]) -> tuple[Sequence[Lanes], Mask]:
        self.last_move = self.state, self.rules.action_of(actions)
        state, rewards, terminated = self.rules.step(self.state, actions, self.rngs["outcome"])
        self._move_to(state)
        return [spread(reward, width_of(reward), np.float64) for reward in rewards], terminated

    def observe(self, player: int) -> Lanes:
        return self.rules.number(self.state, player)

    def turn(self) -> Lanes:
        return self.rules.turn(self.state)

    def allows(self, action: Number, player: int, number: Number | None = None) -> Mask:
        return self.rules.allowed(self.state if number is None else self.rules.states.cell(number), action, player)

    def require_allowed(self, action: Number, player: int) -> None:
        self.rules.require_an_action(self.allows(action, player), self.state)

    def require_same_actions(self, are_same: Mask) -> None:
        with self.rules.describing(self.state), line_of(type(self.rules.world).allowed):
            require(are_same, "states that look the same allow different actions, so a learner cannot tell which")

    @contextmanager
    def blaming_last_move(self) -> Iterator[None]:
        methods = type(self.rules.world)
        with ExitStack() as stack:
            stack.enter_context(line_of(methods.step if self.last_move else methods.reset))
            if self.last_move:
                stack.enter_context(self.rules.describing(*self.last_move))
            yield


def _fields(code: WorldCode) -> Fields:
    rules = WorldRules(code.binding._replace(stacked={}), {})
    if not rules.has_hidden_state:
        types = [index_type(size) for size in rules.states.sizes]
    else:
        types = [{"b": "bool", "i": "int64"}.get(kind, code.dtype) for kind in flattened(code.kinds)]
    return ("state", index_type(rules.states.size)), *zip(part_names(len(types)), types, strict=True)


def pack_worlds(worlds: Sequence[World], dtype: np.dtype) -> Packed:
    """Their methods are known by the instructions that they emit, as an agent's rule is."""

    def attempt(binding: Binding) -> Packed:
        find = partial(_try_until_wide_enough, WorldCode(binding, dtype.name))
        kinds, packed = remembered(find, binding.compiled_in(), dtype)
        return packed._replace(
            arrays=binding.numbers,
            sampler=partial(SampledWorld, WorldCode(binding, dtype.name, kinds)),
            can_end=packed.can_end or all(world.time_limit for world in worlds),
        )

    return try_world(worlds, attempt)


def _try_until_wide_enough(code: WorldCode) -> tuple[State, Packed]:
    while True:  # each guess at the kinds of number in a hidden state is wider than the last
        try:
            return code.kinds, _try(code)
        except _WiderStateError as error:
            code = code._replace(kinds=error.kinds)


def _try(code: WorldCode) -> Packed:
    fields = _fields(code)
    can_end = []

    def body(numbers: dict[str, Flat], streams: Flat) -> None:
        given = {"row": "int32", "action": "int32", "real": "float64", "whole": "int64"}
        me, other = (Variables(UnknownVariables(x)) for x in (dict(fields), given))
        world = SampledWorld(code, numbers, streams, other.row, me, other.row)
        rules = world.rules
        players = range(rules.players or 1)
        world.start()
        for name, _ in fields:  # so that nothing is known of the state
            me.variables[name].version += 1
        actions = [within(other.action + player, 0, rules.actions.size - 1) for player in players]
        results = [world.observe(player) for player in players] + [world.allows(actions[0], i) for i in players]
        results += [world.turn()] if rules.has_turns else []
        rewards, terminated = world.step(actions[:1] if rules.has_turns else actions)
        can_end.append(terminated is not False)
        for result in *results, *rewards, terminated:  # the instructions must show which value is which
            other["real" if kind_of(result) == "f" else "whole"] = result

    trial = try_compiling(body, Options(2, code.dtype), code.binding.numbers, np.zeros(1, np.uint32))
    rules = WorldRules(code.binding._replace(stacked={}), {})
    facts = trial.fingerprint, fields, rules.states, rules.actions, rules.players, rules.has_turns, rules.forbids
    return Packed(
        arrays=code.binding.numbers,
        sampler=partial(SampledWorld, code),
        can_end=any(can_end),
        largest_reward=safe_reward(code.dtype),
        state=fields,
        variant=hashlib.sha256(repr(facts).encode()).hexdigest(),
        can_loop=trial.can_loop,
        checks=frozenset(trial.checks),
    )


def identity_of(worlds: Sequence[World], dtype: np.dtype) -> str:
    """It changes with anything that the worlds' steps depend on."""
    packed = pack_worlds(worlds, dtype)
    numbers = {name: array.tolist() for name, array in packed.arrays.items()}
    return hashlib.sha256(repr((packed.variant, numbers)).encode()).hexdigest()


def allowed_actions(worlds: Sequence[World], player: int, dtype: np.dtype) -> np.ndarray:
    """In each state of worlds that have no `observe`: bool [worlds, S, A]."""
    packed = pack_worlds(worlds, dtype)
    code: WorldCode = packed.sampler.args[0]  # type: ignore[attr-defined]
    rules = WorldRules(code.binding._replace(stacked={}), {})
    shape = len(worlds), rules.states.size, rules.actions.size
    require_memory(3 * np.prod(shape, dtype=float), "the allowed actions of every state", "train with max_states=")
    allowed = np.zeros(shape, bool)
    arguments = packed.arrays, np.zeros(20, np.uint32), allowed.reshape(-1)
    body = partial(_write_allowed, code, player)
    variant = "allowed", packed.variant, player
    run_checked(body, variant, Options(1, dtype.name), arguments, len(worlds), worlds[0], packed.can_loop)
    return allowed


@branching
def _write_allowed(
    code: WorldCode, player: int, arguments: tuple[dict[str, Flat], Flat, Flat], first: Lanes, stop: Lanes
) -> None:
    numbers, streams, allowed = arguments
    for model in range(first, stop):
        world = SampledWorld(code, numbers, streams, 0, Variables({}), model)
        n_states = world.rules.states.size
        n_actions = world.rules.actions.size
        for state in range(n_states):
            for action in range(n_actions):
                allowed[(cast(model, np.int64) * n_states + state) * n_actions + action] = world.allows(
                    action, player, state
                )
