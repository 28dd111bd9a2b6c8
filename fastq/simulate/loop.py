"""The training loop. Every agent, world, game and device runs this one.

A lane holds one world and its learners: one, unless the world is a game.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.step import Outcome
from fastq.compiler import Lanes, Mask, Number, branching, cast, maximum, minimum, where
from fastq.compiler.arrays import Flat, Record
from fastq.compiler.errors import excuse
from fastq.compiler.lanes import compiling, emitter
from fastq.compiler.masks import Variable, Variables, any_active, by_lane, with_idle_lanes
from fastq.compiler.values import any_lane, both, either, negation, spread
from fastq.simulate.learner import Learner
from fastq.simulate.learner_spec import NO_ACTION, LearnerArrays, LearnerSpec
from fastq.simulate.recorder import UNSTARTED, Recorder, RecorderArrays, Transition
from fastq.simulate.records import names_for
from fastq.simulate.sampler import Fields, Packed, Sampler
from fastq.simulate.stability import PolicyReads, PolicyWatch

NOBODY = -1
UNFINISHED, LONG_EPISODE = range(2)  # the places of the kernel's `status`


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
        first_stream = row * len(program.players)
        n_states = arguments.learners[0].sizes["S"]
        self.learners: list[Learner] = []
        for player, own in enumerate(program.players):
            me = Variables({name: self.me.variables[x] for name, x in names_for(player, self.me.variables).items()})
            is_first = own.settings_of == player
            settings = (
                Record(arguments.settings[player], row, dict(own.settings))
                if is_first
                else self.learners[own.settings_of].settings
            )
            arrays = arguments.learners[player]
            sizes = dict(arrays.sizes)
            if isinstance(sizes["S"], Lanes) and isinstance(n_states, Lanes):
                sizes["S"] = n_states  # one number for all, so that the players share their indices
            arrays = arrays._replace(streams=arguments.streams, sizes=sizes)
            agent = source.agents[player]
            learner = Learner(agent, own.spec, arrays, row, first_stream + player, me, settings, program.may_diverge)
            self.learners.append(learner)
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
            learner.meet(self.seen_by(learner))
        return self.seen_by(learner)

    def begin_episode(self) -> None:
        self.world.start()
        for player, learner in enumerate(self.learners):
            if self.world.has_turns:
                learner.forget_turns()
            _if(not self.world.has_turns or self.world.turn() == player, self.show, learner)

    def enter_world(self) -> None:
        self.begin_episode()
        for learner in self.learners if self.world.has_turns else ():
            learner.me["turn gamma"] = 0
        for watch in self.watches:
            watch.look_everywhere()

    def put_back(self) -> None:
        self.me.put_back()
        for learner in self.learners:
            learner.stream.put_back()
        self.world.put_back()


@branching
def _if(condition: Mask, function: Callable[..., object], *arguments: object) -> None:
    """An `if` for the functions here that loop over the players as plain Python does, while they are compiled."""
    if condition:
        function(*arguments)


def take_step(run: Run) -> None:
    """One step of every lane's world."""
    me, world, learners = run.me, run.world, run.learners
    state = world.true_state()
    seen = [run.seen_by(learner) for learner in learners]
    for learner, own in zip(learners, seen, strict=True):
        learner.begin_step(own)

    if world.has_turns:
        actions = _take_turn(run, seen)
    else:
        actions = [learner.act(own) for learner, own in zip(learners, seen, strict=True)]
    rewards, terminated = world.step([reduce(maximum, actions)] if world.has_turns else actions)
    rewards = _unless_diverged(run, seen, actions, rewards)
    is_cut_off: Mask = False
    if learners[0].spec.role.time_limits != "none":
        is_cut_off = me.t + 1 - me.began >= run.settings["time limit"]
    if run.program.may_diverge and run.recorder.arrays.by_episodes:  # a diverged agent might never end an episode
        is_cut_off = either(is_cut_off, run.has_diverged())
    truncated = both(is_cut_off, negation(terminated))
    has_ended = either(terminated, truncated)

    if world.has_turns:
        for learner, reward in zip(learners, rewards, strict=True):
            _wait_or_learn(run, learner, reward, terminated, truncated)
    else:
        outcomes = [
            Outcome(run.show(x), reward, terminated, truncated) for x, reward in zip(learners, rewards, strict=True)
        ]
        for learner, action, outcome in zip(learners, actions, outcomes, strict=True):
            learner.read_ahead(action, outcome.next_state)
        for learner, own, action, outcome in zip(learners, seen, actions, outcomes, strict=True):
            learner.learn(own, action, outcome, actions)

    run.recorder.count(Transition(state, seen, actions, rewards, terminated, truncated))
    for watch in run.watches:
        watch.end_step()
    _if(world.starts_at_once or any_active(has_ended), _if, has_ended, run.begin_episode)


def _unless_diverged(
    run: Run, seen: Sequence[Lanes], actions: Sequence[Lanes], rewards: Sequence[Lanes]
) -> list[Lanes]:
    """The rewards, or NaN. Only a diverged agent takes a forbidden action, and the game of one is void for all."""
    is_sound: Mask = True
    if len(run.learners) > 1 and run.program.may_diverge:
        is_sound = negation(run.has_diverged())
    if not run.world.has_turns:
        for learner, state, action in zip(run.learners, seen, actions, strict=True):
            is_sound = both(is_sound, learner.allows(state, action))
    return [where(is_sound, reward, math.nan) for reward in rewards]


def _take_turn(run: Run, seen: Sequence[Lanes]) -> list[Lanes]:
    """Each player's action, which is `NO_ACTION` for all but one."""
    mover = run.world.turn()
    for player, learner in enumerate(run.learners):
        _if(mover == player, learner.take_turn, seen[player])
    return [where(mover == player, x.me["turn action"], NO_ACTION) for player, x in enumerate(run.learners)]


@branching
def _wait_or_learn(run: Run, learner: Learner, reward: Lanes, terminated: Mask, truncated: Mask) -> None:
    """In a game of turns a player's own step lasts until its next turn, or the end."""
    me = learner.me
    me["turn reward"] += me["turn discount"] * reward
    me["turn discount"] *= learner.gamma
    is_next = not terminated and run.world.turn() == learner.player
    if is_next or terminated or truncated:
        state = next_state = me.seen
        if is_next:
            next_state = run.show(learner)
        learner.recall_row(next_state)
        if me["turn action"] != NO_ACTION:
            latest = [other.me["turn action"] for other in run.learners]
            outcome = Outcome(next_state, me["turn reward"], terminated, truncated)
            learner.learn(state, maximum(me["turn action"], 0), outcome, latest, is_next or terminated)
            me["turn count"] += 1


@branching
def train_agents(source: Source, arguments: Arguments, first: Lanes, stop: Lanes) -> None:
    """Run the rows in range(first, stop) until all are done, or the lanes have taken `budget` steps."""
    scheduler = LaneScheduler(first, stop)
    budget = cast(arguments.budget, np.int64)
    while budget > 0 and scheduler.fill():
        rows = scheduler.rows.get()
        budget, is_done = with_idle_lanes(rows != NOBODY, _run_lanes, source, arguments, maximum(rows, 0), budget)
        scheduler.rows.set(where(is_done, NOBODY, rows))
    if budget <= 0:
        arguments.status[UNFINISHED] = 1


@branching
def _run_lanes(source: Source, arguments: Arguments, rows: Lanes, budget: Lanes) -> tuple[Lanes, Lanes]:
    """Until one of the rows is done. Gives the budget that is left, and which are."""
    run = Run(source, arguments, rows)
    me, recorder = run.me, run.recorder
    if me.state == UNSTARTED:
        run.enter_world()
    while budget > 0 and not any_active(recorder.is_done()):
        for _ in range(minimum(budget, recorder.steps_to_next_stop())):
            take_step(run)
            budget -= 1
            if arguments.recorder.by_episodes and recorder.record():
                break
        if not arguments.recorder.by_episodes:
            recorder.record()
    if run.watches and me.point < arguments.recorder.n_points:
        recorder.write_point()  # of the window so far, in case it is the agent's last
    run.put_back()
    if any_active(me.t - me.began >= arguments.recorder.longest_episode):
        by_lane(lambda: _set_flag(arguments.status, LONG_EPISODE))
    return budget, recorder.is_done()


def _set_flag(status: Flat, place: int) -> None:
    status[place] = 1


class LaneScheduler:
    """Which agent is in each lane. One that is done gives its lane to the next in line."""

    def __init__(self, first: Number, stop: Number) -> None:
        self.stop = stop
        self.next = Variable(first, np.int32)
        self.rows = Variable(spread(NOBODY, emitter().width if compiling() else 1), np.int32)

    def fill(self) -> Mask:
        """Put agents in the free lanes, and say whether any lane is busy."""
        by_lane(self._fill_lane)
        return any_lane(self.rows.get() != NOBODY)

    @branching
    def _fill_lane(self) -> None:
        if self.rows.get() == NOBODY and self.next.get() < self.stop:
            self.rows.set(self.next.get())
            self.next.set(self.next.get() + 1)
