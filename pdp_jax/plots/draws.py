"""Pictures of the draws of one fit."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdp_jax.partitions.summary import coclustering
from pdp_jax.results.fit import FitResult

_MAX_ROWS = 1000


def coclustering_figure(fit: FitResult) -> Figure:
    """The chance that two rows share a cluster, for up to 1,000 random rows sorted by cluster."""
    rows = np.random.default_rng(0).permutation(len(fit.labels))[:_MAX_ROWS]
    rows = rows[np.lexsort((-fit.certainty[rows], fit.labels[rows]))]
    figure = Figure(figsize=(7, 5.8), layout="constrained")
    axes, label = figure.subplots(), f"{len(rows):,} rows, by cluster and then by certainty"
    image = axes.imshow(coclustering(fit.draws[..., rows]), vmin=0, vmax=1, cmap="Blues")
    figure.colorbar(image, label="share of draws that put the two together")
    axes.set(title="Co-clustering", xlabel=label, ylabel="the same rows")
    return figure


def trace_figure(fit: FitResult) -> Figure:
    """Each chain's path in everything that varies; for a variational fit, the ELBO's."""
    if fit.elbo_trace is not None:
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="step", ylabel="ELBO", title="The variational fit")
        axes.plot(fit.elbo_trace, ".-")
        axes.ticklabel_format(useOffset=False)
        return figure
    names = [n for n, trace in fit.posterior.items() if np.ptp(trace) or n == "num_clusters"]
    figure = Figure(figsize=(9, 0.6 + 1.4 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        axes.plot(fit.posterior[name].T, linewidth=0.6, alpha=0.8)
        axes.set_ylabel(name, parse_math=False)
        axes.set_title(f"R-hat {fit.rhat[name]:.2f}, ESS {fit.ess[name]:.0f}", loc="right", size=9)
        axes.ticklabel_format(useOffset=False)
    panels[-1].set_xlabel("sample after warm-up; each chain has a colour")
    return figure


def posterior_figure(fit: FitResult) -> Figure:
    """The number of clusters, and each sampled parameter of the prior."""
    traces = fit.posterior if fit.method == "gibbs" else {}
    names = [name for name in ("r", "discount", "alpha") if np.ptp(traces.get(name, 0))]
    figure = Figure(figsize=(4.6 * (1 + len(names)), 3.8), layout="constrained")
    counts, *rest = figure.subplots(1, 1 + len(names), squeeze=False)[0]
    shares = fit.num_clusters_posterior
    counts.bar(list(shares), list(shares.values()))
    ends = [*shares, fit.num_clusters]
    counts.axvline(fit.num_clusters, color="black", linestyle="--", label="summary partition")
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
