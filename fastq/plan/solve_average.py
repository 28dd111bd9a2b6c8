"""The public entry to the solvers of the average reward."""

from fastq.model import MDP
from fastq.plan.criteria import average
from fastq.plan.solution import AverageSolution


def solve_average(mdp: MDP, *, tol: float = 1e-9, threads: int | None = None) -> AverageSolution:
    """The best long-run reward per step, to within `tol`. `gamma` is ignored.

    The end of an episode restarts from `mdp.start`, and takes no step. A state that was only inferred to be terminal
    is no such end: it stays put and pays 0. The result satisfies
    gain + bias(s) = max over a of R(s, a) + Σ T(s, a, s') bias(s').

    `gain` is the policy's own, even where huge biases leave `error_bound` above `tol`. Raises ConvergenceError if
    float64 cannot find that gain, and ValueError if the best gain depends on the state that one starts in.
    """
    return average.solve_average(mdp, tol=tol, threads=threads)
