"""The public entry to the solvers: check the arguments, and hand the model to the solver for its criterion."""

import math
from collections.abc import Iterable
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from fastq.model import MDP
from fastq.plan.devices import run_class
from fastq.plan.discounted import METHODS, solve_discounted, solve_small_together
from fastq.plan.graph import reachable_from
from fastq.plan.horizon import solve_horizon
from fastq.plan.problem import Problem, forms_of, problem_of
from fastq.plan.proof import rounding
from fastq.plan.small import is_small
from fastq.plan.solution import ConvergenceError, Solution
from fastq.plan.sweeps import work_of
from fastq.plan.undiscounted import solve_undiscounted
from fastq.runtime.checks import one_of, real_number, whole_number
from fastq.runtime.devices import DEVICES
from fastq.runtime.threads import run_all, thread_count

TOGETHER = 32  # small models in one compiled call, during which other threads prepare theirs


@overload
def solve(mdp: MDP, **options: Any) -> Solution: ...
@overload
def solve(mdp: Iterable[MDP], **options: Any) -> list[Solution]: ...
def solve(  # type: ignore[misc]
    mdp: MDP | Iterable[MDP],
    *,
    method: str = "auto",
    tol: float = 1e-6,
    horizon: int | None = None,
    max_iter: int | None = None,
    v0: ArrayLike | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Solution | list[Solution]:
    """The optimal values and policy of a model, with a proven bound on their error; for a list of models, a list.

    Parameters
    ----------
    method : "auto", "value_iteration", "gauss_seidel", "policy_iteration" or "modified_policy_iteration"
    tol : the error to prove. float64 can prove no less than about 1e-15·max|v|/(1 − γ); `error_bound` tells
    horizon : the number of steps to plan for. `v`, `q` and `policy` then have a leading axis for the time step
    max_iter : the iterations after which ConvergenceError is raised; by default there is no limit
    v0 : a first guess at the values: a number, [S], or [N, S] for N models. It never changes the answer
    threads : by default, one for each core
    device : "cpu", or "cuda" for γ < 1 by value iteration or modified policy iteration

    Raises ValueError if γ is 1 and the best total reward is infinite or undefined.
    """
    method, tol, threads = one_of("method", method, METHODS), real_number("tol", tol, 0), thread_count(threads)
    on_cpu = one_of("device", device, DEVICES) == "cpu"
    if tol == 0:
        raise ValueError("tol must be above 0; any tol that float64 cannot prove gives the best bound that it can")
    limit = math.inf if max_iter is None else whole_number("max_iter", max_iter, 1)
    if horizon is not None:
        horizon = whole_number("horizon", horizon, 1)
        if v0 is not None or limit < horizon:
            raise ValueError("a horizon takes exactly one sweep for each step, from v = 0; leave out v0 and max_iter")

    def solve_one(model: MDP, guess: Any, threads: int) -> Solution:
        forms = forms_of(model)
        run = run_class(device, model.gamma, horizon, method)(forms, method, limit, threads)
        if horizon is not None:
            return _trimmed(solve_horizon(forms.stored, horizon, threads), model)
        guess = None if guess is None else _first_guess(model, run.problem, guess)
        try:
            if model.gamma < 1:
                return _trimmed(solve_discounted(run, guess, tol), model)
            return _trimmed(solve_undiscounted(run, guess, tol, model._states.describe), model)
        except ConvergenceError as error:
            error.solution = _trimmed(error.solution, model)
            raise

    if isinstance(mdp, Iterable) and not isinstance(mdp, str | np.ndarray):
        models = list(mdp)
        is_plain = on_cpu and method == "auto" and v0 is None and horizon is None and max_iter is None
        solutions = _solve_small_ones(models, tol, threads) if is_plain else [None] * len(models)
        return _solve_the_rest(solve_one, models, solutions, v0, threads if on_cpu else 1)
    return solve_one(mdp, v0, threads)  # type: ignore[arg-type]


def _solve_small_ones(models: list[MDP], tol: float, threads: int) -> list[Solution | None]:
    """Solutions of the small discounted models, and None for the others."""
    solutions: list[Solution | None] = [None] * len(models)

    def solve_some(first: int) -> None:
        problems = {index: problem_of(models[index]) for index in range(len(models))[first : first + TOGETHER]}
        small = [index for index, problem in problems.items() if problem.gamma < 1 and is_small(problem)]
        for is_dense in (False, True):
            if alike := [index for index in small if (problems[index].successors is None) == is_dense]:
                for index, found in zip(alike, solve_small_together([problems[i] for i in alike], tol), strict=True):
                    solutions[index] = found and _trimmed(found, models[index])

    run_all(solve_some, range(0, len(models), TOGETHER), threads)
    return solutions


def _solve_the_rest(solve_one: Any, models: list[MDP], solutions: list[Any], v0: Any, threads: int) -> list[Solution]:
    guesses = v0 if v0 is not None and np.ndim(v0) == 2 else [v0] * len(models)
    if len(guesses) != len(models):
        raise ValueError(f"v0 has {len(guesses)} rows for {len(models)} models; give one row for each, or one for all")
    rest = [index for index, solution in enumerate(solutions) if solution is None]
    work = sum(work_of(forms_of(models[index]).stored) for index in rest)
    # Threads share out the models, unless those are so small that the threads would only queue for the interpreter.
    across = min(threads, len(rest)) if work > 50_000 * len(rest) else 1

    def run(index: int) -> None:
        try:
            solutions[index] = solve_one(models[index], guesses[index], max(1, threads // across))
        except (ValueError, ConvergenceError) as error:
            error.args = (f"model {index}: {error}",)
            raise

    run_all(run, rest, across)
    return solutions


def bellman(mdp: MDP, v: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> np.ndarray:
    """One sweep: max over a of R(s, a) + γ Σ T(s, a, s') v(s'). Terminal states count as 0, before and after."""
    run = run_class(device)(forms_of(mdp), "value_iteration", 1, thread_count(threads))
    step = run.one_sweep(_values("v", v, mdp, run.problem))
    rounding(run.problem, step.size / 4)  # refuses an overflow
    return step.after[: mdp.n_states]


def reachable(mdp: MDP) -> np.ndarray:
    """Which states an agent can be in when it acts, as bool [S]: those not terminal that `start` can lead to."""
    problem = forms_of(mdp).sparse
    sources = np.zeros(problem.n_states, bool)
    sources[: mdp.n_states] = mdp.start > 0
    return reachable_from(problem, sources)[: mdp.n_states] & ~mdp.terminal


def _values(name: str, given: Any, mdp: MDP, problem: Problem) -> np.ndarray:
    """A checked copy of the values, over the problem's states."""
    given = np.asarray(given)
    if given.dtype.kind not in "biuf" or given.shape != (mdp.n_states,):
        raise ValueError(
            f"{name} must hold a number for each of the {mdp.n_states} states, not {given.dtype} {list(given.shape)}"
        )
    if not np.isfinite(given).all():
        state = int(np.isfinite(given).argmin())
        raise ValueError(f"{name} must be finite, but {name}[{state}] is {given[state]}")
    v = np.zeros(problem.n_states)
    v[: mdp.n_states] = given
    v[problem.terminal] = 0
    return v


def _first_guess(mdp: MDP, problem: Problem, given: Any) -> np.ndarray:
    """The guess, cut down to what the rewards could add up to, so that a wild one cannot drown them in rounding."""
    v = _values("v0", np.full(mdp.n_states, given) if np.ndim(given) == 0 else given, mdp, problem)
    most = float(np.abs(problem.rewards).max(where=problem.live, initial=0)) / max(1 - problem.gamma, 1e-16)
    return np.clip(v, -most, most)


def _trimmed(solution: Solution, mdp: MDP) -> Solution:
    """The solution without the terminal state that the problem may have added."""
    n, find_q = mdp.n_states, solution._find_q
    if solution.v.shape[-1] > n:
        solution.v, solution.policy = (np.ascontiguousarray(x[..., :n]) for x in (solution.v, solution.policy))
        solution._find_q = lambda: np.ascontiguousarray(find_q()[..., :n, :])
    return solution
