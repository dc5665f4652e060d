"""Tissue probabilities as a linear combination of the predictions of several mixtures."""

import numpy as np

from xstmix.tissue import kernels
from xstmix.tissue.gaussians import Components, monomials, responsibilities
from xstmix.tissue.scale import BRIGHTEST, DARKEST

_ROWS = 256


class Classifier:
    """W mixtures, where `members` (3, J) says how much each component counts for each tissue.

    With one channel, each mixture's prediction is tabulated over the range of corrected values.
    """

    def __init__(self, components: Components, members: np.ndarray) -> None:
        self._members = members
        self._forms = components.coefficients().astype(np.float32)
        self._step = np.float32((BRIGHTEST - DARKEST) / (_ROWS - 2))
        self._tables = None
        if components.mean.shape[-1] == 1:
            points = DARKEST + self._step * np.arange(_ROWS, dtype=np.float32)[:, None]
            self._tables = responsibilities(self._forms, points, np.ones((1, _ROWS), np.float32)).mT @ members.T

    def __call__(self, values: np.ndarray, which: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Probabilities (3, n) of finite `values` (D, n), from the mixtures `which` (n, C) with `weights` (n, C)."""
        if self._tables is None:
            shares = np.zeros((len(which), self._forms.shape[1]), np.float32)
            kernels.mix_shares(self._forms, np.ascontiguousarray(monomials(values.T).T), which, weights, shares)
            return self._members @ shares.T
        out = np.empty((3, len(which)), np.float32)
        kernels.mix_tables(self._tables, ((values[0] - DARKEST) / self._step).clip(0, _ROWS - 2), which, weights, out)
        return out
