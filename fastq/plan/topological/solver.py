"""The pass over the components, which gives each the method that suits it.

| component | method |
|---|---|
| one state, or states that all have the same ways out and move among themselves for nothing | one backup |
| any other | states of one value are merged, and then Gauss-Seidel or policy iteration solves it |
| one whose policies are too wide for elimination | the same, with the evaluations of `linear/solvers.py` |

At γ = 1 each state also gets a margin: the most rounding that a good policy can gather from there on. That is a
problem of the same shape, so the same methods solve it. Nothing here is trusted: a proof follows.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastq.plan.bounds import ROUNDOFF
from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.components import Components, Edges, empty_components, largest_component, prefetch_ahead
from fastq.plan.linear.elimination import Workspace, workspace
from fastq.plan.linear.solvers import component_values, with_small_values_refined
from fastq.plan.problem import Problem, make_problem, offsets_of
from fastq.plan.solution import LingeringError
from fastq.plan.sweeps import SLICE_WORK
from fastq.plan.ties import tie_tolerance
from fastq.plan.topological.iteration import ENDLESS, SETTLED, WIDE, evaluate, guess_from_below, head_out, improve
from fastq.plan.topological.loops import Scratch, merge_free_loops, merge_sure_winners
from fastq.plan.topological.part import (
    ALLOWANCE,
    LEAST_MARGIN,
    OUTSIDE,
    Answer,
    Part,
    allowance,
    empty_part,
    load,
    may_rest,
    row_value,
    rows_of_state,
)
from fastq.runtime.memory import read_only

FEW_STATES = 1000  # up to which looking for sure winners saves more time than it takes
LINGERING = 1e8  # roundings in a margin
MOST_ROUNDS = 1000  # of policy iteration in one component
FAILED = 4
UNFINISHED = 5

# What is being solved in the current component.
NOTHING = 0
VALUES = 1
MARGINS = 2
RETRYING = 3  # the values again, with the sure winners merged if they were not, or the other way round
PROGRESS = np.dtype(
    [
        ("done", np.int64),  # the states of the components before this one
        ("stage", np.int64),
        ("n_states", np.int64),  # of the part
        ("rounds", np.int64),  # in this stage
        ("most_rounds", np.int64),  # in any
        ("slack", np.float64),
        ("is_exact", np.bool_),  # whether x holds the values of the policy
        ("is_wide", np.bool_),  # whether the latest elimination failed
        ("has_winners", np.bool_),
        ("may_retry", np.bool_),
        ("has_headed_out", np.bool_),
    ],
    align=True,
)


class _Room(NamedTuple):
    part: Part
    scratch: Scratch
    work: Workspace
    sources: np.ndarray


class Solved(NamedTuple):
    v: np.ndarray
    margins: np.ndarray
    rounds: int  # the most evaluations that any component took


def solve_components(problem: Problem, found: Components, threads: int, must_end: bool = False) -> Solved | None:
    """The optimal values of a sparse problem, or None if some are infinite or beyond float64."""
    if problem.work >= 2**32:  # a part's offsets have 32 bits
        return None
    answer = Answer(np.where(problem.terminal, 0.0, np.nan), LEAST_MARGIN * problem.terminal, bool(must_end))
    progress = np.zeros(1, PROGRESS)
    progress["done"] = done = _solve_plain_ones(problem, found, answer, 0)
    if 0 <= done < problem.n_states:  # a model with no other kind of component compiles nothing more
        room = _empty_room(problem, largest_component(found))
        while 0 <= progress["done"][0] < problem.n_states:  # each call does a slice of work, or an evaluation
            outcome = _solve_some(problem, found, answer, room, progress)
            if outcome == FAILED or (outcome == WIDE and not _evaluate_wide(room, progress["n_states"][0], threads)):
                return None
    return None if done < 0 else Solved(answer.v, answer.margins, int(progress["most_rounds"][0]))


def _empty_room(problem: Problem, n_states: int) -> _Room:
    part = empty_part(problem, n_states)
    first, last = np.zeros((2, n_states + 1), np.uint64)
    rewards = np.zeros(n_states + 1)
    edges = Edges(first, last, read_only(part.successors), read_only(part.weights), read_only(rewards), 1.0)
    listed, labels = np.zeros((2, n_states + 1), np.uint32)
    states = np.arange(n_states + 1, dtype=np.uint32)
    kept = np.empty(len(part.gains), bool)
    scratch = Scratch(edges, rewards, empty_components(n_states + 1), states, listed, labels, kept)
    return _Room(part, scratch, workspace(n_states + 1, len(part.weights), 24), np.empty_like(part.successors))


def _evaluate_wide(room: _Room, n_states: int, threads: int) -> bool:
    """Set x to the values of the policy, and give whether they are finite."""
    part = room.part
    rows = part.policy[1 : n_states + 1]
    firsts = part.offsets[rows].astype(np.int64)
    lengths = part.offsets[rows + 1] - firsts
    offsets = offsets_of(np.append(0, lengths))
    outcomes = np.repeat(firsts - offsets[1:-1], lengths) + np.arange(offsets[-1])
    rewards = np.append(0.0, part.gains[rows])
    terminal = np.arange(n_states + 1) == OUTSIDE
    chain = make_problem(offsets, part.successors[outcomes], part.weights[outcomes], rewards, terminal, 1.0)
    try:
        part.x[: n_states + 1] = v = with_small_values_refined(chain, component_values(chain, threads), threads)
    except LingeringError:
        return False
    return math.isfinite(v.sum())


@kernel
def _solve_plain_ones(problem: Problem, found: Components, answer: Answer, done: int) -> int:
    """Solve components for as long as one backup does it. Gives where the next begins, or −1 if one has no value."""
    while done < len(found.order):  # each round moves on by a component
        state = found.order[uint64(done)]
        stop = int64(found.end[state])
        if not problem.terminal[state]:
            value, margin, is_even = _back_up_as_one(problem, found.order, done, stop, answer)
            if not abs(value) < np.inf and stop == done + 1:
                return -1
            if not is_even:
                break
            for index in range(uint64(done), uint64(stop)):
                answer.v[found.order[index]] = value
                answer.margins[found.order[index]] = margin
        done = stop
    return done


@inline
def _back_up_as_one(
    problem: Problem, order: np.ndarray, first: int, stop: int, answer: Answer
) -> tuple[float, float, bool]:
    """The value and margin of a component if it were one state, and whether each of its states is worth that."""
    is_alone = stop == first + 1
    tolerance = tie_tolerance(problem)
    best = -np.inf
    margin = 0.0
    is_free = False
    for index in range(uint64(first), uint64(stop)):
        prefetch_ahead(problem, order, int64(index))
        state = order[index]
        for row in range(uint64(state * problem.n_actions), uint64((state + 1) * problem.n_actions)):
            if not problem.allowed[row]:
                continue
            reward = problem.rewards[row]
            future = size = inherited = away = stay = 0.0
            begin = problem.offsets[row]
            end = problem.offsets[row + uint64(1)]
            for k in range(uint64(begin), uint64(end)):
                chance = problem.probabilities[k]
                value = answer.v[problem.successors[k]]
                if math.isnan(value):
                    stay += chance
                else:
                    future += chance * value
                    size += chance * abs(value)
                    inherited += chance * answer.margins[problem.successors[k]]
                    away += chance
            q = reward + problem.gamma * future
            size += abs(reward)
            duration = 1.0
            if stay > 0:
                away = (1 - problem.gamma) + problem.gamma * away
                if away == 0:
                    if reward > 0 or (reward < 0 and not is_alone):
                        return np.inf, 0.0, False
                    is_free |= may_rest(reward, answer)
                    continue
                q /= away
                duration = 1 / away
                size += stay * abs(q)
            if size + inherited > 0 or answer.must_end:
                inherited = (inherited + allowance(end - begin, size + 2 * inherited * duration)) * duration
            gap = abs(q - best)
            if gap > tolerance * size * duration:
                if not is_alone and best > -np.inf:
                    return np.inf, 0.0, False
                gap *= -0.5
            margin = max(margin + gap, inherited) if q > best else max(margin, inherited + gap)
            best = max(best, q)
    if is_free and best <= 0:
        return 0.0, max(margin + best / 2, 0.0), is_alone or best == 0 or best == -np.inf
    return best, margin, best > -np.inf


@kernel
def _solve_some(problem: Problem, found: Components, answer: Answer, room: _Room, record: np.ndarray) -> int:
    """Go on from where the last call stopped, for about a slice of work, or until a chain is too wide."""
    now = record[0]
    part = room.part
    work = 0
    while work < SLICE_WORK // 8:
        if now["stage"] == NOTHING:
            now["done"] = _solve_plain_ones(problem, found, answer, now["done"])
            if not 0 <= now["done"] < len(found.order):
                return FAILED if now["done"] < 0 else UNFINISHED
        members = found.order[now["done"] : found.end[found.order[now["done"]]]]

        if now["stage"] == NOTHING or now["stage"] == RETRYING:
            for index in range(len(members)):
                part.position[members[index]] = index + 1
            load(problem, members, answer, part)
            if problem.gamma == 1 and merge_free_loops(members, part, room.scratch):
                load(problem, members, answer, part)
            now["may_retry"] = now["stage"] == NOTHING
            may_merge = problem.gamma == 1 and (len(members) <= FEW_STATES) == now["may_retry"]
            now["has_winners"] = may_merge and merge_sure_winners(members, part, room.scratch, tie_tolerance(problem))
            if now["has_winners"]:
                load(problem, members, answer, part)
            now["n_states"] = part.position[members[-1]]
            cancelling = guess_from_below(part, now["n_states"])
            if not abs(part.x[1]) < np.inf:  # there is no way out
                return FAILED
            if now["stage"] == RETRYING:
                for state in members:
                    part.x[part.position[state]] = answer.v[state]
            now["is_wide"] = False
            _begin(now, int64(VALUES), 4 * ROUNDOFF * cancelling)
        n_states = now["n_states"]
        work += part.offsets[part.rows[n_states + 1]]
        may_merge = now["stage"] == MARGINS and now["may_retry"] and len(members) > FEW_STATES
        if may_merge and now["is_exact"] and _largest(part, 1, n_states) > LINGERING * now["slack"]:
            now["stage"] = RETRYING
            continue

        # Errors in an evaluation can make ties cycle, so the precision falls as the rounds go on.
        precision = SETTLED * (1 + now["rounds"] // 4) ** 2
        if not improve(part, n_states, now["is_exact"], now["is_wide"], precision, now["slack"]):
            now["rounds"] += 1
            now["most_rounds"] = max(now["most_rounds"], now["rounds"])
            outcome = evaluate(part, n_states, room.scratch, room.work)
            if outcome == ENDLESS and not now["has_headed_out"]:  # after that, only a loop that pays is endless
                now["has_headed_out"] = True
                head_out(part, n_states, room.scratch, room.sources)
                outcome = evaluate(part, n_states, room.scratch, room.work)
            if outcome == ENDLESS and may_merge:
                now["stage"] = RETRYING
            elif outcome == ENDLESS or now["rounds"] == MOST_ROUNDS:
                return FAILED
            now["is_exact"] = outcome != WIDE or now["is_wide"]  # at the first failure, sweeps get a longer trial
            now["is_wide"] = outcome == WIDE
            if now["is_wide"] and now["is_exact"]:
                return WIDE
        elif now["stage"] == VALUES and problem.gamma == 1:
            _store(members, part, answer.v)
            # If another state all but wins, a policy could linger between it and the winners as one state.
            if now["has_winners"] and now["may_retry"] and _largest(part, 2, n_states) > (1 - 1e-7) * part.x[1]:
                now["stage"] = RETRYING
            else:
                _begin(now, int64(MARGINS), _pay_margins(problem, part, n_states))
        else:
            _store(members, part, answer.v if now["stage"] == VALUES else answer.margins)
            for state in members:
                part.position[state] = OUTSIDE
            now["done"] += len(members)
            now["stage"] = NOTHING
    return UNFINISHED


@inline
def _begin(now: np.void, stage: int, slack: float) -> None:
    now["stage"] = stage
    now["slack"] = slack
    now["rounds"] = 0
    now["is_exact"] = now["has_headed_out"] = False


@inline
def _largest(part: Part, first: int, last: int) -> float:
    largest = 0.0
    for state in range(first, last + 1):
        largest = max(largest, part.x[state])
    return largest


@inline
def _store(members: np.ndarray, part: Part, out: np.ndarray) -> None:
    for state in members:
        out[state] = part.x[part.position[state]]


@inline
def _pay_margins(problem: Problem, part: Part, n_states: int) -> float:
    """Make the part's values its margins: each row pays its advantage and its rounding. Gives the slack to solve to."""
    size = 0.0
    for state in range(1, n_states + 1):
        size = max(size, abs(part.x[state]))
    tied = tie_tolerance(problem) * size
    for row in range(uint64(part.rows[n_states + 1])):  # margins are rounded too, which shows where all values are 0
        size = max(size, 4 * part.margins[row] / part.weights[part.offsets[row + uint64(1)] - 1])
    step = allowance(problem.width, size)
    for state in range(1, n_states + 1):
        for row in rows_of_state(part, state):
            advantage = row_value(part, row) - part.x[state]
            duration = part.durations[row]
            advantage = abs(advantage) if advantage >= -tied * duration else advantage / 2
            part.gains[row] = advantage + part.margins[row] + step * duration
    for state in range(1, n_states + 1):
        part.x[state] = 0.0
    return step / ALLOWANCE / 2
