"""Carrying out the last segment of a job: the checks, the kernel's program, and batches of agents on threads."""

import math
import threading
from collections.abc import Callable

import numpy as np

from fastq.agents.base import Agent, defines
from fastq.compiler.arrays import record_dtype
from fastq.compiler.kernels import Device, Options, new_alarm
from fastq.compiler.origins import is_users
from fastq.compiler.streams import WORDS, seed_streams
from fastq.model.outlines import outline_of
from fastq.model.settings import leaves
from fastq.runtime.memory import TooLargeError, aligned_zeros, memory_limit, require_memory
from fastq.runtime.threads import interruptibly, run_all
from fastq.simulate.packing import pack
from fastq.simulate.recorder import Trajectory
from fastq.simulate.run import Program, Source
from fastq.simulate.sampled_mdp import needless_words
from fastq.simulate.sampler import safe_reward
from fastq.simulate.views import MAX_ENTRIES
from fastq.train.batch import Batch
from fastq.train.episode_storage import FIRST_ROOM, STEP_BYTES
from fastq.train.job import RECORD_BYTES, Job
from fastq.train.measures import ExactAnswers
from fastq.train.players import Players
from fastq.train.population import Population, stacked
from fastq.train.recordable import ALWAYS_RECORDED, ON_REQUEST
from fastq.train.shared import Shared
from fastq.train.widths import lanes_for

SCRATCH_BYTES = 2**31  # for the tables of all threads together, where they are not kept
BATCH_BYTES = 2**25
CACHED_BYTES = 2**19  # of tables that stay in a core's own cache
GPU_SHARE = 0.9  # of its free memory that a batch may take
HOST_SHARE = 0.25  # of the host's memory, for the tables of a GPU's batch where they are not kept
EPISODE_BYTES = 4 * FIRST_ROOM * STEP_BYTES  # set aside on a GPU for a stored episode, which may grow
SMALL_JOB = 100_000  # steps, below which waking a thread costs more than it gains
EDITED = "this run's memory is not what its agent keeps; has the class of the agent or the world been edited since?"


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
        self.packed = packed = pack(self.segment.models, job.dtype)
        if self.segment.steps is None and not packed.can_end:
            raise ValueError("this model's episodes never end; give steps=, or give the model a time_limit")
        largest = packed.largest_reward
        if largest > float(np.finfo(job.dtype).max) ** 0.75:  # values may be 1 / (1 - γ) times that
            raise ValueError(f"rewards as large as {largest:.3g} would overflow {job.dtype}; scale them down")

        self.players = players = Players(job)
        players.check(is_fresh=before is None)
        for own in players:
            if taken := set(own.rule.spec.logs) & {*ALWAYS_RECORDED, *ON_REQUEST, *job.measured}:
                raise ValueError(f"the rule logs {min(taken)!r}, which is the name of another curve; choose a new one")
        self.can_loop = packed.can_loop or any(own.rule.can_loop for own in players)
        self.program = Program(
            players.programs(), packed.variant, players.state_fields(packed.state), _may_diverge(job)
        )
        self.fields = players.history_fields()
        self.before = before and self._fitted(before)
        self.starts_alike = device.name != "cpu" and before is None and _seeds_start_alike(job)
        self.is_measured = bool(job.measures or {"q_error", "policy_value"} & set(job.record))
        self.host_has_tables = job.keep_q or self.is_measured or not self.starts_alike
        self.width, self.batches = self._plan_batches()
        self.answers = ExactAnswers(job, threads)

    def _fitted(self, before: Population) -> Population:
        """With its records as the kernel lays them out, if its memory is of the kind that the agent keeps."""
        dtype = record_dtype(dict(self.program.state))
        for own in self.players:
            if not own.fits(before.of_player(own.job.player).memory):
                raise ValueError(EDITED)
        state = np.zeros(len(before.state), dtype)
        for name in dtype.names or ():
            if self.segment.new_world and name.startswith("world "):  # whose state may be of another kind
                continue
            if name not in (before.state.dtype.names or ()):
                raise ValueError(EDITED)
            state[name] = before.state[name]
        if {name for name in self.fields if "log " in name} - set(before.history.dtype.names or ()):
            raise ValueError(EDITED)
        return before._replace(state=state)

    def _plan_batches(self) -> tuple[int, list[slice]]:
        """The number of lanes, and the rows of each batch. Neither changes any agent's run."""
        job = self.job
        segment = self.segment
        n_rows = self.job.n_rows
        table_bytes = self.players.n_bytes
        curve_bytes = 8 * job.n_points * len(self.fields) + RECORD_BYTES
        is_small = segment.steps and segment.steps * n_rows < SMALL_JOB and not self.can_loop
        threads = 1 if is_small else self.threads
        if self.device.name == "cpu":
            width, size = self._cpu_batch(threads)
        else:
            width = 1
            size = self._gpu_batch(curve_bytes)

        n_held = n_rows if job.keep_q else min(n_rows, size * threads)
        held = (n_held if self.host_has_tables else 1 + n_held // len(job.seeds)) * table_bytes
        curves = n_rows * curve_bytes
        advice = (
            "use keep_q=False, dtype='float32' or fewer seeds" if held > curves else "ask for fewer points= or seeds="
        )
        require_memory(held + curves, f"training {n_rows:,} agents", advice)
        return width, [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]

    def _cpu_batch(self, threads: int) -> tuple[int, int]:
        """Its lanes and its rows."""
        job = self.job
        table_bytes = self.players.n_bytes
        share = min(MAX_ENTRIES // self.players.most_entries, math.ceil(job.n_rows / threads))
        if not job.keep_q:
            share = min(share, max(1, SCRATCH_BYTES // threads // table_bytes))
        width = lanes_for(share, self.players, self.packed.can_loop)
        # A few batches for each thread even out the load. Larger ones keep the lanes full as runs end unevenly.
        n_batches = 1 if job.until else 2 if self.segment.episodes else 4
        even = math.ceil(job.n_rows / threads / n_batches / width) * width
        if self.is_measured:  # each batch pays Python for each point
            even = max(even, min(share, CACHED_BYTES // table_bytes) // width * width)
        most = share if job.until else max(1, BATCH_BYTES // table_bytes // width) * width
        return width, min(share, even, most)

    def _gpu_batch(self, curve_bytes: int) -> int:
        """As many rows as fit, in batches of about one size. Each row has a thread."""
        job = self.job
        table_bytes = self.players.n_bytes
        row_bytes = table_bytes + curve_bytes
        for own in self.players:
            row_bytes += own.rule.spec.memory.is_ranked * 4 * own.sizes[0] * job.dtype.itemsize
            row_bytes += defines(own.agent, "end_episode") * EPISODE_BYTES
        room = GPU_SHARE * self.device.free_bytes()
        if self.starts_alike:  # each agent's first tables lie there too, and a batch may span one more agent
            most = (room - 2 * table_bytes) / (row_bytes + table_bytes / len(job.seeds))
            self.starts_alike = most >= 2
            self.host_has_tables |= not self.starts_alike
        if not self.starts_alike:
            most = room / row_bytes
        if most < 1:
            raise TooLargeError(f"one agent's {row_bytes / 2**30:,.1f} GiB do not fit on the GPU; use device='cpu'")
        if not job.keep_q:
            host_bytes = table_bytes if self.host_has_tables else table_bytes / len(job.seeds)
            most = min(most, max(1, HOST_SHARE * memory_limit() / host_bytes))
        return math.ceil(job.n_rows / math.ceil(job.n_rows / int(min(most, job.n_rows))))

    def run(self, advance: Callable[[float], object] = lambda work: None) -> Population:
        """`advance` hears of the steps, or episodes, as they are done."""
        job = self.job
        device = self.device
        shared = Shared(
            job=job,
            players=self.players,
            source=Source(job.line_ups[0], self.packed, self.program),
            options=Options(self.width, job.dtype.name, any(own.rule.copies_rows for own in self.players)),
            can_loop=self.can_loop,
            fields=self.fields,
            answers=self.answers,
            before=self.before,
            device=device,
            world=device.put(self.packed.arrays),
            trajectory=self.trajectory,
            alarm=device.put(new_alarm()),
            advance=advance,
            starts_alike=self.starts_alike,
        )
        after = Population(
            np.zeros(job.n_rows, record_dtype(dict(self.program.state))),
            np.empty((job.n_rows, WORDS * len(self.players)), np.uint32),
            aligned_zeros((job.n_rows, job.n_points), [(name, float) for name in self.fields]),
            self.players.zeroed(job.n_rows) if job.keep_q else {},
        )
        this_thread = threading.local()
        episodes: dict[int, dict[str, np.ndarray]] = {}

        def scratch(n_rows: int) -> dict[str, np.ndarray]:
            """A thread's batches share their tables, as clearing memory costs less than getting it anew."""
            if not self.host_has_tables:
                return {}
            if not hasattr(this_thread, "memory"):
                this_thread.memory = self.players.zeroed(self.batches[0].stop)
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
                episodes[rows.start] = batch.episodes.unfinished() if job.keep_q else {}
            except BaseException:
                shared.stop()
                raise

        try:  # Python hears Ctrl-C only between kernels, so one that may never return is left to other threads
            interruptibly(
                lambda: run_all(train_batch, self.batches, self.threads), self.can_loop and device.name == "cpu"
            )
        except BaseException:
            shared.stop()
            raise
        after.memory.update({name: stacked([episodes[x.start][name] for x in self.batches]) for name in episodes[0]})
        if len(self.segment.mdps) > 1:
            self._return_needless_draws(after.streams)
        return after

    def _return_needless_draws(self, streams: np.ndarray) -> None:
        """A kernel draws for all its agents what any one's model needs, which must not change their later draws."""
        shape = len(self.job.line_ups), len(self.job.seeds), WORDS
        first = self.before.streams.reshape(shape) if self.before else seed_streams(self.job.seeds)
        np.copyto(streams.reshape(shape), first, where=needless_words(self.segment.mdps))


def _seeds_start_alike(job: Job) -> bool:
    """Whether each agent has several seeds, and they start with the same tables."""
    has_one_q0 = all(np.ndim(agent.q0) < 3 for line_up in job.line_ups for agent in line_up)
    return len(job.seeds) > 1 and len(job.segments[-1].models) == 1 and has_one_q0


def _may_diverge(job: Job) -> bool:
    """Whether the kernel must look at each value that the agents write.

    A rule that cannot overflow adds only rewards to the largest value in each update. From numbers below the square
    root of the largest float, no run is long enough for that to overflow. A world may pay no more.
    """
    safe = safe_reward(job.dtype)
    for models in (segment.models for segment in job.segments if segment.new_world):
        if not outline_of(models[0]).is_world and pack(models, job.dtype).largest_reward > safe:
            return True
    for agent in (agent for line_up in job.line_ups for agent in line_up):
        if _can_overflow(agent):
            return True
        if float(np.max(np.abs(agent.q0), initial=0, where=np.isfinite(agent.q0))) > safe:
            return True
    return False


def _can_overflow(agent: Agent) -> bool:
    """What a class says is not inherited, and does not cover a schedule or an exploration strategy of a user's."""
    parts = [leaf.value for leaf in leaves(agent) if leaf.kind == "part" and leaf.value is not agent]
    return "can_overflow" not in vars(type(agent)) or agent.can_overflow or any(is_users(type(x)) for x in parts)
