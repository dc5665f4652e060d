"""What each released format stored must still open. Never regenerate these files: add a folder for a new format."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scenes import same

import xstmix

pytestmark = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda p: p.name
)


def test_a_stored_fit_labels_its_scan_again(folder):
    fit = xstmix.open(folder / "default.nc")
    again = xstmix.predict(folder / "scan.nc", fit)
    assert same(again, fit) == 1
    np.testing.assert_allclose(again.posterior, fit.posterior, atol=1e-3)
    assert same(xstmix.predict(folder / "scan.nc", folder / "paper.nc"), xstmix.open(folder / "paper.nc")) > 0.9


def test_a_stored_checkpoint_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.delattr("xstmix.em.driver.Driver._begin")
    options = {"preset": "blekas2007", "order": 6, "nuisance": "level", "tol": 0, "max_iter": 6}
    checkpoint = shutil.copytree(folder / "checkpoint", tmp_path / "checkpoint")
    with pytest.warns(xstmix.ConvergenceWarning):
        fit = xstmix.fit(folder / "scan.nc", 3, **options, checkpoint=checkpoint)
    np.testing.assert_allclose(fit.curves, xstmix.open(folder / "paper.nc").curves, atol=1e-3)
