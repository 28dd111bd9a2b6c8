"""The training loop. Every agent, exploration strategy and device runs this one."""

import math
from typing import NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.step import Outcome
from fastq.compiler import Lanes, Mask, Number, branching, cast, maximum, minimum, where
from fastq.compiler.arrays import Flat, Record
from fastq.compiler.lanes import compiling, emitter
from fastq.compiler.masks import Variable, any_active, by_lane, with_idle_lanes
from fastq.compiler.values import any_lane, spread
from fastq.simulate.learner import Learner, LearnerArrays, LearnerSpec
from fastq.simulate.recorder import UNSTARTED, Recorder, RecorderArrays
from fastq.simulate.sampled_mdp import World, WorldArrays
from fastq.simulate.stability import PolicyReads, PolicyWatch

NOBODY = -1
UNFINISHED, LONG_EPISODE = range(2)  # the places of the kernel's `status`
Fields = tuple[tuple[str, str], ...]  # of a record, with their types in a kernel


class Program(NamedTuple):
    """What a training kernel's code depends on, besides the agent's methods and the outline of its arguments."""

    learner: LearnerSpec
    state: Fields
    settings: Fields
    may_diverge: bool  # every value written to memory is checked
    policy_reads: PolicyReads | None  # if the policy is watched


class Arguments(NamedTuple):
    learner: LearnerArrays
    world: WorldArrays
    recorder: RecorderArrays
    state: Flat  # a record for each agent
    settings: Flat
    status: Flat
    budget: np.int64  # steps, after which the kernel returns so that progress can be shown


class Run:
    """The agents that are in the lanes, with their worlds and their records."""

    def __init__(self, agent: Agent, program: Program, arguments: Arguments, row: Lanes) -> None:
        self.program = program
        self.me = Record(arguments.state, row, dict(program.state))
        self.settings = settings = Record(arguments.settings, row, dict(program.settings))
        self.world = World(arguments.world, arguments.learner.streams, row, settings["which model"])
        self.learner = Learner(agent, program.learner, arguments.learner, row, self.me, settings, program.may_diverge)
        self.recorder = Recorder(arguments.recorder, row, self.me, settings["last step"], self.world.model)
        self.watch = program.policy_reads and PolicyWatch(self.learner, program.policy_reads)

    def begin_episode(self) -> None:
        self.me.state = self.world.start()
        if self.world.arrays.observations:
            self.me.seen = self.world.observe(self.me.state)

    def put_back(self) -> None:
        self.me.put_back()
        self.learner.stream.put_back()
        self.world.put_back()


@branching
def take_step(run: Run) -> None:
    """One step of every lane's agent."""
    me, learner, world = run.me, run.learner, run.world
    state = me.state
    seen = me.seen if world.arrays.observations else state
    if run.watch:
        run.watch.begin_step(seen)

    action = learner.act(seen)
    next_state, reward, terminated = world.step(state, action)
    reward = where(learner.allows(seen, action), reward, math.nan)  # only a diverged agent takes a forbidden action
    next_seen = world.observe(next_state)
    is_cut_off = me.t + 1 - me.began >= run.settings["time limit"]
    if run.program.may_diverge and run.recorder.arrays.by_episodes:  # a diverged agent might never end an episode
        is_cut_off |= learner.has_diverged()
    truncated = is_cut_off & (terminated ^ True)
    learner.learn(seen, action, Outcome(next_seen, reward, terminated, truncated))

    run.recorder.count(
        state, seen, action, world.pair(state, action), Outcome(next_state, reward, terminated, truncated)
    )
    if run.watch:
        run.watch.end_step()
    me.state = next_state
    if world.arrays.observations:
        me.seen = next_seen
    if (world.starts_at_once or any_active(terminated | truncated)) and terminated | truncated:
        run.begin_episode()


@branching
def train_agents(agent: Agent, program: Program, arguments: Arguments, first: Lanes, stop: Lanes) -> None:
    """Run the agents in range(first, stop) until all are done, or the lanes have taken `budget` steps."""
    scheduler = LaneScheduler(first, stop)
    budget = cast(arguments.budget, np.int64)
    while budget > 0 and scheduler.fill():
        rows = scheduler.rows.get()
        budget, is_done = with_idle_lanes(
            rows != NOBODY, _run_lanes, agent, program, arguments, maximum(rows, 0), budget
        )
        scheduler.rows.set(where(is_done, NOBODY, rows))
    if budget <= 0:
        arguments.status[UNFINISHED] = 1


@branching
def _run_lanes(agent: Agent, program: Program, arguments: Arguments, rows: Lanes, budget: Lanes) -> tuple[Lanes, Lanes]:
    """Until one of the agents is done. Gives the budget that is left, and which are."""
    run = Run(agent, program, arguments, rows)
    me, recorder = run.me, run.recorder
    if me.state == UNSTARTED:
        run.begin_episode()
        if run.watch:
            run.watch.look_everywhere()
    while budget > 0 and not any_active(recorder.is_done()):
        for _ in range(minimum(budget, recorder.steps_to_next_stop())):
            take_step(run)
            budget -= 1
            if arguments.recorder.by_episodes and recorder.record():
                break
        if not arguments.recorder.by_episodes:
            recorder.record()
    if run.watch and me.point < arguments.recorder.n_points:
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
