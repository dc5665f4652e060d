"""Generated examples. Each is a Dataset with a ``signal`` and its ``truth``: labels from 1, and 0 for none."""

from xstmix.datasets.imaging import fmri, perfusion, pet
from xstmix.datasets.paper import set_a, set_b
from xstmix.tissue.phantom import t1

__all__ = ["fmri", "perfusion", "pet", "set_a", "set_b", "t1"]
