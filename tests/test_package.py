import subprocess
import sys
from importlib.metadata import version

import xstmix


def test_importing_registers_the_accessor_and_loads_nothing_heavy():
    code = "import sys, xarray, xstmix; xarray.Dataset.stmix, xarray.DataArray.stmix; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "matplotlib", "nibabel", "zarr", "dask.array", "nilearn"} & set(loaded)


def test_every_public_name_resolves():
    assert all(getattr(xstmix, name) is not None for name in xstmix.__all__)
    assert xstmix.__version__ == version("xstmix")
    assert not hasattr(xstmix, "absent")
