"""The last E-step, which `fit` and `predict` share."""

from dataclasses import dataclass, replace

import dask.array as da
import numpy as np

from xstmix.blocks.split import as_blocks
from xstmix.blocks.workspace import Kept, in_chunks
from xstmix.em.passes import Passes
from xstmix.em.state import State
from xstmix.maths.block import Request
from xstmix.maths.priors import labels_of
from xstmix.maths.survey import Selection

_SMALL = 2**21  # bytes of state that come home from a cluster, so that they outlive it
_MOST_SWEEPS, _STILL = 200, 1e-6


@dataclass(frozen=True)
class Outcome:
    """Maps as (B, n0, n1, n2) and (K, B, n0, n1, n2), the count of each label from 0 to K, and the blank frames."""

    state: State
    labels: np.ndarray | da.Array
    posterior: np.ndarray | da.Array
    prior: np.ndarray | da.Array
    counts: np.ndarray
    blank: np.ndarray


def _prior_map(passes: Passes, state: State, loglik: Kept | None) -> Kept:
    """A prior that remembers keeps the π of its fit. On new data, it sweeps until π is still."""
    prior, K = state.model.prior, state.model.K
    if prior.remembers and state.pi is not None:
        return state.pi
    pi = None
    for _ in range(_MOST_SWEEPS):
        pi, totals = passes.sweep(prior, K, loglik, pi)
        if not prior.remembers or totals[-1] < _STILL * np.prod(passes.source.shape):
            break
    assert pi is not None
    return pi


def label(passes: Passes, state: State, selection: Selection, blank: np.ndarray) -> Outcome:
    K, workspace = state.model.K, passes.workspace
    passes.progress.begin("labelling")
    loglik, _ = passes.read(Request(state.model, selection, True, False, state.weights), last=True)
    pi = _prior_map(passes, state, loglik)
    z, counts = passes.decide(K, loglik, pi)
    del loglik
    chunks = passes.chunks(K)
    posterior, prior = in_chunks(z, chunks), in_chunks(pi, chunks)
    maps = [posterior.map_blocks(labels_of, drop_axis=0, meta=np.empty((0,) * 4, np.int16)), posterior, prior]
    if not passes.source.lazy and not workspace.spills(int(posterior.nbytes)):
        maps = workspace.gather(*maps)
    elif workspace.client is not None and posterior.nbytes < _SMALL:
        maps = list(map(as_blocks, workspace.compute(*maps), (array.chunks for array in maps)))
    return Outcome(replace(state, pi=None), maps[0], maps[1], maps[2], counts, blank)
