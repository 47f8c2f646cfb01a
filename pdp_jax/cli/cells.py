"""Decide whether a column holds numbers or text, and only then read its cells."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdp_jax.cli.notation import GAPS, Notation
from pdp_jax.data.schema import MAX_LEVELS, merged_codes, mostly_numbers

NUMBER_LIKE = (
    "[-+\N{MINUS SIGN}(]?[^\\w\\s]?\\s?-?\\d"
    "[\\d.,'\N{RIGHT SINGLE QUOTATION MARK}\\s\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*"
    "([eE][-+]?\\d+)?\\s?[-%)€$£]?"
)
_TRUTHS = {"true": True, "false": False}
_UNIT = r"^[-+]?\d[\d.,]*\s*(\D+\d?)$"
_FEW_VALUES = 10


class Column(NamedTuple):
    """Cells with NaN for each gap and, if they are meant as numbers, their values.

    A cell that could not be read is NaN among the `numbers` only.
    """

    cells: pd.Series
    numbers: pd.Series | None = None

    @property
    def written(self) -> bool:
        """Whether it holds numbers that the file has as text."""
        return self.numbers is not None and self.cells.dtype == "str"


def are_whole(numbers: pd.Series) -> bool:
    """Whether none has a fraction. Gaps are passed over."""
    values = numbers.to_numpy(float)
    return not (np.floor(values) < values).any()


def place(table: pd.DataFrame | pd.Series, label: int) -> str:
    """Words for a row, such as "line 7"."""
    return f"{table.index.name} {label}"


def read(cells: pd.Series, notation: Notation, as_numbers: bool | None) -> Column:
    """`as_numbers` is what the user said of the column; with None its cells decide."""
    categories = isinstance(cells.dtype, pd.CategoricalDtype) and not as_numbers
    if categories or cells.dtype.kind in "cmM":
        return Column(cells)
    if cells.dtype.kind in "biuf":
        numbers = cells.astype(float)
    else:
        cells = cells.astype("str").str.strip()
        cells = cells.mask(cells.isin(["", *notation.missing]))
        unmarked = cells.mask(cells.isin(GAPS))
        numbers = notation.parse(unmarked)
        if as_numbers is not False and not numbers.count() and _are_truths(unmarked):
            return read(unmarked.str.lower().map(_TRUTHS).astype("boolean"), notation, as_numbers)
        if not (as_numbers or _meant_as_numbers(unmarked, numbers)):
            return Column(cells)
        cells = unmarked
    if notation.missing:  # -999 also stands for -999.0.
        marked = numbers.isin(notation.parse(pd.Series(notation.missing, dtype="str")).dropna())
        cells, numbers = cells.mask(marked), numbers.mask(marked)
    as_text = as_numbers is False or (cells.dtype.kind == "b" and not as_numbers)
    return Column(cells, None if as_text else numbers)


def _are_truths(cells: pd.Series) -> bool:
    return bool(cells.count() and cells.dropna().str.lower().isin(_TRUTHS).all())


def _meant_as_numbers(cells: pd.Series, numbers: pd.Series) -> bool:
    """Mostly numbers are, so that the odd cells are reported and not made categories."""
    if numbers.count() == cells.count():
        return bool(numbers.count())
    cells = cells.dropna()
    if mostly_numbers(cells, numbers[cells.index].notna() | cells.str.fullmatch(NUMBER_LIKE)):
        return True
    # Many amounts with one unit, such as "12 kg". A few, such as "4G" and "5G", are categories.
    unit = re.match(_UNIT, cells.iloc[0])
    alike = unit and cells.str.fullmatch(rf"[-+]?\d[\d.,]*\s*{re.escape(unit[1])}").all()
    return bool(alike) and cells.nunique() > min(max(len(cells) / 2, _FEW_VALUES), MAX_LEVELS)


def values(column: Column, notation: Notation, numeric: Sequence[pd.Series]) -> pd.Series:
    """The column as the model takes it. `numeric` is the text of all the columns of numbers."""
    cells, numbers = column
    if cells.dtype.kind in "cmM":
        raise ValueError(f"column {cells.name!r} holds {cells.dtype}; convert it to numbers")
    if numbers is None:  # The way that accents are stored makes no other category.
        return cells.str.normalize("NFC") if cells.dtype == "str" else cells
    if (bad := ~np.isfinite(numbers) & cells.notna()).any():
        line, advice = bad.idxmax(), "mend it, or make it a missing value"
        if column.written:
            advice = notation.advice(cells, line, numeric)
        raise ValueError(
            f"column {cells.name!r} has {str(cells[line])!r} on {place(cells, line)}, "
            f"not a finite number; {advice}"
        )
    whole = numbers.notna().all() and are_whole(numbers) and numbers.abs().max() < 2**53
    return numbers.astype(np.int64) if whole else numbers


def check_codes(column: Column) -> None:
    """Stop at codes that numbers cannot tell apart, such as 01 and 001."""
    if column.numbers is not None and len(pair := merged_codes(column.cells, column.numbers)):
        shown = (f"{str(cell)!r} on {place(pair, line)}" for line, cell in pair.items())
        raise ValueError(
            f"column {pair.name!r} has {' and '.join(shown)}, which are the same as numbers; "
            "if they are codes, name it in --categorical, and otherwise in --real"
        )
