"""The command line's grammar. Options that are not given are left out, so the functions' own defaults hold."""

import argparse
import re
from typing import Any

import xstmix


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="xstmix",
        description="Cluster the voxels of dynamic images by their time curves, and segment brain tissue.",
        epilog="Try it on generated data: xstmix demo",
    )
    parser.add_argument("--version", action="version", version=f"xstmix {xstmix.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", argument_default=argparse.SUPPRESS
        )

    demo = command("demo", "fit a generated perfusion scan and write every output")
    _add_output(demo, default="xstmix-demo")

    fit = command("fit", "cluster voxels by their time curves")
    _add_scans(fit)
    fit.add_argument("-K", "-k", type=_clusters, required=True, help="number of clusters: 7, auto, or a range: 3-10")
    fit.add_argument("--cohort", action="store_true", help="one fit over all scans, which share their curves")
    _add_output(fit)
    _add_masks(fit)
    _add_frames(fit, confounds=True)
    _add_model(fit)
    _add_resources(fit).add_argument("--checkpoint", metavar="FOLDER", help="save progress here, and resume from it")

    predict = command("predict", "label scans with a saved model or with your own curves")
    _add_scans(predict)
    predict.add_argument("--model", required=True, metavar="FILE", help="a *_model.zarr, or a table of curves")
    _add_output(predict)
    _add_masks(predict)
    _add_frames(predict, confounds=True)
    _add_nuisances(predict.add_argument_group("model"))
    _add_resources(predict)

    segment = command("segment", "label T1-weighted brain scans as CSF, grey matter and white matter")
    _add_scans(segment)
    _add_output(segment)
    _add_masks(segment)
    _add_tissue_model(segment)
    _add_resources(segment)

    extract = command("extract", "write each cluster's mean curve in any scan on the same grid")
    _add_scans(extract)
    extract.add_argument(
        "--labels", required=True, action="append", metavar="FILE", help="a label map or model; once, or for each scan"
    )
    _add_output(extract, report=False)
    _add_frames(extract, confounds=False)
    return parser


def _add_scans(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scans", nargs="+", metavar="SCAN", help="NIfTI, Zarr or netCDF: paths, patterns or URLs")
    parser.add_argument("--var", metavar="NAME", help="the variable, in a file that holds several")
    parser.add_argument("--space", type=_words, metavar="DIM,...", help="the spatial dimensions, if unclear")


def _add_output(parser: argparse.ArgumentParser, default: str | None = None, report: bool = True) -> None:
    group = parser.add_argument_group("output")
    where = f"where to write (default: {default})" if default else "where to write; for one result, a file will do"
    group.add_argument("-o", "--output", metavar="FOLDER", required=not default, default=default, help=where)
    group.add_argument("--overwrite", action="store_true", help="replace earlier results")
    if report:
        group.add_argument("--no-report", action="store_true", help="leave out the HTML report")
    group.add_argument("-q", "--quiet", action="store_true", help="print warnings and errors only")
    group.add_argument("--traceback", action="store_true", help="show where an error arose")


def _add_masks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mask", action="append", metavar="FILE", help="voxels to keep; once, or once for each scan")


def _add_frames(parser: argparse.ArgumentParser, confounds: bool) -> None:
    group = parser.add_argument_group("frames")
    group.add_argument("--time-dim", dest="time", metavar="DIM", help="the time dimension, if unclear")
    group.add_argument("--times", metavar="FILE", help="a table of frame times, or 'header' to pass over the sidecar")
    if confounds:
        group.add_argument("--confounds", action="append", metavar="FILE", help="a table; once, or once for each scan")
        group.add_argument("--confound-columns", type=_words, metavar="NAME,...", help="use only these of its columns")


def _add_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--preset", choices=["default", "blekas2007"], help="defaults for the options below")
    group.add_argument("--basis", metavar="NAME|FILE", help="bspline, polynomial, cosine, or a design matrix")
    group.add_argument("--order", type=_order, metavar="N|auto", help="size of the basis; a polynomial's degree")
    group.add_argument(
        "--prior", type=_or_none, choices=["potts", "gmrf", None], metavar="{potts,gmrf,none}", help="the spatial prior"
    )
    group.add_argument("--smoothness", type=float, metavar="X", help="fix the prior's parameter")
    group.add_argument("--noise", choices=["shared", "cluster"], help="one noise model, or one for each cluster")
    _add_nuisances(group)
    group.add_argument("--xi2-floor", type=float, metavar="X", help="least estimate of the gmrf prior's variance")
    group.add_argument("--robust", action=argparse.BooleanOptionalAction, help="discount hot voxels and spikes")
    group.add_argument("--start", choices=["search", "kmeans"], help="how the first curves are found")
    group.add_argument("--max-iter", type=int, metavar="N", help="limit on iterations")
    group.add_argument("--tol", type=float, metavar="X", help="change in the parameters at which to stop")
    group.add_argument("--seed", type=int, metavar="N", help="seed of the search for a start")


def _add_nuisances(group: Any) -> None:
    group.add_argument("--nuisance", type=_nuisance, metavar="LIST", help="auto, none, level, or level,drift")
    group.add_argument(
        "--gain", action=argparse.BooleanOptionalAction, help="cluster by shape, whatever each voxel's amplitude"
    )


def _add_tissue_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--preset", choices=["default", "xia2016"], help="defaults for the options below")
    group.add_argument(
        "--atlas",
        action="append",
        type=_or_none,
        metavar="NAME|FILE",
        help="icbm152, none, one file of three maps, or three times: CSF, GM, WM",
    )
    group.add_argument("--atlas-weight", type=float, metavar="X", help="power of the atlas's probabilities")
    group.add_argument("--windows", type=_numbers, metavar="X,...", help="widths of the local models, or none")
    group.add_argument("--mixture", choices=["partial", "tied", "free"], help="the form of each local model")
    group.add_argument("--context", action=argparse.BooleanOptionalAction, help="learn blends from neighbours")
    group.add_argument(
        "--nuclei", action=argparse.BooleanOptionalAction, help="allow brighter deep and cerebellar grey"
    )
    group.add_argument(
        "--prior", type=_or_none, choices=["potts", None], metavar="{potts,none}", help="the spatial prior"
    )
    group.add_argument("--smoothness", type=float, metavar="X", help="the prior's strength")


def _add_resources(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("resources")
    group.add_argument("--memory", metavar="SIZE", help="memory for working arrays, such as 4GB")
    group.add_argument("--scratch", metavar="FOLDER", help="where larger ones go")
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    return group


def _clusters(text: str) -> int | str | range:
    if match := re.fullmatch(r"(\d+)(?:-|:|\.\.)(\d+)", text):
        if clusters := range(int(match[1]), int(match[2]) + 1):
            return clusters
    elif text == "auto" or (text.isdecimal() and int(text) > 0):
        return _order(text)
    raise argparse.ArgumentTypeError(f"expected a number from 1 up, auto, or a range such as 3-10, found {text!r}")


def _order(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number or auto, found {text!r}")
    return text if text == "auto" else int(text)


def _or_none(text: str) -> str | None:
    return None if text.lower() == "none" else text


def _words(text: str) -> list[str]:
    return [word.strip() for word in (_or_none(text) or "").split(",") if word.strip()]


def _nuisance(text: str) -> str | list[str]:
    return text if text == "auto" else _words(text)


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in _words(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 0.5,0.25 or none, found {text!r}") from None
