import json
import os
import re
import shutil
import subprocess

import matplotlib.pyplot as plt
import pytest
import xarray as xr
from sample_files import Page, fitted, head, nifti, scan, segmented

import xstmix

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--allow-file-access-from-files"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
# The report allows no script, so a page around it looks at what the browser made of it.
INSPECTOR = """<iframe src="report.html" width="420" onload="const page = this.contentDocument;
document.querySelector('pre').textContent = JSON.stringify({
  heading: page.querySelector('h1').innerText, scripts: page.scripts.length,
  widths: [...page.images].map(image => image.naturalWidth),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  swatch: getComputedStyle(page.querySelector('.swatch')).backgroundColor})"></iframe><pre></pre>"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    result = xstmix.fit(nifti(folder / "scan.nii.gz"), [2, 3, 4]).assign_attrs(converged=0)
    return result.stmix.report(folder / "report.html", title="<script>document.title = 1</script>")


def test_the_page_stands_alone_and_tells_no_folder(written):
    page = Page(written)
    links = [value for _, attributes in page.elements for key, value in attributes.items() if key in ("src", "href")]
    assert len(links) > 3 and all(link.startswith("data:") for link in links)
    for text in ("scan.nii.gz", "14 × 11 × 5", "Curves", "Uncertainty", "Choice of K", "before it converged"):
        assert text in page.text
    assert written.parent.name not in page.text
    assert not plt.get_fignums()


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not on PATH")
def test_a_browser_shows_it_whole_on_a_narrow_screen(written, tmp_path):
    outer = written.with_name("inspector.html")
    outer.write_text(INSPECTOR)
    command = [BROWSER, *FLAGS, f"--user-data-dir={tmp_path}", "--dump-dom", outer.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(re.search(r"<pre>(.*)</pre>", document)[1].replace("&lt;", "<").replace("&gt;", ">"))
    assert len(seen["widths"]) >= 4 and min(seen.pop("widths")) > 300
    heading = "<script>document.title = 1</script>"
    assert seen == {"heading": heading, "scripts": 0, "overflow": 0, "swatch": "rgb(0, 114, 178)"}


def test_a_segmentation_reports_volumes_and_a_dropped_atlas(tmp_path):
    result = segmented().assign_attrs(atlas="icbm152")
    text = Page(xstmix.report(result, tmp_path / "report.html", background=head())).text
    volume = text.split("\nGM\n")[1].split()[3]
    assert float(volume.replace(",", "")) == pytest.approx(float(result["volume"][1]), abs=0.01)
    assert "atlas did not fit 1 of 1" in text


def test_a_cohort_lists_every_image(tmp_path):
    cohort = xr.concat([scan().isel(z=2)] * 7, "run")
    assert "run-6" in Page(xstmix.report(xstmix.predict(cohort, fitted()), tmp_path / "report.html")).text


def test_a_report_replaces_nothing_unasked(written):
    with pytest.raises(FileExistsError):
        xstmix.report(fitted(), written)
    with pytest.raises(ValueError, match="must end in .html"):
        xstmix.report(fitted(), written.with_name("scan.nii.gz"), overwrite=True)
