"""The options of a segmentation, and the presets that give them defaults."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from xstmix.tissue.mixtures import Kind

TISSUES = ("CSF", "GM", "WM")


@dataclass(frozen=True)
class Options:
    """See `xstmix.segment` for the meaning of each."""

    windows: tuple[float, ...] = (0.55, 0.33, 0.22)
    mixture: Kind = "partial"
    context: bool = True
    nuclei: bool = True
    atlas_weight: float = 0.1
    prior: Literal["potts"] | None = "potts"
    smoothness: float | None = None

    def __post_init__(self) -> None:
        if not all(0.05 <= width <= 1 for width in self.windows):
            raise ValueError(
                f"windows={self.windows} must hold widths from 0.05 to 1, as fractions of the brain's length. "
                "A window of 40 mm is about 0.22. Pass () for one global model."
            )
        if self.mixture not in get_args(Kind):
            raise ValueError(f"mixture={self.mixture!r} must be one of {get_args(Kind)}.")
        if self.prior not in ("potts", None):
            raise ValueError(f"prior={self.prior!r} must be 'potts' or None.")
        for name, value in {"atlas_weight": self.atlas_weight, "smoothness": self.smoothness or 0}.items():
            if not 0 <= value < np.inf:
                raise ValueError(f"{name}={value!r} must be a finite number of 0 or more.")

    @property
    def strength(self) -> float:
        """That of the Potts prior. The context already draws on the neighbours, and leaves the prior little to do."""
        if self.prior is None:
            return 0.0
        return (0.06 if self.context else 0.3) if self.smoothness is None else self.smoothness


PRESETS = {
    "default": Options(),
    "xia2016": Options(windows=(0.28,), mixture="free", context=False, nuclei=False, atlas_weight=0.5, prior=None),
}
