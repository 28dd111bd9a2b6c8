"""Pictures, drawn from plain arrays. Matplotlib is imported when the first one is."""

from typing import Any

from fastq.runtime.extras import import_extra


def axes(ax: Any = None, size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """`ax`, or the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(figsize=size, layout="compressed")[1]


def plain_text(label: object) -> str:
    """A user's label, in a form that Matplotlib draws as it stands and does not read as mathematics."""
    return str(label).replace("$", r"\$")
