"""The training loop. Every agent, world, game and device runs this one.

A lane holds one world and its learners: one, unless the world is a game.
"""

import numpy as np

from fastq.agents.step import Outcome
from fastq.compiler import Lanes, Mask, Number, branching, cast, maximum, minimum, where
from fastq.compiler.arrays import Flat
from fastq.compiler.lanes import compiling, emitter
from fastq.compiler.masks import Variable, any_active, by_lane, with_idle_lanes
from fastq.compiler.values import any_lane, spread
from fastq.simulate.learner import Learner
from fastq.simulate.recorder import UNSTARTED, Transition
from fastq.simulate.run import Arguments, Run, Source
from fastq.simulate.turns import take_turn

NOBODY = -1
UNFINISHED, LONG_EPISODE = range(2)  # the places of the kernel's `status`


def take_step(run: Run) -> None:
    """One step of every lane's world: each player acts, the world moves, and each learns."""
    learners = run.learners
    state = run.world.true_state()
    seen = run.begin_step()
    actions = [learner.act(own) for learner, own in zip(learners, seen, strict=True)]

    rewards, terminated = run.world.step(actions)
    rewards = run.unless_diverged(rewards, map(Learner.allows, learners, seen, actions))
    truncated = run.is_truncated(terminated)
    next_seen = [run.show(learner) for learner in learners]

    for i, learner in enumerate(learners):
        learner.read_ahead(actions[i], next_seen[i])
    for i, learner in enumerate(learners):
        learner.learn(seen[i], actions[i], Outcome(next_seen[i], rewards[i], terminated, truncated), actions)
    run.end_step(Transition(state, seen, actions, rewards, terminated, truncated))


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
    me = run.me
    recorder = run.recorder
    step = take_turn if run.world.has_turns else take_step
    if me.state == UNSTARTED:
        run.enter_world()
    while budget > 0 and not any_active(recorder.is_done()):
        for _ in range(minimum(budget, recorder.steps_to_next_stop())):
            step(run)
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
