"""Spatial mixture models for dynamic images and brain tissue, on xarray and Dask."""
