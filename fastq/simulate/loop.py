"""The training loop. Every agent, way of exploring and device runs this one."""

from fastq.agents.base import Agent
from fastq.agents.step import Outcome
from fastq.runtime.lanes import Value, all_lanes, branching, minimum
from fastq.runtime.lanes.slips import watch_indices
from fastq.simulate.recorder import BAD_INDEX_LINE, UNFINISHED, Program, Run
from fastq.simulate.scheduler import Seats


def take_step(run: Run) -> None:
    """One step of every lane's agent."""
    me, learner, world = run.me, run.learner, run.world
    state, seen = me.state, me.seen if world.physics.observations else me.state

    action = learner.act(seen)
    next_state, reward, terminated = world.step(state, action)
    reward = learner.unless_forbidden(seen, action, reward)
    next_seen = world.observe(next_state)
    truncated = ~terminated & (me.t + 1 - me.began >= run.settings["time limit"])
    if run.program.may_diverge and run.program.by_episodes:  # a diverged agent might never end an episode
        truncated |= ~terminated & (me.total != me.total)
    learner.learn(seen, action, Outcome(next_seen, reward, terminated, truncated))

    run.count(state, action, seen, Outcome(next_state, reward, terminated, truncated))
    me.state, me.seen = world.restart(terminated | truncated, next_state, next_seen)


@branching
def train_agents(agent: Agent, program: Program, given: dict, first: Value, stop: Value) -> None:
    """Run the agents in range(first, stop) until all have finished, or the lanes have taken `budget` steps."""
    faults, seats, budget = watch_indices(), Seats(first, stop, program.width), given["budget"]
    while budget > 0 and seats.fill():
        run = Run(agent, program, given, seats)
        while budget > 0 and all_lanes(run.unfinished()):
            for _ in range(minimum(budget, run.steps_to_next_stop())):
                take_step(run)
                budget -= 1
                if program.by_episodes and run.record():
                    break
            if not program.by_episodes:
                run.record()
        run.put_back()
        seats.vacate(~run.unfinished())
    if budget <= 0:
        given["status"][UNFINISHED] = 1
    if faults.line != 0:
        given["status"][BAD_INDEX_LINE] = faults.line
