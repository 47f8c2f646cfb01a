"""The result of one fit."""

from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from pdp_jax import diagnostics, inputs
from pdp_jax.likelihoods.base import Columns, Likelihood, summarize
from pdp_jax.predictive import Draws, Predictive
from pdp_jax.summary import num_summarized, summarize_draws


@partial(jax.jit, static_argnums=3)
def _describe(likelihood: Likelihood, x: Array, labels: Array, num_slots: int) -> dict[str, Array]:
    return jax.vmap(likelihood.describe)(summarize(likelihood, x, labels, num_slots))


class Dataset:
    """The rows of a fit, encoded and in the caller's order, and the way to encode more of them."""

    def __init__(self, x: Array, columns: Columns, width: int, names: list[str] | None) -> None:
        self.x, self.columns, self.width, self.names = x, columns, width, names

    def encode(self, X: Any) -> np.ndarray:
        """New rows, checked against the fitted columns. Data frames are matched by name."""
        names = inputs.column_names(X)
        if names and self.names and names != self.names:
            if missing := [name for name in self.names if name not in names]:
                raise ValueError(f"X lacks the fitted columns {missing}; it has {names}")
            X = X[[X.columns[names.index(name)] for name in self.names]]
        rows = inputs.as_rows(X)
        if rows.shape[1] != self.width:
            raise ValueError(
                f"X must have shape (rows, {self.width}), like the fitted data; got {np.shape(X)}"
            )
        return self.columns.encode(rows)


class FitResult:
    """A posterior over partitions of the rows, and its summaries. Rows are in the caller's order.

    Attributes:
        labels: (N,) the partition of least expected variation of information, numbered 0..K-1
            with the largest cluster first.
        certainty: (N,) the share of draws that put each row in its cluster.
        draws: (chains, samples / thin, N) sampled labels, numbered by first appearance.
        thin: `draws` holds samples 0, thin, 2 thin, ...
        posterior: (chains, samples) traces: "num_clusters", "log_joint", "log_likelihood", the
            prior's parameters ("alpha", and "r" or "discount"), and the likelihood's.
        order: (N,) the order in which the prior saw the rows.
        num_warmup: The iterations of each chain that came before the samples.
        acceptance: The mean acceptance rate of each Metropolis move.
    """

    def __init__(
        self,
        data: Dataset,
        draws: Draws,
        posterior: dict[str, np.ndarray],
        order: np.ndarray,
        thin: int,
        num_warmup: int,
        acceptance: dict[str, float],
    ) -> None:
        self.draws: np.ndarray = draws.labels
        self.posterior, self.order, self.thin, self.acceptance = posterior, order, thin, acceptance
        self.num_warmup, self._data = num_warmup, data
        self._pooled: Draws = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), draws)
        most = num_summarized(len(order))
        self.labels, self.certainty = summarize_draws(
            self._pooled.spaced(most).labels, np.asarray(data.x), draws.law.max_clusters
        )

    @property
    def num_clusters(self) -> int:
        """The number of clusters in `labels`."""
        return int(self.labels.max()) + 1

    @property
    def sizes(self) -> np.ndarray:
        """(K,) the number of rows in each cluster."""
        return np.bincount(self.labels)

    @cached_property
    def clusters(self) -> dict[str, np.ndarray]:
        """The likelihood's description of each cluster, given `labels`, in the data's units."""
        likelihood = jax.tree.map(partial(np.median, axis=0), self._pooled.spaced(101).likelihood)
        slots = max(32, 2 ** self.num_clusters.bit_length())
        described = _describe(likelihood, self._data.x, self.labels.astype(np.int32), slots)
        return self._data.columns.decode(
            {key: np.asarray(a, np.float64)[: self.num_clusters] for key, a in described.items()}
        )

    @property
    def means(self) -> np.ndarray:
        """(K, D) posterior mean of each Gaussian cluster's mean."""
        return self.clusters["mean"]

    @property
    def covariances(self) -> np.ndarray:
        """(K, D, D) posterior mean of each Gaussian cluster's covariance."""
        return self.clusters["covariance"]

    @property
    def dropped_columns(self) -> dict[str, str]:
        """The columns that carried no information, each with the reason."""
        return self._data.columns.dropped

    @property
    def num_clusters_posterior(self) -> dict[int, float]:
        """The share of draws with each number of clusters."""
        values, counts = np.unique(self.posterior["num_clusters"], return_counts=True)
        return dict(zip(values.tolist(), (counts / counts.sum()).tolist(), strict=True))

    @cached_property
    def rhat(self) -> dict[str, float]:
        """Split R-hat of each trace in `posterior`. Above 1.2, the chains disagree."""
        return {name: diagnostics.rhat(trace) for name, trace in self.posterior.items()}

    @cached_property
    def ess(self) -> dict[str, float]:
        """Effective sample size of each trace in `posterior`."""
        return {name: diagnostics.ess(trace) for name, trace in self.posterior.items()}

    @cached_property
    def _predictive(self) -> Predictive:
        return Predictive(self._data.x, self._pooled, self.labels)

    def predict(self, X: Any) -> np.ndarray:
        """(M,) the most probable cluster of `labels` for each new row."""
        blocks = self._predictive.membership(self._data.encode(X))
        return np.concatenate([block.argmax(1) for block in blocks])

    def predict_proba(self, X: Any) -> np.ndarray:
        """(M, K) the probability of each cluster of `labels`, given that the row joins one."""
        return np.concatenate(list(self._predictive.membership(self._data.encode(X))))

    def score_samples(self, X: Any) -> np.ndarray:
        """(M,) posterior predictive log density in the data's units, new clusters included."""
        return self._predictive.log_density(self._data.encode(X)) + self._data.columns.log_jacobian

    def summary(self) -> str:
        """A few lines on the clusters, and a table of the traces."""
        sizes = ", ".join(map(str, self.sizes[:12])) + ", ..." * (self.num_clusters > 12)
        chains, samples = self.posterior["num_clusters"].shape
        lines = [
            f"{self.num_clusters} clusters in {len(self.labels):,} rows; sizes {sizes}",
            f"Mean certainty {self.certainty.mean():.3f}; {chains} chains of {samples} samples",
            *(f"Dropped column {name}: {why}" for name, why in self.dropped_columns.items()),
            "",
            f"{'':16}{'mean':>12}{'5%':>12}{'95%':>12}{'R-hat':>8}{'ESS':>8}",
        ]
        for name, trace in self.posterior.items():
            values = (trace.mean(dtype=np.float64), *np.quantile(trace, [0.05, 0.95]))
            cells = "".join(f"{v:12.1f}" if abs(v) >= 100 else f"{v:12.3g}" for v in values)
            mixing = f"{self.rhat[name]:8.2f}{self.ess[name]:8.0f}" if np.ptp(trace) else ""
            lines.append(f"{name:16}{cells}{mixing}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()
