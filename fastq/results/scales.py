"""The two figures that score 0 and 1 in a task: by default, what a uniform and an optimal policy would have on average.

The optimal policy is the best one for the figure at hand. It sees the true state and may depend on the time.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastq import plan
from fastq.model import MDP
from fastq.model.enumeration import start_of
from fastq.model.world import World
from fastq.plan import best_gain
from fastq.plan.worlds.storing import Storing
from fastq.results.curves import CurveKey, name_of
from fastq.results.study import Study
from fastq.results.summary import grows_with_length
from fastq.runtime.threads import thread_count

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TOLERANCE = 1e-10  # of the solver
SAME = 1e-8  # relative; baselines that are closer differ by rounding alone
INDUCTION_WORK = 2 * 10**8  # outcomes that backward induction may visit, for all the models of a task
CHECK_EVERY = 16  # steps of backward induction, after which it may have reached the steady state
STEP_WORK = 20_000  # outcomes that take as long as the overhead of one step
_SCALED = "total_reward", "reward", "regret", "episode_return", "policy_value"


def checked_scale(pair: object, n_seeds: int) -> tuple[np.ndarray, np.ndarray]:
    """A user's figures for 0 and 1, each as [N]."""
    try:
        zero, one = (np.broadcast_to(np.asarray(x, float), n_seeds) for x in pair)  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        raise ValueError(f"a scale is a pair, the figures that score 0 and 1, not {pair!r}") from None
    if not np.isfinite([zero, one]).all() or (zero == one).any():
        raise ValueError(f"a scale's two figures must be finite and differ, not {pair!r}")
    return zero, one


def default_scale(study: Study, curve: CurveKey | None, last: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean `final(curve, last=last)` of a uniform and of an optimal policy, for the model or for each seed's."""
    name = name_of(curve)
    try:
        return _baselines(study, name, int(last))
    except (ValueError, plan.ConvergenceError) as error:
        advice = "choose another curve, or give scale=, the figures that score 0 and 1"
        raise ValueError(f"{name} has no default scale: {error}; {advice}") from None


def _baselines(study: Study, name: str, last: int) -> tuple[np.ndarray, np.ndarray]:
    _require_comparable(study, name)
    timeline = study[0].curves["total_reward"]
    ends = np.append(0, timeline.x)[-last - 1 :].astype(np.int64)  # of the closing windows, and of the one before
    models = study[0].mdp if isinstance(study[0].mdp, list) else [study[0].mdp]
    distinct = dict.fromkeys(models)
    work = INDUCTION_WORK // len(distinct)
    baselines = {mdp: _model_baselines(_as_mdp(mdp), name, timeline.unit, ends, work) for mdp in distinct}
    uniform, optimal = np.array([baselines[mdp] for mdp in models]).T
    if not np.isfinite([uniform, optimal]).all():
        raise ValueError("it is not finite under a uniform policy, or under an optimal one")
    if np.isclose(uniform, optimal, rtol=SAME, atol=0).any():
        raise ValueError("a uniform policy does as well by it as an optimal one")
    return uniform, optimal


def _as_mdp(model: object) -> MDP:
    if isinstance(model, World):
        return Storing(model, thread_count(None), progress=False).model(start_of(model))
    if not isinstance(model, MDP):
        raise ValueError("a game has no one optimal policy, and a saved world needs its class to be defined")
    return model


def _require_comparable(study: Study, name: str) -> None:
    if name not in _SCALED:
        raise ValueError(f"only {', '.join(_SCALED)} have one")
    first, *later = study[0]._job.segments
    if any(segment.new_world or segment.unit != first.unit for segment in later):
        raise ValueError("the run was resumed with another model, or in another unit")
    if grows_with_length(study[0]._job, name):
        raise ValueError("under until=, runs differ in length")
    if first.unit == "episodes" and name == "reward":
        raise ValueError("in a run of episodes, each seed's windows have their own number of steps")
    if name == "total_reward":
        for result in study:
            if (np.isnan(result.curves[name].values[:, -1]) & ~result.diverged).any():
                raise ValueError("the cap on steps stopped some runs before their last episode")


def _model_baselines(mdp: MDP, name: str, unit: str, ends: np.ndarray, work: int) -> list[float]:
    """The uniform policy's figure and the optimal one's. Both are optima, as the first has a model with one action."""
    optimal = mdp.with_terminal_values_as_rewards()
    uniform = _under_uniform_policy(optimal, optimal.rewards)
    if name == "policy_value":
        ended_starts = 0 if mdp.terminal_values is None else mdp.start @ mdp.terminal_values
        return [_mean(_best_values(x), x.start) + ended_starts for x in (uniform, optimal)]
    if name == "episode_return":
        return [_episode_return(uniform), _episode_return(optimal)]

    if unit == "episodes":
        episodes = ends[1:].mean()
        if name == "total_reward":
            return [episodes * _episode_return(uniform), episodes * _episode_return(optimal)]
        step_regrets = best_gain(optimal, thread_count(None)) - optimal.rewards
        regret = episodes * _episode_return(_under_uniform_policy(optimal, step_regrets))
        return [0 if abs(regret) <= SAME * episodes * abs(_episode_return(uniform)) else regret, 0]

    totals = [_best_totals(x, ends, work) for x in (uniform, optimal)]
    if name == "reward":
        return [(np.diff(x) / np.diff(ends)).mean() for x in totals]
    means = [x[1:].mean() for x in totals]
    if name == "total_reward" or math.isclose(*means, rel_tol=SAME):
        return means
    return [best_gain(optimal, thread_count(None)) * ends[1:].mean() - x for x in means]


class _Steps(NamedTuple):
    """A model's steps, with a row for each pair."""

    continuing: csr_array  # [S*A, S]: the chances of the outcomes that do not end the episode
    ending: np.ndarray  # [S*A]: the chance of the rest

    @classmethod
    def of(cls, mdp: MDP) -> _Steps:
        from scipy.sparse import csr_array

        table = mdp.outcomes()
        pairs = table["state"].astype(np.int64) * mdp.n_actions + table["action"]
        ends = table["terminated"] | mdp.terminal[table["next_state"]]
        chances = table["probability"]
        shape = mdp.allowed.size, mdp.n_states
        continuing = csr_array((chances[~ends], (pairs[~ends], table["next_state"][~ends])), shape=shape)
        return cls(continuing, np.bincount(pairs[ends], chances[ends], minlength=mdp.allowed.size))


def _under_uniform_policy(mdp: MDP, rewards: np.ndarray) -> MDP:
    """The model whose only action is to draw an allowed one. Its episodes end in one more state."""
    from scipy.sparse import csr_array, hstack

    steps = _Steps.of(mdp)
    states, actions = np.nonzero(mdp.allowed & ~mdp.terminal[:, None])
    pairs = states * mdp.n_actions + actions
    policy = csr_array((1 / mdp.allowed.sum(1)[states], (states, pairs)), shape=(mdp.n_states + 1, mdp.allowed.size))
    return MDP(
        policy @ hstack([steps.continuing, csr_array(steps.ending[:, None])], format="csr"),
        (policy @ rewards.ravel())[:, None],
        gamma=mdp.gamma,
        start=np.append(mdp.start, 0),
        terminal=np.append(mdp.terminal, True),
        terminal_values=0,
        time_limit=mdp.time_limit,
    )


def _best_values(mdp: MDP, must_end: bool = False) -> np.ndarray:
    """Those of the solver's policy, which are exact also where they are smaller than its tolerance."""
    solution = plan.solve(mdp, tol=TOLERANCE, must_end=must_end)
    values = plan.evaluate(mdp.replace(observations=None), solution.policy)
    return np.where(np.isfinite(solution.v), values, solution.v)


def _mean(values: np.ndarray, chances: np.ndarray) -> float:
    """A state that has no chance may be worth infinity."""
    return float(values[chances > 0] @ chances[chances > 0])


def _live_start(mdp: MDP) -> np.ndarray:
    """A simulated episode never starts where it would end."""
    start = np.where(mdp.terminal, 0, mdp.start)
    return start / start.sum()


def _episode_return(mdp: MDP) -> float:
    """The best mean of an episode's undiscounted rewards."""
    undiscounted = mdp.replace(gamma=1, terminal=~plan.reachable(mdp), terminal_values=0, start=mdp.start)
    if mdp.time_limit is None:
        values = _best_values(undiscounted, must_end=True)
    else:
        values = plan.solve(undiscounted, horizon=mdp.time_limit).v[0]
    return _mean(values, _live_start(mdp))


def _best_totals(mdp: MDP, lengths: np.ndarray, work: int) -> np.ndarray:
    """The best mean total reward of a run of each length, in which every ending restarts the world.

    Backward induction gives it for as many steps as `work` allows. Each further step adds the long-run gain.
    """
    steps = _Steps.of(mdp)
    outcomes = steps.continuing.nnz + 4 * mdp.allowed.size
    longest = int(lengths[-1])
    limit = mdp.time_limit or longest
    n_steps = min(longest, work // (limit * outcomes + STEP_WORK))
    if n_steps <= limit:  # the limit cannot bind so soon, and so the time within the episode does not matter
        n_steps = min(longest, limit, work // (outcomes + STEP_WORK))
    is_timed = limit < n_steps

    start = _live_start(mdp)
    rewards = np.where(mdp.allowed, mdp.rewards, -np.inf)
    rewards[mdp.terminal] = 0
    values = np.zeros((mdp.n_states, limit if is_timed else 1))  # by state, and by the time within the episode
    totals = [0.0]
    for step in range(1, n_steps + 1):
        before = values
        if is_timed:
            values = np.column_stack([values[:, 1:], np.full(mdp.n_states, totals[-1])])
        q = steps.continuing @ values + (rewards.ravel() + steps.ending * totals[-1])[:, None]
        values = q.reshape(*rewards.shape, -1).max(1)
        totals.append(start @ values[:, 0])
        if step % CHECK_EVERY == 0 and (is_timed or longest <= limit) and _is_steady(values, before, longest - step):
            gain = totals[-1] - totals[-2]
            return np.array(totals)[np.minimum(lengths, step)] + np.maximum(lengths - step, 0) * gain
    if n_steps == longest:
        return np.array(totals)[lengths]

    # Skipping whole time limits is exact where they alone end the episodes.
    period = limit if mdp.time_limit and limit <= n_steps else 1
    skipped = -(-np.maximum(lengths - n_steps, 0) // period) * period  # rounded up to whole periods
    return np.array(totals)[lengths - skipped] + skipped * best_gain(mdp, thread_count(None))


def _is_steady(values: np.ndarray, before: np.ndarray, steps_left: int) -> bool:
    """Whether each further step adds the same in every state. It adds between the least and the most that this did."""
    added = values - before
    return bool(np.ptp(added) * steps_left <= TOLERANCE * np.abs(values + steps_left * added).max())
