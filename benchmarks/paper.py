"""Figures 4 and 5 of Blekas et al. (2007), on our sets A and B. Usage: python benchmarks/paper.py PICTURE [SEEDS]"""

import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import linear_sum_assignment
from timing import row

from xstmix import datasets
from xstmix.datasets.paper import curves_a, curves_b
from xstmix.summaries import agreement

SETS = {"A": (datasets.set_a, lambda seed: curves_a(), 4), "B": (datasets.set_b, lambda seed: curves_b(seed=seed), 6)}
METHODS = {
    "simple RM": lambda order: {"preset": "blekas2007", "order": order, "prior": None},
    "spatial RM": lambda order: {"preset": "blekas2007", "order": order},
    "default": lambda order: {},
}
SNRS, PERCENTS = (16, 8, 0, -4, -8, -12, -15, -18), (0, 20, 40, 60, 80)
PANELS = [(name, f"Set {name}", "SNR (dB)", {snr: (snr, 0) for snr in SNRS}) for name in SETS] + [
    ("B", f"Set B at {snr} dB", "missing (%)", {percent: (snr, percent / 100) for percent in PERCENTS})
    for snr in (-3, -11, -16)
]


def scores(name, snr, missing, seed):
    """For each method: percent correct, and the squared error summed over the paired curves and their frames."""
    make, true_curves, order = SETS[name]
    ds = make(snr, missing, seed=seed)
    for options in METHODS.values():
        fit = ds.stmix.fit(K=3, progress=False, **options(order))
        errors = ((fit.curves.values[:, None] - true_curves(seed)) ** 2).sum(axis=2)
        yield 100 * agreement(fit.labels, ds.truth), errors[linear_sum_assignment(errors)].sum()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seeds = range(int(sys.argv[2]) if sys.argv[2:] else 20)
    figure, axes = plt.subplots(2, len(PANELS), figsize=(15, 6), layout="constrained", sharex="col")
    for (top, bottom), (name, title, label, sweep) in zip(axes.T, PANELS, strict=True):
        runs = np.array([[list(scores(name, *at, seed)) for seed in seeds] for at in sweep.values()])
        means, spreads = runs.mean(axis=1), runs.std(axis=1)
        for x, mean in zip(sweep, means, strict=True):
            row(title, f"{label} {x}", *(f"{correct:.1f}%, {error:.3g}" for correct, error in mean))
        for m, method in enumerate(METHODS):
            top.errorbar(list(sweep), means[:, m, 0], spreads[:, m, 0], marker="o", capsize=2, label=method)
            bottom.semilogy(list(sweep), means[:, m, 1], marker="o")
        top.set(title=title, ylabel="correct (%)")
        bottom.set(xlabel=label, ylabel="curve square error")
    axes[0, 0].legend()
    figure.savefig(sys.argv[1], dpi=90)
