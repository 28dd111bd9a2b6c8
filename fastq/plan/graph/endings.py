"""For γ = 1: where an episode can be ended, and how to choose among equally good actions so that it is."""

from typing import NamedTuple

import numpy as np

from fastq.plan.chain import policy_chain
from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.components import surely_reaching
from fastq.plan.graph.search import Search, extend_policy, search_back
from fastq.plan.problem import Problem, make_problem, offsets_of
from fastq.plan.sweeps import chances_of

SEARCH_WORK = 2_000_000  # outcomes that the search for lower actions may read, beside 10 sweeps' worth


class _Walk(NamedTuple):
    """What a depth-first search for a goal reads, and its working space."""

    goals: np.ndarray  # bool [S]
    ending: np.ndarray  # bool [S]: the states from which the episode may end
    visits: np.ndarray  # the number of the latest search that met each state
    stack: np.ndarray


def without_dead_ends(problem: Problem, dead: np.ndarray, threads: int) -> tuple[Problem, np.ndarray]:
    """The problem without the actions that risk a state of `dead`, and the states that this leaves with no action.

    Those are terminal in it, and nothing leads to them if they are the states of `dead`.
    """
    allowed = problem.by_state(problem.allowed)
    safe = allowed & (problem.by_state(chances_of(dead, problem, threads)) == 0)
    stuck = ~safe.any(axis=1)
    safe[stuck] = allowed[stuck]
    return problem.but(allowed=safe, terminal=problem.terminal | stuck, can_end=True), stuck


def with_option_to_stop(problem: Problem, pay: np.ndarray | float) -> Problem:
    """The problem with one more action, which pays this and leads to one more state, a terminal one."""
    lengths = np.pad(problem.by_state(np.diff(problem.offsets)), (0, 1))
    lengths[:-1, -1] = 1
    rewards = np.pad(problem.by_state(problem.rewards), (0, 1))
    rewards[:-1, -1] = pay
    allowed = np.pad(problem.by_state(problem.allowed), (0, 1), constant_values=True)
    ends = problem.offsets[problem.n_actions :: problem.n_actions]
    outcomes = np.insert(problem.successors, ends, problem.n_states), np.insert(problem.probabilities, ends, 1.0)
    return make_problem(
        offsets_of(lengths.ravel()), *outcomes, rewards, np.append(problem.terminal, True), 1.0, allowed
    )


def lowest_that_end(
    problem: Problem, tied: np.ndarray, policy: np.ndarray, resting: np.ndarray, threads: int
) -> np.ndarray:
    """The lowest of the `tied` actions, bool [S, A], with which episodes end as surely as they do under `policy`.

    Where they never end, they come to one of the `resting` states, bool [S], in which staying for ever is best.
    """
    ending = _reaching(problem, policy, problem.terminal, threads)
    usable = tied.ravel() & _moves_on(problem, resting & ~ending)
    if not ending.all():
        at_risk = _reaching(problem, policy, ~ending, threads)
        usable &= np.repeat(at_risk, problem.n_actions) | (chances_of(at_risk, problem, threads) == 0)
    usable = usable.reshape(tied.shape)
    usable[np.arange(len(policy)), policy] = True
    lowest = usable.argmax(axis=1)
    if np.array_equal(lowest, policy):
        return policy

    works = _reaching(problem, lowest, problem.terminal, threads)
    if not ending.all():
        works |= ~ending & _reaching(problem, lowest, resting & ~ending, threads)
    if works.all():
        return lowest
    # A state that keeps its old action follows it until it meets a state whose lowest action works.
    lowest = np.where(works, lowest, policy)
    walk = _Walk(problem.terminal | (resting & ~ending), ending, *np.zeros((2, len(policy)), np.int64))
    _lower_actions(problem, usable.ravel(), lowest, walk, SEARCH_WORK + 10 * problem.work)
    return lowest


def prefer_ending(problem: Problem, tied: np.ndarray, policy: np.ndarray, resting: np.ndarray, threads: int) -> None:
    """Change a policy that may come to rest so that, by `tied` rows, it surely ends where it can, or else may end."""
    ending = ~_reaching(problem, policy, resting, threads)
    problem = problem.but(terminal=ending, allowed=tied)
    _, safe = surely_reaching(problem, ending)
    search = Search(ending)
    extend_policy(problem.but(allowed=safe), search, policy)
    extend_policy(problem, search, policy)


def _reaching(problem: Problem, policy: np.ndarray, targets: np.ndarray, threads: int) -> np.ndarray:
    """The states from which the policy may come to one of the targets."""
    return search_back(policy_chain(problem, policy, threads), targets).seen


def _moves_on(problem: Problem, may_stay: np.ndarray) -> np.ndarray:
    """The rows that may lead to another state, and all those of the states that may stay or are terminal."""
    moves = np.repeat(may_stay | problem.terminal, problem.n_actions)
    _mark_moving_rows(problem, moves)
    return moves


@kernel
def _mark_moving_rows(problem: Problem, moves: np.ndarray) -> None:
    for row in range(len(moves)):
        for k in range(problem.offsets[row], problem.offsets[row + 1]):
            moves[row] |= problem.probabilities[k] > 0 and problem.successors[k] != row // problem.n_actions


@kernel
def _lower_actions(problem: Problem, usable: np.ndarray, policy: np.ndarray, walk: _Walk, budget: int) -> None:
    """Lower one state's action at a time, as long as the state still reaches a goal. Then every other state does."""
    searches = 0
    is_lowered = True
    while is_lowered:  # each round but the last lowers an action
        is_lowered = False
        for state in range(len(policy)):
            for action in range(policy[state]):
                if usable[state * problem.n_actions + action] and budget > 0:
                    searches += 1
                    previous = policy[state]
                    policy[state] = action
                    is_reached, work = _reaches_goal(problem, policy, state, walk, searches)
                    budget -= work
                    if is_reached:
                        is_lowered = True
                        break
                    policy[state] = previous


@inline
def _reaches_goal(problem: Problem, policy: np.ndarray, source: int, walk: _Walk, stamp: int) -> tuple[bool, int]:
    """Whether the policy leads to a goal, which is an end if the source can end; and the outcomes read to find out."""
    goals, ending, visits, stack = walk
    work = 0
    stack[0] = source
    visits[source] = stamp
    depth = 1
    while depth:  # a state is put on the stack once at most
        depth -= 1
        state = stack[depth]
        if goals[state]:
            return True, work
        row = state * problem.n_actions + policy[state]
        for k in range(problem.offsets[row], problem.offsets[row + 1]):
            successor = problem.successors[k]
            work += 1
            if problem.probabilities[k] > 0 and visits[successor] != stamp and ending[successor] == ending[source]:
                visits[successor] = stamp
                stack[depth] = successor
                depth += 1
    return False, work
