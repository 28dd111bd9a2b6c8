"""Working out the attributes of a model that is a list of pairs, and refusing whatever is wrong with them."""

from collections.abc import Mapping

import numpy as np

from fastq.model import rows, terminals
from fastq.model.building import Model
from fastq.model.names import Names
from fastq.model.options import TOO_MANY_PAIRS, allowed_matrix
from fastq.model.pairs import Inspected, Pairs
from fastq.model.pairs.pair_arrays import PairDynamics
from fastq.model.shared_rows import Blocks, Rows, count_rows, rows_at
from fastq.model.storage import Dense, Sparse


class PairModel(Model):
    """It has no arrays [S, A]. An `MDP` makes those only if they are asked for."""

    _listed: Pairs

    def __init__(self, dynamics: PairDynamics, gamma: float, options: Mapping[str, object]) -> None:
        listed = dynamics.pairs
        if isinstance(options.get("allowed"), Mapping) and listed.n_states * listed.n_actions >= TOO_MANY_PAIRS:
            states = Names("state", options.get("state_names"), listed.n_states)
            actions = Names("action", options.get("action_names"), listed.n_actions)
            options = {**options, "allowed": allowed_matrix(options["allowed"], states, actions, listed)}
        self._set_options(gamma, options, (listed.n_states, listed.n_actions), dynamics.by_state, are_sparse=True)
        is_redirected = False
        if dynamics.inspected is None:
            self._inspected, is_redirected = _inspect(listed)
        else:
            self._inspected = dynamics.inspected
        self._listed = listed
        has_faults = self._may_have_faults()
        allowed = self._allowed_pairs(has_faults)
        pairs = listed if allowed is None else listed.subset(allowed)
        is_sound = self._sound_pairs(pairs) if has_faults else None

        self._find_pair_endings(pairs, allowed, is_sound, dynamics, is_redirected)
        if is_sound is not None:
            self._require_sound_pairs(pairs, is_sound, dynamics)
        self._refuse_stuck(pairs.counts == 0)
        self.pairs = pairs
        self._set_terminal_values(options.get("terminal_values"), listed.rows)
        if dynamics.inspected is None:
            self._listed = listed._replace(rows=_tidy(listed.rows, self._inspected.flags))
        if is_sound is not None and not is_sound.all():
            pairs = pairs.subset(is_sound)
        self.pairs = pairs._replace(rows=self._listed.rows)
        self._set_start()

    def _may_have_faults(self) -> bool:
        """False if no pair is broken or pays -inf. It reads little, since there may be a hundred million pairs."""
        listed = self._listed
        with np.errstate(over="ignore", invalid="ignore"):
            total = listed.rewards.sum()
        is_afterstate = listed.afterstates.values.view(np.uint32) < count_rows(listed.rows)
        return not (np.isfinite(total) and is_afterstate.all()) or bool((self._inspected.flags & rows.BROKEN).any())

    def _allowed_pairs(self, has_faults: bool) -> np.ndarray | None:
        """None stands for all that are listed."""
        allowed = self._listed.rewards != -np.inf if has_faults else None
        if "allowed" in self._given:
            picked = self._listed.picked(self._given["allowed"])
            allowed = picked if allowed is None else allowed & picked
        return None if allowed is None or allowed.all() else allowed

    def _sound_pairs(self, pairs: Pairs) -> np.ndarray:
        is_sound_row = np.append(self._inspected.flags & rows.BROKEN == 0, False)
        afterstates = np.minimum(pairs.afterstates.values.view(np.uint32), len(is_sound_row) - 1)
        is_sound = pairs.all_of(pairs.afterstates._replace(values=is_sound_row[afterstates].astype(np.int32)))
        return (is_sound != 0) & np.isfinite(pairs.rewards)

    def _find_pair_endings(
        self,
        pairs: Pairs,
        allowed: np.ndarray | None,
        is_sound: np.ndarray | None,
        dynamics: PairDynamics,
        is_redirected: bool,
    ) -> None:
        listed = self._listed
        ended = np.zeros(self.n_states, bool)
        idle = None
        has_flags = isinstance(listed.rows, Sparse) and listed.rows.terminated is not None
        layout = terminals.Layout(self.n_states, listed.states_at, allowed)
        if "terminal" not in self._given:
            idle = self._states_where(pairs, rows.IDLE, is_unpaid=True)
        if has_flags and (is_sound is not None or (pairs.counts == 0).any()):
            ended = terminals.rowless_endings(listed.rows, layout)
        if dynamics.ended is not None:
            ended |= dynamics.ended
        self._set_endings(listed.rows, layout, idle, ended, dynamics.inferred, is_redirected)

    def _states_where(self, pairs: Pairs, flag: int, is_unpaid: bool = False) -> np.ndarray:
        """The states in which the row of every pair, and of at least one, is the state's own and has this flag."""
        flags, owners = self._inspected
        std = self._given.get("reward_std")

        def holds(states: np.ndarray, places: np.ndarray) -> np.ndarray:
            afterstates = pairs.at(pairs.afterstates, states, places)
            found = afterstates.view(np.uint32) < len(flags)
            found &= flags.take(afterstates, mode="clip") & flag > 0
            found &= owners.take(afterstates, mode="clip") == states
            if is_unpaid:
                found &= pairs.rewards[places] == 0
                if std is not None and len(states):
                    found &= std[states, pairs.at(pairs.actions, states, places)] == 0
            return found

        candidates = np.flatnonzero(pairs.counts)
        candidates = candidates[holds(candidates, pairs.offsets[candidates])]  # which leaves few, as a rule
        states = candidates.repeat(pairs.counts[candidates])
        chosen = np.zeros(self.n_states, bool)
        chosen[candidates] = True
        chosen[states[~holds(states, pairs.places_of(candidates))]] = False
        return chosen

    def _require_sound_pairs(self, pairs: Pairs, is_sound: np.ndarray, dynamics: PairDynamics) -> None:
        broken = np.flatnonzero(~is_sound)
        broken = broken[~self.terminal[pairs.states_at(broken)]][:1]
        if not len(broken):
            return
        states = pairs.states_at(broken)
        state = int(states[0])
        action = int(pairs.at(pairs.actions, states, broken)[0])
        afterstate = pairs.at(pairs.afterstates, states, broken)
        n_rows = count_rows(pairs.rows)
        reward = pairs.rewards[broken]
        if not 0 <= afterstate[0] < n_rows:
            given = afterstate[0] if dynamics.given_afterstates is None else dynamics.given_afterstates[state, action]
            fault = f"leads to afterstate {given}, but the {n_rows} rows of transitions run from 0 to {n_rows - 1}"
        else:
            fault = rows.describe_fault(rows_at(pairs.rows, afterstate), reward[:, None], 0, 0, self._states)
            if pairs.table is not None and np.isfinite(reward[0]):
                fault = f"leads to afterstate {afterstate[0]}, which {fault}"
        self._refuse_pair(state, action, fault, dynamics.locate)

    def _own_reward(self) -> tuple[int, float] | None:
        pairs = self.pairs
        ends = self.terminal
        if self._by_state and isinstance(pairs.rows, Sparse) and pairs.rows.terminated is not None:
            layout = terminals.Layout(self.n_states, self._listed.states_at, self._allowed_pairs(has_faults=True))
            ends = ends | terminals.flagged_states(pairs.rows, layout, self._states_where(pairs, rows.STAYS))[1]
        if not pairs.rewards[pairs.places_of(np.flatnonzero(ends))].any():
            return None
        # Each state's lowest and highest reward tell as much as all of them do.
        finite = np.where(np.isfinite(pairs.rewards), pairs.rewards, np.nan)
        extremes = np.stack([pairs.by_state(reduction, finite, np.nan) for reduction in (np.fmin, np.fmax)], axis=1)
        flags = self._inspected.flags.take(pairs.all_of(pairs.afterstates), mode="clip")
        flags = pairs.by_state(np.bitwise_or, flags, 0)[:, None]
        return terminals.own_reward(extremes, flags, np.isfinite(extremes), ends)


def _inspect(pairs: Pairs) -> tuple[Inspected, bool]:
    """As `rows.inspect`. A shared row has no one state, so it counts as staying put if its successor is sure."""
    shared = pairs.rows
    if isinstance(shared, Blocks):
        n_kinds, n_columns = shared.matrix.shape
        likeliest = shared.matrix.argmax(axis=1).astype(np.int32)
        flags, _ = rows.inspect(Dense(shared.matrix, None), np.zeros((n_kinds, 1)), n_columns, likeliest)
        groups, kinds = np.divmod(shared.places, n_kinds)
        return Inspected(flags.ravel()[kinds], shared.states[groups, likeliest[kinds]]), False
    if pairs.table is None:
        owners = pairs.all_states()
        rewards = pairs.rewards
    else:
        possible = np.append(np.flatnonzero(shared.probabilities > 0), 0)
        firsts = possible.take(np.searchsorted(possible[:-1], shared.offsets[:-1]))
        owners = shared.next_states[firsts] if len(shared.next_states) else np.zeros(len(firsts), np.int32)
        rewards = np.zeros(len(owners))
    flags, is_redirected = rows.inspect(shared, rewards[:, None], pairs.n_states, owners)
    return Inspected(flags.ravel(), owners), is_redirected


def _tidy(shared: Rows, flags: np.ndarray) -> Rows:
    if isinstance(shared, Sparse):
        return rows.tidy(shared, np.zeros(0), flags)
    shared.matrix[shared.places[flags & rows.BROKEN > 0] % len(shared.matrix)] = 0
    return shared
