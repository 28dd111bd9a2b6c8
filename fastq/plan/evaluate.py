"""The exact values of policies, one or thousands at a time. A policy's values never depend on the rest of its batch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastq.model import MDP
from fastq.model.policies import Policy, chances_by_state, checked_policies, is_by_state, is_deterministic, policy_batch
from fastq.model.world import World
from fastq.plan.bounds import rounding
from fastq.plan.chain import mixed_chains, policy_chain
from fastq.plan.compiling import kernel
from fastq.plan.criteria.discounted import solve_discounted
from fastq.plan.graph.components import Components, Edges, empty_components, find_components
from fastq.plan.linear.elimination import WIDEST, Workspace, eliminate, workspace
from fastq.plan.linear.solvers import (
    FEW_STATES,
    chain_values,
    component_values,
    narrow_values,
    total_rewards,
    with_small_values_refined,
)
from fastq.plan.pairs.plain import is_small_written
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.pairs.values import after_steps, iterated_values, steps_under, values_by_time
from fastq.plan.problem import Forms, Problem, forms_of, require_model, with_terminal_values
from fastq.plan.solution import LingeringError
from fastq.plan.solve import run_class
from fastq.plan.sweeps import sweep
from fastq.plan.worlds import entries as worlds
from fastq.plan.worlds.storing import Storing
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import read_only, require_memory
from fastq.runtime.threads import run_all, thread_count

DEVICE_TOLERANCE = 1e-9
BATCH_WORK = 250_000  # outcomes in the chains that one task solves


def evaluate(
    mdp: MDP | World,
    policy: Policy,
    *,
    horizon: int | None = None,
    by_time: bool | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> np.ndarray:
    """A policy's expected total reward from each state, as float [S], exact but for rounding at that state's scale.

    Parameters
    ----------
    mdp : an `MDP` or a `World`
    policy : ints [S], or the actions' probabilities as floats [S, A]. With a leading axis, it is a batch and so is the
        result. If the model has `observations`, the policy is over those in place of the states
    horizon : the number of steps to count; by default, all
    by_time : whether the leading axis is the time step, as in a policy from `solve(horizon=)`; then so is the
        result's. It must be given where that axis is as long as the horizon
    threads : by default, one for each core
    device : "cpu", or "cuda" for γ < 1, which iterates on one policy after another to a proven 1e-9

    With γ = 1, a total that diverges is inf or −inf. One that has no limit, or may diverge either way, is NaN. Raises
    ValueError where episodes last so long that float64 cannot tell how they end.

    Examples
    --------
    >>> fq.evaluate(fq.envs.farm(), [0, 1]).round(1)
    array([529.1, 470.9])
    """
    horizon = None if horizon is None else whole_number("horizon", horizon, 1)
    if isinstance(mdp, World):
        storing = Storing(mdp, thread_count(threads), None)
        run_class(device, mdp.gamma, horizon)
        if device == "cpu" and not is_by_state(policy) and not storing.is_small():
            return _evaluate_world(storing, policy, horizon, by_time)
        mdp = storing.model(with_names=is_by_state(policy))
    require_model(mdp)
    policies, is_batch = checked_policies(mdp, policy)
    _check_by_time(by_time, horizon, len(policies) if is_batch else None)
    require_memory(
        8 * len(policies) * mdp.n_states, f"the values of {len(policies):,} policies", "pass fewer at a time"
    )
    run = run_class(device, mdp.gamma, horizon)
    if by_time:
        values = _values_by_time(mdp, policies, thread_count(threads))
    elif device == "cpu":
        values = exact_values(mdp, policies, horizon, thread_count(threads), from_start=False)
    else:
        values = np.empty((len(policies), mdp.n_states))
        for i in range(len(policies)):
            chain = Forms(chain_under(mdp, forms_of(mdp).stored, policies[i], 1))
            values[i] = solve_discounted(run(chain, "auto", math.inf, 1), None, DEVICE_TOLERANCE).v[: mdp.n_states]
    return with_terminal_values(values if is_batch else values[0], mdp)


def _evaluate_world(storing: Storing, policy: Policy, horizon: int | None, by_time: bool | None) -> np.ndarray:
    policies, is_batch = policy_batch(np.asarray(policy), (storing.n_states, storing.n_actions), "state")
    _check_by_time(by_time, horizon, len(policies) if is_batch else None)
    if by_time:
        return worlds.evaluate_by_time(storing, policies)

    def if_stored(chain: MDP) -> np.ndarray:
        return evaluate(chain, np.zeros(chain.n_states, int), horizon=horizon, threads=storing.threads)

    values = worlds.evaluate(storing, policies, horizon, if_stored)
    return values if is_batch else values[0]


def _check_by_time(by_time: bool | None, horizon: int | None, leading: int | None) -> None:
    """`leading` is the length of the policy's leading axis, if it has one."""
    if by_time is not None and not isinstance(by_time, bool | np.bool_):
        raise ValueError(f"by_time must be True or False, not {by_time!r}")
    if by_time is None and horizon is not None and leading == horizon:
        raise ValueError(
            f"the policy's leading axis is as long as the horizon, {horizon}; give by_time=True if it is the time "
            "step, or by_time=False if it is a batch of policies"
        )
    if by_time and horizon is None:
        raise ValueError("by_time=True needs a horizon")
    if by_time and leading != horizon:
        raise ValueError(
            f"by_time=True needs a policy for each of the {horizon} steps, along a leading axis; this one has "
            f"{'no such axis' if leading is None else leading}"
        )


def _values_by_time(mdp: MDP, policies: np.ndarray, threads: int) -> np.ndarray:
    """Values [H, S] of following policy t at time step t."""
    if mdp.lists_pairs:
        return values_by_time(mdp, policies)
    problem = forms_of(mdp).stored
    values = np.empty((len(policies), mdp.n_states))
    v = np.zeros(problem.n_states)
    for t in reversed(range(len(policies))):
        v = _after_steps(chain_under(mdp, problem, policies[t], threads), v, 1, threads)
        values[t] = v[: mdp.n_states]
    return values


def _after_steps(chain: Problem, v: np.ndarray, steps: int, threads: int) -> np.ndarray:
    for _ in range(steps):
        step = sweep(chain, v, threads)
        rounding(chain, step.size)  # refuses an overflow
        if step.change == 0:
            break
        v = step.after
    return v


def chain_under(mdp: MDP, problem: Problem, policy: np.ndarray, threads: int) -> Problem:
    """The chain of a policy over observations."""
    if not is_deterministic(mdp, policy[None]):
        return mixed_chains(problem, chances_by_state(mdp, policy[None]))
    actions = np.zeros(problem.n_states, np.int64)
    actions[: mdp.n_states] = policy if mdp.observations is None else policy[mdp.observations]
    return policy_chain(problem, actions, threads)


def exact_values(mdp: MDP, policies: np.ndarray, horizon: int | None, threads: int, from_start: bool) -> np.ndarray:
    """Values [N, S], or [N, 1] from the start, of policies that are known to be valid. Terminal states count as 0."""
    if mdp.lists_pairs and not is_small_written(mdp):
        return _each_over_pairs(mdp, policies, horizon, threads, from_start)
    forms = forms_of(mdp)
    is_few = mdp.n_states <= FEW_STATES
    problem = forms.sparse if is_few or (mdp.gamma == 1 and horizon is None) else forms.stored
    is_plain = is_deterministic(mdp, policies) and horizon is None
    together = not is_plain and not problem.is_dense and (is_few or horizon is not None)
    if is_plain and not problem.is_dense and (is_few or _may_be_narrow(forms)):
        values, pending = eliminate_each(mdp, policies, WIDEST, threads, from_start)
        if not pending.any():
            return values
    else:
        values = np.empty((len(policies), 1 if from_start else mdp.n_states))
        pending = np.ones(len(policies), bool)

    def solve(indices: np.ndarray, threads: int) -> None:
        if together:
            chain = mixed_chains(problem, chances_by_state(mdp, policies[indices]))
        else:
            chain = chain_under(mdp, problem, policies[indices[0]], threads)
        if horizon is not None:
            v = _after_steps(chain, np.zeros(chain.n_states), horizon, threads)
        else:
            try:
                v = _endless_values(chain, is_few, threads)
            except LingeringError:
                if not from_start:
                    raise
                v = np.full(chain.n_states, np.nan)  # one such policy must not end a run of many agents
        v = v.reshape(len(indices), -1)[:, : mdp.n_states]
        values[indices] = _from_start(mdp, v) if from_start else v

    _in_tasks(solve, np.flatnonzero(pending), 1 + together * BATCH_WORK // problem.work, threads)
    return values


def _from_start(mdp: MDP, v: np.ndarray) -> np.ndarray:
    """The mean over the start of values [N, S], as [N, 1]."""
    starts = np.flatnonzero(mdp.start)
    with np.errstate(invalid="ignore"):
        return np.cumsum(v[:, starts] * mdp.start[starts], axis=1)[:, -1:]  # in one order, whatever the batch


def _each_over_pairs(mdp: MDP, policies: np.ndarray, horizon: int | None, threads: int, from_start: bool) -> np.ndarray:
    """As `exact_values`. Only a policy's own rows are ever written out, and those only if iteration will not do."""
    values = np.empty((len(policies), 1 if from_start else mdp.n_states))
    problem = PairProblem.of(mdp, 1)

    def solve(indices: np.ndarray, threads: int) -> None:
        steps = steps_under(mdp, policies[indices[0]])
        v = None
        if horizon is not None:
            v = after_steps(problem, steps, np.zeros(mdp.n_states), horizon)
        elif mdp.gamma < 1 and steps.is_factored:
            v = iterated_values(problem, steps)
        if v is None:
            try:
                v = _endless_values(problem.chain(steps, steps.rewards), False, threads)[: mdp.n_states]
            except LingeringError:
                if not from_start:
                    raise
                v = np.full(mdp.n_states, np.nan)
        values[indices] = _from_start(mdp, v[None]) if from_start else v

    _in_tasks(solve, np.arange(len(policies)), 1, threads)
    return values


def _endless_values(chain: Problem, is_few: bool, threads: int) -> np.ndarray:
    if is_few:  # elimination leaves each value accurate at its own scale
        return total_rewards(chain, threads) if chain.gamma == 1 else component_values(chain, threads)
    v = total_rewards(chain, threads) if chain.gamma == 1 else chain_values(chain, threads)
    return with_small_values_refined(chain, v, threads)


def _in_tasks(solve: Callable[[np.ndarray, int], None], indices: np.ndarray, size: int, threads: int) -> None:
    tasks = [indices[first : first + size] for first in range(0, len(indices), size)]
    run_all(lambda task: solve(task, max(1, threads // len(tasks))), tasks, threads)


def _may_be_narrow(forms: Forms) -> bool:
    """Whether elimination is worth a try, to judge by one policy: the first allowed action in every state."""
    if forms.is_narrow is None:
        problem = forms.sparse
        policy = problem.by_state(problem.allowed).argmax(axis=1)
        forms.is_narrow = narrow_values(policy_chain(problem, policy, 1)) is not None
    return forms.is_narrow


def eliminate_each(
    mdp: MDP, policies: np.ndarray, width: int, threads: int, from_start: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The values of the deterministic policies whose chains are this narrow, and which ones are left, as bool [N]."""
    problem = forms_of(mdp).sparse
    n = problem.n_states
    values = np.empty((len(policies), 1 if from_start else mdp.n_states))
    pending = np.empty(len(policies), bool)
    seen = np.arange(mdp.n_states, dtype=np.int32) if mdp.observations is None else mdp.observations.copy()
    roots = (np.flatnonzero(mdp.start) if from_start else np.arange(n)).astype(np.uint32)
    chances = mdp.start[roots if from_start else roots[:0]]

    def solve(indices: np.ndarray, _: int) -> None:
        part = slice(indices[0], indices[-1] + 1)
        first, last = np.zeros((2, n), np.uint64)
        edges = Edges(first, last, problem.successors, problem.probabilities, np.zeros(n), problem.gamma)
        batch = _Batch(read_only(policies[part]), seen, roots, chances, values[part], pending[part])
        _eliminate_each(
            problem, batch, edges, empty_components(n), workspace(n, len(problem.successors), width), np.empty(n)
        )

    _in_tasks(solve, np.arange(len(policies)), 1 + BATCH_WORK * problem.n_actions // problem.work // 4, threads)
    return values, pending


class _Batch(NamedTuple):
    policies: np.ndarray
    seen: np.ndarray  # each state's observation
    roots: np.ndarray  # the states whose values are wanted
    chances: np.ndarray  # of starting in each of them, if only the mean is wanted; or else empty
    values: np.ndarray
    pending: np.ndarray


@kernel
def _eliminate_each(
    problem: Problem, batch: _Batch, edges: Edges, found: Components, work: Workspace, v: np.ndarray
) -> None:
    policies, seen, roots, chances, values, pending = batch
    for index in range(len(policies)):
        for state in range(len(seen)):
            if not problem.terminal[state]:
                row = np.uint64(state * problem.n_actions + policies[index, seen[state]])
                edges.first[state] = problem.offsets[row]
                edges.last[state] = problem.offsets[1:][row]
                edges.rewards[state] = problem.rewards[row]
        count = find_components(edges, roots, found)
        pending[index] = eliminate(edges, found, np.int64(0), count, work, v) < count
        total = 0.0
        for k in range(len(chances)):
            total += chances[k] * v[roots[k]]
        for state in range(values.shape[1]):
            values[index, state] = total if len(chances) else v[state]
