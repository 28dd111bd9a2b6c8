"""Running lane kernels on the CPU, in the terms that other devices share."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from fastq.runtime.lanes.kernels import Arguments, lane_kernel
from fastq.runtime.memory import memory_limit

RangeBody = Callable[[Arguments, Any, Any], None]  # works on the items in range(first, stop)


class Processor:
    """The CPU, whose memory is the host's. One call of a kernel takes all its items, on the calling thread."""

    name = "cpu"

    def __init__(self) -> None:
        self._kernels: dict[Hashable, Any] = {}

    def free_bytes(self) -> float:
        return memory_limit()

    def put(self, value: Any) -> Any:
        """A flat array or a scalar, as kernels here take it."""
        return value

    def fetch(self, held: Any, into: np.ndarray) -> None:
        """Bring the array that was `put` up to date."""

    def run(self, body: RangeBody, variant: Hashable, given: Arguments, n_items: int) -> None:
        """Run `body` on range(n_items). It is compiled once for each `variant`."""
        given = given | {"n_items": np.int32(n_items)}
        key = variant, tuple(given)
        if key not in self._kernels:
            self._kernels.setdefault(key, self._compile(body, variant, tuple(given)))
        self._launch(self._kernels[key], tuple(given.values()), n_items)

    def _compile(self, body: RangeBody, variant: Hashable, names: tuple[str, ...]) -> Any:
        return lane_kernel(lambda given: body(given, 0, given["n_items"]), names, variant)

    def _launch(self, kernel: Any, arguments: tuple, n_items: int) -> None:
        kernel(arguments)


CPU = Processor()
