import inspect
import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sample_files import TIMES, TRUTH, Page, contents, head, nifti, values

import xstmix
from xstmix.cli import main
from xstmix.cli.arguments import build_parser


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return main(line.split())


def labels(path):
    return np.asarray(nib.load(path).dataobj)


def test_the_demo_needs_no_extra(tmp_path):
    extras = ["distributed", "h5netcdf", "h5py", "nilearn", "SimpleITK", "s3fs", "sklearn"]
    code = "import sys, runpy; "
    code += f"sys.modules.update(dict.fromkeys({extras})); runpy.run_module('xstmix', {{}}, '__main__')"
    done = subprocess.run([sys.executable, "-c", code, "demo"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert float(done.stdout.split("; ")[1].split("%")[0]) > 95
    assert len(np.unique(labels("xstmix-demo/demo_dseg.nii.gz"))) == 8
    assert "Curves" in Page(tmp_path / "xstmix-demo/demo_report.html").text


def test_fit_then_predict_then_extract(tmp_path):
    nifti(tmp_path / "a.nii.gz")
    nifti(tmp_path / "b.nii", values(seed=1)[::-1])
    assert run("fit a.nii.gz -K 2-5 -o out --no-report") == 0
    np.testing.assert_array_equal(labels("out/a_dseg.nii.gz"), TRUTH)
    for model in ("model.zarr", "curves.tsv"):
        assert run(f"predict b.nii --model out/a_{model} -o by-{model[:5]} --no-report") == 0
        np.testing.assert_array_equal(labels(f"by-{model[:5]}/b_dseg.nii.gz"), TRUTH[::-1])
    assert run("extract b.nii --labels out/a_dseg.nii.gz -o out") == 0
    table = pd.read_csv("out/b_timeseries.tsv", sep="\t", index_col="time")
    np.testing.assert_allclose(table["cluster_2"], values(seed=1)[::-1][TRUTH == 2].mean(axis=0), rtol=1e-6)


def test_one_result_may_go_to_one_file_but_not_to_its_scan(tmp_path, capsys):
    before = nifti(tmp_path / "a.nii").read_bytes()
    assert run("fit a.nii -K 3 -o fit.zarr") == run("extract a.nii --labels fit.zarr -o means.tsv") == 0
    np.testing.assert_array_equal(xstmix.open("fit.zarr")["labels"], TRUTH)
    assert pd.read_csv("means.tsv", sep="\t").shape == (len(TIMES), 4)
    assert run("fit a.nii -K 3 -o a.nii --overwrite") == 1
    assert "own source" in capsys.readouterr().err and (tmp_path / "a.nii").read_bytes() == before


def test_a_batch_carries_on_past_bad_files(tmp_path, capsys):
    for name in ("one/scan.nii", "two/scan.nii", "cut.nii"):
        nifti(tmp_path / name)
    (tmp_path / "cut.nii").write_bytes((tmp_path / "cut.nii").read_bytes()[:900])
    assert run("fit cut.nii absent.nii */scan.nii -K 3 -o out --no-report -q") == 1
    out, errors = capsys.readouterr()
    assert out == "" and "Traceback" not in errors
    assert "cut.nii is truncated" in errors and "2 of 4 scans failed: cut.nii, absent.nii" in errors
    for folder in ("one", "two"):
        np.testing.assert_array_equal(labels(f"out/{folder}_scan_dseg.nii.gz"), TRUTH)


def test_earlier_results_stop_a_fit_before_it_starts(tmp_path, capsys):
    nifti(tmp_path / "a.nii")
    assert run("fit a.nii -K 3 -o out --no-report") == 0
    before = contents(tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xstmix.fitting.fit", lambda *_, **__: pytest.fail("the fit started"))
        assert run("fit a.nii -K 2 -o out") == 1
        assert "--overwrite" in capsys.readouterr().err
        assert run("fit a.nii -K 2 -o out --overwrite --mask out/a_dseg.nii.gz") == 1
        assert "own source" in capsys.readouterr().err
    assert contents(tmp_path) == before
    assert run("fit a.nii -K 2 -o out --overwrite --no-report") == 0
    assert labels("out/a_dseg.nii.gz").max() == 2


@pytest.mark.parametrize("cohort", ["", "--cohort"])
def test_each_scan_may_have_its_own_mask(cohort, tmp_path):
    masks = {"sub-01": TRUTH != 1, "sub-02": TRUTH != 3}
    for name, mask in masks.items():
        nifti(tmp_path / f"{name}_bold.nii")
        nifti(tmp_path / f"{name}_mask.nii", mask.astype(np.uint8))
    assert run(f"fit *_bold.nii --mask *_mask.nii -K 2 -o out --no-report {cohort}") == 0
    for name, mask in masks.items():
        np.testing.assert_array_equal(labels(f"out/{name}_desc-bold_dseg.nii.gz") > 0, mask)
    assert len(list(tmp_path.glob("out/*_model.zarr"))) == (1 if cohort else 2)


def test_options_reach_the_fit(tmp_path):
    nifti(tmp_path / "a.nii", sidecar={"VolumeTiming": [1]})
    np.savetxt("times.txt", TIMES**2)
    pd.DataFrame({"motion": np.sin(TIMES), "unused": np.nan}).to_csv("confounds.tsv", sep="\t", index=False)
    options = "--basis cosine --order 9 --prior none --nuisance none --seed 4 --times times.txt"
    assert run(f"fit a.nii -K 3 -o out --no-report {options} --confounds confounds.tsv --confound-columns motion") == 0
    model = xstmix.open("out/a_model.zarr")
    assert json.loads(model.attrs["options"]).items() >= {"basis": "cosine", "prior": None, "seed": 4}.items()
    assert (model.sizes["term"], model.attrs["nuisance"]) == (10, "confound")
    np.testing.assert_array_equal(model["time"], TIMES**2)


@pytest.mark.parametrize("command", ["fit", "predict", "segment", "extract"])
def test_every_option_of_a_function_is_on_the_command_line(command):
    parser = build_parser()._subparsers._group_actions[0].choices[command]
    wanted = set(inspect.signature(getattr(xstmix, command)).parameters) - {"data", "progress"}
    assert wanted <= {action.dest for action in parser._actions}


def test_warnings_go_to_the_terminal_and_the_report(tmp_path, capsys):
    nifti(tmp_path / "a.nii", step=0)
    assert run("fit a.nii -K 3 -o out") == 0
    assert "xstmix: warning: a.nii:" in capsys.readouterr().err
    text = Page(tmp_path / "out/a_report.html").text
    assert "a.nii has no frame times" in text and str(tmp_path) not in text


def test_segment(capsys):
    head().to_filename("sub-01_T1w.nii.gz")
    assert run("segment sub-01_T1w.nii.gz -o out --atlas none --prior none --no-report") == 0
    expected = xstmix.segment("sub-01_T1w.nii.gz", atlas=None, prior=None)
    np.testing.assert_array_equal(labels("out/sub-01_desc-T1w_dseg.nii.gz"), expected["labels"])
    assert f"GM {float(expected['volume'][1]):.1f} mL" in capsys.readouterr().out
    assert run("segment sub-01_T1w.nii.gz -o again --atlas out/sub-01_desc-T1w_probseg.nii.gz --no-report") == 0
    assert (labels("again/sub-01_desc-T1w_dseg.nii.gz") == expected["labels"]).mean() > 0.95


def test_a_cluster_named_by_its_address(tmp_path):
    distributed = pytest.importorskip("distributed")
    nifti(tmp_path / "a.nii.gz")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        assert run(f"fit a.nii.gz -K 3 -o out --no-report --scheduler {cluster.scheduler_address}") == 0
        assert cluster.scheduler.n_tasks > 0
    np.testing.assert_array_equal(labels("out/a_dseg.nii.gz"), TRUTH)


def test_ctrl_c_stops_the_batch(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    nifti(tmp_path / "a.nii")
    monkeypatch.setattr("xstmix.fitting.fit", interrupt)
    assert run("fit a.nii b.nii -K 3 -o out") == 130
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit a.nii -o out", "required: -K"),
        ("fit a.nii -K 0 -o out", "a number from 1 up"),
        ("fit a.nii -K 9-3 -o out", "a range such as 3-10"),
        ("fit a.nii b.nii c.nii -K 3 -o out --mask m.nii --mask n.nii", "2 files for --mask and 3 scans"),
        ("fit sub-1_pet.nii sub-2_pet.nii -K 3 -o o --mask sub-2_m.nii --mask sub-1_m.nii", "same order"),
        ("fit a.nii b.nii -K 3 -o fit.zarr --overwrite", "holds one result"),
        ("fit a.nii a.nii.gz -K 3 -o out", "same name"),
    ],
)
def test_bad_usage(line, message, capsys):
    with pytest.raises(SystemExit) as stopped:
        sys.exit(run(line))
    assert stopped.value.code == 2 and message in capsys.readouterr().err
