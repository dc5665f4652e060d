"""fsspec URLs, against a stand-in for S3 on loopback."""

import gc

import fsspec
import numpy as np
import pytest
from sample_files import TIMES, TRUTH, nifti, scan, values

import xstmix

server = pytest.importorskip("moto.server")
s3fs = pytest.importorskip("s3fs")


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    local = tmp_path_factory.mktemp("bucket")
    scan().chunk(z=3).to_zarr(local / "scan.zarr", zarr_format=2)
    scan().to_netcdf(local / "scan.nc")
    for n in (1, 2):
        nifti(local / f"sub-0{n}_bold.nii.gz", values(seed=n), sidecar={"RepetitionTime": 3})
    stand_in = server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        stand_in.start()
        try:
            endpoint = f"http://127.0.0.1:{stand_in.get_host_and_port()[1]}"
            options = {"key": "test", "secret": "test", "endpoint_url": endpoint}
            options["client_kwargs"] = {"region_name": "us-east-1"}
            files = s3fs.S3FileSystem(**options)
            files.call_s3("create_bucket", Bucket="archive")
            files.put(f"{local}/", "archive/", recursive=True)
            yield options
        finally:
            stand_in.stop()


@pytest.mark.parametrize("name", ["scan.zarr", "scan.nc"])
def test_a_store_is_fitted_and_saved_from_its_url(name, options, tmp_path):
    result = xstmix.open(f"s3://archive/{name}", storage_options=options).stmix.fit(3)
    np.testing.assert_array_equal(result["labels"], TRUTH)
    assert tmp_path / "scan_dseg.nii.gz" in result.stmix.save(tmp_path, report=False)


def test_scratch_space_and_checkpoints_in_a_bucket(options, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    places = {"scratch": "s3://archive/scratch", "checkpoint": "s3://archive/run", "memory": "10kB"}
    for _ in range(2):
        result = scan().chunk(time=1).stmix.fit(3, preset="blekas2007", tol=1e-2, **places)
        np.testing.assert_array_equal(result["labels"], TRUTH)
    files = s3fs.S3FileSystem(**options, use_listings_cache=False)
    assert files.exists("archive/run/state.npz") and files.find("archive/scratch")
    del result
    gc.collect()
    assert not files.find("archive/scratch")


def test_a_cohort_of_nifti_files_with_sidecars(options):
    cohort = xstmix.open("s3://archive/sub-*_bold.nii.gz", storage_options=options)
    np.testing.assert_array_equal(cohort.sel(subject="sub-02"), values(seed=2))
    np.testing.assert_array_equal(cohort["time"], 1.5 * TIMES)


@pytest.mark.parametrize("name", ["absent.zarr", "absent.nii.gz"])
def test_a_missing_object_is_named(name, options):
    with pytest.raises(FileNotFoundError, match=name):
        xstmix.open(f"s3://archive/{name}", storage_options=options)
