"""What files, tables and plots need to know about a finished result of `fit`, `predict` or `segment`."""

import itertools
import json
import os
from collections.abc import Iterator
from typing import TypeAlias

import xarray as xr

from xstmix.inputs.layout import Layout, find_layout

ResultLike: TypeAlias = xr.Dataset | str | os.PathLike[str]

_LOADED_LABELS = 2**28


def is_result(obj: object) -> bool:
    return isinstance(obj, xr.Dataset) and obj.attrs.get("kind") in ("fit", "segment")


def as_result(obj: ResultLike) -> xr.Dataset:
    """The result `obj`, or the one saved at that path."""
    if isinstance(obj, str | os.PathLike):
        from xstmix.io.opening import open as open_result

        obj = open_result(obj)
    if not isinstance(obj, xr.Dataset) or not is_result(obj) or "labels" not in obj:
        found = f"a Dataset of {list(obj.data_vars)}" if isinstance(obj, xr.Dataset) else f"a {type(obj).__name__}"
        raise ValueError(f"Expected the result of fit, predict or segment, found {found}. Call one of those first.")
    check_version(obj)
    if "cluster" not in obj.dims:
        raise ValueError("The result has lost its cluster dimension. Keep it by selecting a list: .sel(cluster=[2]).")
    return obj


def check_version(result: xr.Dataset) -> None:
    """Refuse a result that a later xstmix wrote, whose variables may mean something else."""
    from xstmix.maths.stored import FORMAT_VERSION

    version = result.attrs.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{result.encoding.get('source', 'This result')} has format version {version}, but this xstmix reads "
            f"versions up to {FORMAT_VERSION}. Upgrade xstmix, or run the fit again."
        )


def with_labels_read(result: xr.Dataset) -> xr.Dataset:
    """`result` with its labels in memory unless they are huge, for a caller that goes over them several times."""
    if result["labels"].chunks is None or result["labels"].nbytes > _LOADED_LABELS:
        return result
    return result.assign(labels=result["labels"].variable.compute())


def map_layout(result: xr.Dataset) -> Layout:
    """The layout of the result's label map."""
    labels = result["labels"]
    if "image_dims" not in result.attrs:
        return find_layout(labels, dynamic=False)
    images = json.loads(result.attrs["image_dims"])
    return find_layout(labels, space=[str(dim) for dim in labels.dims if dim not in images], dynamic=False)


def each_image(result: xr.Dataset) -> Iterator[tuple[str, dict[str, int]]]:
    """A name, such as ``sub-01`` or ``run-2``, and an indexer for each image; one empty pair for a lone one."""
    dims = map_layout(result).images
    for position in itertools.product(*(range(result.sizes[dim]) for dim in dims)):
        values = [result[dim].values[n] for dim, n in zip(dims, position, strict=True)]
        parts = [value if isinstance(value, str) else f"{dim}-{value}" for dim, value in zip(dims, values, strict=True)]
        yield "_".join(parts), dict(zip(dims, position, strict=True))


def cluster_names(result: xr.Dataset) -> list[str]:
    """Tissue or curve names where the result has them, else ``cluster_1``, ``cluster_2``, ..."""
    if "name" in result.coords:
        return [str(name) for name in result["name"].values]
    return [f"cluster_{number}" for number in result["cluster"].values]


def sources_of(obj: xr.Dataset | xr.DataArray) -> list[str]:
    """The files that `obj` was read or fitted from, as far as is known."""
    source = obj.encoding.get("source") or ()
    return [source] if isinstance(source, str) else list(source)
