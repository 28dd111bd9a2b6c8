"""Discounted solving on a GPU: the processor's backups, a thread or a block to a row, and the processor's proof."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from fastq.compiler.cuda import MOST_BLOCKS, THREADS_PER_BLOCK, cuda, grid, launch, the_gpu
from fastq.plan.methods.run import Method, Run
from fastq.plan.problem import Problem
from fastq.plan.sweeps import Sweep, action_value, backup, dense_dot, widened
from fastq.runtime.memory import TooLargeError

Array = np.ndarray  # on the device
EVALUATION_STEPS = 20  # between sweeps of modified policy iteration
LEAST_SHARE = 8  # entries of a dense row that are worth a thread


class GpuRun(Run):
    """A solve whose model and values stay on the device. Three numbers come back from each sweep."""

    @cached_property
    def on_device(self) -> "GpuSweeper":
        return GpuSweeper(self.problem)

    def sweep(self, v: np.ndarray | None) -> Sweep:
        self.iterations += 1
        return self.on_device(the_gpu().put(np.zeros(self.problem.n_states)) if v is None else v)

    def sweeps(self, method: Method, v0: np.ndarray | None) -> Iterator[Sweep]:
        self.method = "modified_policy_iteration" if self.method == "auto" else self.method
        steps = 0 if self.method == "value_iteration" else EVALUATION_STEPS
        return self.alternate(None if v0 is None else the_gpu().put(v0), partial(self.on_device.follow, steps))

    def one_sweep(self, v: np.ndarray) -> Sweep:
        return self.fetched(self.sweep(the_gpu().put(v)))

    def fetched(self, sweep: Sweep) -> Sweep:
        return Sweep(*(array.copy_to_host() for array in sweep[:3]), *sweep[3:])  # type: ignore[call-arg, attr-defined]


class GpuSweeper:
    """Sweeps of one problem. Their values take turns in two buffers, so each lasts until the next but one."""

    def __init__(self, problem: Problem) -> None:
        gpu = the_gpu()
        self.n_states = problem.n_states
        self.is_dense = problem.is_dense
        n_bytes = sum(getattr(field, "nbytes", 0) for field in problem) + 8 * len(problem.rewards) + 32 * self.n_states
        if n_bytes > gpu.free_bytes():
            raise TooLargeError(f"this model's {n_bytes / 2**30:,.1f} GiB do not fit on the GPU; use device='cpu'")
        successors = np.zeros(1, np.uint32) if self.is_dense else problem.successors
        self.problem = Problem(*map(gpu.put, problem._replace(successors=successors, stride=(0,))))
        self.q = cuda.device_array(len(problem.rewards))
        self.policy = cuda.device_array(self.n_states, np.int64)
        self.buffers = cuda.device_array(self.n_states), cuda.device_array(self.n_states)

    def __call__(self, v: Array) -> Sweep:
        after = self._other_than(v)
        extremes = the_gpu().put(np.array([np.inf, -np.inf, 0.0]))
        self._row_values(False, self.policy, v, self.q)
        launch(back_up_states, *grid(self.n_states), self.problem, self.q, v, after, self.policy, extremes)
        return Sweep(v, after, self.policy, *extremes.copy_to_host().tolist())

    def follow(self, steps: int, sweep: Sweep) -> Array:
        """Some steps of evaluating the sweep's policy."""
        v = sweep.after
        for _ in range(steps):
            self._row_values(True, sweep.policy, v, self._other_than(v))
            v = self._other_than(v)
        return v

    def _other_than(self, v: Array) -> Array:
        return self.buffers[v is self.buffers[0]]

    def _row_values(self, follows: bool, policy: Array, v: Array, out: Array) -> None:
        arguments = self.problem, follows, policy, v, out
        if self.is_dense:
            launch(dense_row_values, *dense_grid(len(out), self.n_states), *arguments)
        else:
            launch(sparse_row_values, *grid(len(out)), *arguments)


def dense_grid(n_rows: int, n_states: int) -> tuple[int, int]:
    """A block for each row. Its threads are a power of two, and each has `LEAST_SHARE` entries or more."""
    threads = 1 << max(0, (n_states // LEAST_SHARE).bit_length() - 1)
    return min(MOST_BLOCKS, n_rows), min(THREADS_PER_BLOCK, threads)


@cuda.jit(device=True)
def _listed(p: Problem, rewards: Array, gamma: float) -> Problem:
    """The problem with these rewards and discount, and no stride: a kernel cannot be passed None."""
    rows = (p.offsets, p.successors, p.probabilities, rewards)
    rest = (p.n_actions, gamma, p.width, p.can_end, None)
    return Problem(*(rows + (p.allowed, p.terminal) + rest))  # noqa: RUF005


@cuda.jit(device=True)
def _row_of(problem: Problem, follows: bool, policy: Array, item: int) -> tuple[int, bool]:
    """An item is a row, or a state if a policy is followed. Gives the row, and whether it can be taken."""
    row = item * problem.n_actions + policy[item] if follows else item
    return row, problem.allowed[row] and not problem.terminal[row // problem.n_actions]


@cuda.jit
def sparse_row_values(problem: Problem, follows: bool, policy: Array, v: Array, out: Array) -> None:
    for item in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        row, is_live = _row_of(problem, follows, policy, item)
        out[item] = action_value(_listed(problem, problem.rewards, problem.gamma), row, v) if is_live else 0.0


@cuda.jit
def dense_row_values(problem: Problem, follows: bool, policy: Array, v: Array, out: Array) -> None:
    """A block shares out each row so that neighbouring threads read neighbouring numbers, and then adds up."""
    sums = cuda.shared.array(THREADS_PER_BLOCK, np.float64)
    me = cuda.threadIdx.x
    n_threads = cuda.blockDim.x
    for item in range(cuda.blockIdx.x, len(out), cuda.gridDim.x):
        row, is_live = _row_of(problem, follows, policy, item)
        mine = problem.probabilities[problem.offsets[row] + me :: n_threads]
        sums[me] = dense_dot(mine, 0, v[me::n_threads]) if is_live else 0.0
        half = n_threads // 2
        while half:
            cuda.syncthreads()
            if me < half:
                sums[me] += sums[me + half]
            half //= 2
        if me == 0:
            out[item] = problem.rewards[row] + problem.gamma * sums[0] if is_live else 0.0
        if n_threads > 1:
            cuda.syncthreads()


@cuda.jit
def back_up_states(problem: Problem, q: Array, v: Array, after: Array, policy: Array, extremes: Array) -> None:
    """With Q for rewards and no future, a backup only picks each state's best."""
    mine = np.inf, -np.inf, 0.0
    for state in range(cuda.grid(1), len(v), cuda.gridsize(1)):
        value, policy[state], _ = backup(_listed(problem, q, 0.0), state, v)
        after[state] = value
        mine = widened(mine, value, v[state])
    cuda.atomic.min(extremes, 0, mine[0])
    cuda.atomic.max(extremes, 1, mine[1])
    cuda.atomic.max(extremes, 2, mine[2])
