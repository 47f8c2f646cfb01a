"""The result of a sweep over r, and the scores that compare its fits."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import overload

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from pdp_jax.partitions.metrics import agreement
from pdp_jax.priors.arguments import MAX_NORMALIZED_ROWS
from pdp_jax.results.fit import FitResult
from pdp_jax.run.diagnostics import JUDGED, MAX_RHAT
from pdp_jax.scoring.evidence import bridged
from pdp_jax.storage.saved import Fit, Saved, Sweep
lazy from pdp_jax.plots.comparisons import sweep_figure
lazy from pdp_jax.storage import archive


def _quality(fit: FitResult) -> dict[str, float | None]:
    if fit.method == "variational":
        return {"elbo": fit.elbo, "certainty": fit.certainty.mean(dtype=np.float64)}
    rhat = max(fit.rhat[name] for name in JUDGED)
    return {
        "log_likelihood": fit.posterior["log_likelihood"].mean(dtype=np.float64),
        "certainty": fit.certainty.mean(),
        "rhat": rhat,
        "ess": min(fit.ess[name] for name in JUDGED),
        "converged": rhat <= MAX_RHAT,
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
    def _evidence(self) -> tuple[np.ndarray, np.ndarray]:
        found, unknown = self[0]._found, np.full(len(self), np.nan)
        if found.law.costly_constant and len(found.order) > MAX_NORMALIZED_ROWS:
            return unknown, unknown
        if found.soft:
            bounds = np.array([fit.elbo for fit in self])
            return bounds - bounds.max(), unknown
        return bridged(self.r, [fit._found for fit in self])

    @property
    def log_evidence(self) -> np.ndarray:
        """log p(X | r) for each r, less that of the best.

        It is bridged between the draws at neighbouring values. Variational fits use their ELBOs.
        NaN under the exchangeable law when there are too many rows to normalise it.
        """
        return self._evidence[0]

    @property
    def log_evidence_error(self) -> np.ndarray:
        """The Monte Carlo standard error of `log_evidence`; NaN for variational fits."""
        return self._evidence[1]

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
                **({"log_evidence_error": self.log_evidence_error[i]} if fit._found.chains else {}),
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
