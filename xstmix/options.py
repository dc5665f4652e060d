"""The options of a curve fit: their presets, and their checks."""

import json
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from xstmix.inputs.tables import as_frame_table
from xstmix.maths import bases
from xstmix.maths.lattice import Coupling
from xstmix.maths.model import DRIFT, LEVEL
from xstmix.search.spec import Spec

MOST_CLUSTERS = 1000
AUTO_KS = range(1, 13)
PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "basis": "bspline",
        "prior": "potts",
        "noise": "shared",
        "nuisance": "auto",
        "robust": True,
        "start": "search",
        "max_iter": 100,
        "tol": 1e-3,
    },
    "blekas2007": {
        "basis": "polynomial",
        "prior": "gmrf",
        "noise": "cluster",
        "nuisance": (),
        "robust": False,
        "start": "kmeans",
        "max_iter": 500,
        "tol": 1e-5,
    },
}


def _is(value: object, word: str) -> bool:
    return isinstance(value, str) and value == word


def _one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name}={value!r} is not known. Choose from {list(choices)}.")
    return value


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(value)


def _amount(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, but is {value!r}.")
    return float(value)


def _Ks(K: Any) -> tuple[int, ...]:
    if _is(K, "auto"):
        return tuple(AUTO_KS)
    Ks = set()
    for value in K if isinstance(K, Iterable) and not isinstance(K, str) and getattr(K, "shape", None) != () else [K]:
        Ks.add(k := _whole("K", value.item() if hasattr(value, "item") else value, 1))
        if k > MOST_CLUSTERS:
            raise ValueError(f"K={k} is above the limit of {MOST_CLUSTERS} clusters. Lower K.")
    if not Ks:
        raise ValueError(f"K={K!r} holds no number. Pass one, a range such as range(2, 10), or 'auto'.")
    return tuple(sorted(Ks))


def finite_table(table: np.ndarray, names: list[str], what: str) -> np.ndarray:
    if not np.isfinite(table).all():
        frame, column = np.argwhere(~np.isfinite(table))[0]
        raise ValueError(
            f"{what} has no finite value in column {names[column]!r} at frame {frame}. Fill the gaps, or drop it."
        )
    return table


def confound_table(confounds: Any, frames: int) -> np.ndarray | None:
    if confounds is None:
        return None
    table, names, _ = as_frame_table(confounds, frames, "confounds")
    if table.shape[1] > frames - 3:
        raise ValueError(f"{table.shape[1]} confounds leave no signal in {frames} frames. Pass fewer columns.")
    # A derivative, such as framewise displacement, has no value at the first frame.
    lacking = np.isnan(table[0]) & np.isfinite(table[1:]).all(axis=0)
    table[0, lacking] = table[1, lacking]
    return finite_table(table, names, "confounds")


def _basis(basis: Any, order: Any, frames: int) -> dict[str, Any]:
    terms = None if _is(order, "auto") else _whole("order", order, 0) + 1
    if isinstance(basis, str) and "." not in basis:
        if terms is not None and terms > frames:
            raise ValueError(f"order={order} needs {terms} frames, but the data have {frames}. Lower the order.")
        return {"basis": _one_of("basis", basis, bases.NAMES), "terms": terms}
    if terms is not None:
        raise ValueError(f"order={order} has no meaning for a design matrix, which has its own columns. Drop order=.")
    table, names, _ = as_frame_table(basis, frames, "basis")
    if not finite_table(table, names, "basis").any():
        raise ValueError("Every value of the basis is 0. Pass a design matrix with one row for each frame.")
    return {"basis": table}


def _nuisance(nuisance: Any) -> tuple[str, ...] | None:
    if _is(nuisance, "auto"):
        return None
    names = nuisance if isinstance(nuisance, Iterable) and not isinstance(nuisance, str) else [nuisance]
    return tuple(sorted({_one_of("nuisance", name, (LEVEL, DRIFT)) for name in names}))


def make_spec(times: np.ndarray, coupling: Coupling, K: Any, preset: str = "default", **given: Any) -> Spec:
    """Check the options. Those that are absent or "preset" take the preset's value."""
    options = {"order": "auto", "smoothness": None, "xi2_floor": 0.3, "gain": False, "confounds": None, "seed": 0}
    options |= PRESETS[_one_of("preset", preset, PRESETS)]
    options |= {name: value for name, value in given.items() if not _is(value, "preset")}
    prior, smoothness = _one_of("prior", options["prior"], ("potts", "gmrf", None)), options["smoothness"]
    if smoothness is not None:
        smoothness = _amount("smoothness", smoothness)
        if prior is None or (prior == "gmrf" and not smoothness):
            raise ValueError(f"smoothness={smoothness} has no meaning with prior={prior!r}. Leave it out.")
    return Spec(
        _Ks(K),
        times,
        coupling,
        **_basis(options["basis"], options["order"], len(times)),
        prior=prior,
        smoothness=smoothness,
        xi2_floor=_amount("xi2_floor", options["xi2_floor"]),
        noise=_one_of("noise", options["noise"], ("shared", "cluster")),
        nuisance=() if options["nuisance"] is None else _nuisance(options["nuisance"]),
        gain=bool(_one_of("gain", options["gain"], (False, True))),
        confounds=confound_table(options["confounds"], len(times)),
        robust=bool(_one_of("robust", options["robust"], (False, True))),
        start=_one_of("start", options["start"], ("search", "kmeans")),
        max_iter=_whole("max_iter", options["max_iter"], 1),
        tol=_amount("tol", options["tol"]),
        seed=_whole("seed", options["seed"], 0),
    )


def describe(spec: Spec) -> str:
    """The options as JSON, under the names that `fit` gives them."""
    plain = ("prior", "smoothness", "xi2_floor", "noise", "gain", "robust", "start", "max_iter", "tol", "seed")
    return json.dumps(
        {
            "K": spec.Ks if len(spec.Ks) > 1 else spec.Ks[0],
            "basis": spec.basis if isinstance(spec.basis, str) else "custom",
            "order": "auto" if spec.terms is None else spec.terms - 1,
            "nuisance": "auto" if spec.nuisance is None else spec.nuisance,
            "confounds": 0 if spec.confounds is None else spec.confounds.shape[1],
        }
        | {name: getattr(spec, name) for name in plain}
    )
