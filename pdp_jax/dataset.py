"""The rows of a fit: checked, encoded, and either held in memory or read when they are needed."""

import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array

from pdp_jax import inputs
from pdp_jax.likelihoods.base import Family

_BLOCK_CELLS = 2**20


class Dataset:
    """Rows in the caller's order, and the way to encode more of them.

    Args:
        X: The user's rows.
        family: Encodes them.
        sample: If given, `family` sees only these rows and those with a column's extremes, and
            `X` is not copied.

    Attributes:
        likelihood: The likelihood for the encoded rows.
        checksum: Of the rows' values.
    """

    def __init__(self, X: Any, family: Family, sample: np.ndarray | None = None) -> None:
        self.names, cells = inputs.column_names(X), inputs.as_cells(X)
        self.num_rows, self.width = cells.shape
        self.checksum = 0
        if sample is None:
            rows = self._checked(cells)
            self.x, self.likelihood, self.columns = x, _, _ = family.prepare(rows, self.names)
        else:
            self._cells = cells
            sample = np.union1d(sample, self._extremes())
            with inputs.numbered(sample):
                rows = inputs.as_rows(cells[sample], self.names)
                x, self.likelihood, self.columns = family.prepare(rows, self.names)
        self.encoded_width, self.dtype = x.shape[1], x.dtype

    def _checked(self, cells: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(inputs.as_rows(cells, self.names))
        self.checksum = zlib.crc32(rows.data, self.checksum)
        return rows

    def _blocks(self) -> Iterator[slice]:
        size = max(1, _BLOCK_CELLS // self.width)
        return (np.s_[start : start + size] for start in range(0, self.num_rows, size))

    def _extremes(self) -> np.ndarray:
        """Check every row, and find each column's least and greatest, which a sample may miss."""
        found = []
        for block in self._blocks():
            with inputs.numbered(range(self.num_rows)[block]):
                rows = self._checked(self._cells[block])
            found += [block.start + rows.argmin(0), block.start + rows.argmax(0)]
        values = np.take_along_axis(self._cells, np.array(found), 0).astype(np.float64)
        return np.take_along_axis(
            np.array(found), np.stack([values.argmin(0), values.argmax(0)]), 0
        )

    def read(self, rows: np.ndarray | slice) -> np.ndarray:
        """Some encoded rows of a data set that was not copied."""
        return self.columns.encode(self._cells[rows].astype(np.float64)).astype(self.dtype)

    @cached_property
    def x(self) -> Array:
        """(N, D) all the encoded rows."""
        x = np.empty((self.num_rows, self.encoded_width), self.dtype)
        for block in self._blocks():
            x[block] = self.read(block)
        return jax.device_put(x)

    @property
    def identity(self) -> np.ndarray:
        """A row for each row, equal only where they are."""
        return np.asarray(self.x)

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
