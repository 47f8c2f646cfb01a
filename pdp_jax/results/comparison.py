"""How far two fits of the same rows agree."""

import dataclasses

import numpy as np
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from pdp_jax.partitions.metrics import adjusted_rand_index
from pdp_jax.partitions.summary import coclustering, variation_of_information
from pdp_jax.results.fit import FitResult
from pdp_jax.support.inputs import Rows
from pdp_jax.support.notices import MismatchWarning, warn
lazy from pdp_jax.plots.comparisons import comparison_figure

_MAX_ROWS = 1000


def _same(a: object, b: object) -> bool:
    if type(a) is type(b) and dataclasses.is_dataclass(a):
        return all(_same(getattr(a, f.name), getattr(b, f.name)) for f in dataclasses.fields(a))
    return np.array_equal(np.asarray(a), np.asarray(b))


def _differences(a: FitResult, b: FitResult) -> list[str]:
    def shown(name: str, value: object) -> str:
        return str(value) if value is not None else "none" if name == "max_clusters" else "learned"

    first, second = a._found.model, b._found.model
    found = [
        f"{name} is {shown(name, value)} against {shown(name, second[name])}"
        for name, value in first.items()
        if not _same(value, second[name])
    ]
    if a._data.checksum != b._data.checksum:
        found.append("the rows differ, in their values or their order")
    ordered = any(model["law"] == "sequential" and model["r"] != 1 for model in (first, second))
    if ordered and not np.array_equal(a.order, b.order):
        found.append("the prior saw the rows in different orders (give both one seed and order)")
    return found


class Comparison:
    """The result of `compare`. Each pair holds a value for the first fit, then for the second.

    Attributes:
        names: What to call the two.
        differences: Each way in which they are not of the same model or rows.
        ari: The adjusted Rand index of their `labels`.
        vi: The variation of information between them, in nats.
        num_clusters_posteriors: For each fit, the share of draws with each number of clusters.
        num_clusters_gap: The total variation distance between those.
        coclustering: For each fit, the chance of sharing a cluster, for pairs of up to 1,000 rows.
        mean_gap: The mean absolute difference between those.
        max_gap: The greatest.
        log_density: The mean log predictive density of the held-out rows, or else `FitResult.loo`.
        log_density_error: The standard error of their difference, for held-out rows; else NaN.

    Example:
        >>> from pdp_jax import compare, datasets, fit
        >>> result = fit(datasets.diamond(300)[0])
        >>> compare(result, result).mean_gap
        0.0
    """

    def __init__(self, a: FitResult, b: FitResult, held_out: Rows | None) -> None:
        self.fits, self.differences = (a, b), _differences(a, b)
        distinct = a.method != b.method
        self.names = (a.method, b.method) if distinct else (f"{a.method} a", f"{b.method} b")
        self.ari = adjusted_rand_index(a.labels, b.labels)
        self.vi = variation_of_information(a.labels, b.labels)
        self.num_clusters_posteriors = p, q = a.num_clusters_posterior, b.num_clusters_posterior
        self.num_clusters_gap = sum(abs(p.get(k, 0) - q.get(k, 0)) for k in p | q) / 2

        rows = np.random.default_rng(0).choice(len(a.labels), min(len(a.labels), _MAX_ROWS), False)
        pairs = np.triu_indices(len(rows), int(len(rows) > 1))
        self.coclustering = tuple(coclustering(fit.draws[..., rows])[pairs] for fit in (a, b))
        gaps = np.abs(np.subtract(*self.coclustering))
        self.mean_gap, self.max_gap = float(gaps.mean()), float(gaps.max())

        self._held_out, self.log_density_error = held_out is not None, float("nan")
        if held_out is None:
            self.log_density = a.loo, b.loo
        else:
            first, second = a.score_samples(held_out), b.score_samples(held_out)
            self.log_density = float(first.mean()), float(second.mean())
            if len(first) > 1:
                self.log_density_error = float((first - second).std(ddof=1) / np.sqrt(len(first)))

    def table(self) -> pd.DataFrame:
        """One row for each fit. An ELBO is not a log joint, so neither is here."""
        columns = {
            "fit": self.names,
            "num_clusters": [fit.num_clusters for fit in self.fits],
            "mean_clusters": [fit._found.num_clusters.mean() for fit in self.fits],
            "certainty": [fit.certainty.mean(dtype=np.float64) for fit in self.fits],
            "held_out" if self._held_out else "loo": self.log_density,
            "seconds": [fit.seconds for fit in self.fits],
        }
        return pd.DataFrame(columns)

    def figure(self) -> Figure:
        """The overlap of the partitions, the numbers of clusters, and the co-clustering chances."""
        labels = tuple(fit.labels for fit in self.fits)
        pairs = self.names, labels, self.num_clusters_posteriors, self.coclustering
        return comparison_figure(*pairs, self.ari, self.mean_gap)

    def __repr__(self) -> str:
        lines = [
            *(f"Not comparable: {difference}" for difference in self.differences),
            self.table().to_string(index=False, float_format="{:.3f}".format),
            "",
            f"Partitions: ARI {self.ari:.3f}, variation of information {self.vi:.3f} nats",
            f"Number of clusters: total variation {self.num_clusters_gap:.3f}",
            f"Co-clustering chances: mean gap {self.mean_gap:.4f}, largest {self.max_gap:.3f}",
        ]
        if self._held_out:
            lines.append(
                f"Held-out log density, {self.names[0]} less {self.names[1]}: "
                f"{np.subtract(*self.log_density):.4f} +- {self.log_density_error:.4f} a row"
            )
        return "\n".join(lines)


def compare(a: FitResult, b: FitResult, held_out: Rows | None = None) -> Comparison:
    """Compare two fits of the same rows, such as one by Gibbs and one variational.

    Args:
        a: A result of `fit`, or one fit of a `sweep`.
        b: Another.
        held_out: Rows that neither saw, to score. Without them, leave-one-out scores are used.

    Returns:
        Their agreement, which prints as a report.

    Warns:
        MismatchWarning: The fits are not of the same model, or not of the same rows.

    Example:
        >>> from pdp_jax import compare, datasets, fit
        >>> X, _ = datasets.diamond(300)
        >>> compare(fit(X), fit(X, method="variational")).ari > 0.9
        True
    """
    for name, fit in (("a", a), ("b", b)):
        if not isinstance(fit, FitResult):
            raise ValueError(
                f"{name} must be one fit, like fit(X) or sweep(X, r)[0]; got {type(fit).__name__}"
            )
    shapes = [(fit._data.num_rows, fit._data.width) for fit in (a, b)]
    if shapes[0][0] != shapes[1][0]:
        raise ValueError("the fits are not of the same rows: X has shape {} and {}".format(*shapes))
    comparison = Comparison(a, b, held_out)
    if comparison.differences:
        warn(
            f"the fits are not of the same model and rows: {'; '.join(comparison.differences)}",
            MismatchWarning,
        )
    return comparison
