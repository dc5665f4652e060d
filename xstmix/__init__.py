"""Spatial mixture models for dynamic images and brain tissue, on xarray and Dask.

Importing this package registers ``.stmix`` on every xarray Dataset and DataArray. The rest loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from xstmix import accessor
from xstmix.errors import ConvergenceWarning, EmptyClusterWarning, XstmixWarning

if TYPE_CHECKING:
    import xstmix.datasets as datasets
    import xstmix.plots as plots
    from xstmix.extraction import extract
    from xstmix.fitting import fit
    from xstmix.io.opening import open
    from xstmix.io.saving import save
    from xstmix.prediction import predict
    from xstmix.reports.page import report
    from xstmix.segmentation import segment
    from xstmix.tissue.anatomy import RegistrationWarning

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "EmptyClusterWarning",
    "RegistrationWarning",
    "XstmixWarning",
    "__version__",
    "accessor",
    "datasets",
    "extract",
    "fit",
    "open",
    "plots",
    "predict",
    "report",
    "save",
    "segment",
]

_HOMES = {
    "RegistrationWarning": "tissue.anatomy",
    "extract": "extraction",
    "fit": "fitting",
    "open": "io.opening",
    "predict": "prediction",
    "report": "reports.page",
    "save": "io.saving",
    "segment": "segmentation",
}


def __getattr__(name: str) -> Any:
    if name in ("datasets", "plots"):
        return importlib.import_module(f"xstmix.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"xstmix.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'xstmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
