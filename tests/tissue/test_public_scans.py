"""Public scans that are not part of the project."""

import pytest
from sample_files import PUBLIC as DATA

import xstmix

pytestmark = pytest.mark.skipif(not (DATA / "t1_simulated").exists(), reason=f"the public scans are not in {DATA}")
pytest.importorskip("nilearn", reason="needs the atlas extra")
pytest.importorskip("SimpleITK", reason="needs the atlas extra")


def test_the_simulated_scan(dice):
    scan, mask, truth = (DATA / "t1_simulated" / f"{name}.nii.gz" for name in ("t1", "mask", "reference"))
    assert dice(xstmix.segment(scan, mask=mask).labels, xstmix.open(truth)).mean() >= 0.935
    assert dice(xstmix.segment(xstmix.open(scan) + 500.0, mask=mask).labels, xstmix.open(truth)).mean() >= 0.935
    with pytest.raises(ValueError, match="needs a brain mask"):
        xstmix.segment(scan)


def test_the_real_scan_agrees_with_fast(dice):
    scan, grey, white = (xstmix.open(DATA / "t1_subject" / f"{n}.nii.gz").load() for n in ("bet", "pve_1", "pve_2"))
    grey, white = grey / grey.max(), white / white.max()
    fast = (scan > 0) * (1 + (grey + white > 0.5) * (1 + (white > grey)))
    result = xstmix.segment(scan)
    assert result.atlas_used
    assert (dice(result.labels, fast) > [0.8, 0.85, 0.9]).all()
