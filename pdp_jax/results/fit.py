"""The result of one fit."""

import time
from functools import cached_property
from operator import attrgetter
from typing import Any, Protocol, Self

import numpy as np
lazy import arviz
lazy from matplotlib.figure import Figure

from pdp_jax.likelihoods.base import Likelihood, Stats
from pdp_jax.results.mixture import Predictions
from pdp_jax.run import diagnostics
from pdp_jax.run.chains import Chains
from pdp_jax.run.sampling import Samples
from pdp_jax.scoring.predictive import Draws, Predictive
from pdp_jax.support import checks, memory
lazy from pdp_jax import plots


class Inference(Protocol):
    """What a method has found, with rows in the caller's order. `FitResult` explains the names."""

    labels: np.ndarray
    certainty: np.ndarray
    thin: int
    num_warmup: int

    @property
    def draws(self) -> Draws:
        """With leading axes (chains, samples / thin)."""

    @property
    def acceptance(self) -> dict[str, float]:
        """Of each move."""

    @property
    def elbo_trace(self) -> np.ndarray | None:
        """None for MCMC."""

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


class FitResult(Predictions):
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

    def __init__(
        self, data: Any, order: np.ndarray, model: dict[str, Any], found: Inference, seconds: float
    ) -> None:
        self.order, self.seconds = order, seconds
        self.labels, self.certainty = found.labels, found.certainty
        self._data, self._found, self._model = data, found, model

    method = property(lambda self: "gibbs" if self.elbo_trace is None else "variational")
    draws = property(attrgetter("_found.draws.labels"))
    thin = property(attrgetter("_found.thin"))
    num_warmup = property(attrgetter("_found.num_warmup"))
    acceptance = property(attrgetter("_found.acceptance"))
    elbo_trace = property(attrgetter("_found.elbo_trace"))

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
    def sizes(self) -> np.ndarray:
        """(K,) the number of rows in each cluster."""
        return np.bincount(self.labels)

    @cached_property
    def _clusters(self) -> tuple[Likelihood, Stats]:
        return self._found.clusters()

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

    @cached_property
    def loo(self) -> float:
        """The mean leave-one-out log predictive density of up to 2,000 rows."""
        count = min(len(self.labels), 2000 if self._data.encoded_width <= 50 else 200)
        points = np.random.default_rng(0).choice(len(self.labels), count, replace=False)
        units = self._data.columns.log_jacobians(self._data.read(points))
        return float(np.mean(self._found.leave_one_out(points) + units))

    def _chains_type(self) -> type[Chains]:
        return Chains

    def resume(self, num_samples: int, progress: bool | None = None) -> Self:
        """The fit with so many more samples in each chain, as if it had never stopped."""
        if not isinstance(self._found, Samples):
            raise ValueError("only a Gibbs fit can be resumed; a variational one has come to rest")
        began, count = time.perf_counter(), checks.count("num_samples", num_samples)
        with memory.guarded("free the device, or load the fit on a larger one"):
            found = self._found.resumed(self._chains_type(), self.order, count, progress)
        seconds = self.seconds + time.perf_counter() - began
        return type(self)(self._data, self.order, self._model, found, seconds)

    def plot(self, kind: str = "clusters") -> Figure:
        """A picture: "clusters", "coclustering", "traces", or the "posterior" of K and r."""
        checks.choice("kind", kind, plots.KINDS)
        return plots.KINDS[kind](self)

    def to_arviz(self) -> Any:
        """`posterior`, as a `DataTree` for ArviZ."""
        posterior = dict(self.posterior)
        stats = {"lp": posterior.pop("log_joint"), "log_marginal": posterior.pop("log_likelihood")}
        return arviz.from_dict({"posterior": posterior, "sample_stats": stats})

    def summary(self) -> str:
        """A few lines on the clusters, and a table of what was learned."""
        run, table = self._found.report()
        kinds = {
            kind: [name for name, own in self.column_kinds.items() if own == kind]
            for kind in ("categorical", "count")
        }
        lines = [
            super().summary(),
            f"Mean certainty {self.certainty.mean():.3f}; {run}",
            *(f"Taken as {kind}: {', '.join(names)}" for kind, names in kinds.items() if names),
            *(f"Dropped column {name}: {why}" for name, why in self.dropped_columns.items()),
        ]
        return "\n".join([*lines, "", *table])
