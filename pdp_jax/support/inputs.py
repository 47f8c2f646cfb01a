"""The user's rows and labels as arrays, or an error that says where they are wrong."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy from scipy import sparse

type Rows = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix
"""What users pass as X: an array, nested lists, a data frame, or a sparse matrix of word counts."""


class CellError(ValueError):
    """One cell of X is at fault. The arguments are its value, row and column, and what follows."""

    def __str__(self) -> str:
        return "X has {:g} at row {}, column {}{}".format(*self.args)


@contextmanager
def numbered(rows: Sequence[int] | np.ndarray) -> Iterator[None]:
    """Make errors about a part of X name the row of the whole."""
    try:
        yield
    except CellError as error:
        value, row, *rest = error.args
        raise CellError(value, rows[row], *rest) from None


def column_names(X: Rows) -> list[str] | None:
    """The names of a data frame's columns."""
    return [str(name) for name in X.columns] if hasattr(X, "columns") else None


def as_cells(X: Rows) -> np.ndarray:
    """An (N, D) array, not copied if it is one already. A vector is one column."""
    if hasattr(X, "toarray"):
        raise ValueError(
            "X is sparse; for word counts give likelihood=CompoundMultinomial() or Multinomial(), "
            "and for measurements pass X.toarray()"
        )
    try:
        cells = np.ma.filled(X.astype(float), np.nan) if np.ma.isMA(X) else np.asarray(X)
    except ValueError as error:
        raise ValueError(f"X must have the same number of values in each row: {error}") from None
    if cells.dtype == object and hasattr(X, "notna"):  # pandas has a missing value of its own.
        cells = np.where(X.notna(), cells, np.nan)
    if cells.ndim not in (1, 2):
        raise ValueError(f"X must have shape (rows, columns); got {cells.shape}")
    cells = cells[:, None] if cells.ndim == 1 else cells
    if not cells.size:
        raise ValueError(f"X has no {'columns' if len(cells) else 'rows'}: shape {cells.shape}")
    if cells.dtype.kind in "cmM":
        raise ValueError(f"X must hold real numbers; got {cells.dtype}")
    return cells


def as_rows(X: Rows, names: Sequence[str] | None = None, gaps: bool = False) -> np.ndarray:
    """A finite (N, D) float64 array, except for NaN if `gaps` are allowed."""
    cells = as_cells(X)
    names = names or column_names(X) or [str(column) for column in range(cells.shape[1])]
    numeric = cells.dtype.kind in "biuf"
    rows = cells.astype(np.float64, copy=False) if numeric else _parse(cells, names)
    if (bad := np.isinf(rows) if gaps else ~np.isfinite(rows)).any():
        row, column = np.argwhere(bad)[0].tolist()
        advice = "; this likelihood takes only finite values"
        advice = "; if it marks a missing value, make it NaN" if gaps else advice
        raise CellError(rows[row, column], row, names[column], advice)
    return rows


def _parse(cells: np.ndarray, names: Sequence[str]) -> np.ndarray:
    rows = np.empty(cells.shape)
    for column, name in enumerate(names):
        try:
            rows[:, column] = cells[:, column]
        except (TypeError, ValueError) as error:
            raise ValueError(f"column {name} of X is not numeric: {error}") from None
    return rows


def as_labels(name: str, labels: ArrayLike, num_rows: int) -> np.ndarray:
    """Labels of any type as integers 0..K-1."""
    labels = np.asarray(labels)
    if labels.shape != (num_rows,):
        raise ValueError(f"{name} must have shape ({num_rows},), one per row; got {labels.shape}")
    sortable = labels.astype(str) if labels.dtype == object else labels
    return np.unique(sortable, return_inverse=True)[1]
