"""The result of a sweep over r, and the scores that compare its fits."""

import os
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike
from scipy.special import logsumexp
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from pdp_jax.data.posterior import Draws
from pdp_jax.partitions import counting
from pdp_jax.partitions.metrics import agreement
from pdp_jax.partitions.padding import slots_for
from pdp_jax.priors.arguments import MAX_NORMALIZED_ROWS
from pdp_jax.results.fit import FitResult
from pdp_jax.run.diagnostics import JUDGED
from pdp_jax.storage.saved import Fit, Saved, Sweep
lazy from pdp_jax.plots.comparisons import sweep_figure
lazy from pdp_jax.storage import archive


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


def _quality(fit: FitResult) -> dict[str, float | None]:
    if fit.method == "variational":
        return {"elbo": fit.elbo, "certainty": fit.certainty.mean(dtype=np.float64)}
    return {
        "log_likelihood": fit.posterior["log_likelihood"].mean(dtype=np.float64),
        "certainty": fit.certainty.mean(),
        "rhat": max(fit.rhat[name] for name in JUDGED),
        "ess": min(fit.ess[name] for name in JUDGED),
    }


class SweepResult(Sequence[FitResult]):
    """One `FitResult` for each value of `r`, in the order given.

    Example:
        >>> from pdp_jax import datasets, sweep
        >>> fits = sweep(datasets.diamond(300)[0], [0.5, 1.0], num_chains=2)
        >>> fits.table()["num_clusters"].tolist()
        [10, 10]
    """

    def __init__(self, r: np.ndarray, fits: list[FitResult], labels: np.ndarray | None) -> None:
        self.r, self._fits, self._labels = r, fits, labels

    def __len__(self) -> int:
        return len(self._fits)

    @overload
    def __getitem__(self, index: int) -> FitResult: ...
    @overload
    def __getitem__(self, index: slice) -> list[FitResult]: ...
    def __getitem__(self, index: int | slice) -> FitResult | list[FitResult]:
        return self._fits[index]

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """log p(X | r) for each r, less that of the best.

        Only the prior depends on r, so neighbouring values are linked by a geometric bridge
        (Meng and Wong, 1996) between their draws. Variational fits use their ELBOs. NaN under the
        exchangeable law when there are too many rows to normalise it.
        """
        order, law = self[0].order, self[0]._found.law
        most = int(np.clip(2**21 // len(order), 16, 4000))
        if law.costly_constant:
            if len(order) > MAX_NORMALIZED_ROWS:
                return np.full(len(self), np.nan)
            most = int(np.clip(2**26 // len(order) ** 2, 8, most))
        if self[0].method == "variational":
            bounds = np.array([fit.elbo for fit in self])
            return bounds - bounds.max()
        num_slots = max(slots_for(fit.draws) for fit in self)

        def half_step(source: int, target: int) -> float:
            draws = self[source]._found.pooled().spaced(most)
            r = np.asarray(self.r[target], law.alpha.dtype)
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

    def table(self, labels: ArrayLike | None = None) -> pd.DataFrame:
        """One row for each r; with true `labels`, here or in `sweep`, also the paper's metrics."""
        labels = self._labels if labels is None else labels
        rows = [
            {
                "r": self.r[i],
                "num_clusters": fit.num_clusters,
                "mean_clusters": fit._found.num_clusters.mean(),
                "alpha": np.mean(fit._found.law.alpha, dtype=float),
                "log_evidence": self.log_evidence[i],
                "loo": fit.loo,
                **_quality(fit),
                "best": i == self.best_index,
            }
            | ({} if labels is None else agreement(labels, fit.labels))
            for i, fit in enumerate(self._fits)
        ]
        return pd.DataFrame(rows)

    def plot(self, labels: ArrayLike | None = None) -> Figure:
        """The columns of `table` against r."""
        return sweep_figure(self.table(labels))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every fit to one file, for `load`."""
        fits = [Fit(fit._found, fit.seconds) for fit in self]
        archive.save(Saved(self[0]._data, Sweep(self.r, fits, self._labels)), path)

    def _repr_html_(self) -> str:
        return str(self.table().to_html(index=False, float_format="{:.3f}".format))

    def __repr__(self) -> str:
        return str(self.table().to_string(index=False, float_format="{:.3f}".format))
