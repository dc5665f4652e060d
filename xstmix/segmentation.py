"""`segment`: check the input, run the tissue model on each scan, and label the result."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray as xr

from xstmix.blocks.workspace import Workspace
from xstmix.errors import XstmixWarning
from xstmix.inputs.arrays import ImageLike, as_dataarray
from xstmix.inputs.dimensions import describe_sizes
from xstmix.inputs.geometry import affine_of, placement
from xstmix.inputs.layout import Layout, find_layout
from xstmix.inputs.masks import MaskLike, align_map, align_mask
from xstmix.tissue.atlas import Atlas, icbm152, require
from xstmix.tissue.driver import Segmentation, segment_scan
from xstmix.tissue.options import PRESETS, TISSUES, Options

AtlasLike: TypeAlias = ImageLike | Sequence[ImageLike]


def segment(
    data: ImageLike,
    *,
    mask: MaskLike | None = None,
    var: str | None = None,
    preset: Literal["default", "xia2016"] = "default",
    atlas: Literal["icbm152"] | AtlasLike | None = "icbm152",
    atlas_weight: float | None = None,
    windows: Sequence[float] | None = None,
    mixture: Literal["partial", "tied", "free"] | None = None,
    context: bool | None = None,
    nuclei: bool | None = None,
    prior: Literal["preset", "potts"] | None = "preset",
    smoothness: float | None = None,
    space: str | Sequence[str] | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> xr.Dataset:
    """Label each voxel of a T1-weighted brain scan as CSF, grey matter or white matter. This computes.

    Parameters
    ----------
    data
        A skull-stripped scan, or any scan with `mask`, in 2D or 3D: an xarray object, a nibabel image or a path.
        A ``channel`` dimension holds several contrasts, T1 first. Along a dimension such as ``subject``, each scan
        is segmented by itself. NaN and ±inf are missing.
    mask
        The brain, on the scan's grid; 0 and NaN are outside. Without one, the brain is all but the blank background.
    var
        The variable of a Dataset that holds the scan.
    preset
        Defaults for the options below. ``"xia2016"`` is the method of Xia, Ji and Zhang (2016), as we reconstruct it.
    atlas
        ``"icbm152"`` is registered to a 3D scan, and needs the ``atlas`` extra; a 2D scan does without. None uses no
        atlas. Your own is three probability maps (CSF, GM, WM), as a list or along one dimension. It is used as it is
        if it lies on the scan's grid, and is registered otherwise.
    atlas_weight
        The power to which the atlas's probabilities are raised.
    windows
        Widths of the local models from wide to narrow, as fractions of the brain's length. The last ones classify,
        and those before them remove the bias field. ``()`` is one global model.
    mixture
        ``"free"``: three Gaussians with Gauss-Wishart priors. ``"tied"``: they share a covariance, and their means
        scale together. ``"partial"``: tied, with components for voxels that hold two tissues.
    context
        Whether to learn from the scan which blends of tissue go with which neighbours.
    nuclei
        Whether the deep nuclei and the cerebellar cortex may be brighter than other GM. Acts with ``"icbm152"`` only.
    prior, smoothness
        ``"potts"`` or None, and its strength for each nearest neighbour: 0.06 with `context`, else 0.3.
    space
        The spatial dimensions, where their names do not tell.
    memory, scratch
        How much memory the working arrays may take, such as ``"4GB"``, and the folder where larger ones go.

    Returns
    -------
    Dataset
        ``labels`` (1 CSF, 2 GM, 3 WM, 0 outside), ``posterior`` (cluster, space), ``bias`` (divide the scan by it;
        1 outside), ``volume`` (mL), ``intensity`` (each tissue's mean in the corrected scan), ``atlas_used`` and
        ``atlas_agreement``. The images are lazy if the scan was.

    Warns
    -----
    xstmix.RegistrationWarning
        If the atlas does not fit the scan. The labels are then those of ``atlas=None``.
    """
    if preset not in PRESETS:
        raise ValueError(f"preset={preset!r} must be one of {list(PRESETS)}.")
    given: dict[str, Any] = {
        "windows": None if windows is None else tuple(np.ravel(windows).tolist()),
        "mixture": mixture,
        "context": context,
        "nuclei": nuclei,
        "atlas_weight": atlas_weight,
        "smoothness": smoothness,
    }
    options = replace(PRESETS[preset], **{name: value for name, value in given.items() if value is not None})
    options = options if prior == "preset" else replace(options, prior=prior)
    scan = as_dataarray(data, var)
    layout = find_layout(scan, space=space, dynamic=False)
    inside = align_mask(mask, scan, layout)
    maps = _find_atlas(atlas, scan, layout)
    values = layout.to_canonical(scan)
    values = values[:, None] if layout.time is None else np.moveaxis(values, -1, 1)
    with Workspace(memory, scratch) as workspace:
        results = [
            segment_scan(
                workspace, values[i], None if inside is None else inside[i % len(inside)], layout.spacing, maps, options
            )
            for i in range(len(values))
        ]
    result = _label(results, scan, layout)
    result.attrs = _attributes(preset, options, maps)
    if "source" in scan.encoding:
        result.encoding["source"] = scan.encoding["source"]
    return result


def _find_atlas(atlas: AtlasLike | None, scan: xr.DataArray, layout: Layout) -> Atlas | None:
    if atlas is None:
        return None
    solid = min(layout.shape[1:]) > 1
    if isinstance(atlas, str) and atlas == "icbm152":
        if not solid:
            return None
        require("nilearn", "SimpleITK")
        return icbm152()
    if isinstance(atlas, bool) or (isinstance(atlas, str) and atlas.isalnum() and not os.path.exists(atlas)):
        raise ValueError(f"atlas={atlas!r} must be 'icbm152', None, or probability maps of CSF, GM and WM.")
    maps, affine = _three_maps(atlas), None
    try:
        aligned = [layout.to_canonical(align_map(image, scan, layout, "the atlas")) for image in maps]
    except ValueError as error:
        own = find_layout(maps[0], dynamic=False)
        if not solid or min(own.shape[1:]) == 1:
            raise ValueError(f"Only a 3D atlas can be registered, and only to a 3D scan. {error}") from None
        require("SimpleITK")
        geometry = placement(maps[0], own.space)
        affine = geometry.matrix()[:, [*map(geometry.axes.index, own.space), 3]]
        aligned = [own.to_canonical(align_map(image, maps[0], own, "one map of the atlas")) for image in maps]
    if len(aligned[0]) > 1:
        raise ValueError(
            f"Expected one atlas, found maps of {describe_sizes(maps[0])}. Segment each scan with its own."
        )
    return Atlas.of(np.stack([np.asarray(image[0]) for image in aligned]), affine, "custom")


def _three_maps(atlas: AtlasLike) -> list[xr.DataArray]:
    if isinstance(atlas, Sequence) and not isinstance(atlas, str):
        maps, found = [as_dataarray(image) for image in atlas], f"{len(atlas)} images"
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*frame times", XstmixWarning)  # a file's fourth axis holds tissues
            stack = as_dataarray(atlas)
        along = [dim for dim, size in stack.sizes.items() if size == 3]
        maps = [stack.isel({along[0]: k}, drop=True) for k in range(3)] if len(along) == 1 else []
        found = f"dimensions {describe_sizes(stack)}"
    if len(maps) != 3:
        raise ValueError(
            f"The atlas must hold three maps, of CSF, GM and WM in that order, but has {found}. "
            "Pass a list of three images, or one image with one dimension of length 3."
        )
    return maps


def _voxel_volume(scan: xr.DataArray, layout: Layout) -> float:
    """In mL. A single slice has the thickness that its affine gives, or else 1 mm."""
    affine = affine_of(scan, layout.space)
    if affine is None:
        return float(np.prod(layout.spacing)) / 1000
    axis = int(np.argmax(layout.shape[1:]))
    millimetre = layout.spacing[axis] / np.linalg.norm(affine[:3, axis])
    return float(abs(np.linalg.det(affine[:3, :3])) * millimetre**3) / 1000


def _label(results: list[Segmentation], scan: xr.DataArray, layout: Layout) -> xr.Dataset:
    channels = [layout.time] if layout.time and scan.sizes[layout.time] > 1 else []

    def image(arrays: list[Any], leading: Sequence[str] = ()) -> xr.DataArray:
        stacked = arrays[0][..., None, :, :, :] if len(arrays) == 1 else np.stack(arrays, -4)
        return layout.from_canonical(stacked, leading)

    def table(rows: list[Any], dims: Sequence[str] = ()) -> xr.DataArray:
        shape = [*(layout.sizes[dim] for dim in layout.images), *np.shape(rows[0])]
        return xr.DataArray(np.reshape(rows, shape), dims=[*layout.images, *dims]).transpose(*dims, ...)

    which = slice(None) if channels else 0
    units = {"units": scan.attrs["units"]} if isinstance(scan.attrs.get("units"), str) else {}
    variables = {
        "labels": image([r.labels for r in results]).assign_attrs(long_name="tissue"),
        "posterior": image([r.posterior for r in results], ["cluster"]).assign_attrs(long_name="tissue probability"),
        "bias": image([r.bias[which] for r in results], channels).assign_attrs(long_name="bias field"),
        "volume": table([r.counts * _voxel_volume(scan, layout) for r in results], ["cluster"]).assign_attrs(
            units="mL"
        ),
        "intensity": table([r.means[:, which] for r in results], ["cluster", *channels]).assign_attrs(units),
        "atlas_used": table([r.atlas_used for r in results]),
        "atlas_agreement": table([r.atlas_agreement for r in results]),
    }
    coords = {"cluster": [1, 2, 3], "name": ("cluster", np.array(TISSUES, object))}
    return xr.Dataset(variables, coords | {dim: scan[dim].variable for dim in channels if dim in scan.coords})


def _attributes(preset: str, options: Options, atlas: Atlas | None) -> dict[str, Any]:
    settings = asdict(options) | {"smoothness": options.strength}
    return {
        "kind": "segment",
        "format_version": 1,
        "preset": preset,
        "atlas": "none" if atlas is None else atlas.name,
        "options": json.dumps(settings, default=lambda scalar: scalar.item()),
    }
