"""What a training kernel is made from and given, and what its lanes hold as it runs."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.compiler import Lanes, Mask, branching, where
from fastq.compiler.arrays import Flat, Record
from fastq.compiler.errors import excuse
from fastq.compiler.masks import Variables, any_active
from fastq.compiler.values import both, either, negation
from fastq.simulate.learner import Learner
from fastq.simulate.learner_spec import LearnerArrays, LearnerSpec
from fastq.simulate.recorder import Recorder, RecorderArrays, Transition
from fastq.simulate.records import names_for
from fastq.simulate.sampler import Fields, Packed, Sampler
from fastq.simulate.stability import PolicyReads, PolicyWatch


class PlayerProgram(NamedTuple):
    spec: LearnerSpec
    settings: Fields
    policy_reads: PolicyReads | None  # if the policy is watched
    fingerprint: str
    settings_of: int  # the first player whose settings are the same in every row, so that schedules are read once


class Program(NamedTuple):
    """What a training kernel's code depends on, besides the outline of its arguments."""

    players: tuple[PlayerProgram, ...]
    world: Hashable
    state: Fields
    may_diverge: bool  # every value written to memory is checked


class Source(NamedTuple):
    """What a training kernel is compiled from. The program has their fingerprints."""

    agents: Sequence[Agent]
    world: Packed
    program: Program


class Arguments(NamedTuple):
    learners: tuple[LearnerArrays, ...]
    settings: tuple[Flat, ...]  # for each player, a record for each row
    world: Any
    recorder: RecorderArrays
    state: Flat  # a record for each row
    streams: Flat  # for each row and player. The world draws from the first player's
    status: Flat
    budget: np.int64  # steps, after which the kernel returns so that progress can be shown


class Run:
    """The worlds that are in the lanes, with their learners and their records."""

    def __init__(self, source: Source, arguments: Arguments, row: Lanes) -> None:
        self.program = program = source.program
        self.me = Record(arguments.state, row, dict(program.state))
        self.learners: list[Learner] = []
        for player in range(len(program.players)):
            self.learners.append(self._learner(source, arguments, row, player))
        first_stream = row * len(program.players)
        self.settings = self.learners[0].settings
        model = self.settings["which model"]
        self.world: Sampler = source.world.sampler(arguments.world, arguments.streams, first_stream, self.me, model)
        self.keeps_seen = self.world.has_observations or self.world.has_turns
        self.recorder = Recorder(arguments.recorder, row, [x.me for x in self.learners], self.settings, self.world)
        pairs = zip(self.learners, program.players, strict=True)
        for learner in self.learners:
            learner.enter(self.world)
        self.watches = [PolicyWatch(learner, own.policy_reads) for learner, own in pairs if own.policy_reads]
        if program.may_diverge:
            excuse(self.has_diverged)

    def _learner(self, source: Source, arguments: Arguments, row: Lanes, player: int) -> Learner:
        program = source.program
        own = program.players[player]
        me = Variables({name: self.me.variables[x] for name, x in names_for(player, self.me.variables).items()})
        if own.settings_of == player:
            settings: Variables = Record(arguments.settings[player], row, dict(own.settings))
        else:
            settings = self.learners[own.settings_of].settings
        sizes = dict(arguments.learners[player].sizes)
        n_states = arguments.learners[0].sizes["S"]
        if isinstance(sizes["S"], Lanes) and isinstance(n_states, Lanes):
            sizes["S"] = n_states  # one number for all, so that the players share their indices
        arrays = arguments.learners[player]._replace(streams=arguments.streams, sizes=sizes)
        stream = row * len(program.players) + player
        return Learner(source.agents[player], own.spec, arrays, row, stream, me, settings, program.may_diverge)

    def has_diverged(self) -> Mask:
        each: list[Mask] = [learner.has_diverged() for learner in self.learners]
        return reduce(either, each)

    def seen_by(self, learner: Learner) -> Lanes:
        return learner.me.seen if self.keeps_seen else self.me.state

    def show(self, learner: Learner) -> Lanes:
        """Let a player see the state that the world has come to."""
        if self.keeps_seen:
            learner.me.seen = self.world.observe(learner.player)
        with self.world.blaming_last_move():
            learner.known_states.meet(self.seen_by(learner))
        return self.seen_by(learner)

    def begin_episode(self) -> None:
        self.world.start()
        for player, learner in enumerate(self.learners):
            if self.world.has_turns:
                learner.own_step.begin_episode()
            call_if(not self.world.has_turns or self.world.turn() == player, self.show, learner)

    def begin_step(self) -> list[Lanes]:
        """Gives what each player sees."""
        seen = [self.seen_by(learner) for learner in self.learners]
        for learner, own in zip(self.learners, seen, strict=True):
            learner.begin_step(own)
        return seen

    def unless_diverged(self, rewards: Sequence[Lanes], are_allowed: Iterable[Mask] = ()) -> list[Lanes]:
        """The rewards, or NaN. Only a diverged agent takes a forbidden action, and the game of one is void for all."""
        is_sound: Mask = True
        if len(self.learners) > 1 and self.program.may_diverge:
            is_sound = negation(self.has_diverged())
        is_sound = reduce(both, are_allowed, is_sound)
        return [where(is_sound, reward, math.nan) for reward in rewards]

    def is_truncated(self, terminated: Mask) -> Mask:
        is_cut_off: Mask = False
        if self.learners[0].spec.role.time_limits != "none":
            is_cut_off = self.me.t + 1 - self.me.began >= self.settings["time limit"]
        if self.program.may_diverge and self.recorder.arrays.by_episodes:  # a diverged agent might never end one
            is_cut_off = either(is_cut_off, self.has_diverged())
        return both(is_cut_off, negation(terminated))

    def end_step(self, step: Transition) -> None:
        """Count it, and begin a new episode if it ended one."""
        self.recorder.count(step)
        for watch in self.watches:
            watch.end_step()
        self._restart(either(step.terminated, step.truncated))

    @branching
    def _restart(self, has_ended: Mask) -> None:
        if (self.world.starts_at_once or any_active(has_ended)) and has_ended:
            self.begin_episode()

    def enter_world(self) -> None:
        self.begin_episode()
        for learner in self.learners if self.world.has_turns else ():
            learner.own_step.enter_world()
        for watch in self.watches:
            watch.look_everywhere()

    def put_back(self) -> None:
        self.me.put_back()
        for learner in self.learners:
            learner.stream.put_back()
        self.world.put_back()


@branching
def call_if(condition: Mask, function: Callable[..., object], *arguments: object) -> None:
    """An `if` for the functions here that loop over the players as plain Python does, while they are compiled."""
    if condition:
        function(*arguments)
