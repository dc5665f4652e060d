"""One colour for each label, the same in maps, curves, tables and reports."""

import colorsys

import xarray as xr

# Okabe and Ito's colour-blind-safe set first, then darker and lighter hues that stay apart from those.
_FIRST = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#e6d830"),
    *("#7b3fbf", "#8fd14f", "#a3123a", "#8c613c", "#1fd6c3"),
)
_TISSUES = ("#3b8bd4", "#e07b39", "#f2e394")
_GOLDEN = 0.6180339887


def colours_of(result: xr.Dataset) -> list[str]:
    """A hex colour for each of the result's clusters. It follows the cluster's number, so it survives selection."""
    first = _TISSUES if result.attrs.get("kind") == "segment" else _FIRST
    return [first[n - 1] if n <= len(first) else _spaced(n) for n in result["cluster"].values.tolist()]


def _spaced(number: int) -> str:
    rgb = colorsys.hls_to_rgb(number * _GOLDEN % 1, (0.35, 0.5, 0.68)[number % 3], 0.7)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in rgb)
