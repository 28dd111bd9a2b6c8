"""All the players of a job, whose arrays lie in one population. Unless the model is a game, there is one."""

from functools import cached_property

import numpy as np

from fastq.runtime.memory import aligned_zeros, untouched_zeros
from fastq.simulate.records import full_name
from fastq.simulate.run import PlayerProgram
from fastq.simulate.sampler import Fields
from fastq.train.job import Job
from fastq.train.learners import Layout, Learners
from fastq.train.population import counts_behind_curves, history_fields

SPARSELY_USED = 2**20  # bytes for a row with max_states, from which most may never be used


class Players(tuple[Learners, ...]):
    def __new__(cls, job: Job) -> "Players":
        return super().__new__(cls, map(Learners, job.by_player))

    @cached_property
    def layout(self) -> Layout:
        return {full_name(player, name): x for player, own in enumerate(self) for name, x in own.layout.items()}

    @property
    def n_bytes(self) -> int:
        """Of one row's arrays."""
        return sum(own.n_bytes for own in self)

    @property
    def most_entries(self) -> int:
        return max(own.most_entries for own in self)

    def zeroed(self, n_rows: int) -> dict[str, np.ndarray]:
        """The arrays of so many rows."""
        zeros = untouched_zeros if self[0].job.max_states and self.n_bytes >= SPARSELY_USED else aligned_zeros
        return {name: zeros((n_rows, *shape), dtype) for name, (dtype, shape) in self.layout.items()}

    def check(self, is_fresh: bool) -> None:
        for own in self:
            own.check(is_fresh)
        if self[0].job.until and not any(own.learns_policy for own in self):
            raise ValueError("until= needs a policy, and no player learns one")

    def programs(self) -> tuple[PlayerProgram, ...]:
        settings = [(own.rule.settings, own.settings().tobytes() if len(self) > 1 else b"") for own in self]
        return tuple(
            PlayerProgram(
                rule.spec, rule.settings, rule.policy_reads if own.job.until else None, rule.fingerprint, first
            )
            for own, rule, first in zip(self, (own.rule for own in self), map(settings.index, settings), strict=True)
        )

    def state_fields(self, world: Fields) -> Fields:
        counts = [(name, "int64") for name in counts_behind_curves(self[0].job)]
        fields = {
            full_name(player, name): kind
            for player, own in enumerate(self)
            for name, kind in (*own.rule.state, *counts)
        }
        return tuple((fields | dict(world)).items())

    def history_fields(self) -> tuple[str, ...]:
        each = (history_fields(own.job, own.rule.spec.logs) for own in self)
        return tuple(dict.fromkeys(full_name(player, name) for player, names in enumerate(each) for name in names))
