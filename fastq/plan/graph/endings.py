"""For γ = 1: problems with fewer or more ways to end an episode."""

import numpy as np

from fastq.plan.problem import Problem, make_problem, offsets_of
from fastq.plan.sweeps import chances_of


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
