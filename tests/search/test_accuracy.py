"""What default fits find."""

import numpy as np
import pytest
from scenes import dice, same, scene, wrong
from scipy import ndimage
from sklearn.cluster import KMeans

from xstmix import datasets
from xstmix.datasets.paper import curves_b
from xstmix.datasets.parts import gamma_variate, smooth_noise

EXAMPLES = [datasets.set_a, datasets.set_b, datasets.perfusion, datasets.pet, datasets.fmri]
DS = datasets.set_b(-7, K=4, shape=(64, 72), frames=40)
TRUTH = DS.truth.values


@pytest.mark.parametrize("make", EXAMPLES)
def test_every_region_of_every_example(make):
    ds = make(seed=1)
    fit = ds.stmix.fit(K=int(ds.truth.max()))
    assert wrong(fit, ds.truth) < 1.5
    assert min(dice(fit, ds.truth.values == k) for k in fit.cluster.values) > 0.8


@pytest.mark.parametrize("make", EXAMPLES)
def test_k_is_found(make):
    ds = make(seed=2)
    fit = ds.stmix.fit(K="auto")
    assert fit.sizes["cluster"] == fit.score.idxmax() == ds.truth.max()
    assert fit.K.values.tolist() == list(range(1, 13))


def test_k_from_a_list():
    assert DS.stmix.fit(K=[2, 4, 9], preset="blekas2007").sizes["cluster"] == 4
    assert DS.stmix.fit(K=range(2, 4)).sizes["cluster"] == 3


def test_fewer_errors_than_smoothing_and_k_means():
    ds = datasets.set_a(-14)

    def peer(sigma):
        curves = ndimage.gaussian_filter(ds.signal.values, (sigma, sigma, 0)).reshape(-1, 50)
        labels = KMeans(3, n_init=3, random_state=0).fit_predict(curves).reshape(96, 96) + 1
        return wrong(ds.assign(labels=(("y", "x"), labels)), ds.truth)

    assert 1.4 * wrong(ds.stmix.fit(K=3), ds.truth) < min(map(peer, (0.75, 1, 1.5, 2.5)))


def test_the_papers_prior_halves_the_errors_and_its_order_is_found():
    ds = datasets.set_b(-11, 0.4)
    spatial, simple = (ds.stmix.fit(K=3, preset="blekas2007", prior=prior) for prior in ("gmrf", None))
    assert 2 * wrong(spatial, ds.truth) < wrong(simple, ds.truth)
    assert spatial.sizes["term"] == 7


def test_posteriors_are_calibrated():
    right = []
    for seed in range(4):
        ds = datasets.set_a(-14, seed=seed)
        fit = ds.stmix.fit(K=3)
        meaning = np.array([0, *(np.bincount(ds.truth.values[fit.labels == k]).argmax() for k in (1, 2, 3))])
        right.extend((meaning[fit.labels] == ds.truth.values)[abs(fit.posterior.max("cluster") - 0.9) < 0.05])
    assert 0.85 < np.mean(right) < 0.95


def test_standard_errors_are_the_size_of_the_errors():
    scores = []
    for seed in range(6):
        fit = datasets.set_b(-4, 0.2, shape=(40, 40), seed=seed).stmix.fit(K=3, basis="polynomial", order=6)
        gaps = (fit.curves.values[:, None] - curves_b(seed=seed)) / fit.curves_se.values[:, None]
        scores.append((gaps**2).mean(axis=2).min(axis=1))
    assert 0.7 < np.mean(scores) < 1.4


@pytest.mark.parametrize("brightness", [1, 3000])
def test_a_tiny_lesion_in_a_large_volume(brightness):
    z, y, x = np.ogrid[:100, :100, :100]
    lesion = (z - 31) ** 2 + (y - 77) ** 2 + (x - 18) ** 2 < 8.5
    assert lesion.mean() < 1e-4
    curves = curves_b(3, 16) * np.array([1, 1, brightness])[:, None]
    fit = scene(np.where(lesion, 3, 1 + (x + y > 90)), curves, 0.7).stmix.fit(K=3)
    assert dice(fit, lesion) > 0.95


@pytest.mark.parametrize("slices", [1, 9])
def test_a_faint_vessel_is_followed(slices):
    z, y, x = np.indices((slices, 70, 50))
    vessel = (abs(x - 14 - 5 * np.sin(y / 9)) < 1) & (abs(z - slices // 2 - 0.3) < 1) & (abs(y - 35) < 30)
    curves = curves_b(3, 30)
    curves[2] = curves[0] + 1.8 * (curves[2] - curves[0]) / np.linalg.norm(curves[2] - curves[0])
    ds = scene(np.where(vessel, 3, 1 + (x > 35)), curves, 1)
    fit = ds.stmix.fit(K=3)
    assert dice(fit, vessel) > 0.8 and fit.vessel.sum() == 1
    assert same(ds.stmix.predict(fit), fit) == 1


def test_level_is_signal_or_nuisance_as_the_data_say():
    rng, wave = np.random.default_rng(0), np.sin(np.arange(30) / 4)
    ds = scene(TRUTH, wave + np.arange(4)[:, None], 2.5)
    fit = ds.stmix.fit(K=4)
    assert fit.nuisance == "none" and wrong(fit, ds.truth) < 2
    for width in (0.1, 12):
        fit = (DS.signal + 20 * smooth_noise(rng, TRUTH.shape, width)[..., None]).stmix.fit(K=4)
        assert fit.nuisance == "level" and wrong(fit, DS.truth) < 3


def test_scattered_labels_get_no_smoothing():
    ds = scene(np.random.default_rng(0).integers(1, 5, (50, 50)), curves_b(4, 40), 0.8)
    fit = ds.stmix.fit(K=4)
    assert wrong(fit, ds.truth) < 0.5 and fit.smoothness.max() < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_a_chequerboard(seed):
    ds = scene(np.indices((40, 40)).sum(axis=0) % 2 + 1, curves_b(2, 40, seed), 0.8)
    assert wrong(ds.stmix.fit(K=2), ds.truth) < 1


def test_a_direction_that_varies_from_voxel_to_voxel_is_learned():
    own = 8 * np.random.default_rng(0).normal(size=(*TRUTH.shape, 1)) * np.sin(np.arange(40) / 2)
    assert wrong((DS.signal + own).stmix.fit(K=4), DS.truth) < 2


@pytest.mark.parametrize("missing", [0, 0.3])
def test_gain_clusters_by_shape(missing):
    rng, times = np.random.default_rng(0), np.arange(40.0)
    ds = scene(TRUTH, [gamma_variate(times, onset, 7) for onset in (2, 5, 8, 12)], 0)
    signal = ds.signal * np.exp(0.7 * smooth_noise(rng, TRUTH.shape, 4))[..., None] + rng.normal(
        9, 0.2, ds.signal.shape
    )
    signal = signal.where(rng.random(signal.shape) >= missing)
    assert wrong(signal.stmix.fit(K=4, gain=True), ds.truth) < 2 < 10 < wrong(signal.stmix.fit(K=4), ds.truth)


def test_confounds_with_gaps():
    rng = np.random.default_rng(0)
    motion = rng.normal(size=(40, 3))
    motion -= motion.mean(axis=0)
    signal = DS.signal.where(rng.random(DS.signal.shape) > 0.2)
    amounts = np.stack([smooth_noise(rng, TRUTH.shape, 5) for _ in range(3)], axis=-1)
    fit = (signal + 10 * amounts @ motion.T).stmix.fit(K=4, confounds=motion)
    assert wrong(fit, DS.truth) < 2
    assert same(fit, signal.stmix.fit(K=4, confounds=motion)) > 0.995


@pytest.mark.parametrize("fault", ["hot voxel", "spike", "many spikes", "dropout"])
def test_artefacts_take_no_cluster_and_move_no_curve(fault):
    signal, clean = DS.signal.copy(), DS.stmix.fit(K=4)
    if fault == "hot voxel":
        signal[9, 9] *= 1e5
    elif fault == "spike":
        signal[20, 30, 11] = 1e9
    elif fault == "many spikes":
        signal.values[np.random.default_rng(0).random(signal.shape) < 0.005] += 200
    else:
        signal[:12, :, 0] = -300
    fit = signal.stmix.fit(K=4)
    assert same(fit, clean) > 0.99
    assert np.abs(fit.curves - clean.curves)[:, 1:].max() < 0.15
