"""Brain tissue segmentation with local variational Gaussian mixtures. Nothing here but the phantom knows xarray."""
