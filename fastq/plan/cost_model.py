"""What each way of solving costs, in nanoseconds on one core of a recent processor.

Every choice between two methods compares these estimates, so this is the place to tune for another machine or a new
method. Only their ratios matter, and a wrong one costs time and never accuracy. They ignore the number of threads,
since results must not depend on it.
"""

import math

from fastq.plan.problem import Problem
from fastq.runtime.memory import memory_limit

CALL = 3000  # the Python around a kernel
SWEPT = 0.8  # an outcome or a row in a sweep of a sparse model
STEPPED = 0.3  # the same in a step of evaluating one policy, whose rows lie together
DENSE = 0.1  # an entry of a dense matrix, in either
SEARCHED = 2.5  # an outcome in a search of the graph
PRODUCT = 0.1  # a product and a sum in a dense block of our own elimination
LAPACK = 0.05  # and in LAPACK's

# How many times a model is evaluated exactly before its policy is the best.
EVALUATIONS = 5


def sweep(problem: Problem) -> float:
    """Backing up every state once."""
    return CALL + problem.work * (DENSE if problem.is_dense else SWEPT)


def step(problem: Problem) -> float:
    """One step of a policy's series."""
    return CALL / 3 + problem.work / problem.n_actions * (DENSE if problem.is_dense else STEPPED)


def search(problem: Problem) -> float:
    """Finding the components of the graph, or listing each state's predecessors."""
    return 10 * CALL + 10 * problem.n_states + SEARCHED * problem.work


def changing_method(problem: Problem) -> float:
    """What it typically takes to finish by some other method than plain steps. While they cost less, they go on."""
    return 50 * step(problem) + 500 * CALL if problem.is_dense else 200 * step(problem)


def narrow_elimination(problem: Problem) -> float:
    """Copying out a policy's chain and eliminating it, if it is narrow."""
    return 20 * CALL + 40 * problem.n_states + 2 * SEARCHED * problem.work / problem.n_actions


def dissection(problem: Problem) -> float:
    """Finding the order for `frontal_elimination`."""
    return 50 * CALL + 12 * problem.n_states * math.log2(1 + problem.n_states) + 2 * SEARCHED * problem.work


def frontal_elimination(n_states: int, products: float) -> float:
    return 20 * CALL + 200 * n_states + PRODUCT * products


def planar_products(n_states: int) -> float:
    """A guess at those products before the order is known. It is what a square grid takes."""
    return 15 * n_states**1.5


def dense_elimination(n_states: int) -> float:
    if 24 * n_states**2 > memory_limit() / 2:
        return math.inf
    return 10 * CALL + 2 * n_states**2 + LAPACK * n_states**3 / 3
