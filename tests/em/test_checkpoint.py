import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scenes import same, volume

from xstmix.em.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::xstmix.ConvergenceWarning")

DS = volume(shape=(9, 30, 33))
PAPER = {"K": 4, "preset": "blekas2007", "max_iter": 30, "tol": 0}


@pytest.mark.parametrize("options", [PAPER | {"max_iter": 5}, {"K": [3, 4], "max_iter": 5, "tol": 0}])
@pytest.mark.parametrize("saves", [0, 2, 4])
def test_a_fit_that_dies_just_before_a_save_resumes(options, saves, tmp_path, monkeypatch):
    expected, save, rounds = DS.stmix.fit(**options), Checkpoint.save, []

    def mortal(self, state):
        rounds.append(len(state.objective))
        if len(rounds) == saves + 1:
            raise KeyboardInterrupt
        save(self, state)

    monkeypatch.setattr(Checkpoint, "save", mortal)
    with pytest.raises(KeyboardInterrupt):
        DS.stmix.fit(**options, checkpoint=tmp_path)
    fit = DS.chunk(y=7).stmix.fit(**options, checkpoint=tmp_path)
    assert len(rounds) == 6  # just one round was done twice
    assert len(list(tmp_path.iterdir())) == 2
    assert same(fit, expected) == 1 and set(fit) == set(expected)
    np.testing.assert_allclose(fit.objective, expected.objective, rtol=1e-6)


def test_a_killed_process_resumes(tmp_path):
    program = f"import scenes; scenes.volume(shape=(9, 30, 33)).stmix.fit(**{PAPER}, checkpoint={str(tmp_path)!r})"
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parents[1]) as process:
        while not (tmp_path / "state.npz").exists():
            assert process.poll() is None
            time.sleep(0.005)
        time.sleep(0.05)
        process.kill()
    assert same(DS.stmix.fit(**PAPER, checkpoint=tmp_path), DS.stmix.fit(**PAPER)) == 1


def test_the_result_outlives_its_checkpoint_and_max_iter_may_rise(tmp_path):
    fit = DS.chunk().stmix.fit(**PAPER | {"max_iter": 2}, checkpoint=tmp_path)
    assert DS.stmix.fit(**PAPER | {"max_iter": 4}, checkpoint=tmp_path).sizes["iteration"] == 4
    np.testing.assert_allclose(fit.prior.sum("cluster"), 1, atol=1e-5)


def test_other_data_or_options_are_refused(tmp_path):
    DS.stmix.fit(K=4, checkpoint=tmp_path)
    saved, changed = (tmp_path / "state.npz").read_bytes(), DS.copy(deep=True)
    changed.signal[5, 6, 7, 8] += 0.01
    for data, options, message in [
        (changed, {}, "other data"),
        (DS, {"mask": DS.truth.where(DS.x > 0)}, "another mask"),
        (DS, {"seed": 1}, "seed"),
        (DS.assign_coords(time=DS.time**2), {}, "times"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.stmix.fit(K=4, checkpoint=tmp_path, **options)
    assert (tmp_path / "state.npz").read_bytes() == saved


def test_a_damaged_checkpoint_or_a_foreign_folder_is_refused(tmp_path):
    DS.stmix.fit(**PAPER | {"max_iter": 2}, checkpoint=tmp_path / "a")
    next(path for path in (tmp_path / "a").glob("*.zarr/c/**/*") if path.is_file()).unlink()
    with pytest.raises(ValueError, match="lost part"):
        DS.stmix.fit(**PAPER, checkpoint=tmp_path / "a")
    (tmp_path / "a/state.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(ValueError, match="damaged"):
        DS.stmix.fit(**PAPER, checkpoint=tmp_path / "a")
    with pytest.raises(FileExistsError, match="not a checkpoint"):
        DS.stmix.fit(K=4, checkpoint=tmp_path)
