"""Pictures of rows, by cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdp_jax.data.table import Table

_MAX_POINTS = 20_000
_MAX_NUMBERED = 40
_PANELS_ACROSS = 3
_COLOURS = np.concatenate(
    [colormaps["tab10"](np.arange(10)), colormaps["tab20b"](np.r_[0:20:4, 2:20:4])]
)


class Panel(NamedTuple):
    """One fit's `labels` and `clusters`."""

    title: str
    labels: np.ndarray
    clusters: dict[str, np.ndarray]


def _rows_figure(data: Table, fits: Sequence[Panel], columns: list[int]) -> Figure:
    """One panel for each fit, of some `columns`. Missing cells are drawn at their cluster's mean.

    One column gives histograms. Otherwise each cluster gets an ellipse at two standard deviations,
    on the first two principal components if there are more than two columns.
    """
    rows = data.columns.restore(np.asarray(data.x, float))[:, columns]
    names = [data.names[i] if data.names else f"column {i}" for i in columns]
    across = min(len(fits), _PANELS_ACROSS)
    down = -(-len(fits) // across)
    figure = Figure(figsize=(7 * across, 5.6 * down), layout="constrained")
    shown = np.random.default_rng(0).permutation(len(rows))[:_MAX_POINTS]
    basis, origin, axis_names = _projection(np.ma.masked_invalid(rows[shown]), names)
    for position, (title, labels, clusters) in enumerate(fits, 1):
        axes = figure.add_subplot(down, across, position)
        labels, means = labels[shown], clusters["mean"][:, columns]
        covariances = clusters["covariance"][:, columns][..., columns]
        points = (np.where(np.isnan(rows[shown]), means[labels], rows[shown]) - origin) @ basis
        if len(names) == 1:
            _histograms(axes, points[:, 0], labels)
        else:
            draw_points(axes, points, labels)
            _ellipses(axes, (means - origin) @ basis, basis.T @ covariances @ basis)
        axes.set_title(title, parse_math=False)
        axes.set_xlabel(axis_names[0], parse_math=False)
        axes.set_ylabel(axis_names[1], parse_math=False)
    return figure


def fitted_figure(data: Table, fits: Sequence[Panel]) -> Figure:
    """The fitted rows' measurements and counts; or if there are none, their categories."""
    if "mean" not in fits[0].clusters:
        raise ValueError("a picture of the clusters needs a likelihood that describes their means")
    kinds = {name: kind for name, kind in data.kinds.items() if name not in data.aside}
    if numeric := [i for i, name in enumerate(data.titles) if kinds.get(name) in ("real", "count")]:
        return _rows_figure(data, fits, numeric)
    figure = Figure(figsize=(7 * len(fits), 7), layout="constrained")
    for axes, fit in zip(figure.subplots(1, len(fits), squeeze=False)[0], fits, strict=True):
        chances = {k: v for k, v in fit.clusters.items() if k not in ("mean", "covariance")}
        names = sorted(chances, key=lambda name: -np.ptp(chances[name]))[:_MAX_NUMBERED]
        names.sort(key=list(chances).index)
        image = axes.imshow([chances[name] for name in names], vmin=0, vmax=1, aspect="auto")
        axes.set_yticks(range(len(names)), names, parse_math=False, size=8)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="cluster", ylabel="the categories that differ most", title=fit.title)
        figure.colorbar(image, label="chance within the cluster")
    return figure


def _projection(
    rows: np.ma.MaskedArray, names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    width = rows.shape[1]
    if width <= 2:
        return np.eye(width), np.zeros(width), [*names, "rows"]
    origin, spread = rows.mean(0).filled(0), np.ma.masked_equal(rows.std(0), 0).filled(1)
    unit = ((rows - origin) / spread).filled(0)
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
