"""What each column of a table holds, and the table as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pdp_jax.data import encoding
from pdp_jax.likelihoods.base import Prepared
from pdp_jax.support import inputs
from pdp_jax.support.notices import warn

MAX_LEVELS = 100
_MAX_GUESSED_COUNT = 100
_FEW_ROWS = 10
_GLANCE = 10_000


def _frame(X: ArrayLike) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    cells = inputs.as_cells(X)
    if cells.dtype.kind in "US":  # A list of rows keeps its numbers only as objects.
        cells = inputs.as_cells(np.asarray(X, object))
    return pd.DataFrame(cells, columns=inputs.column_names(X)).infer_objects()


def _key(value: object) -> str:
    """1, 1.0, True and "1" are one level, since files and gaps turn them into each other."""
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else repr(float(value))
    return str(value)


def mostly_numbers(cells: pd.Series, is_number: pd.Series) -> bool:
    """Whether most cells are numbers, or most distinct ones, as when a mark fills many gaps."""
    return bool(is_number.mean() >= 0.5 or is_number[~cells.duplicated()].mean() > 0.5)


def merged_codes(cells: pd.Series, numbers: pd.Series) -> pd.Series:
    """Two codes that differ, but not as `numbers`, such as 01 and 001; or else none."""
    if cells.dtype.kind == "f" or numbers.head(_GLANCE).nunique() > MAX_LEVELS:
        return cells[:0]
    first = ~cells.duplicated() & cells.astype("str").str.fullmatch("[0-9]+")
    codes, values = cells[first], numbers[first]
    return codes[values.isin(values[values.duplicated()][:1])][:2]


def kind_of(column: pd.Series) -> str:
    """ "real", "categorical" or "count", or else why the column is of no use."""
    cells = column.dropna()
    if cells.empty:
        return "empty"
    if column.dtype.kind in "cmM":
        raise ValueError(f"column {column.name} of X holds {column.dtype}; convert it to numbers")
    if not isinstance(column.dtype, pd.CategoricalDtype):
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        # A column of mostly numbers is real, so that its odd cells are reported.
        if mostly_numbers(cells, numbers.notna()):
            if pair := merged_codes(cells, numbers).tolist():
                raise ValueError(
                    f"column {column.name} has {pair[0]!r} and {pair[1]!r}, which are the same as "
                    f"numbers; give Mixed({{{column.name!r}: 'categorical'}}), or 'real'"
                )
            return _numeric_kind(numbers, column.dtype.kind != "f" or len(cells) < len(column))
    distinct = cells.nunique()
    if distinct > MAX_LEVELS or (len(cells) >= _FEW_ROWS and distinct > len(cells) / 2):
        return f"text with {distinct:,} distinct values"
    return "categorical" if distinct > 1 else "constant"


def _numeric_kind(numbers: pd.Series, integers: bool) -> str:
    """pandas keeps integers with gaps as floats. Mixed Poissons vary at least by their mean."""
    small = numbers.min() == 0 and 1 <= numbers.max() <= _MAX_GUESSED_COUNT
    if not small or (numbers % 1 != 0).any():
        return "real"
    if numbers.max() == 1:
        return "categorical"
    return "count" if integers and numbers.var() >= numbers.mean() else "real"


def _levels(column: pd.Series) -> list[str | float]:
    typed = isinstance(column.dtype, pd.CategoricalDtype)
    declared = typed and column.cat.categories.size <= MAX_LEVELS
    values = column.cat.categories if declared else pd.Series(column.dropna().unique())
    found = {_key(v): v if isinstance(v, str | int | float) else str(v) for v in values.tolist()}
    if len(found) > MAX_LEVELS:
        raise ValueError(
            f"column {column.name} has {len(found):,} categories, and the limit is {MAX_LEVELS}; "
            "group the rare ones, or leave it out"
        )
    return [found[key] for key in (found if declared else sorted(found))]


@dataclass(frozen=True)
class Schema:
    """A `Mixed` likelihood, bound to the columns of one table.

    Attributes:
        kinds: For each column, what `kind_of` says or the user chose.
        levels: For each, its categories, or None.
    """

    takes_gaps: ClassVar[bool] = True

    families: Any
    kinds: list[str]
    levels: list[list[str | float] | None]

    @classmethod
    def of(cls, X: ArrayLike, families: Any, every: str | None) -> Schema:
        """Give `every` column one kind, or else those that `families` does not name their own."""
        frame, chosen = _frame(X), {str(k): v for k, v in (families.columns or {}).items()}
        columns = [frame.iloc[:, i] for i in range(frame.shape[1])]
        names = [str(column.name) for column in columns]
        if unknown := [name for name in chosen if name not in names]:
            raise ValueError(f"Mixed names the columns {unknown}, but X has {names}")
        every = every or (None if hasattr(X, "columns") else "real")
        kinds = [
            "empty" if column.isna().all() else chosen.get(name) or every or kind_of(column)
            for name, column in zip(names, columns, strict=True)
        ]
        if not set(kinds) & set(encoding.KINDS):
            raise ValueError(f"X has no column to cluster: {dict(zip(names, kinds, strict=True))}")
        pairs = zip(columns, kinds, strict=True)
        return cls(families, kinds, [_levels(c) if k == "categorical" else None for c, k in pairs])

    def numbers(self, X: ArrayLike) -> np.ndarray:
        """(N, D) floats: a category's place among its levels, and NaN in unused columns."""
        frame = _frame(X)
        rows = np.full(frame.shape, np.nan)
        for i, (kind, levels) in enumerate(zip(self.kinds, self.levels, strict=True)):
            column = frame.iloc[:, i]
            if levels is not None:
                codes, values = pd.factorize(column)
                places = {_key(level): place for place, level in enumerate(levels)}
                if unseen := [value for value in values.tolist() if _key(value) not in places]:
                    warn(
                        f"column {column.name} has {unseen[:5]}, which the fit never saw; "
                        "those cells count as missing",
                        UserWarning,
                    )
                numbers = [places.get(_key(value), np.nan) for value in values]
                rows[:, i] = np.array([*numbers, np.nan])[codes]
            elif kind in encoding.KINDS:
                rows[:, i] = inputs.as_rows(column.to_frame(), gaps=True)[:, 0]
        return rows

    def cells(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `numbers`, along the last axis."""
        cells = rows.astype(object if any(self.levels) else float)
        for i, levels in enumerate(self.levels):
            if levels is not None:
                codes = np.nan_to_num(rows[..., i], nan=-1).astype(int)
                cells[..., i] = np.array([*levels, np.nan], object)[codes]
        return cells

    def prepare(self, rows: np.ndarray, names: Sequence[str] | None = None) -> Prepared:
        """Encode the output of `numbers`."""
        names = names or [str(column) for column in range(rows.shape[1])]
        return encoding.prepare(self.families, self.kinds, self.levels, rows, names)
