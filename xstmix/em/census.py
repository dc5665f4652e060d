"""The first pass: which frames and voxels count, and a sample of them."""

from dataclasses import dataclass, replace

import numpy as np

from xstmix.em.passes import Passes
from xstmix.maths.curves import CONSTANT, UNSEEN, VARYING, ZERO, Curves
from xstmix.maths.survey import Patches, Plan, Selection, Survey

_SAMPLE, _WHOLE = 20_000, 70_000  # voxels, for curves of up to 100 frames
_PER_CLUSTER = 120


@dataclass(frozen=True)
class Census:
    survey: Survey
    selection: Selection

    @property
    def whole(self) -> bool:
        """Whether the sample holds every selected voxel."""
        return len(self.survey.sample) == self.survey.selected

    @property
    def blank(self) -> np.ndarray:
        """The frames that are 0 wherever they are observed."""
        return self.survey.frames == ZERO


def check_selected(kinds: np.ndarray, selected: int, K: int) -> None:
    """Say why there are too few voxels, given the count of each kind."""
    total = int(kinds.sum())
    if not total:
        raise ValueError("The mask is empty. Mark the voxels to keep with 1 or True.")
    if kinds[UNSEEN] == total:
        raise ValueError(f"All {total} curves are NaN or infinite in every frame. Check the data and the mask.")
    if not kinds[CONSTANT:].any():
        raise ValueError(f"All {total} curves are 0 or missing in every frame. Check the data and the mask.")
    if selected < K:
        raise ValueError(
            f"K={K} is more than the {selected} voxels with data, out of {total}. Lower K, or widen the mask."
        )


def take_census(passes: Passes, masked: bool, fewest: int, most: int, seed: int, checksum: bool) -> Census:
    """Without a mask, constant curves are background, unless most curves are constant. Blank frames are left out."""
    source = passes.source
    share = min(1.0, max(100 / source.frames, 0.25))
    size = max(int(_SAMPLE * share), _PER_CLUSTER * most)
    selection = Selection(ZERO if masked else VARYING, np.ones(source.frames, bool))
    whole = max(size, int(_WHOLE * min(1.0, 100 / source.frames)))
    patches = Patches(source.shape, 240 if most <= 40 else 110)  # many clusters need more places
    plan = Plan(patches, selection, whole, size, seed, checksum=checksum)
    survey = passes.survey(plan)
    used = survey.frames == VARYING
    if not masked and (survey.frames == ZERO).any() and used.any():
        selection = replace(selection, used=used)
        if (Curves(survey.sample.values).kinds(used) < VARYING).any():  # a blank frame hid the background
            survey = passes.survey(replace(plan, selection=selection))
    if not masked and survey.mostly_constant:
        selection = replace(selection, least=CONSTANT)
        survey = passes.survey(replace(plan, selection=selection))
    check_selected(survey.kinds, survey.selected, fewest)
    source.skip(survey.empty if not masked else ())
    if survey.selected == survey.kinds.sum():  # every voxel counts, so later passes need not ask
        selection = replace(selection, least=UNSEEN)
    return Census(survey, replace(selection, used=survey.frames == VARYING))
