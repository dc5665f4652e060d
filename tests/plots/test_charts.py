import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from sample_files import TIMES, fitted, scan, segmented

import xstmix
from xstmix.palette import colours_of


def test_curves_with_their_spread_in_the_colours_of_the_map():
    result = fitted()
    ax = plt.subplot()
    assert xstmix.plots.curves(result.isel(time=slice(None, None, -1)), ax=ax) is ax.figure
    patches = result.stmix.plot_labels().axes[2].get_legend().get_patches()
    for line, band, patch, k in zip(ax.lines, ax.collections, patches, range(3), strict=True):
        np.testing.assert_allclose(line.get_xydata().T, [TIMES, result["curves"][k]])
        assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx((result["curves"] + result["spread"])[k].max())
        assert to_hex(line.get_color()) == to_hex(band.get_facecolor()[0]) == to_hex(patch.get_facecolor())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time (s)", "signal (Bq/mL)")


def test_centred_curves_on_timedeltas():
    result = fitted().assign_coords(time=TIMES.astype("m8[s]").astype("m8[ns]"))
    line = result.stmix.plot_curves(centre=True).axes[0].lines[0]
    np.testing.assert_array_equal(line.get_xdata(), TIMES)
    assert line.get_ydata().mean() == pytest.approx(0, abs=1e-3)


def test_two_hundred_clusters_have_two_hundred_colours():
    assert len(set(colours_of(xr.Dataset(coords={"cluster": np.arange(1, 201)})))) == 200


def test_convergence_and_the_choice_of_k():
    result = xstmix.fit(scan(), range(2, 6))
    np.testing.assert_array_equal(result.stmix.plot_convergence().axes[0].lines[0].get_ydata(), result["objective"])
    scores, chosen = result.stmix.plot_scores().axes[0].lines
    np.testing.assert_array_equal(scores.get_ydata(), result["score"].sortby("K"))
    assert chosen.get_xdata().tolist() == [3]


def test_a_chart_that_the_result_cannot_give_says_why():
    with pytest.raises(ValueError, match="K='auto'"):
        fitted().stmix.plot_scores()
    with pytest.raises(ValueError, match="plots.volumes"):
        segmented().stmix.plot_curves()
