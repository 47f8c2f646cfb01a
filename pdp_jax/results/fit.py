"""The result of one fit."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self, get_args

import jax
import numpy as np
from scipy.special import logsumexp
lazy import arviz
lazy from matplotlib.figure import Figure
lazy from xarray import DataTree

from pdp_jax.data.base import Data
from pdp_jax.data.posterior import Posterior
from pdp_jax.likelihoods.base import Likelihood, Stats
from pdp_jax.partitions.padding import slots_for
from pdp_jax.priors.laws import Law
from pdp_jax.results.mixture import Predictions
from pdp_jax.run import diagnostics, mcmc
from pdp_jax.run.problem import Method
from pdp_jax.scoring.predictive import Predictive, Scorer, log_priors
from pdp_jax.scoring.tables import TableScorer
from pdp_jax.storage.saved import Fit, Saved
from pdp_jax.support import checks, memory
lazy from pdp_jax.plots import draws as pictures
lazy from pdp_jax.plots.clusters import Panel, fitted_figure

Picture = Literal["clusters", "coclustering", "traces", "posterior"]
_MAX_LISTED = 50


class FitResult(Predictions):
    """A posterior over partitions of the rows, and its summaries. Rows are in the caller's order.

    Example:
        >>> from pdp_jax import datasets, fit
        >>> X, _ = datasets.diamond(300)
        >>> result = fit(X)
        >>> result.draws[:, -1].shape, result.predict_proba(X[:2]).shape
        ((4, 300), (2, 10))
    """

    def __init__(self, data: Data, found: Posterior, seconds: float) -> None:
        self._data, self._found, self._seconds = data, found, seconds

    @property
    def method(self) -> Method:
        """How the posterior was found."""
        return "gibbs" if self._found.chains else "variational"

    @property
    def labels(self) -> np.ndarray:
        """(N,) the summary partition, numbered 0..K-1 with the largest cluster first.

        For Gibbs it is the majority vote of the draws; for a variational fit it is each row's most
        probable cluster.
        """
        return self._found.labels

    @property
    def certainty(self) -> np.ndarray:
        """(N,) the probability that each row is in its cluster."""
        return self._found.certainty

    @property
    def draws(self) -> np.ndarray:
        """(chains, samples / thin, N) sampled labels, numbered by first appearance.

        A variational fit has one chain, of independent draws from its approximation.
        """
        return self._found.draws

    @property
    def thin(self) -> int:
        """`draws` holds samples 0, thin, 2 thin, ..."""
        return self._found.thin

    @property
    def order(self) -> np.ndarray:
        """(N,) the order in which the prior saw the rows."""
        return self._found.order

    @property
    def num_warmup(self) -> int:
        """The iterations of each chain that came before the samples."""
        return self._found.chains.num_warmup if self._found.chains else 0

    @property
    def acceptance(self) -> dict[str, float]:
        """The mean acceptance rate of each Metropolis move."""
        rates = self._found.chains.info.acceptance if self._found.chains else {}
        return {name: float(rate.mean()) for name, rate in rates.items()}

    @property
    def elbo_trace(self) -> np.ndarray | None:
        """The ELBO after each step of a variational fit; None for Gibbs."""
        return self._found.soft.elbo_trace if self._found.soft else None

    @property
    def elbo(self) -> float | None:
        """The final ELBO of a variational fit, in the data's units; None for Gibbs."""
        return None if self.elbo_trace is None else float(self.elbo_trace[-1])

    @property
    def seconds(self) -> float:
        """The time that the call took, with any compilation; in a sweep, an equal share."""
        return self._seconds

    @property
    def sizes(self) -> np.ndarray:
        """(K,) the number of rows in each cluster."""
        return np.bincount(self.labels)

    @cached_property
    def relevance(self) -> dict[str, float]:
        """For each column of a table, the probability that it differs among the clusters.

        It is 0 for a column that was dropped or set aside.
        """
        return self._data.relevance(self.labels)

    @cached_property
    def posterior(self) -> dict[str, np.ndarray]:
        """(chains, samples) traces.

        They are "num_clusters", "log_joint", "log_likelihood", the prior's parameters ("alpha",
        and "r" or "discount"), and the likelihood's.
        """
        found = self._found
        if found.chains:
            log_joint = found.chains.info.log_joint
            log_likelihood = found.chains.info.log_likelihood
        else:
            law, draws = found.optimum[0], self.draws[0]
            normalized = bool(found.soft and found.soft.learned)
            log_prior = log_priors(
                law, draws, self.order, num_slots=slots_for(draws), normalized=normalized
            )
            log_likelihood = self._scorer.log_likelihoods()[None]
            log_joint = log_likelihood + log_prior
        units = self._data.log_jacobian(observed=not found.chains)
        traces = {"log_joint": log_joint + units, "log_likelihood": log_likelihood + units}
        learned = _parameters(found.law, found.likelihood)
        return jax.device_get({"num_clusters": found.num_clusters} | traces | learned)

    @property
    def num_clusters_posterior(self) -> dict[int, float]:
        """The share of draws with each number of clusters."""
        values, counts = np.unique(self._found.num_clusters, return_counts=True)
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
    def loo(self) -> float:
        """The mean leave-one-out log predictive density of up to 2,000 rows, or 500 documents."""
        logs = self._scorer.left_out()  # A row's density is the harmonic mean over the draws.
        return float(np.mean(np.log(len(logs)) - logsumexp(-logs, 0)))

    @cached_property
    def _table_scorer(self) -> TableScorer:
        return TableScorer(self._table("this"), self._found)

    @property
    def _scorer(self) -> Scorer:
        return self._table_scorer

    @property
    def _clusters(self) -> tuple[Likelihood, Stats]:
        return self._table_scorer.clusters

    @property
    def _predictive(self) -> Predictive:
        return self._scorer.predictive

    def _saved(self) -> Saved:
        return Saved(self._data, Fit(self._found, self.seconds))

    def resume(self, num_samples: int, progress: bool | None = None) -> Self:
        """The fit with so many more samples in each chain, as if it had never stopped."""
        began, count = time.perf_counter(), checks.count("num_samples", num_samples)
        with memory.guarded("free the device, or load the fit on a larger one"):
            found = mcmc.resume(self._data, self._found, count, progress)
        return type(self)(self._data, found, self.seconds + time.perf_counter() - began)

    def plot(self, kind: Picture = "clusters") -> Figure:
        """A picture of the "clusters", the "coclustering", the "traces" or the "posterior" of K."""
        checks.choice("kind", kind, get_args(Picture))
        if kind == "clusters":
            return plot_clusters([self], [f"{self.num_clusters} clusters"])
        if kind == "coclustering":
            return pictures.coclustering_figure(self.labels, self.certainty, self.draws)
        if kind == "posterior":
            traces = self.posterior if self.method == "gibbs" else {}
            return pictures.posterior_figure(self.num_clusters_posterior, self.num_clusters, traces)
        if self.elbo_trace is not None:
            return pictures.elbo_figure(self.elbo_trace)
        return pictures.trace_figure(self.posterior, self.rhat, self.ess)

    def to_arviz(self) -> DataTree:
        """`posterior`, for ArviZ."""
        posterior = dict(self.posterior)
        stats = {"lp": posterior.pop("log_joint"), "log_marginal": posterior.pop("log_likelihood")}
        return arviz.from_dict({"posterior": posterior, "sample_stats": stats})

    def summary(self) -> str:
        """A few lines on the clusters, and a table of what was learned."""
        if (soft := self._found.soft) is not None:
            length = "by minibatches" if soft.batched else f"of {len(soft.elbo_trace)} steps"
            run, values = f"a variational fit {length}", _parameters(*self._found.optimum)
            table = [f"{name:16}{float(value):12.3g}" for name, value in sorted(values.items())]
            table.append(f"{'elbo':16}{self.elbo:12.1f}")
        else:
            run = "{} chains of {} samples".format(*self._found.num_clusters.shape)
            table = diagnostics.table(self.posterior)
        lines = [super().summary(), f"Mean certainty {self.certainty.mean():.3f}; {run}"]
        for kind in ("categorical", "count"):
            if names := [name for name, own in self.column_kinds.items() if own == kind]:
                lines.append(f"Taken as {kind}: {', '.join(names)}")
        lines += [f"Dropped column {name}: {why}" for name, why in self.dropped_columns.items()]
        if aside := self._data.aside:
            lines.append(f"Set aside, with no sign of groups: {', '.join(aside)}")
        if 1 < self._data.width <= _MAX_LISTED and self.relevance:
            chances = (f"{name} {chance:.2f}" for name, chance in self.relevance.items())
            lines.append(f"Relevance: {', '.join(chances)}")
        return "\n".join([*lines, "", *table])


def _parameters(law: Law, likelihood: Likelihood) -> dict[str, jax.Array]:
    return {name: getattr(law, name) for name in law.parameter_names} | likelihood.trace()


def plot_clusters(fits: Sequence[FitResult], titles: Sequence[str]) -> Figure:
    """A panel for each fit of one table."""
    table = fits[0]._table("a picture of the clusters")
    pairs = zip(fits, titles, strict=True)
    return fitted_figure(table, [Panel(t, fit.labels, fit.clusters) for fit, t in pairs])
