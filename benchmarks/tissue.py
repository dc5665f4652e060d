"""Accuracy and speed of `segment` beside its peers, as Markdown tables.

    python -m venv ../peers && ../peers/bin/pip install antspyx dipy scikit-learn
    python benchmarks/tissue.py accuracy --data FOLDER --peers ../peers/bin/python --cache ../peer-results

FOLDER holds `acceptance/t1_phantom.py`, `data/t1_simulated` and `data/t1_subject`. Without `--peers`, the peers are
left out. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tissue_scans import Scan, Scans, run_peer

PEERS = {"atropos": "Tuned N4 + Atropos", "hmrf": "dipy HMRF", "gmm": "scikit-learn GMM"}
BARE = {"windows": (), "mixture": "free", "context": False, "prior": None, "atlas": None}
PARTS = {
    "One global variational mixture": BARE,
    "+ local models": BARE | {"windows": (0.28,)},
    '+ atlas: `preset="xia2016"`': {"preset": "xia2016"},
    "Tied means at three scales, no atlas": BARE | {"windows": None, "mixture": "tied"},
    "+ partial volume": {"context": False, "prior": None, "atlas": None},
    "+ Potts prior": {"context": False, "atlas": None},
    "+ context: `atlas=None`": {"atlas": None},
    "+ atlas: the default": {},
}

Checks = Iterator[tuple[str, bool]]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def figures(values: Iterable[float], digits: int = 3) -> list[str]:
    return [f"{value:.{digits}f}" for value in values]


def peers_on(scan: Scan, args: argparse.Namespace, names: Iterable[str] = PEERS) -> dict[str, dict]:
    return {name: run_peer(args.peers, name, scan, args.cache) for name in names if args.peers}


def accuracy(scans: Scans, args: argparse.Namespace) -> Checks:
    """Dice on the simulated scan, and on the phantom at each noise and bias."""
    scan = scans.simulated()
    header("`t1_simulated`", "CSF", "GM", "WM", "Mean")
    labels = {"xstmix": scan.segment().labels} | {PEERS[k]: r["labels"] for k, r in peers_on(scan, args).items()}
    for name, dice in ((name, scan.dice(values)) for name, values in labels.items()):
        row(name, *figures([*dice, dice.mean()], 4))
    yield "mean Dice of 0.935 on t1_simulated", scan.dice(labels["xstmix"]).mean() >= 0.935
    for voxel in args.voxels:
        names = [name for name in PEERS if args.peers and (name != "hmrf" or voxel > 1)]
        header(f"{voxel} mm: noise, bias", "xstmix", *(PEERS[name] for name in names), "Field error: ours, N4")
        ours, theirs = {}, {}
        for cell in itertools.product((3, 5, 7, 9), (0, 20, 40)):
            scan = scans.phantom(voxel, *cell, args.seed)
            result, peers = scan.segment(), peers_on(scan, args, names)
            ours[cell] = scan.dice(result.labels).mean()
            theirs[cell] = [scan.dice(peer["labels"]).mean() for peer in peers.values()]
            fields = [result.bias, *([peers["atropos"]["bias"]] if peers else [])]
            errors = ", ".join(f"{scan.bias_error(field):.1f}%" for field in fields)
            row("{}%, {}%".format(*cell), *figures([ours[cell], *theirs[cell]], 4), errors)
        cost = max(ours[noise, 0] - ours[noise, 40] for noise, _ in ours)
        yield f"a 40% bias costs at most 0.005 at {voxel} mm ({cost:.4f})", cost <= 0.005
        if names:
            lead = min(ours[cell] - theirs[cell][0] for cell in ours)
            yield f"ahead of N4 + Atropos in every cell at {voxel} mm (by {lead:.4f} or more)", lead > 0


def parts(scans: Scans, args: argparse.Namespace) -> Checks:
    """What each part of the method adds to the mean Dice."""
    cells = [(2, 3, 40), (2, 9, 40), (1, 5, 40)]
    cases = [scans.simulated(), *(scans.phantom(*cell, args.seed) for cell in cells)]
    header("Method", "`t1_simulated`", *("{} mm, {}%, {}%".format(*cell) for cell in cells))
    for name, options in PARTS.items():
        row(name, *figures(scan.dice(scan.segment(**options).labels).mean() for scan in cases))
    yield from ()


def subject(scans: Scans, args: argparse.Namespace) -> Checks:
    """Agreement with FSL FAST on a real scan."""
    scan = scans.subject()
    labels = {"xstmix": scan.segment().labels, "xstmix, `atlas=None`": scan.segment(atlas=None).labels}
    labels |= {PEERS[name]: result["labels"] for name, result in peers_on(scan, args, ["atropos"]).items()}
    header("`t1_subject`", "Dice with FAST: CSF", "GM", "WM", "mL: CSF", "GM", "WM")
    for name, values in (labels | {"FSL FAST": scan.truth}).items():
        row(name, *figures(scan.dice(values)), *figures(np.bincount(np.ravel(values))[1:] / 1000, 0))
    yield from ()


def speed(scans: Scans, args: argparse.Namespace) -> Checks:
    """Time and memory at 1 mm, 5% noise and 40% bias. Each method runs in a new process, and nothing is cached."""
    scans.phantom(2, 5, 40).segment()  # fills Numba's cache on disk
    scan = scans.phantom(1, 5, 40, args.seed)
    results = {name: run_peer(sys.executable, name, scan) for name in ("xstmix", "xstmix-no-atlas")}
    results |= {name: run_peer(args.peers, name, scan) for name in PEERS if args.peers}
    seconds = {name: np.median(r["wall"][1:] if len(r["wall"]) > 1 else r["wall"]) for name, r in results.items()}
    header("Method", "Seconds", "CPU seconds", "First call, seconds", "Peak memory, GB", "Mean Dice")
    for name, r in results.items():
        costs = figures([seconds[name], np.median(r["cpu"][-3:]), r["wall"][0], r["peak"] / 1e9], 2)
        row(PEERS.get(name, name), *costs, f"{scan.dice(r['labels']).mean():.4f}")
    yield "peak memory under 1.5 GB", not results["xstmix"]["peak"] >= 1.5e9
    for name, target in {"xstmix": 10, "xstmix-no-atlas": 25}.items() if args.peers else ():
        ratio = seconds["atropos"] / seconds[name]
        yield f"{name} is {target} times as fast as N4 + Atropos ({ratio:.1f})", ratio >= target


def main() -> int:
    modes = {mode.__name__: mode for mode in (accuracy, parts, subject, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modes", nargs="+", choices=modes)
    parser.add_argument("--data", type=Path, default=os.environ.get("XSTMIX_SHARED", "../shared"))
    parser.add_argument("--peers", help="a Python interpreter that has antspyx, dipy and scikit-learn")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the peers' labels")
    parser.add_argument("--voxels", type=int, nargs="+", default=[2, 1], help="the phantom's voxel sizes in mm")
    parser.add_argument("--seed", type=int, default=0, help="of the phantom")
    args = parser.parse_args()
    if not (args.data / "acceptance" / "t1_phantom.py").exists():
        print(f"Skipped: {args.data} does not hold the evaluation data. Name their folder with --data.")
        return 0
    checks = [check for mode in args.modes for check in modes[mode](Scans(args.data), args)]
    print()
    for target, met in checks:
        print("met:   " if met else "MISSED:", target)
    return int(not all(met for _, met in checks))


if __name__ == "__main__":
    sys.exit(main())
