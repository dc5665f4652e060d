import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sample_files import CURVES, OBLIQUE, STRAIGHT, TIMES, TRUTH, nifti, values

import xstmix

MIRRORED = TRUTH[::-1]


@pytest.fixture
def files(tmp_path):
    return [
        nifti(tmp_path / "sub-01/sub-01_bold.nii.gz"),
        nifti(tmp_path / "sub-02/sub-02_bold.nii", values(seed=1)[::-1].astype(np.int16), affine=STRAIGHT * (1 + 1e-7)),
    ]


def test_one_fit_keeps_a_map_for_each_scan(files, tmp_path):
    cohort = xstmix.open(tmp_path / "sub-*/*_bold.nii*")
    assert cohort.chunks and cohort["subject"].values.tolist() == ["sub-01", "sub-02"]
    result = cohort.stmix.fit(3)
    assert result["curves"].dims == ("cluster", "time")
    result.stmix.save(tmp_path / "out", report=False)
    for subject, truth in [("sub-01", TRUTH), ("sub-02", MIRRORED)]:
        np.testing.assert_array_equal(result["labels"].sel(subject=subject), truth)
        np.testing.assert_array_equal(nib.load(tmp_path / f"out/{subject}_desc-bold_dseg.nii.gz").dataobj, truth)
        table = pd.read_csv(tmp_path / f"out/{subject}_desc-bold_dseg.tsv", sep="\t")
        assert table["voxels"].tolist() == np.bincount(truth.ravel())[1:].tolist()
    reloaded = xstmix.open(tmp_path / "out/group_model.zarr")
    np.testing.assert_array_equal(xstmix.predict(files[1], reloaded)["labels"], MIRRORED)
    assert reloaded.sel(subject="sub-02").stmix.save(tmp_path / "one", report=False)[0].name.startswith("sub-02_desc")


def test_a_shorter_scan_is_missing_where_it_ends(files, tmp_path):
    cohort = xstmix.open([files[0], nifti(tmp_path / "short.nii", values()[..., :12].astype(np.int16))])
    np.testing.assert_array_equal(cohort["time"], TIMES)
    assert cohort.isnull().all(["x", "y", "z"]).sum("time").values.tolist() == [0, 6]
    np.testing.assert_array_equal(cohort.stmix.fit(3)["labels"], [TRUTH, TRUTH])


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    cohort = xstmix.open([nifti(tmp_path / folder / "scan.nii") for folder in ("ann", "bob")])
    assert cohort["subject"].values.tolist() == ["ann_scan", "bob_scan"]


def test_scans_that_cannot_share_a_fit_are_named(files, tmp_path):
    in_becquerels = nifti(tmp_path / "a.nii", sidecar={"Units": "Bq/mL"})
    for pair, message in [
        ([files[0], nifti(tmp_path / "tilted.nii", affine=OBLIQUE)], "tilted.nii is not on the grid of"),
        ([files[0], nifti(tmp_path / "static.nii", values()[..., 0])], "Cannot stack .*static.nii"),
        ([in_becquerels, nifti(tmp_path / "b.nii", sidecar={"Units": "kBq/mL"})], "b.nii are in kBq/mL"),
        ([files[0], files[0]], "Give each scan once"),
    ]:
        with pytest.raises(ValueError, match=message):
            xstmix.open(pair)


def test_a_saved_model_labels_another_grid_at_other_times(files, tmp_path):
    xstmix.save(xstmix.fit(files[0], 3), tmp_path / "model.nc")
    finer = values(seed=2).repeat(2, axis=0)[..., 1::2]
    path = nifti(tmp_path / "new.nii", finer, {"VolumeTiming": TIMES[1::2].tolist()}, affine=OBLIQUE)
    np.testing.assert_array_equal(xstmix.predict(path, tmp_path / "model.nc")["labels"], TRUTH.repeat(2, axis=0))


def test_the_users_curves_name_and_number_the_clusters(files, tmp_path):
    table = pd.DataFrame({"time (min)": TIMES / 60, "washout": CURVES[2], "bolus": CURVES[1], "uptake": CURVES[0]})
    table.to_csv(tmp_path / "curves.csv", index=False)
    xstmix.predict(files[0], tmp_path / "curves.csv").stmix.save(tmp_path, report=False)
    np.testing.assert_array_equal(nib.load(tmp_path / "sub-01_desc-bold_dseg.nii.gz").dataobj, 4 - TRUTH)
    assert pd.read_csv(tmp_path / "sub-01_desc-bold_dseg.tsv", sep="\t")["name"].tolist() == list(table)[1:]
