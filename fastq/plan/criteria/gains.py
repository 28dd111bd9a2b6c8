"""Policy iteration for the average reward, for models whose biases are too large for sweeps to find the gain.

A policy's gain is the reward of a round trip from a state that it keeps returning to, over the trip's length. That
loses nothing to the huge biases of states that it hardly ever visits, and the biases near that state are accurate too.
"""

import math
from typing import NamedTuple

import numpy as np

from fastq.plan.bounds import ROUNDOFF
from fastq.plan.chain import policy_chain
from fastq.plan.graph.components import components_of, edges_of
from fastq.plan.graph.search import Search, extend_policy
from fastq.plan.linear.solvers import direct_values, narrow_values, visit_counts
from fastq.plan.problem import Problem
from fastq.plan.sweeps import advantages, sweep
from fastq.plan.ties import tied_actions

MAX_IMPROVEMENTS = 100


class PolicyGain(NamedTuple):
    policy: np.ndarray
    gain: float
    bias: np.ndarray
    error: float  # how far the policy's true gain may be from `gain`, from any state
    scale: float  # its long-run mean of |reward|


def improved(problem: Problem, is_step: np.ndarray, policy: np.ndarray, threads: int) -> PolicyGain:
    """A policy at least as good, with its own gain. Leaving a state takes a step where the bool [S] says so."""
    found = evaluated(problem, is_step, policy, threads)
    for _ in range(MAX_IMPROVEMENTS):
        if not np.isfinite(found.bias).all():
            break
        tied = tied_actions(problem, found.bias, threads, slack=16)
        keeps = tied[np.arange(len(policy)), found.policy]
        if keeps.all():
            break
        better = evaluated(problem, is_step, np.where(keeps, found.policy, tied.argmax(axis=1)), threads)
        if not better.gain >= found.gain - found.error - better.error:
            break
        found = better
    if found.error < math.inf:
        lowest = tied_actions(problem, found.bias, threads).argmax(axis=1)
        if not np.array_equal(lowest, found.policy):
            other = evaluated(problem, is_step, lowest, threads)
            if other.gain - other.error >= found.gain - 4 * found.error:
                return other
    return found


def evaluated(problem: Problem, is_step: np.ndarray, policy: np.ndarray, threads: int) -> PolicyGain:
    """The gain and bias of the policy, after leading every state that can get there to its best closed class."""
    chain = policy_chain(problem, policy, threads)
    classes = _closed_classes(chain)
    anchors = _anchors(chain, classes)
    trips = _Trips(chain, is_step, anchors, threads)
    gains = trips.mean(chain.rewards)
    best = int(gains.argmax())
    if len(anchors) > 1:
        search = Search(classes == classes[anchors[best]])
        led = policy.copy()
        extend_policy(problem, search, led)
        if search.found == problem.n_states:
            return evaluated(problem, is_step, led, threads)  # which has one closed class, so this recurs only once

    gain = float(gains[best])
    scale = float(trips.mean(np.abs(chain.rewards)).max())
    rewards = chain.rewards - gain * is_step
    bias = trips.totals(rewards)
    bias[anchors] = 0
    if trips.is_narrow:  # elimination never subtracts, so each total has a small relative error
        error = 8 * ROUNDOFF * (chain.width + 4) * math.sqrt(chain.n_states) * scale
    else:  # the gain is off by the long-run mean of the residual
        residuals = np.abs(advantages(chain.but(rewards=rewards), bias, threads))
        sizes = sweep(chain.but(rewards=np.abs(rewards)), np.abs(bias), threads).after + np.abs(bias)
        error = 2 * float(np.abs(trips.mean(residuals + 4 * ROUNDOFF * sizes)).max())
    error += gain - float(gains.min())
    return PolicyGain(policy, gain, bias, error if error >= 0 else math.inf, scale)


def closed_class_gains(chain: Problem, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """A state in each closed class of a sparse chain, and the reward a step there."""
    anchors = _anchors(chain, _closed_classes(chain))
    return anchors, _Trips(chain, np.ones(chain.n_states, bool), anchors, threads).mean(chain.rewards)


class _Trips:
    """A chain that stops on entering an anchor."""

    def __init__(self, chain: Problem, is_step: np.ndarray, anchors: np.ndarray, threads: int) -> None:
        n_states = chain.n_states
        numbers = np.arange(n_states, dtype=np.uint32)
        numbers[anchors] = n_states
        self.chain = chain.but(
            offsets=np.append(chain.offsets, chain.offsets[-1]),
            successors=numbers[chain.successors],
            allowed=np.ones(n_states + 1, bool),
            terminal=np.arange(n_states + 1) == n_states,
            can_end=True,
            stride=None,
        )
        self.anchors = anchors
        self.threads = threads
        lengths = narrow_values(self.chain.but(rewards=np.append(is_step, 0.0)))
        self.is_narrow = lengths is not None
        self.lengths = (self.totals(is_step) if lengths is None else lengths)[anchors]
        self.lengths[self.lengths == math.inf] = math.nan  # no mean can be had from a trip that overflows

    def totals(self, rewards: np.ndarray) -> np.ndarray:
        """From each state, the expected sum of these rewards until the stop."""
        return direct_values(self.chain.but(rewards=np.append(rewards, 0.0)), self.threads)[:-1]

    def mean(self, rewards: np.ndarray) -> np.ndarray:
        """In each anchor's class, the long-run mean of these rewards a step."""
        with np.errstate(invalid="ignore"):
            return self.totals(rewards)[self.anchors] / self.lengths


def _closed_classes(chain: Problem) -> np.ndarray:
    """For each state, a label of the closed class that it lies in, or 0 if it is transient."""
    labels = components_of(edges_of(chain)).end.astype(np.int64)
    sources = np.repeat(labels, np.diff(chain.offsets))
    is_left = np.zeros(chain.n_states + 1, bool)
    is_left[sources[(sources != labels[chain.successors]) & (chain.probabilities > 0)]] = True
    return np.where(is_left[labels], 0, labels)


def _anchors(chain: Problem, classes: np.ndarray) -> np.ndarray:
    """The most visited state of each closed class. Trips from a rare one would be too long for float64."""
    order = np.lexsort((-visit_counts(chain), classes))
    return order[np.diff(classes[order], prepend=0) > 0]
