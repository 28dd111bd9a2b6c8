"""The public entry to the solvers: check the arguments, and hand the model to the solver for its criterion."""

import math
from collections.abc import Iterable
from typing import NamedTuple, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler.devices import DEVICES, find_device
from fastq.model import MDP
from fastq.model.world import World
from fastq.plan.criteria import soft
from fastq.plan.criteria.discounted import solve_discounted, solve_small_together
from fastq.plan.criteria.horizon import solve_horizon
from fastq.plan.criteria.undiscounted import solve_undiscounted
from fastq.plan.given_values import checked_values, final_values, first_guess, for_each, for_model, for_problem
from fastq.plan.methods.auto import METHODS
from fastq.plan.methods.run import Run
from fastq.plan.methods.small import is_small
from fastq.plan.pairs import solving
from fastq.plan.pairs.plain import plain_of
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.problem import forms_of, problem_of, require_model
from fastq.plan.solution import ConvergenceError, Solution
from fastq.plan.worlds import entries as worlds
from fastq.plan.worlds.storing import Storing
from fastq.runtime.checks import one_of, real_number, whole_number
from fastq.runtime.threads import run_all, thread_count

TOGETHER = 32  # small models in one compiled call, during which other threads prepare theirs


@overload
def solve(mdp: MDP | World, **options: object) -> Solution: ...
@overload
def solve(mdp: Iterable[MDP | World], **options: object) -> list[Solution]: ...
def solve(  # type: ignore[misc]
    mdp: MDP | World | Iterable[MDP | World],
    *,
    method: str = "auto",
    tol: float = 1e-6,
    horizon: int | None = None,
    final: ArrayLike | None = None,
    must_end: bool = False,
    temperature: float | None = None,
    max_iter: int | None = None,
    v0: ArrayLike | None = None,
    threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Solution | list[Solution]:
    """The optimal values and policy of a model or a world, with a proven bound on their error; for a list, a list.

    Parameters
    ----------
    mdp : an `MDP` or a `World`, or a list of them
    method : "auto", "value_iteration", "gauss_seidel", "policy_iteration" or "modified_policy_iteration"
    tol : the error to prove. float64 can prove no less than about 1e-15·max|v|/(1 − γ); `error_bound` tells
    horizon : the number of steps to plan for. `v`, `q` and `policy` then have a leading axis for the time step
    final : with a horizon, the values after the last step: a number, [S], or [N, S] for N models. By default, 0
    must_end : for γ = 1, give the best among the policies that surely end, and −inf where there is none
    temperature : τ, for the soft values V = τ log Σ exp(Q/τ), whose policy is the solution's `probabilities`
    max_iter : the iterations after which ConvergenceError is raised; by default there is no limit
    v0 : a first guess at the values: a number, [S], or [N, S] for N models. It never changes the answer
    threads : by default, one for each core
    device : "cpu", or "cuda" for γ < 1 by value iteration or modified policy iteration
    progress : for a world, whether to show a bar; by default, on a terminal or in a notebook after a second

    With γ = 1, a state from which every policy may lose for ever is worth −inf. Raises ValueError if some policy may
    gain for ever, or has a total with no limit.

    Examples
    --------
    >>> solution = fq.solve(fq.envs.farm())
    >>> solution.policy.tolist(), solution.v.round(1).tolist()
    ([0, 1], [529.1, 470.9])
    """
    one_of("method", method, METHODS)
    one_of("device", device, DEVICES)
    threads = thread_count(threads)
    if (tol := real_number("tol", tol, 0)) == 0:
        raise ValueError("tol must be above 0; any tol that float64 cannot prove gives the best bound that it can")
    limit = math.inf if max_iter is None else whole_number("max_iter", max_iter, 1)
    if not isinstance(must_end, (bool, np.bool_)):
        raise ValueError(f"must_end must be True or False, not {must_end!r}")
    if temperature is not None:
        if (temperature := real_number("temperature", temperature, 0)) == 0:
            raise ValueError("temperature must be above 0; leave it out for the ordinary values")
        if method == "gauss_seidel" or device != "cpu":
            what = f"method={method!r}" if device == "cpu" else f"device={device!r}"
            raise ValueError(f"soft values are not found with {what}; leave it out")
    if horizon is not None:
        horizon = whole_number("horizon", horizon, 1)
        if v0 is not None or limit < horizon:
            raise ValueError("a horizon takes exactly one sweep for each step, from final; leave out v0 and max_iter")
        if must_end:
            raise ValueError("must_end is for an endless horizon; to forbid not ending in time, give final=-np.inf")
    elif final is not None:
        raise ValueError("final holds the values after the last step, so it needs a horizon; a first guess is v0")

    options = _Options(method, tol, horizon, must_end, limit, device, temperature, progress)
    given = v0 if horizon is None else final
    if isinstance(mdp, (MDP, World, str, np.ndarray)) or not isinstance(mdp, Iterable):
        return _solve_one(mdp, given, options, threads)  # type: ignore[arg-type]
    return _solve_all(list(mdp), given, options, threads if device == "cpu" else 1)


class _Options(NamedTuple):
    method: str = "auto"
    tol: float = 1e-6
    horizon: int | None = None
    must_end: bool = False
    max_iter: float = math.inf
    device: str = "cpu"
    temperature: float | None = None
    progress: bool | None = None


def _solve_one(mdp: MDP | World, given: ArrayLike | None, options: _Options, threads: int) -> Solution:
    """`given` is the first guess or, with a horizon, the final values."""
    if not isinstance(mdp, World):
        require_model(mdp)
    if options.must_end and mdp.gamma < 1:
        raise ValueError(f"must_end needs gamma=1, and this model's is {mdp.gamma}; use mdp.replace(gamma=1)")
    if isinstance(mdp, World):
        return _solve_world(Storing(mdp, threads, options.progress), given, options)
    try:
        return for_model(_solve_problem(mdp, given, options, threads), mdp)
    except ConvergenceError as error:
        for_model(cast(Solution, error.solution), mdp)
        raise


def _solve_world(storing: Storing, given: ArrayLike | None, options: _Options) -> Solution:
    run_class(options.device, storing.world.gamma, options.horizon, options.method)
    name = "v0" if options.horizon is None else "final"
    values = None if given is None else checked_values(name, given, storing, may_be_number=True)

    def if_stored(mdp: MDP, values: np.ndarray | None = values, max_iter: float = options.max_iter) -> Solution:
        return _solve_one(mdp, values, options._replace(max_iter=max_iter), storing.threads)

    if options.device != "cpu" or options.temperature is not None:
        return if_stored(storing.model())
    if options.horizon is not None:
        return worlds.solve_horizon(storing, options.horizon, values, if_stored)
    return worlds.solve_endless(
        storing, options.method, worlds.Request(options.tol, options.max_iter), values, if_stored
    )


def _solve_problem(mdp: MDP, given: ArrayLike | None, options: _Options, threads: int) -> Solution:
    """The solution with 0 in terminal states, and with the state that a `Problem` may add."""
    kind = run_class(options.device, mdp.gamma, options.horizon, options.method)
    if options.temperature is not None:
        return _solve_soft(mdp, given, options, options.temperature, threads)
    if mdp.lists_pairs:
        return _solve_pairs(mdp, given, options, threads)
    if options.horizon is not None:
        return _solve_horizon(mdp, options.horizon, given, threads)
    run = kind(forms_of(mdp), options.method, options.max_iter, threads)
    guess = None if given is None else first_guess(mdp, run.problem, given)
    return solve_endless(run, mdp, guess, options.tol, options.must_end)


def _solve_pairs(mdp: MDP, given: ArrayLike | None, options: _Options, threads: int) -> Solution:
    if options.horizon is not None:
        terminal, final = final_values(mdp, given)
        problem = PairProblem(mdp.paying_pairs, mdp.products, terminal, mdp.gamma, threads)
        return solving.solve_horizon(problem, options.horizon, for_problem(final, problem))

    def solve_plain(plain: MDP, guess: np.ndarray | None, max_iter: float) -> Solution:
        return _solve_one(plain, guess, options._replace(max_iter=max_iter), threads)

    problem = PairProblem.of(mdp, threads)
    guess = None if given is None else first_guess(mdp, problem, given)
    if options.device != "cpu":
        return solving.solve_written(plain_of(mdp), problem, guess, options.max_iter, solve_plain)
    return solving.solve_endless(mdp, problem, guess, options.method, options.tol, options.max_iter, solve_plain)


def _solve_soft(mdp: MDP, given: ArrayLike | None, options: _Options, temperature: float, threads: int) -> Solution:
    terminal, final = final_values(mdp, None if options.horizon is None else given)
    problem = soft.SoftProblem(mdp.paying_pairs, mdp.products, terminal, mdp.gamma, threads, temperature)
    try:
        if options.horizon is not None:
            found = solving.solve_horizon(problem, options.horizon, for_problem(final, problem))
        elif mdp.gamma < 1:
            guess = None if given is None else first_guess(mdp, problem, given)
            found = soft.solve_discounted(problem, guess, options.method, options.tol, options.max_iter)
        else:
            hard = _solve_problem(mdp, given, _Options(must_end=True), threads).v[: mdp.n_states]
            if not options.must_end and hard[worst := int(hard.argmin())] == -np.inf:
                raise ValueError(
                    f"with gamma=1 soft values need episodes that end, and from {mdp._states.describe(worst)} "
                    "no policy surely does; must_end=True gives such states -inf, or use gamma < 1 or a horizon"
                )
            found = soft.solve_undiscounted(problem, hard, options.tol, options.max_iter)
    except ConvergenceError as error:
        cast(Solution, error.solution).temperature = temperature
        raise
    found.temperature = temperature
    return found


def _solve_all(models: list[MDP | World], given: ArrayLike | None, options: _Options, threads: int) -> list[Solution]:
    values = for_each("v0" if options.horizon is None else "final", given, models)
    stored = [model for model in models if not isinstance(model, World)]
    has_worlds = len(stored) < len(models)  # each of which takes all the threads in turn
    is_plain = given is None and not has_worlds and options == _Options(tol=options.tol)
    solutions = _solve_small_ones(stored, options.tol, threads) if is_plain else {}
    rest = [index for index in range(len(models)) if index not in solutions]
    work = 0 if has_worlds else sum(_work(stored[index]) for index in rest)
    # Threads share out the models, unless those are so small that the threads would only queue for the interpreter.
    across = min(threads, len(rest)) if work > 50_000 * len(rest) else 1

    def run(index: int) -> None:
        try:
            solutions[index] = _solve_one(models[index], values[index], options, max(1, threads // across))
        except (ValueError, ConvergenceError) as error:
            error.args = (f"model {index}: {error}",)
            raise

    run_all(run, rest, across)
    return [solutions[index] for index in range(len(models))]


def _work(mdp: MDP) -> int:
    return PairProblem.of(mdp, 1).work if require_model(mdp).lists_pairs else forms_of(mdp).stored.work


def solve_endless(run: Run, mdp: MDP, guess: np.ndarray | None, tol: float, must_end: bool) -> Solution:
    if mdp.gamma < 1:
        return solve_discounted(run, guess, tol)
    return solve_undiscounted(run, guess, tol, must_end, mdp._states.describe)


def _solve_horizon(mdp: MDP, horizon: int, final: ArrayLike | None, threads: int) -> Solution:
    if final is None:
        return solve_horizon(forms_of(mdp).stored, horizon, None, threads)
    terminal, values = final_values(mdp, final)
    absorbing = mdp.terminal & ~terminal
    problem = problem_of(mdp, absorbing) if absorbing.any() else forms_of(mdp).stored
    return solve_horizon(problem, horizon, for_problem(values, problem), threads)


def _solve_small_ones(models: list[MDP], tol: float, threads: int) -> dict[int, Solution]:
    """Solutions of the small discounted models, by their place in the list."""
    solutions: dict[int, Solution] = {}

    def solve_some(first: int) -> None:
        some = range(len(models))[first : first + TOGETHER]
        problems = {index: problem_of(models[index]) for index in some if not require_model(models[index]).lists_pairs}
        small = [index for index, problem in problems.items() if problem.gamma < 1 and is_small(problem)]
        for is_dense in (False, True):
            if alike := [index for index in small if problems[index].is_dense == is_dense]:
                for index, found in zip(alike, solve_small_together([problems[i] for i in alike], tol), strict=True):
                    if found:
                        solutions[index] = for_model(found, models[index])

    run_all(solve_some, range(0, len(models), TOGETHER), threads)
    return solutions


def run_class(device: str, gamma: float = 0, horizon: int | None = None, method: str = "auto") -> type[Run]:
    """The kind of `Run` for this device. What a GPU cannot do is refused, and never done on the CPU in its place."""
    if one_of("device", device, DEVICES) == "cpu":
        return Run
    if gamma == 1 or horizon is not None or method not in ("auto", "value_iteration", "modified_policy_iteration"):
        what = "gamma=1" if gamma == 1 else "horizon=" if horizon is not None else f"method={method!r}"
        raise ValueError(f"{what} does not run on device='cuda'; use device='cpu'")
    find_device(device)
    from fastq.plan.methods.cuda import GpuRun

    return GpuRun
