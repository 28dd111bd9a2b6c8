"""The world's half of the training loop: models packed for sampling, and the draws that a kernel makes from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastq.compiler.streams import PURPOSES, WORDS, Stream
from fastq.model import MDP
from fastq.runtime.lanes import Value, any_lane, branching, where
from fastq.simulate.alias import Lottery, build_lottery, draw, join_lotteries, row_sizes

NO_LIMIT = 2**62
MAX_STATES = 2**28  # so that a landing fits in an int32


class Physics(NamedTuple):
    """All that the compiled code of a world depends on. The first three are kinds of lottery."""

    outcomes: str
    starts: str
    observations: str | None
    n_actions: int
    rewards: str  # "by pair", "by outcome", or "few": each landing holds its reward's place among four
    noisy: bool
    several: bool  # agents live in different models
    refined: tuple[bool, ...]  # for each of the lotteries, whether any row is

    def draws_for(self, purpose: str) -> bool:
        """Whether the world uses this stream."""
        kinds = {"outcome": self.outcomes, "start": self.starts, "observation": self.observations}
        return self.noisy if purpose == "noise" else kinds[purpose] in ("even", "ragged")


class Packed(NamedTuple):
    """One model, or several end to end."""

    outcomes: Lottery  # of landings, 2 s' + ends the episode; its prizes are the rewards, where they go by outcome
    starts: Lottery
    observations: Lottery | None
    rewards: np.ndarray  # by pair
    noise: np.ndarray | None
    can_end: bool
    largest_reward: float
    few_rewards: np.ndarray | None = None  # where there are, landings are 8 s' + 2 · the reward's place + ends


_PACKED: WeakKeyDictionary[MDP, dict[bool, Packed]] = WeakKeyDictionary()


def pack_worlds(models: Sequence[MDP]) -> tuple[Packed, Physics, dict[str, Any]]:
    """These models, of one shape, packed; their physics; and the kernel's arguments for them."""
    alone, (n_states, n_actions) = len(models) == 1, models[0].rewards.shape
    packed = _packed(models[0], alone) if alone else _join([_packed(mdp, alone) for mdp in models])
    physics, (outcomes, starts, observations, by_pair, noise) = _physics(packed, n_actions, not alone), packed[:5]
    rewards = {"few": packed.few_rewards, "by outcome": outcomes.prizes, "by pair": by_pair}[physics.rewards]
    given = {"n_states": np.int32(n_states), "rewards": rewards}
    given |= outcomes.arguments("outcomes") | starts.arguments("starts")
    given |= observations.arguments("observations") if observations else {}
    return packed, physics, given | ({} if noise is None else {"noise": noise})


def largest_reward(models: Sequence[MDP]) -> float:
    """The most that a step in any of these models can pay or cost, noise included."""
    return max(_packed(mdp, len(models) == 1).largest_reward for mdp in models)


def needless_words(models: Sequence[MDP]) -> np.ndarray:
    """For each of several models, the words of the streams that it would not draw from by itself: bool [N, WORDS]."""
    each = (_physics(_packed(mdp, False), mdp.n_actions, False) for mdp in models)
    needless = [[False, *(not physics.draws_for(name) for name in PURPOSES[1:])] for physics in each]
    return np.repeat(needless, WORDS // len(PURPOSES), axis=1)


def _physics(packed: Packed, n_actions: int, several: bool) -> Physics:
    paid = "few" if packed.few_rewards is not None else "by outcome" if len(packed.outcomes.prizes) else "by pair"
    seen = packed.observations.kind if packed.observations else None
    refined = tuple(len(lottery.remainders) > 0 for lottery in packed[:3] if lottery)
    noisy = packed.noise is not None
    return Physics(packed.outcomes.kind, packed.starts.kind, seen, n_actions, paid, noisy, several, refined)


def _packed(mdp: MDP, alone: bool) -> Packed:
    if alone not in _PACKED.setdefault(mdp, {}):
        _PACKED[mdp][alone] = _pack(mdp.with_terminal_values_as_rewards(), alone)
    return _PACKED[mdp][alone]


def _pack(mdp: MDP, alone: bool) -> Packed:
    if mdp.n_states > MAX_STATES:
        raise ValueError(f"a simulated model may have at most {MAX_STATES:,} states, and this one has {mdp.n_states:,}")
    sparse, live = mdp.sparse_storage(), (mdp.allowed & ~mdp.terminal[:, None]).ravel()
    rewards, ends = np.where(live, mdp.rewards.ravel(), 0), mdp.terminal[sparse.next_states]
    if sparse.terminated is not None:
        ends |= sparse.terminated
    paid = rewards if sparse.rewards is None else sparse.rewards
    few = _few_values(paid) if alone else None  # which spares most models a load from memory at each step
    if few is None:
        outcomes = build_lottery(
            sparse.offsets, sparse.probabilities, 2 * sparse.next_states + ends, live, sparse.rewards
        )
    else:
        places = np.searchsorted(few, paid).astype(np.uint8)
        places = places.repeat(np.diff(sparse.offsets)) if sparse.rewards is None else places
        outcomes = build_lottery(
            sparse.offsets, sparse.probabilities, 8 * sparse.next_states + (2 * places + ends), live
        )

    # An episode that would begin in a terminal state has no steps, so it is passed over.
    firsts = np.flatnonzero((mdp.start > 0) & ~mdp.terminal).astype(np.int32)
    if not len(firsts):
        raise ValueError("every episode would begin in a terminal state, so there is nothing to do; set start=")
    chances = mdp.start[firsts] / mdp.start[firsts].sum()
    starts = build_lottery(np.array([0, len(firsts)]), chances, firsts, np.ones(1, bool))

    noise = None if mdp.reward_std is None else mdp.reward_std.flatten()
    largest = float(np.abs(paid).max(initial=0) + (0 if noise is None else 7 * noise.max()))
    can_end = mdp.time_limit is not None or bool(ends.any())
    return Packed(outcomes, starts, _pack_observations(mdp.observations), rewards, noise, can_end, largest, few)


def _few_values(values: np.ndarray) -> np.ndarray | None:
    """Four sorted numbers among which are all of `values`, if four will do."""
    found: list[float] = []
    while len(values) and len(found) < 4:
        found.append(values[0])
        values = values[values != values[0]]
    return None if len(values) else np.sort(np.resize(found, 4))


def _pack_observations(seen: np.ndarray | None) -> Lottery | None:
    if seen is None:
        return None
    every_row = np.ones(len(seen), bool)
    if seen.ndim == 1:
        return build_lottery(np.arange(len(seen) + 1), np.ones(len(seen)), seen, every_row)
    offsets, possible = np.append(0, np.count_nonzero(seen, axis=1).cumsum()), np.nonzero(seen)
    return build_lottery(offsets, seen[possible], possible[1].astype(np.int32), every_row)


def _join(parts: list[Packed]) -> Packed:
    outcomes = [part.outcomes for part in parts]
    if any(len(lottery.prizes) for lottery in outcomes):
        outcomes = [_with_prizes(part.outcomes, part.rewards) for part in parts]
    noise = None
    if any(part.noise is not None for part in parts):
        noise = np.concatenate([np.zeros(len(part.rewards)) if part.noise is None else part.noise for part in parts])
    return Packed(
        join_lotteries(outcomes),
        join_lotteries([part.starts for part in parts]),
        parts[0].observations and join_lotteries([part.observations for part in parts if part.observations]),
        np.concatenate([part.rewards for part in parts]),
        noise,
        all(part.can_end for part in parts),
        max(part.largest_reward for part in parts),
    )


def _with_prizes(lottery: Lottery, rewards: np.ndarray) -> Lottery:
    if len(lottery.prizes):
        return lottery
    return lottery._replace(prizes=rewards.repeat(row_sizes(lottery) * (1 if lottery.kind == "sure" else 2)))


class World:
    """In a kernel: the model that each lane's agent lives in. `model` is its place among several."""

    def __init__(self, physics: Physics, given: dict, row: Value, model: Value) -> None:
        self.physics, self.given, self.model = physics, given, model
        self.streams = {name: Stream(given["streams"], row, name) for name in PURPOSES[1:] if physics.draws_for(name)}
        self.only_start = given["starts"][model] if physics.starts == "sure" else None

    def put_back(self) -> None:
        for stream in self.streams.values():
            stream.put_back()

    def _row(self, state: Value) -> Value:
        return self.model * self.given["n_states"] + state if self.physics.several else state

    def pair(self, state: Value, action: Value) -> Value:
        return self._row(state) * self.physics.n_actions + action

    def step(self, state: Value, action: Value) -> tuple[Value, Value, Value]:
        """The next state, the reward as a float64, and whether the episode terminated."""
        physics, given, pair = self.physics, self.given, self.pair(state, action)
        landing, prize = draw(physics.outcomes, given, "outcomes", pair, self.streams.get("outcome"))
        rewards = given["rewards"]
        if physics.rewards == "few":
            low, high = (where(landing & 2 != 0, rewards[i + 1], rewards[i]) for i in (0, 2))
            next_state, reward = landing >> 3, where(landing & 4 != 0, high, low)
        else:
            next_state, reward = landing >> 1, rewards[prize if physics.rewards == "by outcome" else pair]
        if physics.noisy:
            reward = reward + given["noise"][pair] * self.streams["noise"].normal()
        return next_state, reward, landing & 1 != 0

    def observe(self, state: Value, only: Value = None) -> Value:
        kind, stream = self.physics.observations, self.streams.get("observation")
        return state if kind is None else draw(kind, self.given, "observations", self._row(state), stream, only)[0]

    @branching
    def restart(self, over: Value, state: Value, seen: Value) -> tuple[Value, Value]:
        """The state and its observation, with those of a new episode in the lanes that are `over`."""
        if self.physics.starts == "sure" and self.physics.observations is None:
            state = seen = where(over, self.only_start, state)
        elif any_lane(over):
            first = draw(self.physics.starts, self.given, "starts", self.model, self.streams.get("start"), over)[0]
            state, seen = where(over, first, state), where(over, self.observe(first, over), seen)
        return state, seen if self.physics.observations else state
