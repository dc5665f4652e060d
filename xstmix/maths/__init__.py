"""Mathematics on plain arrays. Nothing here knows Dask or xarray."""
