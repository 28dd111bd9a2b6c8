"""The constructors of an `MDP`. Each turns what it is given into arrays, which building.py then checks."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.archive import Archive
from fastq.io.columns import Columns, read_columns
from fastq.io.csv_reader import read_csv
from fastq.io.functions import Action, Actions, OutcomeFunction, State, explore
from fastq.io.gymnasium import read_gymnasium
from fastq.io.numbers import Matrix
from fastq.io.tables import Imported
from fastq.io.toolboxes import Matrices, read_mdptoolbox, read_quantecon
from fastq.model import archiving, experience, terminals
from fastq.model.base_world import BaseWorld
from fastq.model.copies import Frozen, attributes_of
from fastq.model.listing import read_world
from fastq.model.options import OPTIONS, ByState, Options, OptionsWithGamma, OptionsWithoutStart, require_known
from fastq.model.pairs import afterstate_arrays, pair_arrays
from fastq.runtime.checks import real_number
from fastq.runtime.threads import thread_count

if TYPE_CHECKING:
    from quantecon.markov import DiscreteDP


class Constructors(Frozen):
    """The part of an `MDP` that makes one from arrays, functions, other tools and files."""

    def __init__(
        self, transitions: Matrix, rewards: "Matrix | ByState", *, gamma: float, **options: Unpack[Options]
    ) -> None:
        dynamics = pair_arrays.from_transitions(transitions, rewards, options)
        self.__setstate__(attributes_of(dynamics, gamma, options))

    @classmethod
    def from_successors(
        cls,
        next_states: ArrayLike,
        probabilities: ArrayLike,
        rewards: ByState,
        *,
        gamma: float,
        terminated: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A model from K outcomes for each state and action: `next_states` and their `probabilities`, [S, A, K].

        `rewards` is [S], [S, A] or [S, A, K], so one successor may appear twice with different rewards. `terminated[s,
        a, k]` ends the episode on that outcome. `gamma` and `options` are as for `MDP`.

        >>> coin = fq.MDP.from_successors([[[0, 0]]], [[[0.5, 0.5]]], [[[1, 3]]], gamma=0.9)
        >>> coin.rewards
        array([[2.]])
        """
        dynamics = pair_arrays.from_successors(next_states, probabilities, rewards, terminated, options)
        return cls._build(dynamics, gamma, options)

    @classmethod
    def deterministic(
        cls,
        next_states: ArrayLike,
        rewards: ByState,
        *,
        gamma: float,
        terminated: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """A model in which action a always leads from state s to `next_states[s, a]`.

        `rewards` is [S], [S, A] or [S, A, S], and `terminated[s, a]` ends the episode on that step. `gamma` and
        `options` are as for `MDP`.

        >>> corridor = fq.MDP.deterministic([[0, 1], [0, 2], [2, 2]], [-1, -1, 0], gamma=1, terminal=2)
        """
        dynamics = pair_arrays.from_next_states(next_states, rewards, terminated, options)
        return cls._build(dynamics, gamma, options)

    @classmethod
    def from_afterstates(
        cls,
        afterstates: ArrayLike,
        transitions: Matrix,
        rewards: "Matrix | ByState",
        *,
        gamma: float,
        **options: Unpack[Options],
    ) -> Self:
        """A model in which action a leads surely from state s to the afterstate `afterstates[s, a]`.

        The successors of afterstate u are row u of `transitions` [U, S], which is dense or sparse. `rewards` is [S] or
        [S, A]. Each row is stored, and multiplied by the values, once, however many pairs lead to it.

        `gamma` and `options` are as for `MDP`.

        >>> rows = [[0.1, 0.9], [0.9, 0.1]]
        >>> farm = fq.MDP.from_afterstates([[0, 1], [0, 1]], rows, [[100, 0], [10, 0]], gamma=0.9)
        """
        return cls._build(
            afterstate_arrays.from_afterstates(afterstates, transitions, rewards, options), gamma, options
        )

    @classmethod
    def from_exogenous(
        cls,
        next_endogenous: ArrayLike,
        exogenous: Matrix,
        rewards: ArrayLike,
        *,
        gamma: float,
        **options: Unpack[Options],
    ) -> Self:
        """A model of the states (x, z), numbered x·Z + z, in which the action sets x and z follows its own chain.

        `rewards` is [X, Z, A], and `exogenous` [Z, Z]. `next_endogenous` gives the next x, and broadcasts to [X, Z, A].

        `gamma` and `options` are as for `MDP`.

        >>> assets = np.arange(3)
        >>> income = np.array([0.5, 1.5])
        >>> consumption = assets[:, None, None] + income[:, None] - assets  # the action is the next assets
        >>> utility = np.where(consumption > 0, np.sqrt(abs(consumption)), -np.inf)
        >>> savings = fq.MDP.from_exogenous(assets, [[0.9, 0.1], [0.1, 0.9]], utility, gamma=0.95)
        """
        return cls._build(afterstate_arrays.from_exogenous(next_endogenous, exogenous, rewards), gamma, options)

    @classmethod
    def from_outcomes(
        cls,
        columns: Columns,
        *,
        gamma: float,
        n_states: int | None = None,
        n_actions: int | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """The inverse of `outcomes()`: a model from a dict of columns or a DataFrame, with one outcome a row.

        `terminated` is optional, and a pair with no row is forbidden. States and actions are indices, or else names.

        By default `n_states` and `n_actions` are the fewest that the `columns` need. `gamma` and `options` are as for
        `MDP`.

        >>> columns = {"state": ["on"], "action": ["wait"], "next_state": ["on"], "probability": [1], "reward": [5]}
        >>> fq.MDP.from_outcomes(columns, gamma=0.9).state_names
        ('on',)
        """
        imported = read_columns(columns, n_states, n_actions, options)
        return cls._import(imported, gamma, {name: x for name, x in options.items() if name not in imported.options})

    @classmethod
    def from_function(
        cls,
        outcomes: OutcomeFunction[State, Action],
        start: State | Mapping[State, float],
        actions: Actions[State, Action],
        *,
        gamma: float,
        max_states: int = 2_000_000,
        progress: bool | None = None,
        **options: Unpack[OptionsWithoutStart],
    ) -> Self:
        """The model of all that `outcomes(state, action)` can reach from `start`, up to `max_states` states.

        It yields (probability, next_state, reward), with `terminated` as an optional fourth item. States are any
        hashable values, numbered as they are found. `start` is one, or a dict of their chances. `actions` is a
        sequence, or a function of the state that gives the legal ones. A state is terminal if it has no action, is only
        entered as an episode ends, or is in `terminal`, which here is a list of your states or a test of one.
        `terminal_values` may be a dict by your states, or a function of one.

        `progress` says whether to show a bar. `gamma` and the other `options` are as for `MDP`.

        >>> def flip(coins, stake):
        ...     yield 0.4, coins + stake, float(coins + stake == 4)
        ...     yield 0.6, coins - stake, 0.0
        >>> gambler = fq.MDP.from_function(flip, 1, lambda coins: range(1, min(coins, 4 - coins) + 1), gamma=1)
        >>> sorted(gambler.state_names)
        [0, 1, 2, 3, 4]
        """
        require_known(options)  # before the search, which may be long
        real_number("gamma", gamma, 0, 1)
        return cls._import(explore(outcomes, start, actions, options, max_states, progress), gamma, {})

    @classmethod
    def from_world(
        cls,
        world: BaseWorld,
        *,
        threads: int | None = None,
        progress: bool | None = None,
        **options: Unpack[OptionsWithGamma],
    ) -> Self:
        """The model of a world whose draws can be listed, with its gamma and time limit, and `reset` as the start.

        Every cell of the box is a state, named by its tuple, and none is terminal. Options replace the world's.

        `threads` is by default one for each core, and `progress` says whether to show a bar.

        >>> stock = fq.MDP.from_world(fq.envs.PerishableStock(life=1, max_order=1))
        """
        require_known({name: value for name, value in options.items() if name != "gamma"})
        dynamics, own = read_world(world, thread_count(threads), progress)
        gamma = options.pop("gamma", world.gamma)
        return cls._build(dynamics, gamma, {**own, **options})

    @classmethod
    def from_gymnasium(cls, env_or_id: object, *, gamma: float, **options: object) -> Self:
        """The model of an environment that lists its dynamics in `P`, with its start and time limit, or of `P` itself.

        `env_or_id` is the environment, its id or the table. `gamma` and `options` are as for `MDP`, except that
        keywords that are not options of a model go to `gymnasium.make`.

        >>> lake = fq.MDP.from_gymnasium("FrozenLake-v1", gamma=0.99, is_slippery=False)
        """
        for_make = {name: options.pop(name) for name in list(options) if name not in OPTIONS}
        return cls._import(read_gymnasium(env_or_id, for_make, "start" in options), gamma, options)

    @classmethod
    def from_mdptoolbox(cls, P: Matrices, R: Matrices, *, gamma: float, **options: Unpack[Options]) -> Self:
        """A model from pymdptoolbox's P[a, s, s'], and R of shape [S], [S, A] or [A, S, S].

        Either may have one matrix for each action in a list, a dict or a MATLAB cell array.

        `gamma` and `options` are as for `MDP`.

        >>> P = np.array([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]])
        >>> small = fq.MDP.from_mdptoolbox(P, np.array([[5, 10], [-1, 2]]), gamma=0.9)
        """
        transitions, rewards, action_names = read_mdptoolbox(P, R)
        if isinstance(gamma, np.ndarray) and gamma.size == 1:  # as scipy.io.loadmat gives a number
            gamma = gamma.item()
        return cls(transitions, rewards, gamma=gamma, **(Options(action_names=action_names) | options))

    @classmethod
    def from_quantecon(cls, ddp: "DiscreteDP", **options: Unpack[OptionsWithGamma]) -> Self:
        """The model of `ddp`, a QuantEcon `DiscreteDP` in either of its forms. `gamma` is its beta.

        `options` are as for `MDP`.

        >>> growth = fq.MDP.from_quantecon(quantecon.markov.DiscreteDP(R, Q, 0.95))  # doctest: +SKIP
        """
        found = read_quantecon(ddp, pair_arrays.is_mostly_empty)
        gamma = options.pop("gamma", ddp.beta)
        if isinstance(found, Imported):
            return cls._import(found, gamma, options)
        transitions, rewards, names = found
        return cls(transitions, rewards, gamma=gamma, **{**names, **options})  # type: ignore[arg-type]

    @classmethod
    def from_experience(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike | None = None,
        *,
        gamma: float,
        prior: float = 0.0,
        n_states: int | None = None,
        n_actions: int | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """The estimate from logged steps: T = (prior + n(s, a, s')) / (prior·S + n(s, a)), and R the mean reward.

        A terminated step is an outcome that ends the episode; the prior's share does not end it. With `prior=0`,
        unseen actions are forbidden and a state never left is terminal. With a prior, memory grows as S²·A.

        Parameters
        ----------
        states, actions, rewards, next_states, terminated
            An entry for each step. By default no step terminated.
        n_states, n_actions
            By default, the fewest that the steps need.
        gamma, **options
            As for `MDP`.

        Examples
        --------
        >>> estimate = fq.MDP.from_experience([0, 0, 1], [0, 0, 0], [1.0, 3.0, 0.0], [0, 1, 0], gamma=0.9)
        >>> estimate.transitions[0, 0]
        array([0.5, 0.5])
        """
        dynamics = experience.estimate(states, actions, rewards, next_states, terminated, prior, n_states, n_actions)
        return cls._build(dynamics, gamma, options)

    @classmethod
    def from_csv(cls, path: str | os.PathLike[str], *, gamma: float | None = None, **options: Unpack[Options]) -> Self:
        """The model in the table of outcomes at `path`, as `fq.load` reads it.

        `gamma` and `options` are as for `MDP`, and replace the file's.

        >>> fq.envs.farm().save("farm.csv")
        >>> patient = fq.MDP.from_csv("farm.csv", gamma=0.99)
        """
        require_known(options)
        table = read_csv(path, options.get("terminal") is not None or options.get("allowed") is not None)
        saved_gamma = table.options.pop("gamma", None)
        if gamma is None:
            if not isinstance(saved_gamma, float):
                raise ValueError(f"{path} does not say what the discount is; give gamma, or add a column of that name")
            gamma = saved_gamma
        try:
            return cls._import(table, gamma, options)
        except ValueError as error:
            if not str(error).startswith(str(path)):  # a fault in an option, which has no one line
                error.args = (f"{path}: {error}",)
            raise

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        """The model that `to_archive` describes, validated as any other."""
        dynamics, gamma, options = archiving.unpack(archive)
        try:
            return cls._build(dynamics, gamma, options)
        except terminals.TerminalRewardError:
            if archive.version > 1:
                raise
        return cls._build(dynamics, gamma, options | {"terminal_values": 0})  # all that version 1 knows

    @classmethod
    def _import(cls, imported: Imported, gamma: float, options: Mapping[str, object]) -> Self:
        dynamics = pair_arrays.from_outcomes(imported.outcomes, imported.n_states, imported.n_actions)
        inferred = None if "terminal" in options else imported.inferred
        dynamics = dynamics._replace(ended=imported.ended, locate=imported.locate, inferred=inferred)
        return cls._build(dynamics, gamma, {**imported.options, **options})
