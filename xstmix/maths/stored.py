"""A model as named arrays in the data's own units. Results and checkpoints both hold this form."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xstmix.maths.curves import Units
from xstmix.maths.lattice import Coupling, nearest_weight, total_weight
from xstmix.maths.model import CONFOUND, DRIFT, LEARNED, LEVEL, Bounds, Directions, Model
from xstmix.maths.priors import GaussMarkov, Potts, Prior, Proportions

FORMAT_VERSION = 1
KINDS = (LEVEL, DRIFT, CONFOUND, LEARNED)


def _prior_arrays(prior: Prior, K: int) -> dict[str, Any]:
    if isinstance(prior, Potts):
        pull = prior.pull * total_weight(prior.coupling)
        favour = np.broadcast_to(prior.favour, K)
        sweeps = {"total_pull": pull, "sweeps": prior.reach, "trust": prior.trust, "favour": favour}
        return {"smoothness": np.full(K, prior.strength), "vessel": np.isin(np.arange(K), prior.lines) * 1.0, **sweeps}
    if isinstance(prior, GaussMarkov):
        return {"smoothness": prior.xi2, "xi2_floor": np.nan if prior.floor is None else prior.floor}
    return {"smoothness": np.zeros(K), "proportions": prior.weights}


def _prior(arrays: Mapping[str, np.ndarray], coupling: Coupling) -> Prior:
    if "total_pull" in arrays:  # on another grid, all the neighbours together pull as hard as before
        strength = float(arrays["total_pull"]) / total_weight(coupling) * nearest_weight(coupling)
        lines = tuple(np.flatnonzero(arrays["vessel"]).tolist()) if len(arrays["vessel"]) > 1 else ()
        sweeps = int(arrays["sweeps"]), arrays["favour"], float(arrays["trust"]), lines
        return Potts(strength * any(coupling), coupling, *sweeps)
    if "xi2_floor" in arrays:
        floor = float(arrays["xi2_floor"])
        return GaussMarkov(arrays["smoothness"], coupling, None if np.isnan(floor) else floor)
    return Proportions(arrays["proportions"])


def as_arrays(model: Model) -> dict[str, np.ndarray]:
    units, directions = model.units, model.directions
    arrays = {
        "curves": model.curves * units.scale + units.centre,
        "variance": np.broadcast_to(model.variance, model.curves.shape) * units.scale**2,
        "frame_used": units.used,
        "frame_seconds": units.times,
        "centre": units.centre,
        "scale": units.scale,
        "dispersion": model.dispersion,
        "gain": model.gain,
        "bounds": np.column_stack(list(vars(model.bounds).values())),
    }
    if directions.kinds:
        arrays["directions"] = directions.vectors
        arrays["direction_precision"] = directions.precision / units.scale**2
        arrays["direction_kind"] = np.array([KINDS.index(kind) for kind in directions.kinds], np.int8)
    if units.spike_limits is not None:
        arrays["spike_limits"] = units.spike_limits.astype(float) * units.scale
    if model.basis is not None:
        arrays["basis"] = model.basis
    return {name: np.array(value) for name, value in (arrays | _prior_arrays(model.prior, model.K)).items()}


def from_arrays(arrays: Mapping[str, np.ndarray], coupling: Coupling) -> Model:
    scale, variance = float(arrays["scale"]), arrays["variance"]
    limits = arrays["spike_limits"] / scale if "spike_limits" in arrays else None
    units = Units(arrays["centre"], scale, arrays["frame_used"].astype(bool), arrays["frame_seconds"], limits)
    directions = Directions.none(len(units.used))
    if "directions" in arrays:
        kinds = tuple(KINDS[code] for code in arrays["direction_kind"])
        directions = Directions(arrays["directions"], arrays["direction_precision"] * scale**2, kinds)
    return Model(
        units,
        (arrays["curves"] - units.centre) / scale,
        (variance[:1] if (variance == variance[0]).all() else variance) / scale**2,
        directions,
        _prior(arrays, coupling),
        Bounds(*arrays["bounds"].T),
        arrays.get("basis"),
        float(arrays["gain"]),
        dispersion=float(arrays["dispersion"]),
    )
