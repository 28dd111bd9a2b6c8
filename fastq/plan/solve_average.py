"""The public entry to the solvers of the average reward."""

from functools import partial

from fastq.model import MDP
from fastq.model.world import World
from fastq.plan.criteria import average
from fastq.plan.pairs import average as pair_average
from fastq.plan.problem import require_model
from fastq.plan.solution import AverageSolution
from fastq.plan.worlds import entries as worlds
from fastq.plan.worlds.storing import Storing
from fastq.runtime.checks import real_number
from fastq.runtime.threads import thread_count


def solve_average(mdp: MDP | World, *, tol: float = 1e-9, threads: int | None = None) -> AverageSolution:
    """The best long-run reward per step, to within `tol`. `gamma` is ignored.

    The end of an episode restarts from `mdp.start`, and takes no step. A state that was only inferred to be terminal
    is no such end: it stays put and pays 0. The result satisfies
    gain + bias(s) = max over a of R(s, a) + Σ T(s, a, s') bias(s').

    `gain` is the policy's own, even where huge biases leave `error_bound` above `tol`. Raises ConvergenceError if
    float64 cannot find that gain, and ValueError if the best gain depends on the state that one starts in.

    `threads` is by default one for each core.

    >>> round(fq.solve_average(fq.envs.farm()).gain, 6)
    50.0
    """
    if isinstance(mdp, World):
        if_stored = partial(solve_average, tol=real_number("tol", tol, 0), threads=threads)
        return worlds.solve_average(Storing(mdp, thread_count(threads), None), tol, if_stored)
    if require_model(mdp).lists_pairs:
        return pair_average.solve_average(mdp, real_number("tol", tol, 0), thread_count(threads))
    return average.solve_average(mdp, tol=tol, threads=threads)
