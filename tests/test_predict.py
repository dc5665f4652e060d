import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scenes import same, scene, volume, wrong

import xstmix
from xstmix.datasets.paper import curves_b

DS = xstmix.datasets.set_b(-6, shape=(41, 47), frames=41)
FIT = DS.stmix.fit(K=3)


@pytest.mark.parametrize("name", ["perfusion", "pet", "fmri"])
@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_reloaded_fit_gives_its_own_labels_again(name, suffix, tmp_path):
    ds = getattr(xstmix.datasets, name)()
    fit, path = ds.stmix.fit(K=int(ds.truth.max())), tmp_path / f"fit{suffix}"
    fit.to_zarr(path) if suffix == ".zarr" else fit.to_netcdf(path)
    with xr.open_dataset(path) as reloaded:
        xr.testing.assert_identical(reloaded, fit)
        again = ds.stmix.predict(reloaded)
    assert same(again, fit) == 1
    np.testing.assert_allclose(again.posterior, fit.posterior, atol=1e-4)


def test_the_papers_model():
    fit = DS.stmix.fit(K=3, preset="blekas2007")
    assert same(DS.stmix.predict(fit), fit) > 0.98


def test_another_grid_with_gaps():
    other = scene(volume(shape=(9, 21, 22)).truth.values % 3 + 1, curves_b(3, 41), 2.0)
    other.signal.values[np.random.default_rng(0).random(other.signal.shape) < 0.3] = np.nan
    result = other.chunk(z=4).stmix.predict(FIT)
    assert result.labels.chunks and wrong(result, other.truth) < 3
    xr.testing.assert_equal(result.curves.drop_vars("time", errors="ignore"), FIT.curves.drop_vars("time"))


def test_other_frame_times():
    other = scene(DS.truth.values, curves_b(3, 81)[:, 3:70:2], 1.5).assign_coords(time=np.arange(3, 70, 2) / 2)
    result = other.stmix.predict(FIT)
    assert same(result, FIT) > 0.97 and result.time.equals(other.time)
    np.testing.assert_allclose(result.variance.mean(), 1.5**2, rtol=0.1)
    with pytest.raises(ValueError, match="outside the range of the curves, 0 to 40 s"):
        other.assign_coords(time=other.time * 2).stmix.predict(FIT)


def test_dates_within_a_fit_keep_their_place():
    dated = DS.assign_coords(time=pd.date_range("2020-01-01", periods=41, freq="D"))
    fit = dated.stmix.fit(K=3)
    np.testing.assert_allclose(dated.isel(time=slice(10, None)).stmix.predict(fit).curves, fit.curves[:, 10:])


def test_curves_from_the_user_keep_their_order_names_and_values():
    table = pd.DataFrame(curves_b(3, 41).T, columns=["grey", "white", "blood"])
    result = DS.stmix.predict(table)
    assert (result.labels == DS.truth).mean() > 0.98
    assert result["name"].values.tolist() == ["grey", "white", "blood"]
    np.testing.assert_allclose(result.curves, table.T)


def test_clusters_keep_their_numbers_when_some_are_dropped_or_empty():
    assert set(np.unique(DS.stmix.predict(FIT.sel(cluster=[1, 3])).labels)) == {1, 3}
    with pytest.warns(xstmix.EmptyClusterWarning):
        fit = DS.stmix.fit(K=5)
    result = DS.chunk().stmix.predict(fit)
    assert same(result, fit) == 1 and result.voxels.values.tolist()[3:] == [0, 0]


def test_confounds_belong_to_their_scan():
    rng = np.random.default_rng(0)

    def moved():
        motion = rng.normal(size=(41, 2))
        return DS.signal + 9 * rng.normal(size=(41, 47, 2)) @ motion.T, motion

    (first, motion), (second, other_motion) = moved(), moved()
    fit = first.stmix.fit(K=3, confounds=motion)
    assert same(second.stmix.predict(fit, confounds=other_motion), fit) > 0.97
    with pytest.raises(ValueError, match="confounds="):
        second.stmix.predict(fit)
