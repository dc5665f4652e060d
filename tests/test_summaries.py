import numpy as np
import pytest
import xarray as xr
from sample_files import TRUTH, fitted, scan

import xstmix
from xstmix.summaries import agreement, label_table


def test_agreement_pairs_numbers_and_counts_unlabelled_voxels_as_wrong():
    truth = xr.DataArray([0, 1, 1, 1, 2, 2, 3, 3])
    assert agreement(xr.DataArray([1, 2, 2, 1, 1, 1, 0, 0]), truth) == pytest.approx(4 / 7)


def test_volumes_are_given_only_where_all_three_sizes_are_lengths():
    lengths = {dim: (dim, 0.5 * np.arange(n), {"units": "cm"}) for dim, n in zip("xyz", TRUTH.shape, strict=True)}
    solid = xstmix.predict(scan().assign_coords(lengths), fitted())
    np.testing.assert_allclose(label_table(solid)["volume_ml"], np.bincount(TRUTH.ravel())[1:] / 8)
    assert "volume_ml" not in label_table(solid.isel(z=2))
