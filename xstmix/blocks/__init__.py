"""Block execution on Dask. Nothing here knows xarray."""
