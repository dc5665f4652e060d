"""What a report says in words."""

import json
from pathlib import PurePath

import xarray as xr

from xstmix.inputs.results import cluster_names, map_layout, sources_of


def summary(result: xr.Dataset, labelled: int) -> list[tuple[str, object]]:
    """The input and the outcome. Files are named without their folders, since reports get passed around."""
    layout, labels = map_layout(result), result["labels"]
    space = [dim for dim in layout.sizes if dim in layout.space]
    facts: list[tuple[str, object]] = []
    if sources := sources_of(result):
        facts.append(
            (
                "Input",
                ", ".join(PurePath(source.partition("?")[0] if "://" in source else source).name for source in sources),
            )
        )
    facts.append(("Grid", " × ".join(str(layout.sizes[dim]) for dim in space) + f" ({', '.join(space)})"))
    if layout.images:
        facts.append(("Images", f"{layout.shape[0]} ({', '.join(layout.images)})"))
    facts.append(("Labelled", f"{labelled:,} of {labels.size:,} voxels"))
    if "curves" in result:
        facts.append(("Frames", result["curves"].size // result.sizes["cluster"]))
        if source := result.attrs.get("time_source"):
            facts.append(("Frame times", source))
        if units := result["curves"].attrs.get("units"):
            facts.append(("Units", units))
        facts.append(("Clusters", f"{result.sizes['cluster']}{', chosen from the data' if 'score' in result else ''}"))
    if "objective" in result:
        state = "converged" if result.attrs.get("converged", True) else "not converged"
        facts.append(("Iterations", f"{result['objective'].size}, {state}"))
    if "nuisance" in result.attrs:
        facts.append(("Nuisances", result.attrs["nuisance"]))
    if "atlas" in result.attrs:
        facts.append(("Atlas", result.attrs["atlas"]))
    return facts


def cautions(result: xr.Dataset, voxels: list[int]) -> list[str]:
    """What a reader should know before trusting the maps."""
    found = []
    if not result.attrs.get("converged", True):
        found.append("The fit stopped at its limit of iterations before it converged.")
    if empty := [name for name, count in zip(cluster_names(result), voxels, strict=True) if count == 0]:
        found.append(f"No voxel has the label {', '.join(empty)}.")
    if result.attrs.get("atlas", "none") != "none" and not result["atlas_used"].all():
        failed = int((result["atlas_used"] == 0).sum())
        found.append(f"The atlas did not fit {failed} of {result['atlas_used'].size} scans, and was left out there.")
    return found


def options(result: xr.Dataset) -> list[tuple[str, object]]:
    given = {"preset": result.attrs["preset"]} if "preset" in result.attrs else {}
    return list((given | json.loads(result.attrs.get("options", "{}"))).items())
