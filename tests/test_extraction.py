import numpy as np
import pytest
import xarray as xr
from sample_files import OBLIQUE, TIMES, TRUTH, fitted, head, image, nifti, scan, segmented, values

import xstmix
from xstmix import extraction


def means(samples, labels=TRUTH):
    finite = np.ma.masked_invalid(samples.astype(float))
    return np.stack([finite[labels == k].mean(axis=0).filled(np.nan) for k in np.unique(labels[labels > 0])], axis=-1)


@pytest.mark.parametrize("chunks", [None, {"time": 1}, {"x": 3, "z": 2}])
def test_means_skip_missing_samples_in_any_chunks(chunks, monkeypatch):
    monkeypatch.setattr(extraction, "_BLOCK_SAMPLES", 4000)
    samples = values() + 1e6
    samples[::3, ::2, :, 4], samples[0, 0, 0, 7], samples[TRUTH == 3, 9] = np.nan, np.inf, np.nan
    data = scan(samples).transpose("time", "y", "x", "z")
    table = xstmix.extract(data.chunk(chunks) if chunks else data, fitted())
    assert table.columns.tolist() == ["cluster_1", "cluster_2", "cluster_3"]
    np.testing.assert_array_equal(table.index, TIMES)
    np.testing.assert_allclose(table, means(samples), rtol=1e-12)


def test_labels_from_a_model_a_label_file_or_an_array(tmp_path):
    other = nifti(tmp_path / "other.nii.gz", values(seed=5)[..., :7], affine=OBLIQUE)
    saved = [xstmix.save(fitted(), tmp_path / name)[0] for name in ("model.zarr", "labels.nii.gz")]
    for labels in (*saved, TRUTH):
        np.testing.assert_allclose(xstmix.extract(other, labels), means(values(seed=5)[..., :7]))


def test_an_atlas_keeps_its_own_numbers():
    atlas = np.array([0, np.nan, 2035, 17])[TRUTH]
    table = xstmix.extract(scan(), atlas)
    assert table.columns.tolist() == ["cluster_17", "cluster_2035"]
    np.testing.assert_allclose(table, means(values(), atlas))


def test_a_cohort_with_one_map_or_a_map_each():
    cohort = xr.concat([scan(), scan()[::-1]], "subject").assign_coords(subject=["a", "b"])
    shared, own = xstmix.extract(cohort, TRUTH), cohort.stmix.extract(cohort.stmix.fit(3).isel(subject=[1, 0]))
    assert own.index.names == ["subject", "time"]
    np.testing.assert_allclose(shared.loc["b"], means(values()[::-1]))
    np.testing.assert_allclose(own.loc["b"], means(values()))


def test_a_static_image_by_tissue():
    table = xstmix.extract(head(), segmented())
    assert table.columns.tolist() == ["CSF", "GM", "WM"]
    np.testing.assert_allclose(table, [means(head().get_fdata()[..., None], segmented()["labels"].values)[0]])


@pytest.mark.parametrize(("labels", "message"), [(TRUTH / 2, "whole numbers"), (0 * TRUTH, "only 0"), (None, "grid")])
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        xstmix.extract(image(), fitted() if labels is None else labels)
