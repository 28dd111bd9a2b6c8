"""A step of a game of turns."""

from functools import reduce

from fastq.agents.step import Outcome
from fastq.compiler import Lanes, Mask, branching, maximum, where
from fastq.simulate.learner import Learner
from fastq.simulate.learner_spec import NO_ACTION
from fastq.simulate.recorder import Transition
from fastq.simulate.run import Run, call_if


def take_turn(run: Run) -> None:
    """As `take_step`, but only one player acts, and each learns once its own step is over."""
    state = run.world.true_state()
    seen = run.begin_step()
    mover = run.world.turn()
    for player, learner in enumerate(run.learners):
        call_if(mover == player, _act, learner, seen[player])
    actions = [where(mover == learner.player, learner.own_step.action, NO_ACTION) for learner in run.learners]

    rewards, terminated = run.world.step([reduce(maximum, actions)])
    rewards = run.unless_diverged(rewards)
    truncated = run.is_truncated(terminated)

    for learner, reward in zip(run.learners, rewards, strict=True):
        _wait_or_learn(run, learner, reward, terminated, truncated)
    run.end_step(Transition(state, seen, actions, rewards, terminated, truncated))


def _act(learner: Learner, state: Lanes) -> None:
    learner.own_step.begin(learner.act(state))


@branching
def _wait_or_learn(run: Run, learner: Learner, reward: Lanes, terminated: Mask, truncated: Mask) -> None:
    """In a game of turns a player's own step lasts until its next turn, or the end."""
    own_step = learner.own_step
    own_step.add(reward)
    is_next = not terminated and run.world.turn() == learner.player
    if is_next or terminated or truncated:
        state = next_state = learner.me.seen
        if is_next:
            next_state = run.show(learner)
        learner.known_states.recall_row(next_state)
        if own_step.action != NO_ACTION:
            latest = [other.own_step.action for other in run.learners]
            outcome = Outcome(next_state, own_step.reward, terminated, truncated)
            learner.learn(state, maximum(own_step.action, 0), outcome, latest, is_next or terminated)
            own_step.end()
