"""How a file writes its numbers, and what to tell the user when a cell is not one."""

import re
import shlex
import unicodedata
from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

GAPS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
"""They mark a missing cell only among numbers: NA is also North America."""

_MINUS = "\N{MINUS SIGN}"
_THOUSANDS = {
    ",": ",",
    ".": r"\.",
    " ": "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]",
    "'": "['\N{RIGHT SINGLE QUOTATION MARK}]",
}
_AROUND_A_NUMBER = re.compile(r"[-+]?(\D*?)\s*[-+]?\d(?:[\d.,'\s]*\d)?\s*(\D*\d?)")


class Notation(NamedTuple):
    """The user's marks. Those that were not stated are None."""

    decimal: str | None = None
    thousands: str | None = None
    missing: Sequence[str] = ()
    units: Sequence[str] = ()

    @classmethod
    def of(cls, args: Namespace) -> Self:
        """From a command's arguments."""
        decimal = args.decimal or ("," if args.thousands == "." else None)
        if decimal and decimal == args.thousands:
            raise ValueError("--decimal and --thousands must differ")
        missing, units = ([text.strip() for text in given] for given in (args.missing, args.unit))
        return cls(decimal, args.thousands, missing, units)

    def parse(self, cells: pd.Series) -> pd.Series:
        """Text as floats, with NaN for each cell that is not a number in this notation."""
        for unit in map(re.escape, self.units):
            cells = cells.str.replace(rf"^([-+]?)\s*{unit}\s*|\s*{unit}$", r"\1", regex=True)
        point, whole = re.escape(self.decimal or "."), "[0-9]+"
        if mark := _THOUSANDS.get(self.thousands or ""):
            # Groups of two are India's.
            whole += f"|[1-9][0-9]{{0,2}}({mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}"
        number = f"[-+{_MINUS}]?(({whole})({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?"
        cells = cells.where(cells.str.fullmatch(number)).str.replace(_MINUS, "-")
        if mark:
            cells = cells.str.replace(mark, "", regex=True)
        if self.decimal == ",":
            cells = cells.str.replace(",", ".")
        return cells.astype("float64[pyarrow]").astype(float)

    def advice(self, column: pd.Series, line: int, numeric: Sequence[pd.Series]) -> str:
        """The remedy for the cell of `column` on `line`. `numeric` are all columns of numbers."""
        cell, filled = column[line], column.dropna()
        if readings := self._other_marks(column[[line]], pd.concat(numeric).dropna()):
            return " or ".join(readings)
        unit = "".join(found.groups()) if (found := _AROUND_A_NUMBER.fullmatch(cell)) else ""
        if any(letter.isalpha() or letter in "%°" or _is_currency(letter) for letter in unit):
            read = self._replace(units=[*self.units, unit]).parse(filled).notna()
            # A word on one cell, such as "about", is no unit.
            shared = _is_currency(unit[0]) or filled.str.contains(unit, regex=False).mean() > 0.5
            if shared and (read[line] or self._other_marks(column[[line]].str.replace(unit, ""))):
                return f"to read it without {unit!r}, give {_option('unit', unit)}"
        others = "for a column of categories, see --categorical"
        if line <= column.index[:2].max():
            others += "; a row of units must go, and lines above the header need --skip-rows"
        return f"mend it, or if it marks a missing cell, give {_option('missing', cell)} ({others})"

    def _other_marks(self, cell: pd.Series, cells: pd.Series | None = None) -> list[str]:
        """Advice for each pair of marks that reads `cell`, and the most of all the `cells`."""
        cells = cell if cells is None else cells
        readings: dict[float, str] = {}
        best = 0
        for decimal in ".,":
            for thousands in (None, *(mark for mark in _THOUSANDS if mark != decimal)):
                other = self._replace(decimal=decimal, thousands=thousands)
                if np.isnan(value := other.parse(cell).item()):
                    continue
                if (count := other.parse(cells).count()) > best:
                    best, readings = count, {}
                if count == best:
                    readings.setdefault(value, other._options(self))
        return [f"to read it as {value:.15g}, give {how}" for value, how in readings.items()]

    def _options(self, given: Self) -> str:
        options = []
        if self.decimal == "," or given.decimal:
            options.append(_option("decimal", self.decimal or "."))
        if self.thousands:
            options.append(_option("thousands", self.thousands))
        return " ".join(options)

    def check_points(self, numeric: Sequence[pd.Series], sep: str) -> None:
        """Stop at 1.750 where it may well be 1750, unless some cell shows what a point means.

        It may be in a file with semicolons, or in a column that also holds the likes of 851.
        """
        if self.decimal or self.thousands:
            return
        suspects = []
        for column in numeric:
            pointed = column[column.str.contains(".", regex=False)]
            if not pointed.str.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}").all():
                return
            if len(pointed) and (sep == ";" or column.str.fullmatch("-?[1-9][0-9]{0,2}").any()):
                suspects.append(pointed)
        if suspects:
            line, cell = next(suspects[0].items())
            raise ValueError(
                f"column {suspects[0].name!r} has {cell!r} on line {line}, which can be read in "
                f"two ways; to read it as {cell.replace('.', '')}, give --thousands . and to read "
                f"it as {float(cell):g}, give --decimal ."
            )


def _is_currency(letter: str) -> bool:
    return unicodedata.category(letter) == "Sc"


def _option(name: str, value: str) -> str:
    """As it must be typed into a shell."""
    return f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
