"""One Bellman sweep, for loops that users write themselves."""

import numpy as np
from numpy.typing import ArrayLike

from fastq.model import MDP
from fastq.model.world import World
from fastq.plan.bounds import rounding
from fastq.plan.criteria.horizon import avoiding
from fastq.plan.given_values import checked_values, for_problem
from fastq.plan.methods.run import Run
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.problem import Forms, forms_of, require_model, with_terminal_values
from fastq.plan.solve import run_class
from fastq.plan.worlds import entries as worlds
from fastq.plan.worlds.storing import Storing
from fastq.runtime.threads import thread_count


def bellman(mdp: MDP | World, v: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> np.ndarray:
    """One sweep: max over a of R(s, a) + γ Σ T(s, a, s') v(s'), where v may be −inf.

    A terminal state counts as its terminal value, which is 0 by default, before and after.

    Parameters
    ----------
    mdp, v
        An `MDP` or a `World`, and values [S].
    threads, device
        As for `solve`.

    Examples
    --------
    >>> fq.bellman(fq.envs.farm(), [0, 0])
    array([100.,  10.])
    """
    threads = thread_count(threads)
    if isinstance(mdp, World):
        storing = Storing(mdp, threads, None)
        if run_class(device) is Run:
            return worlds.bellman(storing, checked_values("v", v, storing))
        mdp = storing.model()
    if require_model(mdp).lists_pairs and device == "cpu":
        pairs = PairProblem.of(mdp, threads)
        swept = pairs.sweep(for_problem(checked_values("v", v, mdp), pairs))
        pairs.rounding(swept.size / 4)  # refuses an overflow
        return with_terminal_values(swept.after, mdp)
    forms = forms_of(mdp)
    problem, v, stuck = avoiding(forms.stored, for_problem(checked_values("v", v, mdp), forms.stored), threads)
    step = run_class(device)(Forms(problem), "value_iteration", 1, threads).one_sweep(v)
    rounding(problem, step.size / 4)  # refuses an overflow
    step.after[stuck] = -np.inf
    return with_terminal_values(step.after, mdp)
