"""How far a solve has come, as a share for a progress bar."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastq.runtime.progress import progress_bar

SURVEY_SHARE = 0.2  # of an iteration's work, as a guess
Advance = Callable[[float], object]


@contextmanager
def shares_done(show: bool | None) -> Iterator[Advance]:
    with progress_bar(show, 100, "%") as advance:
        yield lambda share: advance(99.999999 * share)  # so that rounding cannot pass the end


class Gauge:
    """An iteration's first sweep has a fixed share. The rest goes by the digits that have been gained."""

    def __init__(self, advance: Advance = lambda share: None) -> None:
        self._advance = advance
        self._first_gap: float | None = None
        self._gained = 0.0

    def on_work(self, share_of_a_sweep: float) -> None:
        self._advance(SURVEY_SHARE * share_of_a_sweep if self._first_gap is None else 0)

    def on_gap(self, gap: float, goal: float) -> None:
        self._first_gap = self._first_gap or gap
        if 0 < goal < gap < self._first_gap:
            first = math.log(self._first_gap)
            self._reach((first - math.log(gap)) / (first - math.log(goal)))

    def finish(self) -> None:
        self._reach(1.0)

    def _reach(self, gained: float) -> None:
        self._advance((1 - SURVEY_SHARE) * max(gained - self._gained, 0))
        self._gained = max(gained, self._gained)
