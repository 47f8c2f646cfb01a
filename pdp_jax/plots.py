"""Pictures of fits."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdp_jax.comparison import Comparison
from pdp_jax.results import FitResult
from pdp_jax.summary import overlaps

_MAX_POINTS = 20_000
_MAX_NUMBERED = 40
_PANELS_ACROSS = 3
_COLOURS = np.concatenate(
    [colormaps["tab10"](np.arange(10)), colormaps["tab20b"](np.r_[0:20:4, 2:20:4])]
)


def cluster_figure(
    rows: np.ndarray, names: Sequence[str], fits: Sequence[FitResult], titles: Sequence[str]
) -> Figure:
    """One panel for each fit of Gaussian clusters to `rows`.

    One column gives histograms. Otherwise each cluster gets an ellipse at two standard deviations,
    on the first two principal components if there are more than two columns.
    """
    across = min(len(fits), _PANELS_ACROSS)
    down = -(-len(fits) // across)
    figure = Figure(figsize=(7 * across, 5.6 * down), layout="constrained")
    shown = np.random.default_rng(0).permutation(len(rows))[:_MAX_POINTS]
    basis, origin, axis_names = _projection(rows[shown], names)
    points = (rows[shown] - origin) @ basis
    for position, (fit, title) in enumerate(zip(fits, titles, strict=True), 1):
        axes = figure.add_subplot(down, across, position)
        if len(names) == 1:
            _histograms(axes, points[:, 0], fit.labels[shown])
        else:
            draw_points(axes, points, fit.labels[shown])
            _ellipses(axes, (fit.means - origin) @ basis, basis.T @ fit.covariances @ basis)
        axes.set_title(title, parse_math=False)
        axes.set_xlabel(axis_names[0], parse_math=False)
        axes.set_ylabel(axis_names[1], parse_math=False)
    return figure


def comparison_figure(comparison: Comparison) -> Figure:
    """Three panels on two fits: their summary partitions, numbers of clusters and co-clustering."""
    figure = Figure(figsize=(15, 4.6), layout="constrained")
    partitions, counts, pairs = figure.subplots(1, 3)
    (a, b), names = comparison.fits, comparison.names

    table = overlaps(a.labels, b.labels)
    columns = np.argsort(table.argmax(0), kind="stable")
    image = partitions.imshow(
        table[:, columns], norm=LogNorm(1, max(table.max(), 10)), aspect="auto"
    )
    figure.colorbar(image, label="rows")
    ticks = np.arange(0, len(columns), -(-len(columns) // 20))
    partitions.set_xticks(ticks, columns[ticks])
    partitions.set(xlabel=f"cluster, {names[1]}", ylabel=f"cluster, {names[0]}")
    partitions.set_title(f"Summary partitions: ARI {comparison.ari:.3f}")

    for shift, name, shares in zip(
        (-0.2, 0.2), names, comparison.num_clusters_posteriors, strict=True
    ):
        counts.bar(np.array(list(shares)) + shift, list(shares.values()), 0.4, label=name)
    counts.set(xlabel="number of clusters", ylabel="share of draws", title="Number of clusters")
    counts.legend()
    for axis in (counts.xaxis, partitions.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    image = pairs.hist2d(*comparison.coclustering, bins=25, range=[(0, 1)] * 2, norm=LogNorm(1))[3]
    figure.colorbar(image, label="pairs of rows")
    pairs.axline((0, 0), (1, 1), color="grey", linewidth=0.8)
    pairs.set(xlabel=f"probability, {names[0]}", ylabel=f"probability, {names[1]}")
    pairs.set_title(f"Sharing a cluster: mean gap {comparison.mean_gap:.4f}")
    return figure


def _projection(rows: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    width = rows.shape[1]
    if width <= 2:
        return np.eye(width), np.zeros(width), [*names, "rows"]
    origin, spread = rows.mean(0), np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1)
    unit = (rows - origin) / spread
    directions = np.linalg.eigh(unit.T @ unit)[1][:, [-1, -2]]
    labels = [f"principal component {i} of the standardised columns" for i in (1, 2)]
    return directions / spread[:, None], origin, labels


def _histograms(axes: Axes, values: np.ndarray, labels: np.ndarray) -> None:
    clusters = np.unique(labels)
    groups = [values[labels == cluster] for cluster in clusters]
    axes.hist(groups, bins=60, stacked=True, color=list(_COLOURS[clusters % len(_COLOURS)]))


def draw_points(axes: Axes, points: np.ndarray, labels: np.ndarray) -> None:
    """(N, 2) points, coloured by label. Repeated ones share a larger marker."""
    marks, copies = np.unique(np.column_stack([points, labels]), axis=0, return_counts=True)
    area = np.clip(12_000 / len(marks), 2, 20) * np.sqrt(copies)
    colours = _COLOURS[marks[:, 2].astype(int) % len(_COLOURS)]
    axes.scatter(marks[:, 0], marks[:, 1], area, colours, alpha=0.8, linewidths=0)
    width, height = np.ptp(points, axis=0)
    if width / 3 < height < 3 * width:  # Similar ranges suggest a map, which must keep its shape.
        axes.set_aspect("equal", "datalim")


def _ellipses(axes: Axes, means: np.ndarray, covariances: np.ndarray) -> None:
    angles = np.linspace(0, 2 * np.pi, 65)
    halo: list[patheffects.AbstractPathEffect] = [
        patheffects.withStroke(linewidth=2, foreground="white")
    ]
    for cluster, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        variances, directions = np.linalg.eigh(covariance)
        radii = 2 * np.sqrt(np.maximum(variances, 0))
        outline = mean[:, None] + directions * radii @ [np.cos(angles), np.sin(angles)]
        axes.plot(*outline, color=_COLOURS[cluster % len(_COLOURS)], linewidth=0.8)
        if cluster < _MAX_NUMBERED:
            axes.annotate(
                str(cluster), mean, (4, 4), textcoords="offset points", size=8, path_effects=halo
            )
