"""A progress bar that shows only where someone is watching a long job."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 1.0  # seconds that a job runs before a bar that nobody asked for appears


@contextmanager
def progress_bar(show: bool | None, total: float | None, unit: str) -> Iterator[Callable[[float], object]]:
    """Gives a function, safe to call from any thread, that adds to the work done.

    `show=None` shows the bar on a terminal or in a notebook, once the job has run for a second.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if show is None else show):
        yield lambda amount: None
        return

    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(total=total, unit=unit, unit_scale=True, delay=0 if show else PATIENCE, leave=bool(show)) as bar:

        def advance(amount: float) -> None:
            with lock:
                bar.update(amount)

        yield advance
