"""A fit as a labelled Dataset, and the way back from that Dataset to the model."""

import json
from typing import Any

import numpy as np
import xarray as xr

from xstmix.em.labelling import Outcome
from xstmix.maths.lattice import Coupling
from xstmix.maths.model import LEARNED, Model
from xstmix.maths.stored import FORMAT_VERSION, KINDS, as_arrays, from_arrays
from xstmix.scan import Scan

_TIME = "time"
_MAPS = {
    "labels": "cluster, or 0 for none",
    "posterior": "probability of each cluster",
    "prior": "probability of each cluster before the voxel's own curve is seen",
}
# Each variable's dimensions, meaning, and power of the data's units.
_VARIABLES: dict[str, tuple[tuple[str, ...], str, int]] = {
    "curves": (("cluster", _TIME), "cluster curve", 1),
    "curves_se": (("cluster", _TIME), "standard error of the curve", 1),
    "spread": (("cluster", _TIME), "standard deviation of the voxels about the curve, less their nuisances", 1),
    "variance": (("cluster", _TIME), "noise variance", 2),
    "beta": (("cluster", "term"), "coefficient of the curve", 1),
    "basis": ((_TIME, "term"), "basis of the curves", 0),
    "smoothness": (("cluster",), "no spatial prior", 0),
    "objective": (("iteration",), "log evidence per voxel, with the log prior of pi if it has one", 0),
    "score": (("K",), "penalised free energy per sampled voxel, relative to the best", 0),
    "proportions": (("cluster",), "mixing proportion", 0),
    "favour": (("cluster",), "bonus for thin clusters in the sweeps, in nats", 0),
    "vessel": (("cluster",), "1 if the cluster is traced as a thin line", 0),
    "bounds": (("cluster", "bound"), "typical and largest misfit, lowest and highest level", 0),
    "directions": (("direction", _TIME), "way in which a voxel may depart from its curve", 0),
    "direction_precision": (("direction",), "prior precision along the direction, 0 for a nuisance", -2),
    "direction_kind": (("direction",), ", ".join(f"{code} {kind}" for code, kind in enumerate(KINDS)), 0),
    "frame_used": ((_TIME,), "whether the frame was fitted", 0),
    "frame_seconds": ((_TIME,), "frame time in seconds", 0),
    "spike_limits": ((_TIME,), "distance from a voxel's level beyond which a sample is a spike", 1),
    "centre": ((_TIME,), "value taken off the data before sums", 1),
}
_SMOOTHNESS = {"potts": "Potts strength for each nearest neighbour", "gmrf": "xi^2 of the Gaussian Markov field"}


def _tables(outcome: Outcome, K: int) -> dict[str, np.ndarray]:
    """The model's arrays and what follows from them. Clusters that the model lacks get the mean curve, and NaN."""
    state, model = outcome.state, outcome.state.model
    arrays, scale, present = as_arrays(model), model.units.scale, ~outcome.blank
    basis = arrays.get("basis", np.eye(len(present)))
    arrays["curves_se"] = np.where(present, state.errors * scale, 0)
    arrays["spread"] = np.sqrt(model.variance * state.misfit[:, None] + model.shared_variance) * scale * present
    for name in [name for name in arrays if _VARIABLES.get(name, ((),))[0][:1] == ("cluster",)]:
        filled = name in ("curves", "variance", "smoothness")
        filler = np.average(arrays[name], axis=0, weights=state.sizes + 1e-9) if filled else arrays[name][0] * np.nan
        arrays[name] = np.concatenate([arrays[name], np.repeat([filler], K - model.K, axis=0)])
    norms = np.maximum(np.linalg.norm(basis, axis=0), 1e-300)
    curves = arrays["curves"]
    arrays["beta"] = curves.copy() if model.basis is None else np.linalg.lstsq(basis / norms, curves.T)[0].T / norms
    if not model.frozen:
        arrays["curves"], basis = curves * present, basis * present[:, None]
    arrays["basis"], arrays["objective"] = basis, np.array(state.objective)
    if state.scores:
        arrays["score"] = np.array(list(state.scores.values()))
    return arrays


def model_dataset(outcome: Outcome, K: int, scan: Scan, options: str) -> xr.Dataset:
    """All of the result but its maps."""
    state, arrays, time = outcome.state, _tables(outcome, K), str(scan.layout.time)
    units, variables = scan.data.attrs.get("units"), {}
    for name, (dims, meaning, power) in _VARIABLES.items():
        if name in arrays:
            attrs: dict[str, Any] = {"long_name": meaning}
            if power and isinstance(units, str):
                attrs["units"] = units if power == 1 else f"({units})^{power}"
            variables[name] = xr.Variable([time if dim == _TIME else dim for dim in dims], arrays.pop(name), attrs)
    prior = state.model.prior.name
    variables["smoothness"].attrs.update(prior=prior, long_name=_SMOOTHNESS.get(prior, _VARIABLES["smoothness"][1]))
    coords: dict[str, Any] = {"cluster": np.arange(1, K + 1), "iteration": np.arange(1, len(state.objective) + 1)}
    if state.scores:
        coords["K"] = list(state.scores)
    nuisances = [kind for kind in dict.fromkeys(state.model.directions.kinds) if kind != LEARNED]
    attrs = {
        "kind": "fit",
        "format_version": FORMAT_VERSION,
        "converged": int(state.converged),
        "nuisance": " ".join(nuisances + ["gain"] * state.model.shape_only) or "none",
        "options": options,
        "model": json.dumps({name: value.item() for name, value in arrays.items()}),
        "time_dim": time,
    }
    return xr.Dataset(variables, coords, attrs)


def with_maps(model: xr.Dataset, outcome: Outcome, clusters: np.ndarray, scan: Scan) -> xr.Dataset:
    """The whole result. `clusters` are the numbers of those that the outcome has, in its order."""
    layout, time = scan.layout, str(scan.layout.time)
    labels = outcome.labels
    if not np.array_equal(clusters, np.arange(1, len(clusters) + 1)):
        lookup = np.append(0, clusters).astype(labels.dtype)
        labels = (
            lookup[labels] if isinstance(labels, np.ndarray) else labels.map_blocks(lookup.take, dtype=labels.dtype)
        )
    maps = {"labels": layout.from_canonical(labels)}
    for name in ("posterior", "prior"):
        maps[name] = layout.from_canonical(getattr(outcome, name), ["cluster"])
    found = xr.Dataset(
        {
            name: image.drop_vars([*_MAPS, *_VARIABLES, "voxels", "name", "cluster"], errors="ignore").assign_attrs(
                long_name=_MAPS[name]
            )
            for name, image in maps.items()
        }
        | {"voxels": ("cluster", outcome.counts[1:], {"long_name": "number of voxels with the label"})},
        {"cluster": clusters},
    )
    if len(clusters) < model.sizes["cluster"]:
        found = found.reindex(cluster=model["cluster"].values, fill_value=0)
    model = model.drop_vars([name for name, coord in model.coords.items() if model.attrs["time_dim"] in coord.dims])
    if model.attrs["time_dim"] != time:
        model = model.rename_dims({model.attrs["time_dim"]: time})
    frames = {
        name: xr.Variable(coord.dims, coord.values, dict(coord.attrs))
        for name, coord in scan.data.coords.items()
        if coord.dims == (time,) and name not in model.variables
    }
    result = found.assign(model.data_vars).assign_coords(frames)
    result.attrs = model.attrs | {
        "time_dim": time,
        "image_dims": json.dumps(layout.images),
        "unlabelled": int(outcome.counts[0]),
        "time_source": str(scan.data.attrs.get("time_source", "coordinate" if time in frames else "frame index")),
    }
    if "source" in scan.data.encoding:
        result.encoding["source"] = scan.data.encoding["source"]
    return result


def without_maps(result: xr.Dataset) -> xr.Dataset:
    """The model in a result, in memory."""
    if missing := [name for name in ("curves", "variance", "bounds", "centre") if name not in result]:
        raise ValueError(f"This is not a whole result of fit: it lacks {missing}. Pass the Dataset that fit returned.")
    model = result[[name for name in _VARIABLES if name in result]].compute().drop_encoding()
    return model.drop_vars([name for name, coord in model.coords.items() if not coord.dims])


def model_of(model: xr.Dataset, coupling: Coupling) -> tuple[Model, np.ndarray]:
    """The model in a Dataset, and the numbers of its clusters."""
    time = model.attrs["time_dim"]
    model = model.isel(cluster=np.isfinite(model["bounds"].isel(bound=0).values))
    arrays = {name: np.array(value) for name, value in json.loads(model.attrs["model"]).items()}
    for name, (dims, _, _) in _VARIABLES.items():
        if name in model:
            arrays[name] = model[name].transpose(*(time if dim == _TIME else dim for dim in dims)).values
    return from_arrays(arrays, coupling), model["cluster"].values
