"""Stores beyond memory, and worker processes. Usage: python benchmarks/archives.py [GB ... | workers]

Each store is written to the temporary folder, fitted by a new process with default options, and removed.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import best, labelled, opened, row, write_archive

SLICE_GB = 200 * 200 * 100 * 4 / 1e9


def peak_gib():
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 2**20


def fit_store(path):
    from dask.callbacks import Callback

    data, tasks = opened(path), []
    start = time.perf_counter()
    with Callback(start=lambda graph: tasks.append(len(graph))):
        labelled(data)
    seconds, size = time.perf_counter() - start, data.nbytes / 1e9
    row(f"{size:.0f} GB", f"{seconds:.0f} s", f"{seconds / size:.1f} s", f"{peak_gib():.2f} GiB", f"{sum(tasks)}")


def workers():
    from distributed import Client, LocalCluster

    with tempfile.TemporaryDirectory() as folder:
        data, seconds = write_archive(folder, 256), []
        for count in (1, 2):
            options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
            with LocalCluster(n_workers=count, **options) as cluster, Client(cluster):
                seconds.append(best(lambda: labelled(data), 2))
        row("4 GB on 1 process, and on 2", *(f"{s:.1f} s" for s in seconds), f"{seconds[0] / seconds[1]:.2f}× faster")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--fit"]:
        fit_store(sys.argv[2])
    elif sys.argv[1:] == ["workers"]:
        workers()
    else:
        for gigabytes in map(float, sys.argv[1:] or [4, 32]):
            with tempfile.TemporaryDirectory() as folder:
                write_archive(folder, round(gigabytes / SLICE_GB))
                subprocess.run([sys.executable, __file__, "--fit", folder], check=True)
