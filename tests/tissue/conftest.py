import numpy as np
import pytest

import xstmix
from xstmix.tissue.phantom import t1


@pytest.fixture(scope="session")
def brain():
    return t1(voxel=3)


@pytest.fixture(scope="session")
def plain(brain):
    return xstmix.segment(brain, atlas=None)


@pytest.fixture(scope="session")
def dice():
    def score(labels, truth, tissues=(1, 2, 3)):
        """Within the true brain only."""
        labels, truth = np.asarray(labels)[np.asarray(truth) > 0], np.asarray(truth)[np.asarray(truth) > 0]
        return np.array([2 * np.sum((labels == k) & (truth == k)) / np.sum([labels == k, truth == k]) for k in tissues])

    return score


@pytest.fixture(scope="session")
def same():
    def share(result, other):
        """The share of the brain that has the same label in both."""
        a, b = result.labels.transpose(*other.labels.dims).values, other.labels.values
        return np.mean((a == b)[(a > 0) | (b > 0)])

    return share
