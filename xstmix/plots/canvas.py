"""What every plot needs from Matplotlib."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from matplotlib.figure import Figure

_detached = ContextVar("detached", default=False)


@contextmanager
def detached_figures() -> Iterator[None]:
    """Keep new figures from pyplot, so that they need no screen and open no window."""
    token = _detached.set(True)
    try:
        yield
    finally:
        _detached.reset(token)


def new_figure(width: float, height: float) -> Figure:
    """A figure that pyplot knows, so that notebooks and ``plt.show()`` display it."""
    if _detached.get():
        return Figure((width, height))
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def root_of(artist: Any) -> Figure:
    """The whole figure that an Axes or a SubFigure is part of."""
    figure = artist.figure
    return figure if isinstance(figure, Figure) else figure.figure


def literal(text: object) -> str:
    """`text` as it is written: Matplotlib would take a pair of dollar signs for mathematics."""
    return str(text).replace("$", r"\$")
