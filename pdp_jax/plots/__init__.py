"""Pictures of fits. Each function returns a Matplotlib `Figure`, and shows nothing."""

from collections.abc import Callable

from matplotlib.figure import Figure

from pdp_jax.plots.clusters import cluster_figure, draw_points, fitted_figure
from pdp_jax.plots.comparisons import comparison_figure, sweep_figure
from pdp_jax.plots.draws import coclustering_figure, posterior_figure, trace_figure
from pdp_jax.results.fit import FitResult

KINDS: dict[str, Callable[[FitResult], Figure]] = {
    "clusters": lambda fit: fitted_figure([fit], [f"{fit.num_clusters} clusters"]),
    "coclustering": coclustering_figure,
    "traces": trace_figure,
    "posterior": posterior_figure,
}
__all__ = [
    "KINDS",
    "cluster_figure",
    "comparison_figure",
    "draw_points",
    "fitted_figure",
    "sweep_figure",
]
