"""Warning classes, and the one way to raise them."""

import sys
import warnings
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parent)


class XstmixWarning(UserWarning):
    """Base class of every warning that xstmix gives."""


class ConvergenceWarning(XstmixWarning):
    """The fit reached `max_iter` before its parameters settled."""


class EmptyClusterWarning(XstmixWarning):
    """The data hold fewer distinct groups than were asked for."""


def warn(message: str, category: type[XstmixWarning] = XstmixWarning) -> None:
    """Warn, pointing at the first line outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
