"""Turning what a caller passes into arrays, without changing any value on the way."""

import sys
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.tables import MAX_STATES
from fastq.runtime.memory import require_memory

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Matrix: TypeAlias = "ArrayLike | sparray | spmatrix"
BELOW_ZERO = 1e-12  # how far rounding, as in 1 - 0.8 - 0.2, may take a float64 probability below 0


def is_sparse(value: object) -> TypeGuard["sparray"]:
    sparse = sys.modules.get("scipy.sparse")  # slow to import, and already loaded if the caller has such a matrix
    return sparse is not None and sparse.issparse(value)


def is_dict(value: object) -> TypeGuard[Mapping[Hashable, ArrayLike]]:
    return isinstance(value, Mapping) and not is_sparse(value)  # SciPy's DOK matrices are dicts


def numbers(name: str, value: object) -> np.ndarray:
    """`value` as an array of bools, ints or floats. It may share the caller's memory."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; say what they stand for with .filled(value)")
    if value is None or isinstance(value, Mapping):
        raise ValueError(f"{name} must be an array of numbers, not {'None' if value is None else 'a dict'}")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            items = unrepeated(array) if array.ndim else array
            reals = np.array([np.nan if item is None else float(item) for item in items.flat])
            array = np.broadcast_to(reals.reshape(items.shape), array.shape)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of numbers whose rows are equally long: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def unrepeated(array: np.ndarray) -> np.ndarray:
    """A broadcast array with each of its repeating axes cut to length 1."""
    return array[tuple(slice(1 if stride == 0 else None) for stride in array.strides)]


def _copied(name: str, array: np.ndarray, dtype: type) -> np.ndarray:
    """A broadcast array takes no memory, however large its copy is."""
    n_bytes = array.size * np.dtype(dtype).itemsize
    require_memory(n_bytes, f"{name}, of shape {list(array.shape)},", "make the model smaller")
    with np.errstate(invalid="ignore"):
        return np.array(array, dtype, order="C")


def floats(name: str, value: object) -> np.ndarray:
    """A contiguous float64 copy of `value`."""
    return _copied(name, numbers(name, value), np.float64)


def probabilities(name: str, value: object) -> np.ndarray:
    """As `floats`, less the rounding below zero of a narrower type, which is coarser than BELOW_ZERO."""
    given = numbers(name, value)
    wide = floats(name, given)
    if given.dtype == np.float32:
        wide[(wide < 0) & (wide >= -8 * np.finfo(np.float32).eps)] = 0
    return wide


def successors(name: str, value: object) -> np.ndarray:
    """As `indices`, with -1 for a placeholder such as NaN or None. Whether one matters is checked later."""
    array = numbers(name, value)
    narrow = _copied(name, array, np.int32)
    if array.dtype != np.int32 and not (is_exact := narrow == array).all():
        require(name, array, is_exact | ~(abs(array) <= MAX_STATES), "a whole number")
        narrow[~is_exact] = -1
    return narrow


def last_before_gap(last: float, next_states: np.ndarray) -> float:
    """The highest state, given that `last` is one. Next states that follow on from it are; any beyond a gap are not."""
    beyond = np.unique(next_states[next_states > last])
    return last + int(np.count_nonzero(beyond == last + 1 + np.arange(len(beyond))))


def indices(name: str, value: object) -> np.ndarray:
    """A contiguous int32 copy of `value`, which must hold whole numbers."""
    array = numbers(name, value)
    narrow = _copied(name, array, np.int32)
    if array.dtype != np.int32:
        require(name, array, narrow == array, f"a whole number from 0 to {MAX_STATES - 1:,}")
    return narrow


def flags(name: str, value: object) -> np.ndarray:
    """A contiguous bool copy of `value`, which must hold truth values, or 0 and 1."""
    array = numbers(name, value)
    truths = _copied(name, array, bool)
    if array.dtype != bool:
        require(name, array, truths == array, "True or False")
    return truths


def require(name: str, array: np.ndarray, good: np.ndarray, expected: str) -> None:
    """Raise, naming the first entry of `array` that is not `good`."""
    if not good.all():
        place = np.unravel_index(np.argmin(good), good.shape)
        subscript = f"[{', '.join(map(str, place))}]" if place else ""
        raise ValueError(f"{name}{subscript} is {array[place]}, but must be {expected}")
