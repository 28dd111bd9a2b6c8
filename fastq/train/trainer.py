"""Carrying out the last segment of a job: the checks, the kernel's program, and batches of agents on threads."""

import math
import threading
from collections.abc import Callable

import numpy as np

from fastq.agents import DoubleQ, DynaQ, ExpectedSarsa, ModelBased, QLearning, Sarsa
from fastq.compiler.arrays import record_dtype
from fastq.compiler.kernels import Device, new_alarm
from fastq.compiler.streams import WORDS, seed_streams
from fastq.runtime.memory import TooLargeError, aligned_zeros, require_memory
from fastq.runtime.threads import interruptibly, run_all
from fastq.simulate.learner import EPISODE_ARRAYS
from fastq.simulate.loop import Program
from fastq.simulate.recorder import Trajectory
from fastq.simulate.rule import Rule, is_built_in
from fastq.simulate.sampled_mdp import needless_words, pack_worlds, packed_apart
from fastq.simulate.views import MAX_ENTRIES
from fastq.train.batch import Batch, Shared
from fastq.train.job import ALWAYS_RECORDED, ON_REQUEST, RECORD_BYTES, Job
from fastq.train.learners import Learners
from fastq.train.measures import ExactAnswers
from fastq.train.population import Population, counts_behind_curves, history_fields, stacked

AVERAGING = QLearning, Sarsa, ExpectedSarsa, DoubleQ, DynaQ, ModelBased
SCRATCH_BYTES = 2**31  # for the tables of all threads together, where they are not kept
BATCH_BYTES = 2**25
CACHED_BYTES = 2**19  # of tables that stay in a core's own cache
SMALL_JOB = 100_000  # steps, below which waking a thread costs more than it gains
BEYOND_CACHE = 2**21  # bytes of an agent's tables from which more lanes pay, by waiting for more misses at once
CROWDED_BYTES, LONG_RULE = 2**17, 500  # from which the lanes of a rule push each other's rows out of the cache


class Trainer:
    """Checks that the job's last segment can be done, and then `run` does it. `before` is where the others ended."""

    def __init__(
        self, job: Job, before: Population | None, device: Device, threads: int, trajectory: Trajectory | None = None
    ) -> None:
        self.job = job
        self.device = device
        self.threads = threads if device.name == "cpu" else 1
        self.trajectory = trajectory
        self.segment = job.segments[-1]
        self.packed = pack_worlds(self.segment.models)
        if self.segment.steps is None and not self.packed.can_end:
            raise ValueError("this model's episodes never end; give steps=, or use mdp.replace(time_limit=...)")
        if self.packed.largest_reward > float(np.finfo(job.dtype).max) ** 0.75:  # values may be 1 / (1 - γ) times that
            raise ValueError(
                f"rewards as large as {self.packed.largest_reward:.3g} would overflow {job.dtype}; scale them down"
            )

        self.learners = Learners(job)
        self.learners.check(is_fresh=before is None)
        self.rule = rule = self.learners.rule
        if taken := set(rule.spec.logs) & {*ALWAYS_RECORDED, *ON_REQUEST, *job.measured}:
            raise ValueError(f"the rule logs {min(taken)!r}, which is the name of another curve; choose a new one")
        state = *rule.state, *((name, "int64") for name in counts_behind_curves(job))
        self.program = Program(
            rule.spec, state, rule.settings, _may_diverge(job), rule.policy_reads if job.until else None
        )
        self.fields = tuple(history_fields(job, rule.spec.logs))
        self.before = before and self._fitted(before)
        self.width, self.batches = self._plan_batches()
        self.answers = ExactAnswers(job, threads)

    def _fitted(self, before: Population) -> Population:
        """With its records as the kernel lays them out, if its memory is of the kind that the agent keeps."""
        dtype = record_dtype(dict(self.program.state))
        kept = {name: x for name, x in before.memory.items() if name not in EPISODE_ARRAYS}
        growing = {f"table {x.name}" for x in self.rule.spec.memory if {"T", "H"} & set("".join(map(str, x.shape)))}

        def fits(name: str, array: np.ndarray) -> bool:
            kind, shape = self.learners.layout[name]
            is_within = name in growing and array.ndim == 1 + len(shape) and all(np.less_equal(array.shape[1:], shape))
            return array.dtype == kind and (array.shape[1:] == shape or is_within)

        is_fit = kept.keys() == self.learners.layout.keys() and all(fits(*item) for item in kept.items())
        logs = {name for name in self.fields if name.startswith("log ")}
        if not (
            is_fit
            and set(dtype.names or ()) <= set(before.state.dtype.names or ())
            and logs <= set(before.history.dtype.names or ())
        ):
            raise ValueError("this run's memory is not what its agent keeps; has the agent's class been edited since?")
        return before._replace(state=before.state[list(dtype.names or ())].astype(dtype))

    def _plan_batches(self) -> tuple[int, list[slice]]:
        """The number of lanes, and the rows of each batch. Neither changes any agent's run."""
        job, segment, n_rows = self.job, self.segment, self.job.n_rows
        table_bytes = self.learners.n_bytes
        curve_bytes = 8 * job.n_points * len(self.fields) + RECORD_BYTES
        is_small = segment.steps and segment.steps * n_rows < SMALL_JOB and not self.rule.can_loop
        threads = 1 if is_small else self.threads
        share = min(MAX_ENTRIES // self.learners.most_entries, math.ceil(n_rows / threads))
        if not job.keep_q and self.device.name == "cpu":
            share = min(share, max(1, SCRATCH_BYTES // threads // table_bytes))

        if self.device.name == "cpu":
            width = lanes_for(share, table_bytes, self.rule)
            # A few batches for each thread even out the load. Larger ones keep the lanes full as runs end unevenly.
            even = math.ceil(n_rows / threads / (2 if segment.episodes or job.until else 4) / width) * width
            if job.measures or {"q_error", "policy_value"} & set(job.record):  # each batch pays Python for each point
                even = max(even, min(share, CACHED_BYTES // table_bytes) // width * width)
            size = min(share, even, max(1, BATCH_BYTES // table_bytes // width) * width)
        else:
            width, size = 1, int(min(share, self.device.free_bytes() / 2 / (table_bytes + curve_bytes)))
            if not size:
                raise TooLargeError(
                    f"one agent's {table_bytes / 2**30:,.1f} GiB do not fit on the GPU; use device='cpu'"
                )

        held = (n_rows if job.keep_q else min(n_rows, size * threads)) * table_bytes
        curves = n_rows * curve_bytes
        advice = (
            "use keep_q=False, dtype='float32' or fewer seeds" if held > curves else "ask for fewer points= or seeds="
        )
        require_memory(held + curves, f"training {n_rows:,} agents", advice)
        return width, [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]

    def run(self, advance: Callable[[float], object] = lambda work: None) -> Population:
        """`advance` hears of the steps, or episodes, as they are done."""
        job, device = self.job, self.device
        shared = Shared(
            learners=self.learners,
            program=self.program,
            width=self.width,
            fields=self.fields,
            answers=self.answers,
            before=self.before,
            device=device,
            world=device.put(self.packed.arrays),
            trajectory=self.trajectory,
            alarm=device.put(new_alarm()),
            advance=advance,
        )
        after = Population(
            np.zeros(job.n_rows, record_dtype(dict(self.program.state))),
            np.empty((job.n_rows, WORDS), np.uint32),
            aligned_zeros((job.n_rows, job.n_points), [(name, float) for name in self.fields]),
            self._zeroed(job.n_rows) if job.keep_q else {},
        )
        this_thread = threading.local()
        episodes: dict[int, dict[str, np.ndarray]] = {}

        def scratch(n_rows: int) -> dict[str, np.ndarray]:
            """A thread's batches share their tables, as clearing memory costs less than getting it anew."""
            if not hasattr(this_thread, "memory"):
                this_thread.memory = self._zeroed(self.batches[0].stop)
            else:
                for array in this_thread.memory.values():
                    array[:n_rows] = 0
            return {name: array[:n_rows] for name, array in this_thread.memory.items()}

        def train_batch(rows: slice) -> None:
            try:
                agents = after.rows(rows)
                batch = Batch(
                    shared, rows, agents if job.keep_q else agents._replace(memory=scratch(len(agents.state)))
                )
                batch.train()
                episodes[rows.start] = batch.unfinished_episodes() if job.keep_q else {}
            except BaseException:
                shared.stop()
                raise

        try:  # Python hears Ctrl-C only between kernels, so one that may never return is left to other threads
            interruptibly(
                lambda: run_all(train_batch, self.batches, self.threads), self.rule.can_loop and device.name == "cpu"
            )
        except BaseException:
            shared.stop()
            raise
        after.memory.update({name: stacked([episodes[x.start][name] for x in self.batches]) for name in episodes[0]})
        if len(self.segment.models) > 1:
            self._return_needless_draws(after.streams)
        return after

    def _return_needless_draws(self, streams: np.ndarray) -> None:
        """A kernel draws for all its agents what any one's model needs, which must not change their later draws."""
        shape = len(self.job.agents), len(self.job.seeds), WORDS
        first = self.before.streams.reshape(shape) if self.before else seed_streams(self.job.seeds)
        np.copyto(streams.reshape(shape), first, where=needless_words(self.segment.models))

    def _zeroed(self, n_rows: int) -> dict[str, np.ndarray]:
        return {name: aligned_zeros((n_rows, *shape), dtype) for name, (dtype, shape) in self.learners.layout.items()}


def lanes_for(share: int, table_bytes: int, rule: Rule) -> int:
    """The fewest lanes that hold a thread's share of agents. Idle ones cost little, as a step mostly waits."""
    if share <= 2:
        return 1
    most = 64 if table_bytes >= BEYOND_CACHE and share >= 64 else 32
    if table_bytes < BEYOND_CACHE:  # in these two cases 32 lanes were measured to take up to twice as long as 16
        is_crowded = table_bytes >= CROWDED_BYTES and rule.cost >= LONG_RULE
        most = 16 if is_crowded or (rule.spec.chooses_ahead and rule.spec.counts_visits) else most
    return min(1 << (share - 1).bit_length(), most)


def _may_diverge(job: Job) -> bool:
    """Whether the kernel must look at each value that the agents write.

    Without traces or a bonus, these rules add at most one reward to the largest value in each update. From numbers
    below the square root of the largest float, no run is long enough for that to overflow.
    """
    safe = float(np.finfo(job.dtype).max) ** 0.5
    if any(x.largest_reward > safe for each in job.segments if each.new_world for x in packed_apart(each.models)):
        return True
    for agent in job.agents:
        is_averaging = type(agent) in AVERAGING and is_built_in(agent)
        if not is_averaging or getattr(agent, "trace", False) or getattr(agent, "bonus", False):
            return True
        if float(np.max(np.abs(agent.q0), initial=0, where=np.isfinite(agent.q0))) > safe:
            return True
    return False
