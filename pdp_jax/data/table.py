"""A table: checked, encoded, and either held in memory or read when they are needed."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.special import expit

from pdp_jax.data import dependence, tailoring
from pdp_jax.data.base import Data
from pdp_jax.data.mixed import Mixed
from pdp_jax.gibbs.schedule import check_moves
from pdp_jax.kernels.samplers import TableSampler
from pdp_jax.likelihoods.base import Likelihood, cells_of, stats_size
from pdp_jax.likelihoods.gaps import allowing
from pdp_jax.support import inputs
from pdp_jax.support.inputs import Rows

_BLOCK_CELLS = 2**20
_FULL_RUN_ROWS = 1500
_FULL_RUN_SIZE = 500  # of one cluster's statistics
_MANY_ROWS = 20_000


class Table(Data[np.ndarray, np.ndarray, Likelihood]):
    """Rows in the caller's order, and the way to encode more of them.

    Args:
        X: The user's rows.
        family: Encodes them.
        sample: If given, `family` sees only these rows and those with a column's extremes, and
            `X` is not copied.

    Attributes:
        family: `family`, bound to these columns if it chooses by their types.
        columns: The encoding.
    """

    def __init__(self, X: Rows, family: Any, sample: np.ndarray | None = None) -> None:
        self.names = inputs.column_names(X)
        self.family = family.bind(X) if hasattr(family, "bind") else family
        prepare = self.family.prepare
        if isinstance(family, Mixed):
            prepare = partial(tailoring.prepare, family, self.family)
        cells = self._numbers(X)
        self.num_rows, self.width = cells.shape
        self.checksum, self._whole, self._cells = 0, None, None
        if sample is None:
            rows = self._checked(cells)
            x, self.likelihood, self.columns = prepare(rows, self.names)
            self._whole = x
        else:
            self._cells = self._rows(cells) if cells.dtype == object else cells
            sample = np.union1d(sample, self._extremes(self._cells))
            with inputs.numbered(sample):
                rows = self._rows(cells[sample])
                x, self.likelihood, self.columns = prepare(rows, self.names)
            # Rows outside the sample may have other gaps.
            if np.isnan(rows).any():
                self.likelihood = allowing(self.likelihood, np.full((1, x.shape[1]), np.nan))
        self.encoded_width, self.dtype = x.shape[1], x.dtype

    @property
    def levels(self) -> list[list[str | float] | None]:
        """For each column, its categories, or None."""
        return getattr(self.family, "levels", [None] * self.width)

    @property
    def titles(self) -> list[str]:
        """The columns' names, or else their positions."""
        return self.names or [str(column) for column in range(self.width)]

    @property
    def dropped(self) -> dict[str, str]:
        return self.columns.dropped

    @property
    def kinds(self) -> dict[str, str]:
        kinds = zip(self.titles, getattr(self.family, "kinds", ["real"] * self.width), strict=True)
        dropped = self.dropped
        return {name: kind for name, kind in kinds if name not in dropped}

    @property
    def aside(self) -> list[str]:
        return self.columns.aside

    def relevance(self, labels: np.ndarray) -> dict[str, float]:
        some = np.random.default_rng(0).permutation(self.num_rows)[:_MANY_ROWS]
        rows = self.columns.restore(self.read(some).astype(float))
        if rows.shape[1] != self.width:  # A user's encoding need not have an inverse.
            return {}
        categories = [levels is not None for levels in self.levels]
        chances = expit(dependence.on_labels(rows, categories, labels[some]))
        unused = {*self.dropped, *self.aside} if labels.any() else self.titles
        pairs = zip(self.titles, chances.tolist(), strict=True)
        return {name: 0.0 if name in unused else chance for name, chance in pairs}

    def _numbers(self, X: Rows) -> np.ndarray:
        return self.family.numbers(X) if hasattr(self.family, "numbers") else inputs.as_cells(X)

    def _rows(self, cells: np.ndarray) -> np.ndarray:
        return inputs.as_rows(cells, self.names, getattr(self.family, "takes_gaps", False))

    def _checked(self, cells: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(self._rows(cells))
        self.checksum = zlib.crc32(rows.data, self.checksum)
        return rows

    def _blocks(self) -> Iterator[slice]:
        size = max(1, _BLOCK_CELLS // self.width)
        return (np.s_[start : start + size] for start in range(0, self.num_rows, size))

    def _extremes(self, cells: np.ndarray) -> np.ndarray:
        """Check every row, and find each column's least and greatest, which a sample may miss.

        The row with the most gaps is among them.
        """

        def picks(rows: np.ndarray) -> np.ndarray:
            gaps = np.isnan(rows)
            ends = (np.where(gaps, np.inf, a) if gaps.any() else a for a in (rows, -rows))
            return np.hstack([*(a.argmin(0) for a in ends), gaps.sum(1).argmax()])

        found = []
        for block in self._blocks():
            with inputs.numbered(range(self.num_rows)[block]):
                found.append(block.start + picks(self._checked(cells[block])))
        candidates = np.concatenate(found)
        return candidates[picks(cells[candidates].astype(np.float64))]

    def read(self, rows: np.ndarray | slice) -> np.ndarray:
        """Some encoded rows."""
        if self._cells is None:
            return np.asarray(self._whole)[rows]
        x = self.columns.to_fit(self._cells[rows].astype(np.float64), np.random.default_rng(0))
        return x.astype(self.dtype)

    @cached_property
    def x(self) -> Array:
        """(N, D) all the encoded rows."""
        if self._cells is None:
            return jax.device_put(self._whole)
        x = np.empty((self.num_rows, self.encoded_width), self.dtype)
        for block in self._blocks():
            x[block] = self.read(block)
        return jax.device_put(x)

    @property
    def identity(self) -> np.ndarray:
        return np.asarray(self.x)

    def log_jacobian(self, observed: bool) -> float:
        if observed and cells_of(self.likelihood).latent:
            return sum(self.columns.log_jacobians(self.read(b)).sum() for b in self._blocks())
        return self.num_rows * self.columns.log_jacobian

    def to_score(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        x = self.columns.encode(rows := self.rows(X))
        return x, self.columns.log_jacobians(x) + self.columns.log_remainders(rows)

    def arranged(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = np.asarray(self.x)[order]
        return x, x

    def sampler(self, moves: Sequence[str] | None) -> TableSampler:
        return TableSampler(check_moves(moves))

    def effort(self) -> tuple[float, bool]:
        size = stats_size(self.likelihood, self.x)
        share = min(_FULL_RUN_ROWS / self.num_rows, _FULL_RUN_SIZE / size)
        return share, self.num_rows > _MANY_ROWS

    def aligned(self, X: Any) -> Rows:
        """New rows with the fitted columns. Data frames are matched by name."""
        names = inputs.column_names(X)
        if names and self.names and names != self.names:
            needed = [name for name in self.names if name not in self.columns.dropped]
            if missing := [name for name in needed if name not in names]:
                raise ValueError(f"X lacks the fitted columns {missing}; it has {names}")
            X = X[[X.columns[names.index(name)] for name in self.names if name in names]]
            if X.shape[1] < self.width:
                X = X.rename(columns=str).reindex(columns=self.names)
        if inputs.as_cells(X).shape[1] != self.width:
            raise ValueError(
                f"X must have shape (rows, {self.width}), like the fitted data; got {np.shape(X)}"
            )
        return X

    def rows(self, X: Rows) -> np.ndarray:
        """New rows as checked numbers."""
        return self._rows(self._numbers(self.aligned(X)))

    def encode(self, X: Rows) -> np.ndarray:
        return self.columns.encode(self.rows(X))

    def cells(self, rows: np.ndarray) -> np.ndarray:
        """Numbers as the user had them, with categories by name."""
        return self.family.cells(rows) if hasattr(self.family, "cells") else rows
