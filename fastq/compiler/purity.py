"""Which of Python's and NumPy's own functions a rule may call: those with no effects, whose answers never vary."""

import builtins
import collections
import enum
import operator
from collections.abc import Mapping
from types import BuiltinMethodType, FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from fastq.compiler.lanes import NUMBERS, Lanes, NeedsConstantError
from fastq.compiler.objects import Structure, is_owned
from fastq.compiler.origins import is_ours, module_of, special_method

_PURE_MODULES = {"math", "cmath", "_operator", "itertools", "_bisect", "numpy"}
_PURE_BUILT_INS = """abs all any ascii bin bool chr dict divmod enumerate filter float format frozenset hex int
    isinstance issubclass len list map max min oct ord pow range repr reversed round set slice sorted str sum super
    tuple type zip"""
_IMPURE = """copyto put put_along_axis place putmask fill_diagonal empty empty_like ndarray load loadtxt genfromtxt
    fromfile memmap save savez savez_compressed savetxt seterr set_printoptions datetime64 nan_to_num call"""
_MUTATORS = """append extend insert pop popitem remove discard clear sort reverse add update setdefault fill put resize
    partition setflags setfield byteswap tofile dump difference_update intersection_update symmetric_difference_update
    __setitem__ __delitem__ __iadd__ __imul__ __ior__"""
_RANDOM_MODULES = "random", "_random", "secrets", "uuid", "numpy.random", "scipy.stats"
CONTAINERS = list, dict, set
CHANGING = {getattr(operator, "i" + name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and")}
CHANGING |= {operator.ior, operator.ixor, operator.ilshift, operator.irshift, operator.imatmul, operator.iconcat}
KEEP_IT = "keep what it must remember in an fq.Table or an fq.Scalar, or in a world's state"


def holds_lanes(value: object) -> bool:
    if isinstance(value, tuple) or (isinstance(value, list) and is_owned(value)):
        return any(map(holds_lanes, value))  # type: ignore[arg-type]
    return isinstance(value, Lanes | Structure)


def require_pure(function: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
    name = getattr(function, "__name__", type(function).__name__)
    module = module_of(function)
    first = arguments[0] if arguments else None
    if module.startswith(_RANDOM_MODULES) or name in ("urandom", "getrandom"):
        raise TypeError(
            "outside randomness would be drawn only once; use step.rng, or in a world rng, as in rng.random()"
        )
    if function is print:
        raise TypeError("print would run only once; set NUMBA_DISABLE_JIT=1 to run a rule as plain Python")

    is_method = isinstance(function, MethodDescriptorType | WrapperDescriptorType)
    changes = function in (operator.setitem, operator.delitem) or (is_method and name in _MUTATORS.split())
    changes |= function in CHANGING and hasattr(first, f"__{name}__")
    changes |= function is operator.getitem and isinstance(first, collections.defaultdict) and arguments[1] not in first
    changes |= "out" in keywords or (isinstance(function, np.ufunc) and len(arguments) > function.nin)
    if changes and not (is_owned(first) or is_ours(type(first))):
        advice = "; for working space use a list, such as [0.0] * 4" if isinstance(first, np.ndarray) else ""
        raise TypeError(f"a rule can change only its tables and its own lists; {KEEP_IT}{advice}")

    if is_method:
        is_known = isinstance(first, (*CONTAINERS, *NUMBERS, tuple, str, frozenset, range, np.ndarray))
    elif isinstance(function, type) and issubclass(function, tuple | enum.Enum | Exception):
        is_known = True
    elif module == "builtins":
        is_known = (name in _PURE_BUILT_INS.split() and (vars(builtins)[name] is function)) or name == "fromkeys"
    else:
        is_known = module.partition(".")[0] in _PURE_MODULES or name in ("_replace", "_make", "_asdict")
        is_known &= name not in _IMPURE.split() and isinstance(function, _FUNCTION_TYPES)
    if not is_known:
        raise TypeError(f"a rule cannot call {name}, which might have effects or vary; work it out beforehand")
    if (function is type or module.startswith("numpy") or module == "math") and holds_lanes(arguments):
        raise NeedsConstantError(
            f"a rule cannot call {name} on numbers that are known only as the agent runs; use lists, or a table's rows"
        )
    stores_only = (is_method and isinstance(first, CONTAINERS)) or isinstance(function, type) or module == "_operator"
    for argument in (*arguments, *keywords.values()):
        is_function = callable(argument) and not isinstance(argument, type)
        if (is_function and (not stores_only or module == "itertools")) or _converts_itself(argument):
            raise TypeError(f"a rule cannot hand a {type(argument).__name__} to {name}")


_FUNCTION_TYPES = FunctionType, BuiltinMethodType, type, np.ufunc, type(np.sum)


def _converts_itself(value: object) -> bool:
    return any(special_method(value, name) for name in ("float", "int", "index", "array"))
