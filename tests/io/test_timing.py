import json

import numpy as np
import pytest
from sample_files import TIMES, nifti

import xstmix

N = len(TIMES)
PET = {"FrameTimesStart": TIMES.tolist(), "FrameDuration": [2] * N}


@pytest.mark.parametrize(
    ("sidecar", "times", "source"),
    [
        (PET | {"RepetitionTime": 9}, TIMES + 1, "mid-frame times from FrameTimesStart in a.json"),
        ({"RepetitionTime": 0.8}, 0.4 * TIMES, "RepetitionTime in a.json"),
        ({"RepetitionTime": "0.8"}, 0.4 * TIMES, "RepetitionTime in a.json"),
        ({"VolumeTiming": (TIMES**2).tolist()}, TIMES**2, "VolumeTiming in a.json"),
        ({"RepetitionTime": None, "EchoTime": 0.03}, TIMES, "header"),
        ({"RepetitionTime": 0}, TIMES, "header"),
    ],
)
def test_sidecar_fields(sidecar, times, source, tmp_path):
    data = xstmix.open(nifti(tmp_path / "a.nii.gz", sidecar=sidecar))
    np.testing.assert_allclose(data["time"], times)
    assert data.attrs["time_source"] == source


@pytest.mark.parametrize(
    ("sidecar", "message"),
    [
        ({"FrameTimesStart": TIMES.tolist()}, "no FrameDuration"),
        (PET | {"FrameDuration": [0] * N}, "must be positive"),
        (PET | {"FrameDuration": [5] * N}, "overlap"),
        ({"VolumeTiming": [0, 1]}, "2 entries, but the image has 18"),
        ({"RepetitionTime": "2 s"}, "must hold numbers in seconds"),
        ({"RepetitionTime": -2}, "one positive number"),
        ([1, 2], "JSON object"),
    ],
)
def test_faulty_sidecars(sidecar, message, tmp_path):
    with pytest.raises(ValueError, match=message) as caught:
        xstmix.open(nifti(tmp_path / "a.nii", sidecar=sidecar))
    assert "a.json" in str(caught.value)


def test_the_caller_can_overrule_a_sidecar(tmp_path):
    path = nifti(tmp_path / "a.nii", sidecar={"VolumeTiming": [0, 1]})
    np.testing.assert_array_equal(xstmix.open(path, times="header")["time"], TIMES)
    np.testing.assert_array_equal(xstmix.open(path, times=TIMES**2)["time"], TIMES**2)
    with pytest.raises(ValueError, match="each of the 18 frames"):
        xstmix.open(path, times=[1, 2])


def test_sidecars_are_inherited_and_the_nearest_wins(tmp_path):
    for name, fields in {
        "dataset_description": {},
        "task-rest_bold": {"RepetitionTime": 3, "Units": "a.u."},
        "task-other_bold": {"RepetitionTime": 7},
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(fields), "utf-8-sig")
    inherits = xstmix.open(nifti(tmp_path / "sub-01/func/sub-01_task-rest_bold.nii"))
    own = xstmix.open(nifti(tmp_path / "sub-02/func/sub-02_task-rest_bold.nii", sidecar={"RepetitionTime": 4}))
    assert (inherits["time"][1], own["time"][1], own.attrs["units"]) == (3, 4, "a.u.")


def test_doubtful_times_get_a_warning(tmp_path):
    with pytest.warns(xstmix.XstmixWarning, match="2000 s, but the header .* says 2 s"):
        xstmix.open(nifti(tmp_path / "a.nii", sidecar={"RepetitionTime": 2000}))
    with pytest.warns(xstmix.XstmixWarning, match="PET frames are rarely even"):
        xstmix.open(nifti(tmp_path / "sub-01_pet.nii"))
