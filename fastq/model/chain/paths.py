"""Sampling a chain: an action by the policy, and then an outcome of it."""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.compiler import jit
from fastq.compiler.streams import seed_streams
from fastq.model.storage import Sparse
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import read_only, require_memory
from fastq.runtime.threads import run_all

STEPS_A_CALL = 2**20  # of a kernel, between which Ctrl-C is heard
TOGETHER = 16  # seeds that take each step side by side, so that their cache misses overlap
kernel = partial(jit.kernel, _nrt=False)  # counting references to the tables would take most of each step
inline = partial(jit.inline, _nrt=False)


class Paths(NamedTuple):
    """The state in which each step is taken, and the reward that it pays, as [N, steps]."""

    states: np.ndarray
    rewards: np.ndarray


class Tables(NamedTuple):
    """What a kernel samples from. Each `sums` holds the running totals of chances within their row."""

    start_sums: np.ndarray
    choice_offsets: np.ndarray  # [S + 1]
    choice_sums: np.ndarray
    choice_rewards: np.ndarray
    choice_noise: np.ndarray
    choice_rows: np.ndarray
    row_offsets: np.ndarray
    row_sums: np.ndarray
    row_rewards: np.ndarray  # paid on top of the choice's
    next_states: np.ndarray  # -1 where the episode ends


def running_totals(offsets: np.ndarray, chances: np.ndarray) -> np.ndarray:
    sums = np.array(chances, float)
    _accumulate(read_only(offsets.astype(np.int64)), sums)
    return sums


def ends_marked(rows: Sparse, is_ending: np.ndarray) -> np.ndarray:
    ends = is_ending[rows.next_states] | (False if rows.terminated is None else rows.terminated)
    return np.where(ends, -1, rows.next_states).astype(np.int32)


def checked_seeds(seeds: int | Iterable[int], steps: int) -> np.ndarray:
    """A count stands for the seeds from 0."""
    if isinstance(seeds, Iterable) and not isinstance(seeds, str | range) and getattr(seeds, "ndim", None) != 0:
        seeds = [whole_number("a seed", seed, 0, 2**63 - 1) for seed in seeds]
    elif not isinstance(seeds, range):
        seeds = range(whole_number("seeds", seeds, 1))
    if not len(seeds) or min(seeds[0], seeds[-1]) < 0:
        raise ValueError("seeds must be a count, or a sequence of at least one whole number from 0")
    require_memory(len(seeds) * (16 * steps + 256), f"{len(seeds):,} paths of {steps:,} steps", "take fewer at a time")
    return np.arange(seeds.start, seeds.stop, seeds.step) if isinstance(seeds, range) else np.array(seeds, np.int64)


def sample(tables: Tables, seeds: np.ndarray, steps: int, threads: int) -> Paths:
    """A seed's path depends on nothing else, and a longer one begins with the shorter."""
    paths = Paths(np.empty((len(seeds), steps), np.int64), np.empty((len(seeds), steps)))
    streams = seed_streams(seeds).view(np.uint64)[:, 0].copy()
    states = np.full(len(seeds), -1)
    tables = Tables._make(map(read_only, tables))
    together = max(1, STEPS_A_CALL // steps)

    def run(first: int) -> None:
        part = slice(first, first + together)
        drawn = np.empty((2, TOGETHER), np.int64)
        for t in range(0, steps, STEPS_A_CALL):
            stop = min(t + STEPS_A_CALL, steps)
            _walk(tables, streams[part], states[part], Paths(paths.states[part], paths.rewards[part]), drawn, t, stop)

    run_all(run, range(0, len(seeds), together), threads)
    return paths


@kernel
def _accumulate(offsets: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(offsets) - 1):
        for k in range(offsets[row] + 1, offsets[row + 1]):
            sums[k] += sums[k - 1]


@inline
def _uniform(streams: np.ndarray, seed: int) -> float:
    """The next number in [0, 1) of a SplitMix64 stream."""
    x = streams[seed] = streams[seed] + uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return ((x ^ (x >> uint64(31))) >> uint64(11)) * 2.0**-53


@inline
def _draw(sums: np.ndarray, first: int, stop: int, streams: np.ndarray, seed: int) -> int:
    """A place in first : stop, by bisection."""
    if stop - first == 1:
        return first
    level = _uniform(streams, seed) * sums[stop - 1]
    count = stop - first
    while count > 1:
        half = count // 2
        first += half * (sums[uint64(first + half - 1)] <= level)
        count -= half
    return first


@kernel
def _walk(
    tables: Tables, streams: np.ndarray, now: np.ndarray, paths: Paths, drawn: np.ndarray, first: int, stop: int
) -> None:
    """Steps first : stop of each seed, from the state in `now`, where -1 begins an episode."""
    states, rewards = paths
    choices = drawn[0]
    outcomes = drawn[1]
    for group in range(0, len(streams), TOGETHER):
        seeds = range(group, min(group + TOGETHER, len(streams)))
        for t in range(first, stop):
            for seed in seeds:
                if now[seed] < 0:
                    now[seed] = _draw(tables.start_sums, np.int64(0), len(tables.start_sums), streams, seed)
                state = states[seed, t] = now[seed]
                offsets = tables.choice_offsets
                choices[seed - group] = _draw(tables.choice_sums, offsets[state], offsets[state + 1], streams, seed)
            for seed in seeds:
                row = tables.choice_rows[choices[seed - group]]
                offsets = tables.row_offsets
                outcomes[seed - group] = _draw(tables.row_sums, offsets[row], offsets[row + 1], streams, seed)
            for seed in seeds:
                choice = choices[seed - group]
                outcome = outcomes[seed - group]
                reward = tables.choice_rewards[choice] + tables.row_rewards[outcome]
                if tables.choice_noise[choice] > 0:  # by the method of Box and Muller
                    radius = math.sqrt(-2 * math.log(1 - _uniform(streams, seed)))
                    reward += tables.choice_noise[choice] * radius * math.cos(2 * math.pi * _uniform(streams, seed))
                rewards[seed, t] = reward
                now[seed] = tables.next_states[outcome]
