"""The priors of Wallach, Jensen, Dicker and Heller (2010): asymptotes, and the order of points."""

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import gammaln

import pdp_jax
from pdp_jax import PitmanYorProcess, PoweredDirichletProcess
from pdp_jax.experiments import Context, Outcome


def _process(name: str, alpha: float, discount: float, n: int, m: np.ndarray) -> tuple:
    """The prior, and the asymptotes of its number of clusters and of those of each size `m`."""
    if name == "Dirichlet":
        return PoweredDirichletProcess(alpha, 1.0, n), alpha * np.log(n), alpha / m
    if name == "uniform":
        return PoweredDirichletProcess(alpha, 0.0, n), np.sqrt(2 * alpha * n), alpha + 0 * m
    lead = np.exp(gammaln(1 + alpha) - gammaln(discount + alpha)) * n**discount
    shape = np.exp(gammaln(m - discount) - gammaln(1 - discount) - gammaln(m + 1))
    return PitmanYorProcess(alpha, discount, n), lead / discount, lead * shape


def asymptotes(
    context: Context,
    alpha: list[float],
    discount: float,
    num_points: int,
    max_size: int,
    draws: int,
    seed: int = 0,
) -> Outcome:
    """The expected number of clusters, and of each size, under three processes."""
    if not 0 < discount < 1 or num_points < max(max_size, 100):
        raise ValueError("discount must lie between 0 and 1, and num_points reach 100 and max_size")
    stops, sizes = np.geomspace(10, num_points, 9).round().astype(int), np.arange(1, max_size + 1)
    figure = Figure(figsize=(15, 9), layout="constrained")
    legend = "Markers are exact, or simulated where they have error bars; lines are asymptotes"
    figure.suptitle(legend)
    names, rows = ("Dirichlet", "Pitman-Yor", "uniform"), []
    panels = list(zip(names, figure.subplots(2, 3).T, strict=True))
    for name, (counts, spectrum) in context.each(panels):
        for i, value in enumerate(alpha):
            processes = [_process(name, value, discount, int(n), sizes) for n in stops]
            priors, limits, shapes = zip(*processes, strict=True)
            means = [pdp_jax.expected_num_clusters(prior).value for prior in priors]
            estimate = pdp_jax.expected_cluster_sizes(priors[-1], draws, seed)
            each, error = (a[sizes] for a in estimate)
            counts.loglog(stops, means, "o", color=f"C{i}", label=f"alpha = {value:g}")
            counts.loglog(stops, limits, color=f"C{i}")
            seen = each > 0
            spectrum.errorbar(sizes[seen], each[seen], error[seen], fmt=".", color=f"C{i}")
            spectrum.loglog(sizes, shapes[-1], color=f"C{i}")
            row = {"process": name, "alpha": value, "clusters": means[-1], "asymptote": limits[-1]}
            row |= {"singletons": each[0], "singletons_sem": error[0]}
            rows.append(row | {"singletons_asymptote": shapes[-1][0]})
        title = f"{name} process" + f", discount {discount:g}" * (name == "Pitman-Yor")
        counts.set(title=title, xlabel="number of points, N", ylabel="expected number of clusters")
        spectrum.set_xlabel("cluster size")
        spectrum.set_ylabel(f"expected clusters of that size, N = {stops[-1]:,}")
        counts.legend()
    return Outcome(pd.DataFrame(rows), f"Expected numbers among {num_points:,} points:", figure)


def orderings(
    context: Context,
    alpha: list[float],
    num_points: int,
    partitions: int,
    shuffles: int,
    r: float = 0.0,
    seed: int = 0,
) -> Outcome:
    """How much log P(z) varies between orders of the points, and between partitions."""
    if min(partitions, shuffles) < 2:
        raise ValueError("partitions and shuffles must each be at least 2")
    rng, rows = np.random.default_rng(seed), []
    orders = [rng.permutation(num_points) for _ in range(shuffles)]
    for value in context.each(alpha):
        prior = PoweredDirichletProcess(value, r, num_points)
        drawn = np.asarray(prior.sample(jax.random.key(seed), (partitions,)))
        shuffled = [np.array([pd.factorize(z[order])[0] for order in orders]) for z in drawn]
        scores = np.array([prior.log_prob(each) for each in shuffled], np.float64)
        lead = np.mean(prior.log_prob(drawn) - scores.mean(1), dtype=float)
        rows.append((value, scores.std(0, ddof=1).mean(), scores.std(1, ddof=1).mean(), lead))
    labels = {
        "between_partitions": "standard deviation between partitions",
        "between_orderings": "standard deviation between random orders",
        "lead_of_own_order": "lead of the order in which z was drawn over a random one",
    }
    table = pd.DataFrame(rows, columns=["alpha", *labels])
    figure = Figure(figsize=(8, 5.4), layout="constrained")
    axes = figure.subplots()
    for name, label in labels.items():
        axes.semilogx(table["alpha"], table[name], "o-", label=label)
    axes.set(xlabel="alpha", ylabel="log P(z), nats", title=f"r = {r:g}, N = {num_points:,}")
    axes.legend()
    caption = f"log P(z) for {partitions} draws from the prior, each in {shuffles} random orders:"
    return Outcome(table, caption, figure)
