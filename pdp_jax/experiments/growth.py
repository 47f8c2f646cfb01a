"""Figs. 1 and 2 of the PDP paper: the prior's weights, and how its clusters grow."""

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pdp_jax import PoweredDirichletProcess
from pdp_jax.experiments import Context, Outcome


def _next_seat(sizes: np.ndarray, r: float) -> np.ndarray:
    """The probability that one more point joins each cluster, given that it joins one."""
    seated = np.repeat(np.arange(len(sizes)), sizes)
    each = np.array([np.append(seated, cluster) for cluster in range(len(sizes))])
    prior = PoweredDirichletProcess(1.0, r, len(seated) + 1)
    return np.asarray(jax.nn.softmax(prior.log_prob(each)))


def weights(
    context: Context, r: list[float], num_clusters: int, max_size: int, seed: int = 0
) -> Outcome:
    """Fig. 1: clusters of random sizes, and the chance of joining each."""
    sizes = np.sort(np.random.default_rng(seed).integers(1, max_size + 1, num_clusters))
    table = pd.DataFrame({"size": sizes} | {f"r={p:g}": _next_seat(sizes, p) for p in r})
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    bars, places = figure.subplots(), np.arange(1, num_clusters + 1)
    bars.bar(places, sizes, color="lightgrey")
    bars.set(xlabel="cluster", ylabel="size (bars)", xticks=places)
    lines = bars.twinx()
    for power in r:
        lines.plot(places, table[f"r={power:g}"], "o-", label=f"r = {power:g}")
    lines.set(ylabel="probability of joining (lines)", ylim=0, title="What r does to the prior")
    lines.legend()
    caption = "Fig. 1. The probability that a point joins each cluster, given that it opens none."
    return Outcome(table, caption, figure)


def _exponents(r: float) -> dict[str, float]:
    """Of N, in the sum of size^r. That of K is 1 less this, since alpha / sum is K's slope."""
    if r < 1:
        return {"paper": (1 + r**2) / 2, "corrected": 1 / (2 - r)}
    return {"paper": r, "corrected": r}


def _history(labels: np.ndarray, r: float, stops: np.ndarray) -> np.ndarray:
    powers = [np.bincount(labels[:stop]) ** float(r) for stop in stops]
    return np.array([(p.max() / p.sum(), 1 / len(p), p.sum(), len(p)) for p in powers])


def growth(
    context: Context, r: list[float], num_points: int, draws: int, alpha: float = 1.0, seed: int = 0
) -> Outcome:
    """Fig. 2: convergence, the sum of size^r, and the number of clusters, against N."""
    if num_points < 1000 or draws < 2:
        raise ValueError("num_points must be at least 1000, and draws at least 2")
    stops = np.unique(np.geomspace(10, num_points, 41).round().astype(int))
    late = stops >= num_points / 10
    figure = Figure(figsize=(16, 5.4), layout="constrained")
    shares, sums, counts = figure.subplots(1, 3)
    slopes = []
    for i, power in enumerate(context.each(r)):
        prior = PoweredDirichletProcess(alpha, power, num_points)
        keys = jax.random.split(jax.random.key(seed), draws)
        runs = np.array([_history(np.asarray(prior.sample(key)), power, stops) for key in keys])
        top, even, total, count = runs.mean(0).T
        shares.loglog(stops, top, color=f"C{i}", label=f"r = {power:g}")
        shares.loglog(stops, even, ":", color=f"C{i}")
        sums.loglog(stops, total, color=f"C{i}", linewidth=4, alpha=0.35)
        counts.loglog(stops, count, color=f"C{i}", linewidth=4, alpha=0.35)
        slope = np.polyfit(np.log(stops[late]), np.log(runs[:, late, 3].T), 1)[0]
        row = {"r": power, "clusters": count[-1], "simulated": slope.mean()}
        row["simulated_sem"] = slope.std(ddof=1) / draws**0.5
        for (name, exponent), style in zip(_exponents(power).items(), ("--", "-"), strict=True):
            row[name] = max(1 - exponent, 0)
            if power < 1 or name == "paper":
                harmonic = np.cumsum(np.arange(1.0, num_points + 1) ** -exponent)[stops - 1]
                for axes, seen, law in ((sums, total, stops**exponent), (counts, count, harmonic)):
                    axes.loglog(stops, law * seen[-1] / law[-1], style, color=f"C{i}", linewidth=1)
        slopes.append(row)
    shares.set(title="Convergence", ylabel="probability of the likeliest cluster (dotted: 1 / K)")
    sums.set(title="Sum of powered sizes", ylabel="sum over clusters of size$^r$")
    counts.set(title="Number of clusters", ylabel="K")
    shares.legend()
    for axes, paper, corrected in (
        (sums, "(1 + r²) / 2", "1 / (2 - r)"),
        (counts, "(1 - r²) / 2", "(1 - r) / (2 - r)"),
    ):
        styles = {
            f"mean of {draws} draws": Line2D([], [], color="k", linewidth=4, alpha=0.35),
            f"paper: exponent {paper} below r = 1": Line2D([], [], color="k", linestyle="--"),
            f"corrected: {corrected}": Line2D([], [], color="k"),
        }
        axes.legend(styles.values(), styles)
    for axes in (shares, sums, counts):
        axes.set_xlabel("number of points, N")
    caption = (
        "Fig. 2. Theoretical curves are scaled to meet the simulation at the largest N.\n"
        "The exponent of N in the number of clusters, simulated over the last tenfold of N:"
    )
    return Outcome(pd.DataFrame(slopes), caption, figure)
