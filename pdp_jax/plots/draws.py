"""Pictures of the draws of one fit."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdp_jax.partitions.summary import coclustering

_MAX_ROWS = 1000

type Traces = dict[str, np.ndarray]


def coclustering_figure(labels: np.ndarray, certainty: np.ndarray, draws: np.ndarray) -> Figure:
    """The chance that two rows share a cluster, for up to 1,000 random rows sorted by cluster."""
    rows = np.random.default_rng(0).permutation(len(labels))[:_MAX_ROWS]
    rows = rows[np.lexsort((-certainty[rows], labels[rows]))]
    figure = Figure(figsize=(7, 5.8), layout="constrained")
    axes, label = figure.subplots(), f"{len(rows):,} rows, by cluster and then by certainty"
    image = axes.imshow(coclustering(draws[..., rows]), vmin=0, vmax=1, cmap="Blues")
    figure.colorbar(image, label="share of draws that put the two together")
    axes.set(title="Co-clustering", xlabel=label, ylabel="the same rows")
    return figure


def elbo_figure(trace: np.ndarray) -> Figure:
    """The path of a variational fit."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="ELBO", title="The variational fit")
    axes.plot(trace, ".-")
    axes.ticklabel_format(useOffset=False)
    return figure


def trace_figure(traces: Traces, rhat: dict[str, float], ess: dict[str, float]) -> Figure:
    """Each chain's path in everything that varies."""
    names = [n for n, trace in traces.items() if np.ptp(trace) or n == "num_clusters"]
    figure = Figure(figsize=(9, 0.6 + 1.4 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        axes.plot(traces[name].T, linewidth=0.6, alpha=0.8)
        axes.set_ylabel(name, parse_math=False)
        axes.set_title(f"R-hat {rhat[name]:.2f}, ESS {ess[name]:.0f}", loc="right", size=9)
        axes.ticklabel_format(useOffset=False)
    panels[-1].set_xlabel("sample after warm-up; each chain has a colour")
    return figure


def posterior_figure(shares: dict[int, float], num_clusters: int, traces: Traces) -> Figure:
    """The number of clusters, and each sampled parameter of the prior."""
    names = [name for name in ("r", "discount", "alpha") if np.ptp(traces.get(name, 0))]
    figure = Figure(figsize=(4.6 * (1 + len(names)), 3.8), layout="constrained")
    counts, *rest = figure.subplots(1, 1 + len(names), squeeze=False)[0]
    counts.bar(list(shares), list(shares.values()))
    ends = [*shares, num_clusters]
    counts.axvline(num_clusters, color="black", linestyle="--", label="summary partition")
    counts.set(
        xlabel="number of clusters",
        ylabel="share of draws",
        xlim=(min(ends) - 1.5, max(ends) + 1.5),
    )
    counts.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    counts.legend()
    for axes, name in zip(rest, names, strict=True):
        axes.hist(traces[name].ravel(), bins=40, density=True)
        axes.set(xlabel=name, ylabel="posterior density")
    return figure
