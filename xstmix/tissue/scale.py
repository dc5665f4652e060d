"""The units in which the models work."""

from dataclasses import dataclass

import numpy as np

DARKEST, BRIGHTEST = np.float32(-0.25), np.float32(1.5)  # beyond these lie fat, vessels and faults
_BRIGHTEST_OTHER = 2.5  # channels after the first, such as T2, may have bright CSF
_BELOW = 0.3  # how far no signal lies below the darkest voxels of a typical brain, as a share of its range


@dataclass(frozen=True)
class Scale:
    """The map from the scan's units to ones in which no signal is near 0 and WM near 1, for each channel.

    It comes from quantiles within the mask, so it follows both the scan's unit and its offset.
    """

    origin: np.ndarray  # (D, 1, 1, 1)
    unit: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Scale":
        """From `values` (D, n0, n1, n2), with NaN where there are none."""
        present = values[:, np.isfinite(values).all(0)]
        low, high = np.quantile(present, [0.01, 0.9], axis=1).astype(np.float32)[..., None, None, None]
        for channel in np.flatnonzero(high <= low):
            raise ValueError(
                f"Channel {channel} of the scan has no contrast: most of its voxels are {high[channel].item():g}. "
                "Pass a T1-weighted scan, and not its mask."
            )
        origin = low - np.float32(_BELOW) * (high - low)
        return cls(origin, high - origin)

    @property
    def zero(self) -> np.ndarray:
        """Where the scan's own 0 lies in the new units, (D,)."""
        return -(self.origin / self.unit).ravel()

    def from_zero(self, channels: np.ndarray) -> "Scale":
        """A scale with the same 1, and with the scan's own 0 as its origin in the chosen `channels`."""
        origin = np.where(np.reshape(channels, (-1, 1, 1, 1)), np.float32(0), self.origin)
        return Scale(origin, self.unit + self.origin - origin)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """`values` (D, n0, n1, n2) in the new units."""
        x = np.subtract(values, self.origin, order="C")
        x /= self.unit
        return x

    def clip(self, x: np.ndarray) -> np.ndarray:
        """Bring extreme values within the range that the models cover, in place."""
        return np.clip(x, DARKEST, self._ceiling, out=x)

    def typical(self, x: np.ndarray) -> np.ndarray:
        """Where corrected values are all present and were not clipped."""
        return np.logical_and.reduce((x > DARKEST) & (x < self._ceiling))

    @property
    def _ceiling(self) -> np.ndarray:
        return np.array([BRIGHTEST, *[_BRIGHTEST_OTHER] * (len(self.unit) - 1)], np.float32).reshape(self.unit.shape)
