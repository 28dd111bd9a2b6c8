"""A model never changes. Its arrays are frozen, and the models that are made from it share them."""

from collections.abc import Mapping
from functools import cached_property
from typing import NoReturn, Self, Unpack

import numpy as np

from fastq.model import arrays, terminals
from fastq.model.building import Model
from fastq.model.forms import ModelForms
from fastq.model.new_rewards import with_rewards
from fastq.model.options import Changes, require_known
from fastq.model.pairs.pair_arrays import PairDynamics
from fastq.model.pairs.pair_building import PairModel
from fastq.model.rows import FORBIDDEN
from fastq.runtime.checks import real_number

MADE_ON_DEMAND = ("transitions", "products", "cache_key")
DEPENDING_ON_GAMMA = ("_paying_on_entry", "paying_pairs")


class Frozen(ModelForms):
    """The part of an `MDP` that freezes its arrays, and makes changed copies of it."""

    @classmethod
    def _build(cls, dynamics: arrays.Dynamics | PairDynamics, gamma: float, options: Mapping[str, object]) -> Self:
        mdp = cls.__new__(cls)
        mdp.__setstate__(attributes_of(dynamics, gamma, options))
        return mdp

    def replace(self, **changes: Unpack[Changes]) -> Self:
        """This model with another `gamma`, other `rewards` or other options, sharing its transitions.

        None restores an option's default. New rewards say anew which actions a reward of -inf forbids.

        >>> short = fq.envs.frozen_lake().replace(gamma=0.9, time_limit=20)
        """
        gamma = real_number("gamma", changes.pop("gamma", self.gamma), 0, 1)
        if not changes:
            return self._with_gamma(gamma)
        given: dict[str, object] = dict(self._given)
        dynamics = self._dynamics()
        if "rewards" in changes:
            require_known(changes.keys() - {"rewards"})
            rewards = changes.pop("rewards")
            dynamics = with_rewards(self, rewards, {**given, **changes})
            if "terminal" in given and self.inferred_terminal.any():  # whether those still pay 0 is open again
                dynamics = dynamics._replace(ended=self.terminal & ~self.inferred_terminal)
                del given["terminal"]
        if "terminal" in changes:
            dynamics = dynamics._replace(ended=self._has_no_rows(), inferred=None)
        return self._build(dynamics, gamma, {**given, **changes})

    def _with_gamma(self, gamma: float) -> Self:
        """Nothing is checked or packed again, but for the rewards that terminal values add."""
        attributes = {name: value for name, value in vars(self).items() if name not in DEPENDING_ON_GAMMA}
        attributes["cache_key"] = self.cache_key
        if self.terminal_values is not None:
            del attributes["cache_key"]
        mdp = type(self).__new__(type(self))
        vars(mdp).update(attributes, gamma=gamma)
        return mdp

    def _has_no_rows(self) -> np.ndarray:
        if self._listed is None:
            return (self._row_flags & FORBIDDEN > 0).all(axis=1)
        return ~self._listed.by_state(np.logical_or, self._listed.rewards != -np.inf, False)

    def with_terminal_values_as_rewards(self) -> Self:
        """The equivalent model whose terminal states are worth 0: entering one pays gamma times its value more.

        >>> one_step = fq.MDP.deterministic([[1], [1]], [0, 0], gamma=0.5, terminal=1, terminal_values=10)
        >>> float(one_step.with_terminal_values_as_rewards().rewards[0, 0])
        5.0
        """
        return self if self.terminal_values is None else self._paying_on_entry

    @cached_property
    def _paying_on_entry(self) -> Self:
        assert self.terminal_values is not None
        extra = self.gamma * self.terminal_values
        dynamics: arrays.Dynamics | PairDynamics
        if self.lists_pairs:
            dynamics = PairDynamics(terminals.pairs_with_entry_rewards(self.pairs, self.terminal, extra))
        else:
            storage = terminals.with_entry_rewards(self.storage, self.rewards, self.terminal, extra)
            rewards = arrays.Dynamics(storage, self.rewards, self._row_flags).marked_rewards()
            dynamics = arrays.Dynamics(storage, rewards)
        dynamics = dynamics._replace(inferred=self.inferred_terminal)
        return self._build(dynamics, self.gamma, {**self._given, "terminal": self.terminal, "terminal_values": 0})

    def _dynamics(self) -> arrays.Dynamics | PairDynamics:
        if self._listed is not None:
            return PairDynamics(self._listed, self._inspected, inferred=self.inferred_terminal, by_state=self._by_state)
        return arrays.Dynamics(
            self.storage, self.rewards, self._row_flags, inferred=self.inferred_terminal, by_state=self._by_state
        )

    def __getstate__(self) -> dict[str, object]:
        other_form = ("storage", "rewards", "allowed", "reward_std") if self.lists_pairs else ("pairs",)
        left_out = (*MADE_ON_DEMAND, *DEPENDING_ON_GAMMA, *other_form)
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)
        held = self.storage if self._listed is None else (*self._listed.arrays(), *self.pairs.arrays())
        for value in (*attributes.values(), *held, *self._given.values()):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a model never changes; mdp.replace({name}=...) gives one with another option")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a model never changes")


def attributes_of(
    dynamics: arrays.Dynamics | PairDynamics, gamma: float, options: Mapping[str, object]
) -> dict[str, object]:
    if isinstance(dynamics, PairDynamics):
        return vars(PairModel(dynamics, gamma, options))
    return vars(Model(dynamics, gamma, options))
