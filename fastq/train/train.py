"""Training one agent on many seeds."""

from collections.abc import Iterable
from concurrent.futures import Executor

from numpy.typing import DTypeLike

from fastq.results.game_result import result_of
from fastq.results.result import Result
from fastq.train.job import Job, LineUp, Task
from fastq.train.recordable import Recordable, Stable
from fastq.train.running import carry_out


def train(
    mdp: Task,
    agent: LineUp,
    *,
    seeds: int | Iterable[int] = 1,
    steps: int | None = None,
    episodes: int | None = None,
    until: Stable | None = None,
    record: Iterable[Recordable] = (),
    points: int | None = None,
    keep_q: bool = True,
    max_states: int | None = None,
    dtype: DTypeLike = "float64",
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Result:
    """Train one independent agent for each seed. The same seed always gives a bit-identical run.

    Parameters
    ----------
    mdp
        An `MDP`, a `World` or a `Game`, or a list of them of one shape, one for each seed.
    agent
        In a game, a list with one for each player, or one that every player copies. The result is then a `GameResult`.
    seeds
        A count, meaning `range(seeds)`, or a sequence of whole numbers.
    steps, episodes
        How long each agent runs. Given both, `steps` is a cap, and points that it cuts off are NaN.
    until
        `Stable(n)` stops each seed once its policy has not changed for n steps. `steps` or `episodes` is then the cap.
    record
        More curves: "q_error", "policy_value", "regret", "optimal_action", any `Visits(state, action)` and any
        `Measure(name, function)`.
    points
        How many equal windows the curves have: by default 100 of steps, or one for each episode up to 10,000.
    keep_q
        False keeps only curves and totals, in memory that does not grow with the seeds' tables.
    max_states
        Give each agent rows for at most this many states, as it meets them, and none for the rest. `result.states` then
        says whose each row is.
    dtype
        Of the tables, "float64" or "float32". Totals and curves are always float64.
    threads
        By default one for each core, or one in each task of an executor.
    device
        "cpu", or "cuda" for an NVIDIA GPU.
    executor
        Any `concurrent.futures.Executor` to share the seeds out on: a pool, or a Dask client's `get_executor()`.
    progress
        Whether to show a bar. By default one appears on a terminal or in a notebook, if the run is long.

    Examples
    --------
    >>> result = fq.train(fq.envs.frozen_lake(), fq.QLearning(), seeds=4, steps=20)
    >>> result.q.shape
    (4, 16, 4)
    """
    job = Job.checked([agent], seeds, record, dtype, keep_q, until, max_states)
    job = job.extended(mdp, steps, episodes, points)
    ((population, seconds),) = carry_out([job], [None], threads, device, executor, progress)
    return result_of(job, population, seconds)
