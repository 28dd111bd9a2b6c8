"""How a model lies in an archive. docs/formats.md describes it, and every later release must read it."""

from collections.abc import Callable

import numpy as np

from fastq.io.archive import Archive
from fastq.io.labels import decode_name, encode_names
from fastq.io.maps import Grid
from fastq.io.numbers import flags, floats, indices
from fastq.io.tables import CheckedOptions
from fastq.model import arrays
from fastq.model.options import OPTIONS
from fastq.model.storage import Dense, Sparse

NAMES = ("state_names", "action_names")


def pack(dynamics: arrays.Dynamics, gamma: float, options: CheckedOptions) -> Archive:
    storage = dynamics.storage
    archive = Archive("model", {"gamma": gamma}, {"rewards": dynamics.marked_rewards()})
    if dynamics.by_state:
        archive.header["rewards_by_state"] = True
    if "terminal" in options and dynamics.inferred is not None and dynamics.inferred.any():
        archive.arrays["inferred_terminal"] = dynamics.inferred
    archive.arrays.update({f"outcome_{name}": array for name, array in storage._asdict().items() if array is not None})
    for name, value in options.items():
        if isinstance(value, np.ndarray):
            archive.arrays[name] = value
        elif isinstance(value, range):
            archive.header[name] = {"range": [value.start, value.stop, value.step]}
        else:
            archive.header[name] = encode_names(value) if name in NAMES and isinstance(value, tuple) else value
    return archive


def unpack(archive: Archive) -> tuple[arrays.Dynamics, float, dict[str, object]]:
    """The dynamics, gamma and options, of which only the shapes are checked yet."""
    if archive.kind != "model":
        raise ValueError(f"it holds a {archive.kind}, not a model")
    options = {name: value for name, value in (archive.header | archive.arrays).items() if name in OPTIONS}
    for name in options.keys() & NAMES:
        names = options[name]
        options[name] = range(*names["range"]) if isinstance(names, dict) else decode_name(names)
    if "grid" in options:
        options["grid"] = Grid(*decode_name(options["grid"]))

    def column(name: str, convert: Callable[[str, object], np.ndarray]) -> np.ndarray | None:
        return convert(name, archive.arrays[name]) if name in archive.arrays else None

    rewards = floats("rewards", archive.arrays["rewards"])
    n_states, n_actions = rewards.shape
    arrays.check_size(n_states, n_actions)
    chances = floats("probabilities", archive.arrays["outcome_probabilities"])
    paid = column("outcome_rewards", floats)
    storage: Dense | Sparse
    if "outcome_offsets" in archive.arrays:
        offsets = archive.arrays["outcome_offsets"].astype(np.int64, casting="safe")
        successors = indices("next_states", archive.arrays["outcome_next_states"])
        storage = Sparse(offsets, successors, chances, paid, column("outcome_terminated", flags))
        arrays.check_offsets(storage, rewards.size)
    else:
        storage = Dense(chances, paid)
        if any(array is not None and array.shape != (n_states, n_actions, n_states) for array in storage):
            raise ValueError(f"its transitions do not fit its {n_states} states and {n_actions} actions")
    inferred = column("inferred_terminal", flags)
    if inferred is not None and inferred.shape != (n_states,):
        raise ValueError(f"its inferred_terminal does not fit its {n_states} states")
    dynamics = arrays.Dynamics(storage, rewards, inferred=inferred, by_state="rewards_by_state" in archive.header)
    return dynamics, archive.header["gamma"], options
