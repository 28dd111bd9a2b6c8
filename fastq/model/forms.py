"""A model in the form that it was not built in: a list of pairs as arrays [S, A], and the reverse. Each is kept."""

from functools import cached_property

import numpy as np

from fastq.io.numbers import is_sparse
from fastq.model import arrays, expansion
from fastq.model.building import Model
from fastq.model.pairs import Pairs, all_pairs
from fastq.model.shared_rows import Products, one_block
from fastq.model.storage import Dense, Sparse, tensor
from fastq.runtime.memory import read_only, require_memory


class CacheKey:
    """Stands for a model in caches, and also for those that differ from it only in gamma."""


class ModelForms(Model):
    """A property here runs only if the model was built without that attribute."""

    @property
    def lists_pairs(self) -> bool:
        """Whether the model is held as `pairs`, so that its `storage`, `rewards` and `allowed` are costly to make."""
        return self._listed is not None

    @property
    def storage_size(self) -> int:
        """The number of outcomes in `storage`, without making it."""
        return self.pairs.count_outcomes() if self.lists_pairs else self.storage.probabilities.size

    @cached_property
    def cache_key(self) -> CacheKey:
        return CacheKey()

    @cached_property
    def rewards(self) -> np.ndarray:  # type: ignore[override]
        rewards = self.pairs.spread(self.pairs.rewards, 0, "the rewards")
        return read_only(rewards)

    @cached_property
    def allowed(self) -> np.ndarray:  # type: ignore[override]
        allowed = self.pairs.spread(np.ones(len(self.pairs.rewards), bool), False, "a table of actions")
        allowed[self.pairs.counts == 0] = True
        return read_only(allowed)

    @cached_property
    def reward_std(self) -> np.ndarray | None:  # type: ignore[override]
        std = self._given.get("reward_std")
        if not is_sparse(std):
            return std
        require_memory(8 * self.n_states * self.n_actions, "reward_std as an array", "make the model smaller")
        return read_only(std.toarray())

    @cached_property
    def storage(self) -> Dense | Sparse:  # type: ignore[override]
        storage = expansion.rectangular(self.pairs, self.pairs.all_of(self.pairs.actions), self.n_actions).storage
        return _frozen(storage)  # type: ignore[arg-type]

    @cached_property
    def transitions(self) -> np.ndarray:
        """The dense tensor T[s, a, s']. For a sparse model it is made on first use, if it fits in memory."""
        return read_only(tensor(self.storage, self.terminal, self.n_actions))

    def sparse_storage(self) -> Sparse:
        """The dynamics as rows of outcomes, however they are held."""
        if isinstance(self.storage, Sparse):
            return self.storage
        return _frozen(arrays.sparse_from_tensor(*self.storage, self.storage.probabilities > 0))

    @cached_property
    def pairs(self) -> Pairs:  # type: ignore[override]
        return self._as_pairs()

    def _as_pairs(self) -> Pairs:
        """`pairs`, without keeping what has to be made."""
        if "pairs" in vars(self):
            return self.pairs
        storage = self.storage
        if isinstance(storage, Dense) and storage.rewards is None:
            pairs = all_pairs(self.rewards, one_block(storage.probabilities.reshape(-1, self.n_states)))
        else:
            pairs = all_pairs(self.rewards, self.sparse_storage())
        return pairs if self.allowed.all() else pairs.subset(self.allowed.ravel())

    @cached_property
    def products(self) -> Products:
        return Products(self.pairs.rows, self.n_states)

    @cached_property
    def paying_pairs(self) -> Pairs:
        """`pairs`, with γ times the value of the terminal states that each may enter added to its mean reward."""
        pairs = self.pairs
        if self.terminal_values is None:
            return pairs
        rows = pairs.rows._replace(terminated=None) if isinstance(pairs.rows, Sparse) else pairs.rows
        extra = self.gamma * Products(rows, self.n_states).expected(self.terminal_values)
        is_live = ~self.terminal.repeat(pairs.counts)
        return pairs._replace(rewards=pairs.rewards + is_live * extra[pairs.all_of(pairs.afterstates)])


def _frozen(storage: Sparse) -> Sparse:
    return Sparse._make(None if column is None else read_only(column) for column in storage)
