"""The public entry to the solvers: check the arguments, and hand the model to the solver for its criterion."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler.devices import DEVICES, find_device
from fastq.model import MDP
from fastq.model.storage import ranges
from fastq.model.world import World
from fastq.plan.bounds import rounding
from fastq.plan.criteria import soft
from fastq.plan.criteria.discounted import solve_discounted, solve_small_together
from fastq.plan.criteria.horizon import avoiding, solve_horizon
from fastq.plan.criteria.undiscounted import solve_undiscounted
from fastq.plan.methods.auto import METHODS
from fastq.plan.methods.run import Run
from fastq.plan.methods.small import is_small
from fastq.plan.pairs import solving
from fastq.plan.pairs.iteration import converge
from fastq.plan.pairs.plain import is_small_written, plain_model, plain_of
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.problem import Forms, Problem, forms_of, problem_of, require_model, with_terminal_values
from fastq.plan.solution import ConvergenceError, Solution
from fastq.plan.ties import relative_losses, value_scales
from fastq.plan.worlds import entries as worlds
from fastq.plan.worlds.storing import Storing
from fastq.runtime.checks import one_of, real_number, whole_number
from fastq.runtime.threads import run_all, thread_count

TOGETHER = 32  # small models in one compiled call, during which other threads prepare theirs
TIE_SLACK = 16  # times rounding: to miss a tie would call an optimal action wrong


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
        return _for_model(_solve_problem(mdp, given, options, threads), mdp)
    except ConvergenceError as error:
        _for_model(cast(Solution, error.solution), mdp)
        raise


def _solve_world(storing: Storing, given: ArrayLike | None, options: _Options) -> Solution:
    run_class(options.device, storing.world.gamma, options.horizon, options.method)
    name = "v0" if options.horizon is None else "final"
    values = None if given is None else _checked_values(name, given, storing, may_be_number=True)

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
    guess = None if given is None else _first_guess(mdp, run.problem, given)
    return _solve_endless(run, mdp, guess, options.tol, options.must_end)


def _solve_pairs(mdp: MDP, given: ArrayLike | None, options: _Options, threads: int) -> Solution:
    if options.horizon is not None:
        terminal, final = _final_values(mdp, given)
        problem = PairProblem(mdp.paying_pairs, mdp.products, terminal, mdp.gamma, threads)
        return solving.solve_horizon(problem, options.horizon, _for_problem(final, problem))

    def solve_plain(plain: MDP, guess: np.ndarray | None, max_iter: float) -> Solution:
        return _solve_one(plain, guess, options._replace(max_iter=max_iter), threads)

    problem = PairProblem.of(mdp, threads)
    guess = None if given is None else _first_guess(mdp, problem, given)
    if options.device != "cpu":
        return solving.solve_written(plain_of(mdp), problem, guess, options.max_iter, solve_plain)
    return solving.solve_endless(mdp, problem, guess, options.method, options.tol, options.max_iter, solve_plain)


def _solve_soft(mdp: MDP, given: ArrayLike | None, options: _Options, temperature: float, threads: int) -> Solution:
    terminal, final = _final_values(mdp, None if options.horizon is None else given)
    problem = soft.SoftProblem(mdp.paying_pairs, mdp.products, terminal, mdp.gamma, threads, temperature)
    try:
        if options.horizon is not None:
            found = solving.solve_horizon(problem, options.horizon, _for_problem(final, problem))
        elif mdp.gamma < 1:
            guess = None if given is None else _first_guess(mdp, problem, given)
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
    values = _for_each("v0" if options.horizon is None else "final", given, models)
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


def optimal_actions(mdp: MDP, threads: int | None = None) -> np.ndarray:
    """The allowed actions that tie for best within rounding, each state being judged at its own scale, as bool [S, A].

    They all do in a terminal state, in a dead end, and wherever float64 cannot tell them apart.
    """
    if mdp.lists_pairs and mdp.gamma < 1 and not is_small_written(mdp):
        return _optimal_pairs(mdp, thread_count(threads))
    run = Run(forms_of(mdp), "auto", math.inf, thread_count(threads))
    run.resolves_all = True
    solution = _solve_endless(run, mdp, None, 1e-9, must_end=False)
    problem, v, _ = avoiding(run.problem, solution.v, run.threads)
    scales = value_scales(problem, solution.policy, v, run.threads)
    return relative_losses(problem, v, scales, run.threads)[: mdp.n_states] <= TIE_SLACK


def _optimal_pairs(mdp: MDP, threads: int) -> np.ndarray:
    """Only the pairs that a solution cannot rule out are written out and judged."""
    problem = PairProblem.of(mdp, threads)
    found = converge(problem, None, "auto", 1e-9, math.inf)
    margin = 2 * found.proof.bound + TIE_SLACK * problem.tie_tolerance * 3 * (found.sweep.size + found.sweep.change)
    places = problem.contenders(found.sweep, margin)
    pairs = problem.only(places[~mdp.terminal[problem.pairs.states_at(places)]])
    columns = ranges(np.zeros(mdp.n_states, np.int64), pairs.counts)
    is_optimal = optimal_actions(plain_model(mdp, pairs).mdp, threads)[pairs.all_states(), columns]
    return pairs.spread(is_optimal, False, "the optimal actions") | (mdp.terminal[:, None] & mdp.allowed)


def _solve_endless(run: Run, mdp: MDP, guess: np.ndarray | None, tol: float, must_end: bool) -> Solution:
    if mdp.gamma < 1:
        return solve_discounted(run, guess, tol)
    return solve_undiscounted(run, guess, tol, must_end, mdp._states.describe)


def _solve_horizon(mdp: MDP, horizon: int, final: ArrayLike | None, threads: int) -> Solution:
    if final is None:
        return solve_horizon(forms_of(mdp).stored, horizon, None, threads)
    terminal, values = _final_values(mdp, final)
    absorbing = mdp.terminal & ~terminal
    problem = problem_of(mdp, absorbing) if absorbing.any() else forms_of(mdp).stored
    return solve_horizon(problem, horizon, _for_problem(values, problem), threads)


def _final_values(mdp: MDP, final: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """The states that count as terminal, and the values after the last step."""
    values = _checked_values("final", 0 if final is None else final, mdp, may_be_number=True)
    # A state that nobody called terminal only stays put, so it is still there to collect its final value.
    absorbing = mdp.inferred_terminal & (values != 0) & (mdp.terminal_values is None)
    return mdp.terminal & ~absorbing, values


def _for_each(name: str, given: ArrayLike | None, models: list[MDP | World]) -> list[ArrayLike | None]:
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
                        solutions[index] = _for_model(found, models[index])

    run_all(solve_some, range(0, len(models), TOGETHER), threads)
    return solutions


def bellman(mdp: MDP | World, v: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> np.ndarray:
    """One sweep: max over a of R(s, a) + γ Σ T(s, a, s') v(s'), where v may be −inf.

    A terminal state counts as its terminal value, which is 0 by default, before and after.
    """
    threads = thread_count(threads)
    if isinstance(mdp, World):
        storing = Storing(mdp, threads, None)
        if run_class(device) is Run:
            return worlds.bellman(storing, _checked_values("v", v, storing))
        mdp = storing.model()
    if require_model(mdp).lists_pairs and device == "cpu":
        pairs = PairProblem.of(mdp, threads)
        swept = pairs.sweep(_for_problem(_checked_values("v", v, mdp), pairs))
        pairs.rounding(swept.size / 4)  # refuses an overflow
        return with_terminal_values(swept.after, mdp)
    forms = forms_of(mdp)
    problem, v, stuck = avoiding(forms.stored, _for_problem(_checked_values("v", v, mdp), forms.stored), threads)
    step = run_class(device)(Forms(problem), "value_iteration", 1, threads).one_sweep(v)
    rounding(problem, step.size / 4)  # refuses an overflow
    step.after[stuck] = -np.inf
    return with_terminal_values(step.after, mdp)


def _checked_values(name: str, given: ArrayLike, mdp: MDP | Storing, may_be_number: bool = False) -> np.ndarray:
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


def _for_problem(values: np.ndarray, problem: Problem | PairProblem) -> np.ndarray:
    """A copy of a model's values, over the problem's states."""
    v = np.zeros(problem.n_states)
    v[: len(values)] = values
    v[problem.terminal] = 0
    return v


def _first_guess(mdp: MDP, problem: Problem | PairProblem, given: ArrayLike) -> np.ndarray:
    """The guess, cut down to what the rewards could add up to, so that a wild one cannot drown them in rounding."""
    v = _for_problem(_checked_values("v0", given, mdp, may_be_number=True), problem)
    v[v == -np.inf] = 0
    most = problem.largest_reward / max(1 - problem.gamma, 1e-16)
    return np.clip(v, -most, most)


def _for_model(solution: Solution, mdp: MDP) -> Solution:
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


def run_class(device: str, gamma: float = 0, horizon: int | None = None, method: str = "auto") -> type[Run]:
    """The kind of `Run` for this device. What a GPU cannot do is refused, and never done on the CPU in its place."""
    if one_of("device", device, DEVICES) == "cpu":
        return Run
    if gamma == 1 or horizon is not None or method in ("gauss_seidel", "policy_iteration"):
        what = "gamma=1" if gamma == 1 else "horizon=" if horizon is not None else f"method={method!r}"
        raise ValueError(f"{what} does not run on device='cuda'; use device='cpu'")
    find_device(device)
    from fastq.plan.methods.cuda import GpuRun

    return GpuRun
