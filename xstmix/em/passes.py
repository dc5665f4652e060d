"""The passes over the data and over the state."""

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from xstmix.blocks import halo
from xstmix.blocks.split import Region
from xstmix.blocks.workspace import Kept, Output, in_chunks
from xstmix.em.progress import Progress
from xstmix.em.source import Source
from xstmix.maths import block
from xstmix.maths.block import Reading, Request
from xstmix.maths.priors import Prior, labels_of, posterior
from xstmix.maths.survey import Plan, Survey, survey


def _surveyed(plan: Plan, region: Region, values: np.ndarray, mask: np.ndarray | None) -> Output:
    return Output(summary=survey(plan, region, values, mask))


def _read(request: Request, region: Region, *blocks: np.ndarray) -> Output:
    return Output(*block.read(request, region[1:], *blocks))


def _decided(region: Region, loglik: np.ndarray, pi: np.ndarray) -> Output:
    z = posterior(loglik, pi)
    return Output(z, np.bincount(labels_of(z).ravel(), minlength=len(z) + 1))


def _ordered(order: np.ndarray, region: Region, pi: np.ndarray) -> Output:
    return Output(pi[order])


class Passes:
    """The state is (K, B, n0, n1, n2), and is cut as the data are."""

    def __init__(self, source: Source, progress: Progress) -> None:
        self.source, self.workspace, self.progress = source, source.workspace, progress

    def chunks(self, K: int) -> tuple[tuple[int, ...], ...]:
        return ((K,), *self.source.chunks)

    def reserve(self, K: int) -> None:
        """Check the scratch space: log-likelihoods and two versions of π can exist at once."""
        self.workspace.reserve(self.source.certain_bytes, *[4 * K * math.prod(self.source.shape)] * 3)

    def survey(self, plan: Plan) -> Survey:
        self.progress.begin("sampling")
        wanted = plan.wanted
        only = None if wanted is None else lambda region: bool(np.isin(plan.patches.within(region), wanted).any())
        with self.source.read(only=only) as inputs:
            return self.workspace.reduce(partial(_surveyed, plan), inputs, self.source.chunks, operator.add)

    def read(self, request: Request, pi: Kept | None = None, last: bool = False) -> tuple[Kept | None, Reading]:
        chunks = self.chunks(request.model.K)
        function = partial(_read, replace(request, model=replace(request.model, basis=None)))
        with self.source.read(last) as inputs:
            inputs.append(None if pi is None else in_chunks(pi, chunks))
            if not request.loglik:
                return None, self.workspace.reduce(function, inputs, chunks, operator.add)
            return self.workspace.keep(function, inputs, chunks, halo.state_cell(chunks), merge=operator.add)

    def sweep(
        self, prior: Prior, K: int, loglik: Kept | None, pi: Kept | None, into: str | None = None
    ) -> tuple[Kept, np.ndarray]:
        assert loglik is not None
        return halo.sweep(self.workspace, prior, loglik, pi if prior.remembers else None, self.chunks(K), into)

    def ordered(self, pi: Kept, order: np.ndarray) -> Kept:
        chunks = self.chunks(len(order))
        return self.workspace.keep(partial(_ordered, order), [in_chunks(pi, chunks)], chunks, halo.state_cell(chunks))[
            0
        ]

    def decide(self, K: int, loglik: Kept | None, pi: Kept) -> tuple[Kept, np.ndarray]:
        """The posterior, and the number of voxels with each label from 0 to K."""
        assert loglik is not None
        chunks = self.chunks(K)
        inputs = [in_chunks(loglik, chunks), in_chunks(pi, chunks)]
        return self.workspace.keep(_decided, inputs, chunks)
