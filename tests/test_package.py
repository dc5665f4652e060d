import inspect
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import xstmix


def test_importing_registers_the_accessor_and_loads_nothing_heavy():
    code = "import sys, xarray, xstmix; xarray.Dataset.stmix, xarray.DataArray.stmix; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "matplotlib", "nibabel", "zarr", "dask.array", "nilearn"} & set(loaded)


def test_every_public_name_resolves():
    assert all(getattr(xstmix, name) is not None for name in xstmix.__all__)
    assert xstmix.__version__ == version("xstmix")
    assert not hasattr(xstmix, "absent")


@pytest.mark.parametrize("name", [name for name in xstmix.__all__ if inspect.isfunction(getattr(xstmix, name))])
def test_the_reference_names_every_option(name):
    text = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    shared, own = (text.split(heading)[1].split("\n## ")[0] for heading in ("## Shared options", f"## `{name}"))
    options = inspect.signature(getattr(xstmix, name)).parameters
    assert [option for option in options if not re.search(rf"[`( ]{option}[`,=]", shared + own)] == []
