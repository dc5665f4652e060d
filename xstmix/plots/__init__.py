"""Pictures of a result. Each function returns the Matplotlib figure that it drew on."""

from xstmix.plots.charts import convergence, curves, scores, volumes
from xstmix.plots.maps import labels, overview, uncertainty

__all__ = ["convergence", "curves", "labels", "overview", "scores", "uncertainty", "volumes"]
