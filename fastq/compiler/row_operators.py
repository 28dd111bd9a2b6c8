"""Python's operators on rows and tables, entry by entry."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from fastq.compiler.lanes import Number, compiling
from fastq.compiler.objects import Structure
from fastq.compiler.values import Elementwise, kind_of, negation


def _operator(function: Callable[..., Number], swapped: bool = False) -> Callable[..., Any]:
    return lambda self, *other: self.map(function, *other, self) if swapped else self.map(function, self, *other)


def _in_place(function: Callable[..., Number]) -> Callable[..., Any]:
    return lambda self, other: self._in_place(function, other)


class Arithmetic(Elementwise, Structure):
    """Operators that apply to each entry."""

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, swapped=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, swapped=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, swapped=True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, swapped=True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, swapped=True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, swapped=True)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)  # type: ignore[assignment]
    __iadd__, __isub__, __imul__ = _in_place(operator.add), _in_place(operator.sub), _in_place(operator.mul)
    __itruediv__, __ifloordiv__ = _in_place(operator.truediv), _in_place(operator.floordiv)
    __imod__, __ipow__ = _in_place(operator.mod), _in_place(operator.pow)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __neg__, __abs__ = _operator(operator.neg), _operator(abs)
    __invert__ = _operator(lambda x: negation(x) if kind_of(x) == "b" else ~x)

    def _in_place(self, function: Callable[..., Number], other: object) -> Any:
        """What is computed is a value, as a number is: `x += 1` makes a new one."""
        return self.map(function, self, other)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a row or a table has no {name!r}; it has max, min, argmax, argmin, sum and mean")

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))  # type: ignore[index,arg-type]

    def __bool__(self) -> NoReturn:
        raise TypeError("a row or a table has no one truth; use .any() or .all() on a row")

    def __repr__(self) -> str:
        if compiling():
            raise TypeError("a rule cannot turn a row or a table into text")
        return f"<{type(self).__name__}>"
