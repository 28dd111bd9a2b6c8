"""Values that a caller gives, checked and put in the solvers' terms; and solutions put back in the model's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastq.model import MDP
from fastq.model.world import World
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.problem import Problem, with_terminal_values
from fastq.plan.solution import Solution
from fastq.plan.worlds.storing import Storing


def checked_values(name: str, given: ArrayLike, mdp: MDP | Storing, may_be_number: bool = False) -> np.ndarray:
    values = np.asarray(given)
    if may_be_number and values.ndim == 0:
        values = np.full(mdp.n_states, values)
    if values.dtype.kind not in "biuf" or values.shape != (mdp.n_states,):
        raise ValueError(
            f"{name} must hold a number for each of the {mdp.n_states} states, not {values.dtype} {list(values.shape)}"
        )
    if not (is_valid := values < np.inf).all():
        state = int(is_valid.argmin())
        raise ValueError(f"{name} must be finite or -inf, but {name}[{state}] is {values[state]}")
    return values


def for_problem(values: np.ndarray, problem: Problem | PairProblem) -> np.ndarray:
    """A copy of a model's values, over the problem's states."""
    v = np.zeros(problem.n_states)
    v[: len(values)] = values
    v[problem.terminal] = 0
    return v


def first_guess(mdp: MDP, problem: Problem | PairProblem, given: ArrayLike) -> np.ndarray:
    """The guess, cut down to what the rewards could add up to, so that a wild one cannot drown them in rounding."""
    v = for_problem(checked_values("v0", given, mdp, may_be_number=True), problem)
    v[v == -np.inf] = 0
    most = problem.largest_reward / max(1 - problem.gamma, 1e-16)
    return np.clip(v, -most, most)


def for_model(solution: Solution, mdp: MDP) -> Solution:
    """Put the terminal values into the solution, and take out the terminal state that the problem may have added."""
    n_states = mdp.n_states
    worth = mdp.terminal_values
    if solution.v.shape[-1] == n_states and worth is None:
        return solution
    find_q = solution._find_q

    def find_model_q() -> np.ndarray:
        q = np.ascontiguousarray(find_q()[..., :n_states, :])
        return q if worth is None else q + worth[:, None]

    solution.v = with_terminal_values(solution.v, mdp)
    solution.policy = np.ascontiguousarray(solution.policy[..., :n_states])
    solution._find_q = find_model_q
    return solution


def final_values(mdp: MDP, final: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """The states that count as terminal, and the values after the last step."""
    values = checked_values("final", 0 if final is None else final, mdp, may_be_number=True)
    # A state that nobody called terminal only stays put, so it is still there to collect its final value.
    absorbing = mdp.inferred_terminal & (values != 0) & (mdp.terminal_values is None)
    return mdp.terminal & ~absorbing, values


def for_each(name: str, given: ArrayLike | None, models: list[MDP | World]) -> list[ArrayLike | None]:
    """An argument's value for each model. Rows may differ in length, as the models do."""
    if not isinstance(given, Sequence | np.ndarray) or isinstance(given, str) or getattr(given, "ndim", 1) == 0:
        return [given] * len(models)
    if len(given) == 0 or np.ndim(given[0]) == 0:
        return [given] * len(models)
    if len(given) != len(models):
        raise ValueError(
            f"{name} has {len(given)} rows for {len(models)} models; give one row for each, or one for all"
        )
    return list(given)
