"""The exact values of policies, one or thousands at a time. A policy's values never depend on the rest of its batch."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from fastq.model import MDP
from fastq.plan.chain import chain_of, rows_of
from fastq.plan.compiling import kernel
from fastq.plan.components import Components, Edges, empty_components, find_components
from fastq.plan.devices import run_class
from fastq.plan.discounted import solve_discounted
from fastq.plan.elimination import Workspace, eliminate, workspace
from fastq.plan.linear import FEW_STATES, chain_values, component_values, narrow_values, total_rewards
from fastq.plan.policies import chances_by_state, checked_policies, mixed_chains
from fastq.plan.problem import Forms, Problem, forms_of, with_terminal_values
from fastq.plan.proof import rounding
from fastq.plan.solution import LingeringError
from fastq.plan.sweeps import sweep, work_of
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import require_memory
from fastq.runtime.threads import run_all, thread_count

DEVICE_TOLERANCE = 1e-9
BATCH_WORK = 250_000  # outcomes in the chains that one task solves


def evaluate(
    mdp: MDP,
    policy: ArrayLike | Mapping,
    *,
    horizon: int | None = None,
    by_time: bool | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> np.ndarray:
    """The expected total reward of a policy from each state, as float [S], exact but for rounding.

    Parameters
    ----------
    policy : ints [S], or the actions' probabilities as floats [S, A]. With a leading axis, it is a batch and so is the
        result. If the model has `observations`, the policy is over those in place of the states
    horizon : the number of steps to count; by default, all
    by_time : whether the leading axis is the time step, as in a policy from `solve(horizon=)`; then so is the
        result's. It must be given where that axis is as long as the horizon
    device : "cpu", or "cuda" for γ < 1, which iterates on one policy after another to a proven 1e-9

    With γ = 1, a total that diverges is inf or −inf. One that has no limit, or may diverge either way, is NaN. Raises
    ValueError where episodes last so long that float64 cannot tell how they end.
    """
    forms_of(mdp)
    horizon = None if horizon is None else whole_number("horizon", horizon, 1)
    policies, is_batch = checked_policies(mdp, policy)
    _check_by_time(by_time, horizon, len(policies) if is_batch else None)
    require_memory(
        8 * len(policies) * mdp.n_states, f"the values of {len(policies):,} policies", "pass fewer at a time"
    )
    run = run_class(device, mdp.gamma, horizon)
    if by_time:
        values = _values_by_time(mdp, policies, thread_count(threads))
    elif device == "cpu":
        values = _evaluate(mdp, policies, horizon, thread_count(threads), from_start=False)
    else:
        values = np.empty((len(policies), mdp.n_states))
        for i in range(len(policies)):
            chain = Forms(mixed_chains(forms_of(mdp).stored, chances_by_state(mdp, policies[i : i + 1])))
            values[i] = solve_discounted(run(chain, "auto", math.inf, 1), None, DEVICE_TOLERANCE).v[: mdp.n_states]
    return with_terminal_values(values if is_batch else values[0], mdp)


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
    problem = forms_of(mdp).stored
    values = np.empty((len(policies), mdp.n_states))
    v = np.zeros(problem.n_states)
    for t in reversed(range(len(policies))):
        chain = mixed_chains(problem, chances_by_state(mdp, policies[t : t + 1]))
        step = sweep(chain, v, threads)
        rounding(chain, step.size)  # refuses an overflow
        v = step.after
        values[t] = v[: mdp.n_states]
    return values


def start_values(mdp: MDP, policies: np.ndarray, threads: int | None = None) -> np.ndarray:
    """The value from `mdp.start` of each policy, as float [N]. The policies, ints [N, O], are trusted to be valid."""
    values = _evaluate(mdp, np.ascontiguousarray(policies, np.int32), None, thread_count(threads), from_start=True)
    return values[:, 0] if mdp.terminal_values is None else values[:, 0] + mdp.start @ mdp.terminal_values


def _evaluate(mdp: MDP, policies: np.ndarray, horizon: int | None, threads: int, from_start: bool) -> np.ndarray:
    """Values [N, S], or [N, 1] from the start."""
    forms, values = forms_of(mdp), np.empty((len(policies), 1 if from_start else mdp.n_states))
    is_few = mdp.n_states <= FEW_STATES
    problem = forms.sparse if is_few or (mdp.gamma == 1 and horizon is None) else forms.stored
    starts = np.flatnonzero(mdp.start) if from_start else np.arange(0)
    seen = np.arange(mdp.n_states, dtype=np.int32) if mdp.observations is None else mdp.observations.copy()
    is_plain = policies.ndim == 2 and seen.ndim == 1 and horizon is None
    pending = np.ones(len(policies), bool)
    if is_plain and problem.successors is not None and (is_few or _may_be_narrow(forms)):
        _eliminate_batch(problem, policies, seen, starts, mdp.start[starts], values, pending, threads)

    def solve(indices: np.ndarray, threads: int) -> None:
        if is_plain:
            actions = np.zeros(problem.n_states, np.int64)
            actions[: mdp.n_states] = policies[indices[0], seen]
            chain = chain_of(problem, rows_of(problem, actions), threads)
        else:
            chain = mixed_chains(problem, chances_by_state(mdp, policies[indices]))
        if horizon is not None:
            v = _finite_values(chain, horizon, threads)
        elif chain.gamma == 1:
            try:
                v = total_rewards(chain, threads)
            except LingeringError:
                if not from_start:
                    raise
                v = np.full(chain.n_states, np.nan)  # one such policy must not end a run of many agents
        else:
            v = component_values(chain, threads) if is_few else chain_values(chain, threads)
        v = v.reshape(len(indices), -1)[:, : mdp.n_states]
        with np.errstate(invalid="ignore"):
            values[indices] = np.cumsum(v[:, starts] * mdp.start[starts], axis=1)[:, -1:] if from_start else v

    together = not is_plain and problem.successors is not None and (is_few or horizon is not None)
    _in_tasks(solve, np.flatnonzero(pending), 1 + together * BATCH_WORK // work_of(problem), threads)
    return values


def _in_tasks(solve: Callable[[np.ndarray, int], None], indices: np.ndarray, size: int, threads: int) -> None:
    tasks = [indices[first : first + size] for first in range(0, len(indices), size)]
    run_all(lambda task: solve(task, max(1, threads // len(tasks))), tasks, threads)


def _may_be_narrow(forms: Forms) -> bool:
    """Whether elimination is worth a try, to judge by one policy: the first allowed action in every state."""
    if forms.is_narrow is None:
        problem = forms.sparse
        policy = problem.allowed.reshape(problem.n_states, -1).argmax(axis=1)
        forms.is_narrow = narrow_values(chain_of(problem, rows_of(problem, policy), 1)) is not None
    return forms.is_narrow


def _finite_values(chain: Problem, horizon: int, threads: int) -> np.ndarray:
    v = np.zeros(chain.n_states)
    for _ in range(horizon):
        step = sweep(chain, v, threads)
        rounding(chain, step.size)  # refuses an overflow
        if step.change == 0:
            break
        v = step.after
    return v


def _eliminate_batch(
    problem: Problem,
    policies: np.ndarray,
    seen: np.ndarray,
    starts: np.ndarray,
    chances: np.ndarray,
    values: np.ndarray,
    pending: np.ndarray,
    threads: int,
) -> None:
    """Fill in the values of the policies whose chains are narrow, and mark them as no longer pending."""
    n = problem.n_states
    roots = (starts if len(starts) else np.arange(n)).astype(np.uint32)
    policies = policies.view()
    policies.setflags(write=False)

    def solve(indices: np.ndarray, _: int) -> None:
        part = slice(indices[0], indices[-1] + 1)
        edges = Edges(np.zeros(n, np.uint64), np.zeros(n, np.uint64), problem.successors, problem.probabilities)
        space = edges, np.zeros(n), empty_components(n), workspace(n, len(problem.successors)), np.empty(n)
        _eliminate_each(problem, policies[part], seen, roots, chances, *space, values[part], pending[part])

    _in_tasks(solve, np.arange(len(policies)), 1 + BATCH_WORK * problem.n_actions // work_of(problem) // 4, threads)


@kernel
def _eliminate_each(
    problem: Problem,
    policies: np.ndarray,
    seen: np.ndarray,
    roots: np.ndarray,
    chances: np.ndarray,
    edges: Edges,
    rewards: np.ndarray,
    found: Components,
    work: Workspace,
    v: np.ndarray,
    values: np.ndarray,
    pending: np.ndarray,
) -> None:
    for index in range(len(policies)):
        for state in range(len(seen)):
            if not problem.terminal[state]:
                row = np.uint64(state * problem.n_actions + policies[index, seen[state]])
                edges.first[state], edges.last[state] = problem.offsets[row], problem.offsets[1:][row]
                rewards[state] = problem.rewards[row]
        count = find_components(edges, roots, found)
        pending[index] = eliminate(edges, rewards, problem.gamma, found, np.int64(0), count, work, v) < count
        total = 0.0
        for k in range(len(chances)):
            total += chances[k] * v[roots[k]]
        for state in range(values.shape[1]):
            values[index, state] = total if len(chances) else v[state]
