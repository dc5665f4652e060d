"""Put an atlas on a scan, and check that it fits."""

from dataclasses import replace

import numpy as np

from xstmix.errors import XstmixWarning, warn
from xstmix.tissue.atlas import Atlas
from xstmix.tissue.grids import Grid
from xstmix.tissue.learning import relearn
from xstmix.tissue.model import Anatomy, Model
from xstmix.tissue.options import Options
from xstmix.tissue.sample import Sample

_LEAST_AGREEMENT = 0.65  # real brains reach 0.8 to 0.95, and an atlas that lies back to front 0.6
_USUAL_STRETCH, _LEAST_IF_STRETCHED = 1.3, 0.8  # a whole atlas can be squeezed into a part of a brain


class RegistrationWarning(XstmixWarning):
    """The atlas could not be fitted to the scan, and was left out."""


def with_atlas(model: Model, sample: Sample, atlas: Atlas, options: Options) -> tuple[Model, float]:
    """The model with the atlas as its prior, and their agreement; the model unchanged if registration fails.

    An atlas that is already on the scan's grid is taken on trust.
    """
    from xstmix.tissue import registration

    at = sample.grid.positions
    x = model.correction(sample.values, at)[0]
    depth = np.nan_to_num(np.interp(x, model.brain.means[0, :, 0], [0, 1, 2])).astype(np.float32)
    if atlas.affine is None:
        grid, maps = Grid((0, 0, 0), (1, 1, 1), atlas.maps.shape[1:]), atlas.maps
        score = registration.agreement(grid.interpolate(maps, at), depth, sample.steps)
        return replace(model, anatomy=Anatomy.of(grid, maps, options.atlas_weight)), score
    try:
        maps, stretch = registration.register(atlas, depth, sample.steps)
    except RuntimeError as error:
        return _without(model, f"SimpleITK reported: {str(error).strip().splitlines()[-1]}"), 0.0
    score = registration.agreement(maps, depth, sample.steps)
    least = _LEAST_AGREEMENT if stretch < _USUAL_STRETCH else _LEAST_IF_STRETCHED
    if not score >= least:
        return _without(model, f"it correlates with the tissues at {score:.2f}, below {least}"), score
    if options.nuclei and len(regions := maps[3:]):
        model = relearn(model, sample, regions, options)
    return replace(model, anatomy=Anatomy.of(sample.grid, maps, options.atlas_weight)), score


def _without(model: Model, reason: str) -> Model:
    warn(
        f"Registration of the atlas failed ({reason}), so the labels were made without it. Check that the scan is a "
        "T1-weighted whole brain with the right voxel sizes. Pass atlas=None to do without, or an atlas on its grid.",
        RegistrationWarning,
    )
    return model
