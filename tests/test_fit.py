"""What `fit` returns, and what it refuses."""

import numpy as np
import pytest
import xarray as xr
from scenes import same, scene, wrong

import xstmix
from xstmix.datasets.paper import curves_b

DS = xstmix.datasets.set_b(-3, shape=(31, 37), frames=23)
PRESETS = pytest.mark.parametrize("preset", ["default", "blekas2007"])


@PRESETS
def test_the_result_is_consistent(preset):
    before = DS.copy(deep=True)
    fit = DS.stmix.fit(K=3, preset=preset)
    xr.testing.assert_identical(DS, before)
    assert fit.labels.dims == ("y", "x")
    assert fit.x.identical(DS.x) and fit.time.identical(DS.time)
    assert fit.curves.attrs["units"] == "a.u."
    np.testing.assert_allclose(fit.posterior.sum("cluster"), 1, atol=1e-5)
    np.testing.assert_allclose(fit.prior.sum("cluster"), 1, atol=1e-5)
    np.testing.assert_array_equal(fit.labels, fit.posterior.idxmax("cluster"))
    np.testing.assert_array_equal(fit.voxels, np.bincount(fit.labels.values.ravel())[1:])
    np.testing.assert_allclose(fit.beta.values @ fit.basis.values.T, fit.curves, atol=1e-8)
    means = DS.signal.groupby(fit.labels).mean().transpose(..., "time")
    assert np.abs(fit.curves.values - means.values).mean() < 0.1
    assert fit.converged and wrong(fit, DS.truth) < 2


@pytest.mark.parametrize(
    "options",
    [
        {"basis": "polynomial", "order": 6},
        {"basis": "cosine"},
        {"basis": np.vander(np.arange(23.0) * 100, 7)},
        {"prior": "gmrf"},
        {"prior": "gmrf", "smoothness": 0.5},
        {"smoothness": 1.2},
        {"noise": "cluster"},
        {"nuisance": ["level", "drift"]},
        {"start": "kmeans"},
        {"robust": False},
        {"gain": True},
        {"preset": "blekas2007", "prior": "potts", "nuisance": "level"},
    ],
    ids=lambda options: " ".join(options),
)
def test_options_are_independent(options):
    fit = DS.stmix.fit(K=3, **options)
    assert wrong(fit, DS.truth) < 6
    if "smoothness" in options:
        np.testing.assert_allclose(fit.smoothness, options["smoothness"])
    if "order" in options:
        assert fit.sizes["term"] == 7


@PRESETS
def test_every_kind_of_gap(preset):
    rng, signal = np.random.default_rng(0), DS.signal.copy()
    signal.values[rng.random(signal.shape) < 0.15] = np.nan
    signal.values[np.arange(23) >= rng.integers(15, 24, (31, 37, 1))] = np.nan
    signal[..., 7] = signal[4, 5] = np.nan
    fit = signal.stmix.fit(K=3, preset=preset, order=6, basis="polynomial")
    assert fit.labels[4, 5] == 0 and fit.unlabelled == 1
    assert np.isfinite(fit.variance).all() and wrong(fit, DS.truth) < (2.5 if preset == "default" else 5)
    assert np.abs(np.sort(fit.curves[:, 7]) - np.sort(curves_b(3, 23)[:, 7])).max() < 0.3


def test_the_objective_rises_without_a_prior():
    with pytest.warns(xstmix.ConvergenceWarning, match="25 rounds"):
        fit = xstmix.datasets.set_a(-12, 0.3).stmix.fit(3, preset="blekas2007", prior=None, order=4, max_iter=25, tol=0)
    assert not fit.converged and fit.sizes["iteration"] == 25
    assert (np.diff(fit.objective) > -1e-5).all() and fit.objective[-1] > fit.objective[0]


@pytest.mark.parametrize("shape", [(300,), (1, 40), (9, 1, 30), (7, 8, 9)])
def test_one_to_three_spatial_dimensions(shape):
    truth = (np.indices(shape)[-1] * 3 // shape[-1] + 1).astype(int)
    ds = scene(truth, curves_b(3, 12), 0.4)
    assert wrong(ds.stmix.fit(K=3), ds.truth) == 0


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_very_short_curves(frames):
    ds = scene(DS.truth.values, np.outer([1, 2, 3], np.arange(1, frames + 1)), 0.2)
    assert wrong(ds.stmix.fit(K=3), ds.truth) < 1


@PRESETS
def test_as_many_clusters_as_voxels_and_just_one(preset):
    ds = scene(np.array([[1, 2, 3]]), curves_b(3, 12), 0.01)
    assert sorted(ds.stmix.fit(K=3, preset=preset).labels.values.ravel()) == [1, 2, 3]
    assert (DS.stmix.fit(K=1, preset=preset).labels == 1).all()


@PRESETS
def test_order_of_dimensions_frames_seeds_and_units_do_not_matter(preset):
    fit = DS.stmix.fit(K=3, preset=preset)
    assert same(fit, DS.transpose("time", "x", "y").stmix.fit(K=3, preset=preset)) == 1
    assert same(fit, DS.isel(time=np.random.default_rng(0).permutation(23)).stmix.fit(K=3, preset=preset)) > 0.998
    assert same(fit, (DS.signal * 1e-7 - 1e-4).stmix.fit(K=3, preset=preset)) > 0.998
    assert same(fit, DS.stmix.fit(K=3, preset=preset, seed=9)) > 0.995


def test_progress(capsys):
    DS.stmix.fit(K=3, progress=True)
    assert "xstmix:" in capsys.readouterr().err
    DS.stmix.fit(K=3, progress=False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": 0}, "K must be a whole number of at least 1, but is 0"),
        ({"K": 2.5}, "but is 2.5"),
        ({"K": "many"}, "but is 'many'"),
        ({"K": []}, "holds no number"),
        ({"K": range(2, 10**12)}, "limit of 1000"),
        ({"K": 5, "mask": (DS.x < 2) & (DS.y < 2)}, "more than the 4 voxels"),
        ({"mask": DS.truth > 9}, "mask is empty"),
        ({"mask": (DS.truth > 9).chunk()}, "mask is empty"),
        ({"preset": "paper"}, "blekas2007"),
        ({"basis": "fourier"}, "cosine"),
        ({"order": 23}, "needs 24 frames"),
        ({"basis": np.ones((22, 2))}, "22 rows"),
        ({"basis": np.ones((23, 2)), "order": 1}, "design matrix"),
        ({"confounds": np.full((23, 1), np.nan)}, "no finite value"),
        ({"confounds": np.eye(23)}, "leave no signal"),
        ({"nuisance": "motion"}, "drift"),
        ({"prior": None, "smoothness": 1}, "no meaning"),
        ({"smoothness": -1}, "at least 0"),
        ({"max_iter": 0}, "max_iter"),
        ({"memory": 0}, "positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        DS.stmix.fit(**{"K": 3} | options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DS.signal * np.nan, "NaN or infinite in every frame"),
        (DS.signal * 0, "0 or missing in every frame"),
        (DS.signal.isel(time=0, drop=True), "time"),
        (DS.signal.rename(y="cluster"), "cluster"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(ValueError, match=message):
        data.stmix.fit(K=3)
