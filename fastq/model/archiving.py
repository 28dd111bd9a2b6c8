"""How a model lies in an archive. docs/formats.md describes it, and every later release must read it."""

from collections.abc import Callable

import numpy as np

from fastq.io.archive import Archive
from fastq.io.labels import decode_name, encode_names
from fastq.io.maps import Grid
from fastq.io.numbers import flags, floats, indices, is_sparse, unrepeated
from fastq.io.tables import CheckedOptions
from fastq.model import arrays
from fastq.model.options import OPTIONS
from fastq.model.pairs import Lists, Pairs, afterstate_arrays, listed_pairs, pair_arrays
from fastq.model.pairs.pair_arrays import PairDynamics
from fastq.model.shared_rows import as_matrix, as_sparse
from fastq.model.storage import Dense, Sparse
from fastq.runtime.checks import whole_number

NAMES = ("state_names", "action_names")
PARTS = ("states", "actions", "values")  # of an option over [S, A] that is held as a sparse matrix


def pack(dynamics: arrays.Dynamics | PairDynamics, gamma: float, options: CheckedOptions) -> Archive:
    storage: Dense | Sparse
    if isinstance(dynamics, PairDynamics):
        storage = as_sparse(dynamics.pairs.rows)
        archive = Archive("model", {"gamma": gamma, "n_actions": dynamics.pairs.n_actions}, _pack_pairs(dynamics.pairs))
    else:
        storage = dynamics.storage
        archive = Archive("model", {"gamma": gamma}, {"rewards": dynamics.marked_rewards()})
    if dynamics.by_state:
        archive.header["rewards_by_state"] = True
    if "terminal" in options and dynamics.inferred is not None and dynamics.inferred.any():
        archive.arrays["inferred_terminal"] = dynamics.inferred
    archive.arrays.update({f"outcome_{name}": array for name, array in storage._asdict().items() if array is not None})
    for name, value in options.items():
        if is_sparse(value):
            entries = value.tocoo()
            for part, column in zip(PARTS, (*entries.coords, entries.data), strict=True):
                archive.arrays[f"{name}_{part}"] = column
        elif isinstance(value, np.ndarray):
            may_be_broadcast = isinstance(dynamics, PairDynamics) and name == "reward_std"
            archive.arrays[name] = unrepeated(value) if may_be_broadcast else value
        elif isinstance(value, range):
            archive.header[name] = {"range": [value.start, value.stop, value.step]}
        else:
            archive.header[name] = encode_names(value) if name in NAMES and isinstance(value, tuple) else value
    return archive


def _pack_pairs(pairs: Pairs) -> dict[str, np.ndarray]:
    packed = {"pair_offsets": pairs.offsets, "pair_actions": pairs.all_of(pairs.actions), "pair_rewards": pairs.rewards}
    if pairs.table is not None:
        packed["afterstates"] = pairs.table.values.reshape(-1, pairs.n_actions)
        packed["afterstate_rows"] = pairs.table.starts // pairs.n_actions
    return packed


def unpack(archive: Archive) -> tuple[arrays.Dynamics | PairDynamics, float, dict[str, object]]:
    """The dynamics, gamma and options, of which only the shapes are checked yet."""
    if archive.kind != "model":
        raise ValueError(f"it holds a {archive.kind}, not a model")
    options = {name: value for name, value in (archive.header | archive.arrays).items() if name in OPTIONS}
    for name in options.keys() & NAMES:
        names = options[name]
        options[name] = range(*names["range"]) if isinstance(names, dict) else decode_name(names)
    if "grid" in options:
        options["grid"] = Grid(*decode_name(options["grid"]))

    dynamics: arrays.Dynamics | PairDynamics
    if "pair_offsets" in archive.arrays:
        pairs = _unpack_pairs(archive)
        dynamics = PairDynamics(pairs)
        shape: tuple[int, ...] = pairs.n_states, pairs.n_actions
        options |= _options_over_pairs(archive, shape)
    else:
        dynamics = _unpack_table(archive)
        shape = dynamics.rewards.shape
    inferred = _column(archive, "inferred_terminal", flags)
    if inferred is not None and inferred.shape != shape[:1]:
        raise ValueError(f"its inferred_terminal does not fit its {shape[0]} states")
    dynamics = dynamics._replace(inferred=inferred, by_state="rewards_by_state" in archive.header)
    return dynamics, archive.header["gamma"], options


def _column(archive: Archive, name: str, convert: Callable[[str, object], np.ndarray]) -> np.ndarray | None:
    return convert(name, archive.arrays[name]) if name in archive.arrays else None


def _sparse(archive: Archive, n_rows: int) -> Sparse:
    storage = Sparse(
        archive.arrays["outcome_offsets"].astype(np.int64, casting="safe"),
        indices("next_states", archive.arrays["outcome_next_states"]),
        floats("probabilities", archive.arrays["outcome_probabilities"]),
        _column(archive, "outcome_rewards", floats),
        _column(archive, "outcome_terminated", flags),
    )
    arrays.check_offsets(storage, n_rows)
    return storage


def _unpack_table(archive: Archive) -> arrays.Dynamics:
    rewards = floats("rewards", archive.arrays["rewards"])
    n_states, n_actions = rewards.shape
    arrays.check_size(n_states, n_actions)
    if "outcome_offsets" in archive.arrays:
        return arrays.Dynamics(_sparse(archive, rewards.size), rewards)
    chances = floats("probabilities", archive.arrays["outcome_probabilities"])
    storage = Dense(chances, _column(archive, "outcome_rewards", floats))
    if any(array is not None and array.shape != (n_states, n_actions, n_states) for array in storage):
        raise ValueError(f"its transitions do not fit its {n_states} states and {n_actions} actions")
    return arrays.Dynamics(storage, rewards)


def _unpack_pairs(archive: Archive) -> Pairs:
    """Kernels follow these arrays unchecked, so all that is an index is checked here."""
    offsets = archive.arrays["pair_offsets"].astype(np.int64, casting="safe")
    actions = indices("pair_actions", archive.arrays["pair_actions"])
    rewards = floats("pair_rewards", archive.arrays["pair_rewards"])
    n_states = len(offsets) - 1
    n_actions = whole_number("n_actions", archive.header["n_actions"], 1)
    pair_arrays.check_counts(n_states, n_actions)
    arrays.check_offsets(Sparse(offsets, actions, rewards, None, None), n_states)
    counts = np.diff(offsets)
    keys = np.arange(n_states).repeat(counts) * n_actions + actions
    if not (((actions >= 0) & (actions < n_actions)).all() and (np.diff(keys) > 0).all()):
        raise ValueError(f"its pair_actions must rise within each state, from 0 to {n_actions - 1}")
    if "afterstates" not in archive.arrays:
        return listed_pairs(counts, actions, rewards, _sparse(archive, len(actions)), n_actions)

    distinct = indices("afterstates", archive.arrays["afterstates"])
    kinds = indices("afterstate_rows", archive.arrays["afterstate_rows"])
    if (
        distinct.shape[1:] != (n_actions,)
        or kinds.shape != (n_states,)
        or not np.isin(kinds, range(len(distinct))).all()
    ):
        raise ValueError(f"its afterstates do not fit its {n_states} states and {n_actions} actions")
    matrix = as_matrix(_sparse(archive, len(archive.arrays["outcome_offsets"]) - 1), n_states)
    table = Lists(kinds.astype(np.int64) * n_actions, distinct.ravel())
    return listed_pairs(counts, actions, rewards, afterstate_arrays.shared_rows(matrix, n_states), n_actions, table)


def _options_over_pairs(archive: Archive, shape: tuple[int, ...]) -> dict[str, object]:
    from scipy.sparse import csr_array

    options: dict[str, object] = {}
    if "reward_std" in archive.arrays:
        options["reward_std"] = np.broadcast_to(archive.arrays["reward_std"], shape)
    for name in "allowed", "reward_std":
        if f"{name}_values" in archive.arrays:
            *cells, values = (archive.arrays[f"{name}_{part}"] for part in PARTS)
            options[name] = csr_array((values, tuple(cells)), shape)
    return options
