"""The result of one fit."""

from functools import cached_property
from typing import Any, Protocol

import jax
import numpy as np

from pdp_jax import diagnostics
from pdp_jax.likelihoods.base import Likelihood, Stats
from pdp_jax.predictive import Draws, Predictive
from pdp_jax.problem import Problem


class Inference(Protocol):
    """What a method has found, with rows in the caller's order. `FitResult` explains the names."""

    labels: np.ndarray
    certainty: np.ndarray
    draws: Draws
    thin: int
    num_warmup: int
    acceptance: dict[str, float]
    elbo_trace: np.ndarray | None

    @property
    def num_clusters_trace(self) -> np.ndarray:
        """(chains, samples) the number of clusters in each draw."""

    def posterior(self) -> dict[str, np.ndarray]:
        """The traces."""

    def clusters(self) -> tuple[Likelihood, Stats]:
        """A likelihood, and statistics that start with those of the clusters of `labels`."""

    def predictive(self) -> Predictive:
        """The distribution of one more row."""

    def leave_one_out(self, points: np.ndarray) -> np.ndarray:
        """The log density of each of these encoded rows, given the others."""

    def report(self) -> tuple[str, list[str]]:
        """A phrase on the run, and the lines of a table of what it learned."""


@jax.jit
def _describe(likelihood: Likelihood, stats: Stats) -> dict[str, jax.Array]:
    return jax.vmap(likelihood.describe)(stats)


class FitResult:
    """A posterior over partitions of the rows, and its summaries. Rows are in the caller's order.

    Attributes:
        method: "gibbs" or "variational".
        labels: (N,) the summary partition, numbered 0..K-1 with the largest cluster first. For
            Gibbs it has the least expected variation of information; for a variational fit it is
            each row's most probable cluster.
        certainty: (N,) the probability that each row is in its cluster.
        draws: (chains, samples / thin, N) sampled labels, numbered by first appearance. A
            variational fit has one chain, of independent draws from its approximation.
        thin: `draws` holds samples 0, thin, 2 thin, ...
        order: (N,) the order in which the prior saw the rows.
        num_warmup: The iterations of each chain that came before the samples.
        acceptance: The mean acceptance rate of each Metropolis move.
        elbo_trace: The ELBO after each step of a variational fit; None for Gibbs.
        seconds: The time that the call took, with any compilation; in a sweep, an equal share.
    """

    def __init__(self, problem: Problem, index: int, found: Inference, seconds: float) -> None:
        self.method, self.order, self.seconds = problem.options.method, problem.order, seconds
        self.labels, self.certainty, self.elbo_trace = (
            found.labels,
            found.certainty,
            found.elbo_trace,
        )
        self.draws: np.ndarray = found.draws.labels
        self.thin, self.num_warmup, self.acceptance = found.thin, found.num_warmup, found.acceptance
        self._data = problem.data
        self._found, self._model = found, problem.model(index)

    @cached_property
    def posterior(self) -> dict[str, np.ndarray]:
        """(chains, samples) traces.

        They are "num_clusters", "log_joint", "log_likelihood", the prior's parameters ("alpha",
        and "r" or "discount"), and the likelihood's.
        """
        return self._found.posterior()

    @property
    def elbo(self) -> float | None:
        """The final ELBO of a variational fit, in the data's units; None for Gibbs."""
        return None if self.elbo_trace is None else float(self.elbo_trace[-1])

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
        """The likelihood's description of each cluster of `labels`, in the data's units."""
        described = _describe(*self._found.clusters())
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
        values, counts = np.unique(self._found.num_clusters_trace, return_counts=True)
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
        return self._found.predictive()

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

    @cached_property
    def loo(self) -> float:
        """The mean leave-one-out log predictive density of up to 2,000 rows."""
        count = min(len(self.labels), 2000 if self._data.encoded_width <= 50 else 200)
        points = np.random.default_rng(0).choice(len(self.labels), count, replace=False)
        return float(self._found.leave_one_out(points).mean() + self._data.columns.log_jacobian)

    def summary(self) -> str:
        """A few lines on the clusters, and a table of what was learned."""
        sizes = ", ".join(map(str, self.sizes[:12])) + ", ..." * (self.num_clusters > 12)
        run, table = self._found.report()
        lines = [
            f"{self.num_clusters} clusters in {len(self.labels):,} rows; sizes {sizes}",
            f"Mean certainty {self.certainty.mean():.3f}; {run}",
            *(f"Dropped column {name}: {why}" for name, why in self.dropped_columns.items()),
        ]
        return "\n".join([*lines, "", *table])

    def __repr__(self) -> str:
        return self.summary()
