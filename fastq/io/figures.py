"""What every picture needs. Matplotlib is imported when the first one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastq.io.report import latex_text
from fastq.runtime.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap


def axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """`ax`, or the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(figsize=size, layout="compressed")[1]


def value_colours() -> Colormap:
    """The colours of values, all light enough for dark text to be read on them."""
    from matplotlib import colormaps, colors

    return colors.ListedColormap(colormaps["YlGn"](np.linspace(0.05, 0.65, 256)))


def plain_text(label: object) -> str:
    """A user's label, in a form that Matplotlib draws as it stands and does not read as mathematics."""
    if import_extra("matplotlib", "plot").rcParams["text.usetex"]:
        return latex_text(str(label))
    return str(label).replace("$", r"\$")
