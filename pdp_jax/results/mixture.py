"""What any fitted mixture offers: its clusters, and answers about new rows."""

import html
import os
from abc import ABC, abstractmethod
from typing import NamedTuple, cast

import jax
import numpy as np
lazy import pandas as pd

from pdp_jax.data.base import Data
from pdp_jax.data.table import Table
from pdp_jax.likelihoods.base import Likelihood, Stats
from pdp_jax.scoring.predictive import Predictive
from pdp_jax.scoring.tables import TablePredictive
from pdp_jax.storage.saved import Saved
from pdp_jax.support import checks, memory
from pdp_jax.support.inputs import Rows
from pdp_jax.support.programs import Program
lazy from pdp_jax.storage import archive

# An alias is read lazily, and a named tuple's field at once, which would import pandas.
type ArrayOrFrame = np.ndarray | pd.DataFrame


class Imputation(NamedTuple):
    """M rows in the D fitted columns, with their missing cells drawn from the posterior.

    Attributes:
        filled: A table like the given one, with each gap at its mean, or its likeliest category.
            Whole numbers stay whole.
        sd: (M, D) the standard deviation of each cell: 0 if it was given, NaN for a drawn category.
        draws: (num_draws, M, D) completed tables, to carry the doubt into later analyses.
    """

    filled: ArrayOrFrame
    sd: np.ndarray
    draws: np.ndarray


@Program
def _describe(likelihood: Likelihood, stats: Stats) -> dict[str, jax.Array]:
    return jax.vmap(likelihood.describe)(stats)


class Predictions(ABC):
    """The base of `FitResult` and `Stream`."""

    _data: Data

    @property
    @abstractmethod
    def sizes(self) -> np.ndarray:
        """(K,) the number of rows in each cluster."""

    @property
    @abstractmethod
    def _clusters(self) -> tuple[Likelihood, Stats]: ...
    @property
    @abstractmethod
    def _predictive(self) -> Predictive: ...
    @abstractmethod
    def _saved(self) -> Saved: ...

    def _table(self, purpose: str) -> Table:
        if not isinstance(self._data, Table):
            raise ValueError(f"{purpose} applies to a fit of a table, not of documents")
        return self._data

    @property
    def num_clusters(self) -> int:
        """The number of clusters, K."""
        return len(self.sizes)

    @property
    def clusters(self) -> dict[str, np.ndarray]:
        """The likelihood's description of each cluster, in the data's units."""
        described, count = _describe(*self._clusters), self.num_clusters
        own = {key: np.asarray(a, np.float64)[:count] for key, a in described.items()}
        return self._table("clusters").columns.decode(own)

    def _described(self, key: str) -> np.ndarray:
        if key not in (clusters := self.clusters):
            raise AttributeError(
                f"this likelihood describes no {key}; `clusters` has {list(clusters)}"
            )
        return clusters[key]

    @property
    def means(self) -> np.ndarray:
        """(K, D) posterior mean of each cluster's mean; NaN in a column of text."""
        return self._described("mean")

    @property
    def covariances(self) -> np.ndarray:
        """(K, D, D) posterior mean of each cluster's covariance."""
        return self._described("covariance")

    @property
    def dropped_columns(self) -> dict[str, str]:
        """The columns that carried no information, each with the reason."""
        return self._data.dropped

    @property
    def column_kinds(self) -> dict[str, str]:
        """For each column that is used, "real", "categorical" or "count"."""
        return self._data.kinds

    def predict(self, X: Rows) -> np.ndarray:
        """(M,) the most probable cluster for each new row."""
        blocks = self._predictive.membership(self._data.encode(X))
        return np.concatenate([block.argmax(1) for block in blocks])

    def predict_proba(self, X: Rows) -> np.ndarray:
        """(M, K) the probability of each cluster, given that the row joins one."""
        return np.concatenate(list(self._predictive.membership(self._data.encode(X))))

    def score_samples(self, X: Rows) -> np.ndarray:
        """(M,) posterior predictive log density in the data's units, new clusters included."""
        x, shift = self._data.to_score(X)
        return self._predictive.log_density(x) + shift

    def _imputed(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return cast(TablePredictive, self._predictive).impute(x, rng)

    def sample(self, num_rows: int = 1, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """(M, D) rows simulated from the clusters, and the (M,) cluster of each."""
        data, rng = self._table("sample"), np.random.default_rng(checks.count("seed", seed, 0))
        blank = np.full((checks.count("num_rows", num_rows), data.width), np.nan)
        if not getattr(data.family, "takes_gaps", False):
            raise ValueError("sample needs a likelihood that takes missing cells")
        labels, x = self._imputed(data.columns.encode(blank), rng)
        return data.cells(data.columns.simulate(x, blank, rng)), labels

    def impute(self, X: Rows, num_draws: int = 100, seed: int = 0) -> Imputation:
        """Draw the missing cells of each row, given its other cells and that it joins a cluster."""
        data, rng = self._table("impute"), np.random.default_rng(checks.count("seed", seed, 0))
        rows, count = data.rows(X := data.aligned(X)), checks.count("num_draws", num_draws, 2)
        memory.require(16 * count * rows.size, f"{count:,} completed tables", "lower num_draws")
        gaps, draws = np.isnan(rows), np.repeat(rows[None], count, 0)
        guesses, sd = rows.copy(), np.zeros_like(rows)
        if len(own := np.flatnonzero(gaps.any(1))):
            x = data.columns.encode(rows[own])
            completed = (self._imputed(x, rng)[1] for _ in range(count))
            drawn = [data.columns.simulate(each, rows[own], rng) for each in completed]
            draws[:, own] = values = np.where(gaps[own], drawn, rows[own])
            means, spreads = values.mean(0), values.std(0, ddof=1)
            means = np.where((values % 1 == 0).all((0, 1)), _nearest(values, means), means)
            for column, levels in enumerate(data.levels):
                if levels is not None:
                    votes = (values[..., column, None] == np.arange(len(levels))).sum(0)
                    means[:, column], spreads[:, column] = votes.argmax(1), np.nan
            guesses[own] = np.where(gaps[own], means, rows[own])
            sd[own] = np.where(gaps[own], spreads, 0)
        return Imputation(_like(X, data.cells(guesses), data.levels), sd, data.cells(draws))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file, for `load`. It holds the fitted rows."""
        archive.save(self._saved(), path)

    def summary(self) -> str:
        """The clusters and their sizes."""
        sizes = ", ".join(map(str, self.sizes[:12])) + ", ..." * (self.num_clusters > 12)
        return f"{self.num_clusters} clusters in {self.sizes.sum():,} rows; sizes {sizes}"

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        heading, _, rest = html.escape(self.summary()).partition("\n")
        return f"<strong>{heading}</strong><pre>{rest}</pre>"


def _nearest(draws: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The draw of each cell that is nearest to its mean."""
    return np.take_along_axis(draws, np.abs(draws - means).argmin(0)[None], 0)[0]


def _like(X: Rows, cells: np.ndarray, levels: list[list[str | float] | None]) -> ArrayOrFrame:
    """`cells`, or a copy of the data frame `X` with its gaps filled from them."""
    if not isinstance(X, pd.DataFrame):
        return cells
    filled = X.copy()
    for i in np.flatnonzero(X.isna().any()):
        column = X.iloc[:, i]
        values = column.astype(object).mask(column.isna(), cells[:, i])
        filled.isetitem(i, values.astype(column.dtype) if levels[i] else values.infer_objects())
    return filled
