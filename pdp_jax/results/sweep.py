"""The result of a sweep over r, and the scores that compare its fits."""

import os
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import logsumexp
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from pdp_jax.partitions import counting
from pdp_jax.partitions.metrics import agreement
from pdp_jax.priors.arguments import MAX_NORMALIZED_ROWS
from pdp_jax.priors.laws import ExchangeableLaw
from pdp_jax.results.fit import FitResult
from pdp_jax.scoring.predictive import Draws, slots_for
from pdp_jax.storage import archive as storage
lazy from pdp_jax.plots import sweep_figure


@partial(jax.jit, static_argnums=3)
def _prior_ratios(draws: Draws, order: Array, r: Array, num_slots: int) -> Array:
    """For each draw, how much higher its log prior is at `r` than at its own r."""

    def ratio(draw: Draws) -> Array:
        ranks = counting.ranks(draw.labels[order], num_slots)
        laws = jax.tree.map(lambda *both: jnp.stack(both), draw.law.replace(r=r), draw.law)
        terms = jax.vmap(
            lambda law: jnp.append(law.log_terms(ranks), -law.log_constant(len(ranks)))
        )(laws)
        return (terms[0] - terms[1]).sum()

    return lax.map(ratio, draws)


def _mean_alpha(fit: FitResult) -> float:
    sampled = fit.method == "gibbs"
    return np.mean(fit.posterior["alpha"] if sampled else fit._found.draws.law.alpha, dtype=float)


def _quality(fit: FitResult) -> dict[str, Any]:
    if fit.method == "variational":
        return {"elbo": fit.elbo, "certainty": fit.certainty.mean(dtype=np.float64)}
    return {
        "log_likelihood": fit.posterior["log_likelihood"].mean(dtype=np.float64),
        "certainty": fit.certainty.mean(),
        "rhat": max(fit.rhat[name] for name in ("num_clusters", "log_joint")),
        "ess": min(fit.ess[name] for name in ("num_clusters", "log_joint")),
    }


class SweepResult(Sequence[FitResult]):
    """One `FitResult` for each value of `r`, in the order given."""

    def __init__(self, r: np.ndarray, fits: list[FitResult], labels: np.ndarray | None) -> None:
        self.r, self._fits, self._labels = r, fits, labels

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, index: Any) -> Any:
        return self._fits[index]

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """log p(X | r) for each r, less that of the best.

        Only the prior depends on r, so neighbouring values are linked by a geometric bridge
        (Meng and Wong, 1996) between their draws. Variational fits use their ELBOs. NaN under the
        exchangeable law when there are too many rows to normalise it.
        """
        order, law = self[0].order, self[0]._found.draws.law
        most = int(np.clip(2**21 // len(order), 16, 4000))
        if isinstance(law, ExchangeableLaw):
            if len(order) > MAX_NORMALIZED_ROWS:
                return np.full(len(self), np.nan)
            most = int(np.clip(2**26 // len(order) ** 2, 8, most))
        if self[0].method == "variational":
            bounds = np.array([fit.elbo for fit in self])
            return bounds - bounds.max()
        num_slots = max(slots_for(fit.draws) for fit in self)

        def half_step(source: int, target: int) -> float:
            draws, r = (
                self[source]._found.draws.pooled().spaced(most),
                np.asarray(self.r[target], law.alpha.dtype),
            )
            ratios = np.asarray(_prior_ratios(draws, order, r, num_slots), np.float64)
            return float(logsumexp(ratios / 2))

        rising = np.argsort(self.r)
        evidence = np.zeros(len(self))
        for low, high in pairwise(rising):
            evidence[high] = evidence[low] + half_step(low, high) - half_step(high, low)
        return evidence - evidence.max()

    @property
    def loo(self) -> np.ndarray:
        """`FitResult.loo` for each r."""
        return np.array([fit.loo for fit in self])

    @property
    def best_index(self) -> int:
        """The position of the r with the highest evidence, or the highest `loo` if that is NaN."""
        return int(np.argmax(self.loo if np.isnan(self.log_evidence[0]) else self.log_evidence))

    @property
    def best(self) -> FitResult:
        """The fit at `best_index`."""
        return self._fits[self.best_index]

    def table(self, labels: Any = None) -> pd.DataFrame:
        """One row for each r; with true `labels`, here or in `sweep`, also the paper's metrics."""
        labels = self._labels if labels is None else labels
        rows = [
            {
                "r": self.r[i],
                "num_clusters": fit.num_clusters,
                "mean_clusters": fit._found.num_clusters_trace.mean(),
                "alpha": _mean_alpha(fit),
                "log_evidence": self.log_evidence[i],
                "loo": fit.loo,
                **_quality(fit),
                "best": i == self.best_index,
            }
            | ({} if labels is None else agreement(labels, fit.labels))
            for i, fit in enumerate(self._fits)
        ]
        return pd.DataFrame(rows)

    def plot(self, labels: Any = None) -> Figure:
        """The columns of `table` against r."""
        return sweep_figure(self.table(labels))

    def save(self, path: str | os.PathLike) -> None:
        """Write every fit to one file, for `load`."""
        storage.save(self, path)

    def _repr_html_(self) -> str:
        return str(self.table().to_html(index=False, float_format="{:.3f}".format))

    def __repr__(self) -> str:
        return str(self.table().to_string(index=False, float_format="{:.3f}".format))
