"""Learning curves: one value for each seed at each point."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Curve:
    name: str
    unit: str  # of x: "steps" or "episodes"
    x: np.ndarray  # [P], where each window ends
    values: np.ndarray  # [N, P]

    @cached_property
    def mean(self) -> np.ndarray:
        return self.values.mean(0)
