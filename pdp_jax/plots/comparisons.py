"""Pictures that set fits side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdp_jax.partitions.summary import overlaps

_PANELS = {
    "clusters": {"num_clusters": "in the summary", "mean_clusters": "mean of the draws"},
    "log evidence, less that of the best r": {"log_evidence": ""},
    "leave-one-out log density of a row": {"loo": ""},
    "agreement with the labels": {"ami": "AMI", "ari": "ARI", "fowlkes_mallows": "Fowlkes-Mallows"},
    "error against the labels": {"nvi": "normalised VI", "k_error": "|K - true K| / true K"},
}


def sweep_figure(table: pd.DataFrame) -> Figure:
    """The scores in the table of a sweep, against r."""
    table = table.sort_values("r").dropna(axis=1, how="all")
    panels = {title: own for title, own in _PANELS.items() if own.keys() <= set(table.columns)}
    down = -(-len(panels) // 3)
    figure = Figure(figsize=(14, 4.2 * down), layout="constrained")
    best = table["r"][table["best"]].iloc[0]
    doubtful = table[~table["converged"]] if "converged" in table else table[:0]
    note = "; crosses mark fits that did not converge" if len(doubtful) else ""
    figure.suptitle(f"The data favour r = {best:g} (dashed){note}")
    for position, (title, columns) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, 3, position, xlabel="r", ylabel=title)
        for column, label in columns.items():
            errors = table.get(f"{column}_error")
            axes.errorbar(table["r"], table[column], errors, fmt="o-", capsize=4, label=label)
            axes.scatter(doubtful["r"], doubtful[column], 150, "red", marker="x", zorder=3)
        axes.axvline(best, color="grey", linestyle="--")
        axes.ticklabel_format(useOffset=False)
        if len(columns) > 1:
            axes.legend()
    return figure


def comparison_figure(
    names: Sequence[str],
    labels: Sequence[np.ndarray],
    posteriors: Sequence[dict[int, float]],
    chances: Sequence[np.ndarray],
    ari: float,
    gap: float,
) -> Figure:
    """Three panels on two fits: their summary partitions, numbers of clusters and co-clustering."""
    figure = Figure(figsize=(15, 4.6), layout="constrained")
    partitions, counts, pairs = figure.subplots(1, 3)

    table = overlaps(labels[0], labels[1])
    columns = np.argsort(table.argmax(0), kind="stable")
    image = partitions.imshow(
        table[:, columns], norm=LogNorm(1, max(table.max(), 10)), aspect="auto"
    )
    figure.colorbar(image, label="rows")
    ticks = np.arange(0, len(columns), -(-len(columns) // 20))
    partitions.set_xticks(ticks, columns[ticks])
    partitions.set(xlabel=f"cluster, {names[1]}", ylabel=f"cluster, {names[0]}")
    partitions.set_title(f"Summary partitions: ARI {ari:.3f}")

    for shift, name, shares in zip((-0.2, 0.2), names, posteriors, strict=True):
        counts.bar(np.array(list(shares)) + shift, list(shares.values()), 0.4, label=name)
    counts.set(xlabel="number of clusters", ylabel="share of draws", title="Number of clusters")
    counts.legend()
    for axis in (counts.xaxis, partitions.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    image = pairs.hist2d(*chances, bins=25, range=[(0, 1)] * 2, norm=LogNorm(1))[3]
    figure.colorbar(image, label="pairs of rows")
    pairs.axline((0, 0), (1, 1), color="grey", linewidth=0.8)
    pairs.set(xlabel=f"probability, {names[0]}", ylabel=f"probability, {names[1]}")
    pairs.set_title(f"Sharing a cluster: mean gap {gap:.4f}")
    return figure
