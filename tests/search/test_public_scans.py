import numpy as np
import pytest
from sample_files import PUBLIC
from scenes import dice

import xstmix

FOLDER = PUBLIC / "cardiac_perfusion"


@pytest.mark.skipif(not FOLDER.exists(), reason=f"the public scan is not in {FOLDER}")
def test_both_ventricles_and_the_myocardium():
    fit = xstmix.open(FOLDER / "perfusion.nii.gz", times=np.arange(79.0)).load().stmix.fit(K=7)
    reference = xstmix.open(FOLDER / "reference.nii.gz").values.reshape(fit.labels.shape)
    assert np.mean([dice(fit, reference == region) for region in (1, 2, 3)]) >= 0.82
